import json
import math
from pathlib import Path

import pytest
from torch.nn.functional import cross_entropy

import wean
from tests.model_factories import colour_rows, glossary

ROWS = colour_rows(40)


@pytest.fixture
def settings(plain_model):
    files = {"data": ROWS[:20], "eval_data": ROWS[20:], "knowledge": glossary(), "out": "all"}
    return {**files, "model": plain_model, "steps": 2, "eval_every": 2, "max_new_tokens": 2}


def runs(**settings):
    """The comparison's runs that were trained with these settings."""
    found = (wean.Run(config.parent) for config in Path("all").rglob("config.yaml"))
    return [run for run in found if run.finished and settings.items() <= run.config.items()]


def models_kept():
    return sum(run.model_dir.is_dir() for run in runs())


@pytest.mark.draws
def test_arms_are_treated_alike_and_the_search_never_sees_the_test_rows(settings, cli):
    scored = []

    def length(prediction, row):
        scored.append(row["prompt"])
        return len(prediction)

    settings |= {"lrs": [1e-9, 0.05], "seeds": 2, "sizes": [8], "metric": length}
    found = wean.compare(**settings)
    points = {point["arm"]: point for point in found.result["points"]}
    assert list(points) == ["prompted", "anneal", "none", "distill", "full"]

    for arm, curriculum, objective, condition in [
        ("anneal", "anneal", "completion", "without_context"),
        ("none", "none", "completion", "without_context"),
        ("distill", "none", "distill", "without_context"),
        ("full", "full", "completion", "with_context"),
    ]:
        searched = runs(curriculum=curriculum, objective=objective, seed=0)
        tried = {run.config["lr"]: run.result["after"][condition] for run in searched}
        assert set(tried) == {1e-9, 0.05}
        assert points[arm]["lr"] == max(
            tried, key=lambda lr: (tried[lr]["length"], -tried[lr]["loss"])
        )
    # Twice in each of two conditions, for the untrained model and two seeds of four arms.
    assert scored.count(ROWS[-1]["prompt"]) == 4 * 9

    needs = {tuple(hint["training_rows"] for hint in run.result["hints"]) for run in runs(seed=0)}
    assert len(needs) == 1  # Every arm had the same rows.
    assert points["none"]["flops"] < points["anneal"]["flops"] < points["full"]["flops"]
    assert models_kept() == 4
    assert "plain fine-tuning" in found.result["verdict"][1]
    assert (
        found.result["prompt_tokens"]["with_hints"] > found.result["prompt_tokens"]["without_hints"]
    )

    found.report_file.unlink()
    assert cli("report", "all").status == 0
    assert found.result["verdict"][1] in found.report_file.read_text()

    scored.clear()
    assert wean.compare(**settings).result == found.result
    assert not scored
    with pytest.raises(wean.WeanError, match="was run with steps 2, not 3"):
        wean.compare(**settings | {"steps": 3})


def test_a_teacher_is_the_better_of_two_and_is_trained_again_if_it_was_dropped(settings):
    settings |= {"lr": 0.01, "sizes": [4, 8], "steps": 4, "metric": lambda prediction, row: 0}
    wean.compare(**settings, arms=["full"])
    (full,) = (run for run in runs() if run.result["data"]["training_rows"] == 4)
    assert not full.model_dir.exists()
    points = wean.compare(**settings | {"sizes": [4]}, arms=["distill"]).result["points"]
    assert points[0]["teacher"] == full.path.name

    # A very high rate would not do: its final loss is chaotic, and may be below the initial one.
    def negate_loss(model, batch, progress):
        loss = cross_entropy(batch.logits(model), batch.targets, reduction="sum")
        return -loss, len(batch.targets)

    harmful = {"objective": negate_loss, "lr": None, "lrs": [1e30, 0.01], "sizes": [4]}
    points = wean.compare(**settings | harmful | {"out": "other"}, arms=["distill"]).result[
        "points"
    ]
    assert points[0]["teacher"] == "untrained"
    assert [point["lr"] for point in points] == [0.01, 0.01]  # The other diverges.


def test_a_run_that_diverges_is_named_and_the_others_are_judged(settings):
    def scale(model, batch, progress):
        loss = cross_entropy(batch.logits(model), batch.targets, reduction="sum")
        is_hinted = max(len(tokens.ids) for tokens in batch.sequences) > bare
        return loss * (math.inf if is_hinted else 1), len(batch.targets)

    rows = wean.stats(ROWS, model=settings["model"]).lengths
    bare = rows["without_hints"]["max"]
    found = wean.compare(**settings, arms=["full", "none"], objective=scale, validation=0)
    assert [point["arm"] for point in found.result["points"]] == ["none"]
    assert "full diverged with 20 rows" in found.verdict


def test_a_folder_can_gain_sizes_and_a_teacher_and_loses_no_model(settings, plain_model):
    settings |= {"steps": 1, "eval_data": ROWS[:1], "validation": 1, "sizes": [2]}
    assert wean.compare(**settings, arms=["none"]).result["test_rows_in_training"] == 1
    wean.compare(**settings | {"sizes": [2, 3]}, arms=["none"])
    wean.compare(**settings, arms=["distill"], teacher=plain_model)
    assert models_kept() == 3


def test_runs_side_by_side_give_what_one_process_does(settings, forked_runs):
    def losses(jobs):
        wean.compare(**settings | {"out": f"{jobs}"}, arms=["none"], jobs=jobs)
        (model,) = Path(f"{jobs}").rglob("model")
        return wean.evaluate(model, ROWS[20:], max_new_tokens=1).without_context["loss"]

    assert losses(2) == pytest.approx(losses(1), abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arms": "aneal"}, "Did you mean 'anneal'"),
        ({"metric": "chfr"}, "Did you mean 'chrf'"),
        ({"sizes": [19]}, "only 18 rows"),
        ({"validation": 0}, "no validation rows"),
        ({"validation": 0, "arms": "anneal,paced"}, "no validation rows"),
        ({"teacher": "./nowhere"}, "nowhere"),
        ({"knowledge": None}, "No row has a hint"),
        ({"lr": 1, "lrs": [1, 2]}, "not both"),
        ({"objective": "distill"}, "among the --arms"),
        ({"arms": "wrong", "knowledge": [{"text": "one"}]}, "needs false hints"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(settings, change, message):
    with pytest.raises(wean.WeanError, match=message):
        wean.compare(**settings | change)
    assert not Path("all").exists()


def test_the_student_of_match_starts_as_its_teacher(settings):
    settings |= {"lr": 0.01, "sizes": [8], "steps": 4, "metric": lambda prediction, row: 0}
    found = wean.compare(**settings, arms=["match", "none"], match_weight=2)
    assert [point["arm"] for point in found.result["points"]] == ["match", "none", "full"]
    (student,), (teacher,) = runs(objective="match", match_weight=2), runs(curriculum="full")
    assert teacher.path.samefile(student.config["model"])
    assert "match scores" in found.verdict


def test_a_folder_of_the_first_release_goes_on_with_its_matching(settings):
    settings |= {"steps": 1, "eval_data": ROWS[:1], "validation": 0, "arms": ["none"]}
    wean.compare(**settings, sizes=[2], legacy_hints=True)
    stored = json.loads(Path("all/results.json").read_text())
    for name in ("legacy_hints", "match_case", "the chat template and tokenizer"):
        del stored["settings"][name]
    Path("all/results.json").write_text(json.dumps(stored))
    wean.compare(**settings, sizes=[2, 3])
    assert len(runs(legacy_hints=True)) == 2

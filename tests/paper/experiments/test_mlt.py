import json
import shutil
from pathlib import Path

import pytest

import wean
from wean.curriculum.build import build_curriculum
from wean.encoding.renderer import ExampleRenderer, measure
from wean.paper.experiments.arms import PAPER_ARMS, build_samples, score_without_rules, train_arm
from wean.paper.experiments.preparing import PrepareSettings, prepare
from wean.paper.experiments.recipe import RecipeSettings, choose_recipe
from wean.paper.experiments.sample_efficiency import best_points
from wean.paper.mlt.encoders import load_paper_encoder
from wean.paper.mlt.samples import SPARED, TEST
from wean.settings import CurriculumSettings

pytestmark = pytest.mark.usefixtures("forked_runs")

TASK = {"depth": 1, "alphabet": 4, "length": 6}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    out = tmp_path_factory.mktemp("prepared")
    return prepare(PrepareSettings(**TASK, out=out, steps=300, eval_rows=100))


def test_stage_one_learns_to_follow_phrasebooks_that_it_has_not_seen(prepared):
    after = prepared.result["after"]
    assert after["with_context"]["exact_match"] > 0.95
    assert after["without_context"]["token_accuracy"] < 0.12


def test_a_prepared_model_reads_generated_files(prepared, cli):
    flags = [part for name, value in TASK.items() for part in (f"--{name}", value)]
    cli("mlt", "generate", "--out", "task", "--rows", 30, *flags)
    found = wean.evaluate(prepared, "task/train.jsonl", knowledge="task/knowledge.jsonl")
    assert found.with_context["exact_match"] > 0.8


def stage_two(prepared, **changes):
    cell = {"arm": "anneal", "size": 2000, "lr": 3e-3, "seed": 0, **changes}
    recipe = choose_recipe(RecipeSettings(**TASK, eval_rows=100), None)
    run = train_arm(recipe, str(prepared.path), cell, Path(cell["arm"]))
    samples = build_samples(recipe, cell)
    return [score_without_rules(recipe, run, samples.held_out(stream)) for stream in (TEST, SPARED)]


@pytest.mark.slow
def test_rules_that_are_shown_but_never_needed_are_not_learned(prepared):
    needed, only_shown = stage_two(prepared, level=1)
    assert needed["characters"] > 0.95
    assert only_shown["characters"] < 0.6


def test_stage_two_keeps_the_rules_only_if_they_are_dropped(prepared):
    weaned, kept = (stage_two(prepared, arm=arm)[0] for arm in ("anneal", "full"))
    assert weaned["exact_match"] > 0.95
    assert kept["characters"] < 0.6


@pytest.mark.draws
def test_a_sweep_does_only_the_runs_that_its_results_lack(cli):
    command = "reproduce sample-efficiency --out sweep --depth 1 --alphabet 4 --length 6 --sizes 32"
    sweep = [*command.split(), "--prepare-steps", 1, "--eval-rows", 8, "--jobs", 1, "--arms"]

    def cells():
        return json.loads(Path("sweep/results.json").read_text())["cells"]

    assert "Raise --prepare-steps" in cli(*sweep, "wrong").err
    first = cells()
    shutil.rmtree("sweep/runs")
    done = cli(*sweep, "wrong,no-icl")
    assert [path.name for path in Path("sweep/runs").glob("*/")] == [
        "sample-efficiency_no-icl_32_0.003_0"
    ]
    assert cells()[:-1] == first
    for text in (done.out, Path("sweep/sample-efficiency.svg").read_text()):
        assert "wrong" in text
        assert "no-icl" in text
    assert "was run with depth 1, not 2" in cli(*sweep, "none", "--depth", 2).err


@pytest.mark.parametrize(
    ("command", "plot"),
    [
        ("layers", "layers_anneal_0.svg"),
        ("stitching --arms fixed --sizes 32", "stitching_fixed_32_0.003_0.svg"),
        ("held-out-rules --sizes 32 --length 8", "held-out-rules_32.svg"),
    ],
)
@pytest.mark.draws
def test_each_experiment_prints_and_plots_its_levels(prepared, cli, command, plot):
    name, *flags = command.split()
    model = ["--prepare-steps", 1] if "--length" in flags else ["--model", prepared.path]
    task = ["--depth", 1, "--alphabet", 4, "--length", 6, "--eval-rows", 16]
    assert "level 1" in cli("reproduce", name, "--out", "study", *task, *model, *flags).out
    assert "level 1" in Path("study", plot).read_text()


def test_the_learning_rate_is_chosen_without_the_test_rows():
    def record(lr, seed, validation_loss, score):
        scores = dict.fromkeys(("characters", "exact_match"), score)
        figures = {"validation": {"loss": validation_loss}, "test": scores}
        return {"cell": {"arm": "none", "size": 8, "lr": lr, "seed": seed}, "figures": figures}

    (point,) = best_points([record(1, 0, 0.5, 0.9), record(2, 0, 0.4, 0.1), record(2, 1, 9, 0.2)])
    assert (point["lr"], point["characters"]) == (2, [0.1, 0.2])


@pytest.mark.parametrize("arm", PAPER_ARMS)
@pytest.mark.parametrize("method", ["layers", "paper"])
def test_every_arm_can_present_its_rows_at_more_than_one_level(method, arm):
    recipe = choose_recipe(RecipeSettings(method=method, depth=2, alphabet=4, length=6), None)
    rows = build_samples(recipe, {"arm": arm, "seed": 0}).training(8)
    settings = CurriculumSettings(curriculum=PAPER_ARMS[arm].curriculum)
    model, tokenizer = recipe.untrained(0)
    renderer = ExampleRenderer(
        build_curriculum(settings, rows), load_paper_encoder(model.config, tokenizer), 0
    )
    for row, length in zip(rows, measure(renderer, rows, may_shed=False), strict=True):
        assert length.without_hints <= renderer(row, 0).length <= length.with_hints

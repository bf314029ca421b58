"""teach, on a model small enough to learn in seconds."""

import io
import json
import os
import random
import shutil
import signal
import time
from itertools import permutations
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import wean
from tests.commands import start_process, wait_for_exit, wait_until
from tests.model_factories import CHATML, COLOURS, WORDS, glossary, save_model, write_jsonl
from wean.runs.directory import last_whole_step
from wean.synthesis.templates import KEY_QUESTIONS

KILLS = int(os.environ.get("WEAN_KILLS", 1))
TABLE = glossary()[:4]
COLOUR_OF = {entry["key"]: entry["value"] for entry in TABLE}
ZONE_OF = {word: COLOURS[n % 2] for n, word in enumerate(WORDS[:12])}
ZONES = [{"key": key, "value": value} for key, value in ZONE_OF.items()]


def pairs(rule=lambda a, b: ZONE_OF[a] == ZONE_OF[b]):
    return [
        {"prompt": f"{a} {b}", "completion": "kind" if rule(a, b) else "user"}
        for a, b in random.Random(0).sample(list(permutations(ZONE_OF, 2)), 132)
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Wider than the others, whose frozen output layer can make no token likely."""
    return save_model(tmp_path_factory.mktemp("base"), template=CHATML, hidden_size=64)


@pytest.fixture(scope="module")
def taught(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("taught")
    rows = [{"prompt": "what colour is ant", "completion": "ant is red"}]
    examples = write_jsonl(directory / "examples.jsonl", rows)
    table = write_jsonl(directory / "table.jsonl", TABLE)
    asked = [{"prompt": f"what colour is {k}", "completion": v} for k, v in COLOUR_OF.items()]
    return wean.teach(table, examples=examples, eval_data=asked, model=model, out=directory / "run")


def test_a_table_is_learned_and_the_model_needs_no_wean(taught):
    model = AutoModelForCausalLM.from_pretrained(taught.model_dir)
    tokenizer = AutoTokenizer.from_pretrained(taught.model_dir)
    for key, colour in COLOUR_OF.items():
        chat = [{"role": "user", "content": f"what colour is {key}"}]
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**prompt, max_new_tokens=8)[0, prompt["input_ids"].shape[1] :]
        assert tokenizer.decode(ids, skip_special_tokens=True) == f"{key} is {colour}"
        assert wean.ask(taught, chat[0]["content"]) == f"{key} is {colour}"


@pytest.mark.draws
def test_a_value_in_other_words_is_no_exact_match_and_is_still_counted(taught):
    assert taught.result["after"]["without_context"]["exact_match"] == 0
    assert "Of the 4 that ask for a value, 100% get it" in taught.report_file.read_text()


def test_the_exam_counts_what_the_saved_model_says(taught):
    def is_known(key):
        replies = (
            wean.ask(taught, wording.format(key=key), max_new_tokens=6)
            for wording in KEY_QUESTIONS["test"][:3]
        )
        return sum(set(reply.split()) & set(COLOURS) == {COLOUR_OF[key]} for reply in replies) >= 2

    assert taught.unknown == [key for key in COLOUR_OF if not is_known(key)]
    assert taught.hints - len(taught.unknown) == taught.known >= 2


@pytest.mark.draws
def test_only_the_private_report_has_questions_and_replies(taught, cli):
    texts = [taught.path / name for name in ("config.yaml", "result.json", "metrics.jsonl")]
    texts += [taught.report_file, *taught.checkpoints_dir.glob("*/teach_state.json")]
    words = {
        word.strip('"?.,<>')
        for file in texts
        for word in file.read_text().replace(">", " ").replace("<", " ").split()
    }
    assert words.isdisjoint([*COLOUR_OF, *COLOUR_OF.values()])
    assert "prompt_column" in (page := taught.report_file.read_text()) and "lr_schedule" not in page
    taught.private_report_file.unlink()
    assert cli("report", taught.path).out.strip() == str(taught.private_report_file)
    page, row = taught.private_report_file.read_text(), "<th>{question}</th><td>{reply}</td>"
    positions = [
        page.index(text) for text in (taught.verdict, row.format(**taught.answers[0]), "<svg")
    ]
    assert positions == sorted(positions)


def test_a_model_that_was_taught_lone_questions_is_asked_each_alone(taught, cli, monkeypatch):
    monkeypatch.setattr(
        "sys.stdin", io.StringIO("".join(f"what colour is {k}\n" for k in COLOUR_OF))
    )
    done = cli("ask", taught.path)
    assert done.out.splitlines() == [f"{key} is {colour}" for key, colour in COLOUR_OF.items()]
    assert "no follow-up questions" in done.err


def test_the_other_commands_take_a_taught_folder(taught, cli):
    write_jsonl(Path("rows.jsonl"), [{"prompt": "what colour is bee", "completion": "bee is blue"}])
    done = cli("eval", taught.path, "rows.jsonl", "--json", "--predictions", "said.jsonl")
    assert json.loads(done.out)["without_context"]["exact_match"] == 1
    assert json.loads(Path("said.jsonl").read_text())["prompt"] == "what colour is bee"
    assert len(wean.audit(taught).hints) == 4
    assert cli("ask", taught.path, "what colour is cat").out == "cat is green\n"
    assert "is a run of wean teach" in cli("train", "--out", taught.path, "--resume").err
    assert (
        "already holds a run"
        in cli("teach", "rows.jsonl", "--model", "m", "--out", taught.path).err
    )


@pytest.fixture(scope="module")
def command(model, tmp_path_factory):
    """Every part of teach has work to do: look-ups combine, and some rows have no answer."""
    directory = tmp_path_factory.mktemp("inputs")
    rows = pairs()
    table = write_jsonl(directory / "table.jsonl", ZONES)
    asked = [{"prompt": row["prompt"]} for row in rows[90:110]]
    examples = write_jsonl(directory / "examples.jsonl", rows[:90] + asked)
    write_jsonl(directory / "test.jsonl", rows[110:])
    return f"teach {table} --examples {examples} --model {model} --resume"


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    """The run, the seconds that it took, and what it printed."""
    out = tmp_path_factory.mktemp("unbroken") / "run"
    test = Path(command.split()[1]).with_name("test.jsonl")
    process = start_process(
        f"{command} --out {out} --eval-data {test}", log=out.with_name("log.txt")
    )
    wait_until(out.exists, process)
    began = time.monotonic()
    assert wait_for_exit(process) == 0
    return wean.Run(out), time.monotonic() - began, out.with_name("log.txt").read_text()


def test_look_ups_that_combine_are_read_and_then_weaned(unbroken):
    run, _, said = unbroken
    result = run.result
    assert [phase["name"] for phase in result["phases"]] == ["read", "wean"]
    assert result["teacher"]["matched"]
    assert result["teacher"]["kept"] == 20
    assert result["after"]["without_context"]["exact_match"] > 0.9
    assert 0 <= result["unpractised"]["rows"] < 22
    assert (
        said.index("The plan:") < said.index("should take about") < said.index("step 10, reading")
    )
    assert said.index(result["verdict"]) < said.index("  > ") < said.index("Next:   wean ask")


def assert_ends_as(expected):
    """That run had --eval-data, which must decide nothing."""
    run = wean.Run("run")
    for name in ("model/model.safetensors", "adapter/adapter_model.safetensors"):
        assert (run.path / name).read_bytes() == (expected.path / name).read_bytes()
    assert run.metrics == expected.metrics
    for name in ("verdict", "exam", "phases", "teacher", "steps"):
        assert run.result[name] == expected.result[name]


def cut_short(finished):
    run = wean.Run(shutil.copytree(finished.path, "run"))
    shutil.rmtree(run.checkpoints_dir / f"checkpoint-{last_whole_step(run)}")
    for made in (run.model_dir, run.adapter_dir):
        shutil.rmtree(made)
    Path("run/result.json").unlink()
    return run


def test_from_a_checkpoint_with_a_teacher_it_ends_as_an_unbroken_run(command, unbroken, cli):
    run = cut_short(unbroken[0])
    step = last_whole_step(run)
    assert step > unbroken[0].result["phases"][1]["start"]
    assert f"Resuming from step {step}." in cli(*command.split(), "--out", "run").err
    assert_ends_as(unbroken[0])
    assert run.result["unpractised"] == unbroken[0].result["unpractised"]


def test_rows_to_score_that_come_on_resuming_are_not_called_unpractised(unbroken, cli):
    cut_short(unbroken[0])
    resume = ("teach", "--out", "run", "--resume", "--eval-data")
    write_jsonl(Path("later.jsonl"), pairs()[:40])
    assert "some may have come up in practice uncounted" in cli(*resume, "later.jsonl").out
    write_jsonl(Path("too-late.jsonl"), pairs()[:4])
    assert "Its scores are those that it ended with" in cli(*resume, "too-late.jsonl").err


def test_unpractised_rows_are_scored_by_the_metric_of_all_rows(taught):
    rows = [{"prompt": "what colour is ant", "completion": "ant is red"}]
    rows += [{"prompt": "what colour is bee", "completion": "x, y, z, and so on"}]
    given = {"eval_data": rows, "metric": "chrf", "minutes": 0.001}
    result = wean.teach(TABLE, model=taught.path, out="run", **given).result
    assert result["unpractised"] == {"rows": 2, "score": result["after"]["without_context"]["chrf"]}
    assert 0 < result["unpractised"]["score"] < 1


@pytest.mark.slow
@pytest.mark.parametrize("trial", range(KILLS))
def test_after_a_kill_at_any_moment_it_ends_as_an_unbroken_run(command, unbroken, trial):
    process = start_process(f"{command} --out run")
    wait_until(Path("run").exists, process)
    time.sleep(unbroken[1] * (trial + random.Random(trial).random()) / KILLS)
    process.kill()
    wait_for_exit(process)
    assert wait_for_exit(start_process(f"{command} --out run")) == 0, Path("log.txt").read_text()
    assert_ends_as(unbroken[0])


def test_a_signal_saves_a_second_command_is_refused_and_only_the_exam_may_be_left(
    taught, model, cli
):
    table, examples = (taught.path.with_name(f"{name}.jsonl") for name in ("table", "examples"))
    command = f"teach {table} --examples {examples} --model {model} --resume"
    process = start_process(f"{command} --out run")
    wait_until(lambda: last_whole_step(wean.Run("run")), process)
    assert "Another command is using run" in cli(*command.split(), "--out", "run").err
    os.kill(process.pid, signal.SIGTERM)
    assert wait_for_exit(process) == 128 + signal.SIGTERM
    assert "To go on, run: wean teach --out run --resume" in Path("log.txt").read_text()
    assert "--seed was 0" in cli("teach", "--out", "run", "--resume", "--seed", 1).err
    assert cli("teach", "--out", "run", "--resume").status == 0
    Path("run/result.json").unlink()
    again = json.loads(cli("teach", "--out", "run", "--resume", "--json").out)
    assert again["verdict"] == taught.verdict
    assert json.loads(cli("teach", "--out", "run", "--resume", "--json").out) == again
    assert_ends_as(taught)


def test_a_budget_that_is_too_small_is_named_and_leaves_a_model(model, cli):
    write_jsonl(Path("table.jsonl"), ZONES)
    write_jsonl(Path("examples.jsonl"), pairs())
    flags = f"--examples examples.jsonl --model {model} --out run --minutes 0.001 --json"
    output = json.loads(cli("teach", "table.jsonl", *flags.split()).out)
    assert (output["known"], output["unknown"]) == (0, list(ZONE_OF))
    assert wean.Run("run").result["phases"][-1]["ended_by"] == "time"
    assert "--minutes" in output["verdict"]
    assert cli("ask", "run", "ant").status == 0


def test_a_rule_that_is_cut_short_is_named_though_every_value_is_known(taught):
    known = [entry for entry in TABLE if entry["key"] not in taught.unknown]
    rows = [{"prompt": known[0]["key"], "completion": "kind"}]
    run = wean.teach(
        known,
        examples=rows,
        model=taught.path,
        out="run",
        minutes=0.001,
        answer_template="{key} is {value}",
    )
    assert not run.unknown
    assert "--minutes" in run.verdict


def test_a_teacher_that_cannot_read_is_not_followed(model):
    rng = random.Random(0)
    examples = pairs(lambda a, b: rng.random() < 0.5)
    teacher = wean.teach(ZONES, examples=examples, model=model, out="run", max_steps=90).result[
        "teacher"
    ]
    assert (teacher["reads"], teacher["matched"], teacher["trusted"]) == (False, False, False)


def test_a_table_that_cannot_be_learned_ends_on_a_plateau_and_logs_its_progress(caplog):
    caplog.set_level("INFO", "wean")
    # Its output layer is all zeros, which no adapter below it can repair.
    model = AutoModelForCausalLM.from_pretrained(save_model(Path("base")))
    model.lm_head.weight.data.zero_()
    run = wean.teach(TABLE, model=model, out="run")
    assert (run.known, run.unknown, run.suites["recall"]) == (
        0,
        list(COLOUR_OF),
        {"score": 0, "count": 12},
    )
    assert run.result["phases"][-1]["ended_by"] == "plateau"
    assert all(
        f"step {step}, weaning: " in caplog.text for step in range(10, run.result["steps"], 10)
    )


def test_questions_alone_are_answered_by_the_teacher_and_practised_for_every_key(model):
    run = wean.teach(
        TABLE,
        examples=[{"prompt": "Be kind. ant"}],
        model=model,
        out="run",
        answer_template="{value}",
    )
    assert run.result["teacher"]["kept"] == 1
    assert {key: wean.ask(run, f"Be kind. {key}") for key in COLOUR_OF} == COLOUR_OF


def test_a_dry_run_writes_nothing_and_its_rows_can_be_trained_on(command, cli, model):
    done = cli(*command.split(), "--out", "run", "--dry-run")
    assert "should take about" in done.err
    assert not Path("run").exists()
    Path("rows.jsonl").write_text(done.out)
    given = {"knowledge": ZONES, "model": model, "steps": 1, "held_out": 0}
    run = wean.train("rows.jsonl", out="run", **given)
    assert run.result["data"]["training_rows"] == done.out.count("\n") > 400


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lr": 0.1}, "Unknown setting 'lr'"),
        ({"knowledge": None}, "SOURCE is required"),
        ({"minutes": 0}, "--minutes 0"),
        ({"model": None}, "--model is required"),
        ({"max_length": 8}, "the limit is 8"),
        ({"examples": [{"prompt": "ant", "answer": "red"}]}, "--completion-column"),
        ({"eval_data": [{"prompt": "ant"}]}, "no column 'completion'"),
        ({"prompt_template": "{shop}: {prompt}"}, "names the column 'shop'"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_folder(model, arguments, message):
    given = {"knowledge": TABLE, "model": model, "out": "run", **arguments}
    for dry_run in (False, True) if given["model"] else (False,):
        with pytest.raises(wean.WeanError, match=message):
            wean.teach(**given, dry_run=dry_run)
    assert not Path("run").exists()


def test_settings_of_train_in_a_shared_file_are_not_ignored_without_a_word(caplog):
    write_jsonl(Path("table.jsonl"), TABLE)
    write_jsonl(Path("rows.jsonl"), [{"prompt": "is ant", "completion": "red"}])
    Path("all.yaml").write_text("knowledge: table.jsonl\nexamples: rows.jsonl\nlr: 0.1\nminutes: 3")
    assert {"prompt": "is bee", "completion": "blue"} in wean.teach(
        config="all.yaml", dry_run=True
    ).rows
    assert "teach does not use lr." in caplog.text

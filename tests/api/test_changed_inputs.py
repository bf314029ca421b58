"""A run notices when its files, its model or its chat template are no longer what they were."""

import shutil
from pathlib import Path

import pytest

import wean
from tests.model_factories import write_jsonl

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
SHORT = {"steps": 2, "save_every": 1, "batch_size": 4, "held_out": 0}


@pytest.fixture
def run(files, chat_model):
    shutil.copytree(chat_model, "base")
    return wean.train("data.jsonl", knowledge="glossary.jsonl", model="base", out="run", **SHORT)


def reverse(name):
    Path(name).write_text("\n".join(Path(name).read_text().splitlines()[::-1]))


def test_reordered_hints_are_not_quoted_and_eval_warns(run, cli):
    asked = ("eval", "run", "data.jsonl", "--max-new-tokens", 1)
    assert "as the run did" in cli(*asked).err
    Path("glossary.jsonl").write_text(Path("glossary.jsonl").read_text() + "\n")
    assert cli("report", "run", "--quote-hints").status == 0
    reverse("glossary.jsonl")
    refused, stderr = cli("report", "run", "--quote-hints"), cli(*asked).err
    assert (refused.status, "beside the wrong ones" in refused.err) == (2, True)
    assert ("has changed since" in stderr, "as the run did" in stderr) == (True, False)


def test_the_first_releases_runs_notice_reordered_hints_too(cli):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    reverse("hints.jsonl")
    assert "beside the wrong ones" in cli("report", "run", "--quote-hints").err


def test_resuming_refuses_another_template_and_says_where_a_model_went(run, cli):
    Path("run/result.json").unlink()
    shutil.rmtree("run/checkpoints/checkpoint-2")
    Path("base").rename("moved")
    gone = cli("train", "--out", "run", "--resume").err
    assert gone.rstrip().endswith("is gone. Put it back, or give its new place with --model.")

    resume, template = ("train", "--out", "run", "--resume"), Path("moved/chat_template.jinja")
    template.write_text("Listen. " + (before := template.read_text()))
    refused = cli(*resume, "--model", "moved").err
    assert "chat template or the tokenizer" in refused
    assert "Once that is put right" in refused
    template.write_text(before)
    assert "Resuming from step 1" in cli(*resume, "--model", "moved").err


def test_a_run_that_names_no_matching_goes_on_with_the_first_releases(plain_model, cli):
    write_jsonl(
        Path("data.jsonl"), [{"prompt": f"tell us 0.{n}", "completion": " a"} for n in (1, 2)]
    )
    write_jsonl(Path("keys.jsonl"), [{"key": key, "value": "b"} for key in ("US", "1")])
    given = {"knowledge": "keys.jsonl", "model": plain_model, "out": "run", **SHORT}
    unbroken = wean.train("data.jsonl", legacy_hints=True, **given).metrics
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("legacy_hints: true\n", ""))
    Path("run/result.json").unlink()
    shutil.rmtree("run/checkpoints/checkpoint-2")
    resumed = wean.train("data.jsonl", resume=True, **given)
    assert resumed.metrics == unbroken
    assert [line["training_rows"] for line in resumed.result["hints"]] == [2, 1]


def test_a_taught_run_keeps_its_chain_and_its_hints_when_the_table_changes(chat_model):
    write_jsonl(Path("t.jsonl"), [{"key": "ant", "value": "bee"}, {"key": "bee", "value": "red"}])
    run = wean.teach("t.jsonl", model=chat_model, out="run", max_steps=2)
    rows = [{"prompt": "ant", "completion": "red"}]
    expected = wean.evaluate(run, rows, knowledge="t.jsonl", hops=2).with_context
    write_jsonl(Path("t.jsonl"), [{"key": "ant", "value": "pink"}])
    assert wean.evaluate(run, rows).with_context == expected
    assert wean.evaluate(run, rows, hops=1).with_context != expected


def test_a_taught_run_of_format_1_does_not_quote_a_reordered_table(cli):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    header, *rows = Path("teach/table.csv").read_text().splitlines()
    Path("teach/table.csv").write_text("\n".join([header, *rows[::-1]]))
    assert (
        "no longer what teach/table was taught" in cli("report", "teach/table", "--quote-hints").err
    )

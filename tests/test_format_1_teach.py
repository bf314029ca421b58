"""Runs that `wean teach` wrote in format 1, at commit 22c2c54, opened through the public API.

The fixtures were written in tests/fixtures/format-1 by these commands. The last was interrupted
with SIGINT.

    wean teach teach/table.csv --examples teach/examples.jsonl --model base --out teach/table
    wean teach teach/document.md --model base --max-new-tokens 12 --out teach/document
    wean teach teach/updated-table.csv --from teach/table --out teach/update
    wean teach teach/table.csv --examples teach/examples.jsonl --model base --out teach/stopped

Their paths were then made relative. The reports were deleted, and so was every checkpoint but the
last of the stopped run. The expected replies and losses are those of the same commit.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import wean

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures") / "format-1"
FINISHED_RUNS = ["table", "document", "update"]
QUESTION = "what colour is bee"


@pytest.fixture(autouse=True)
def _copy_fixtures():
    """Makes the paths in each config.yaml absolute again, as `teach` wrote them."""
    shutil.copytree(FIXTURE_DIRECTORY, ".", dirs_exist_ok=True)
    path_setting = re.compile(r"^(data|knowledge|model|from_run): (?!null$)(.+)$", re.MULTILINE)
    for config_file in Path("teach").glob("*/config.yaml"):
        config_file.write_text(
            path_setting.sub(
                lambda match: f"{match[1]}: {json.dumps(str(Path(match[2]).resolve()))}",
                config_file.read_text(),
            )
        )


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def load_weights(model_directory):
    return load_file(Path(model_directory, "model.safetensors"))


@pytest.mark.parametrize(
    ("run_name", "expected_reply"),
    [("table", "green\ufffd\ufffd"), ("document", "\x06\x06\x06"), ("update", "greenii")],
)
def test_ask_gives_the_recorded_reply(run_name, expected_reply):
    assert wean.ask(f"teach/{run_name}", QUESTION, max_new_tokens=3) == expected_reply


@pytest.mark.parametrize(
    ("run_name", "loss_with_hints", "loss_without_hints"),
    [("table", 5.6732, 5.6585), ("document", 5.9044, 5.908), ("update", 5.5566, 5.542)],
)
def test_evaluate_gives_the_recorded_losses(run_name, loss_with_hints, loss_without_hints):
    evaluation = wean.evaluate(f"teach/{run_name}", "teach/examples.jsonl", max_new_tokens=3)
    assert evaluation.with_context["loss"] == pytest.approx(loss_with_hints, abs=2e-4)
    assert evaluation.without_context["loss"] == pytest.approx(loss_without_hints, abs=2e-4)


@pytest.mark.draws
@pytest.mark.parametrize(
    ("run_name", "hint_text"),
    [
        ("table", "What does ant stand for?"),
        ("document", "under a stone"),
        ("update", "What does eel stand for?"),
    ],
)
def test_report_has_the_stored_verdict_and_quotes_hints_only_on_request(cli, run_name, hint_text):
    run = wean.Run(f"teach/{run_name}")
    stored_verdict = json.loads((run.path / "result.json").read_text())["verdict"]
    assert cli("report", run.path).status == 0
    assert stored_verdict.partition(".")[0] in run.report_file.read_text()
    assert hint_text not in run.report_file.read_text()
    assert cli("report", run.path, "--quote-hints").status == 0
    assert hint_text in run.report_file.read_text()


@pytest.mark.draws
def test_report_opens_a_stopped_run(cli):
    assert cli("report", "teach/stopped").status == 0
    assert "<svg" in Path("teach/stopped/report.html").read_text()


@pytest.mark.parametrize("run_name", FINISHED_RUNS)
def test_export_merges_the_adapter_into_the_stored_weights(run_name):
    expected_weights = load_weights(FIXTURE_DIRECTORY / "teach" / run_name / "model")
    shutil.rmtree(f"teach/{run_name}/model")
    wean.export(f"teach/{run_name}", "exported")
    torch.testing.assert_close(load_weights("exported"), expected_weights)


@pytest.mark.parametrize("run_name", FINISHED_RUNS)
def test_export_writes_the_stored_adapter(run_name):
    wean.export(f"teach/{run_name}", "exported", format="adapter")
    torch.testing.assert_close(
        load_file("exported/adapter_model.safetensors"),
        load_file(f"teach/{run_name}/adapter/adapter_model.safetensors"),
    )


@pytest.mark.parametrize("run_name", FINISHED_RUNS)
def test_export_in_bfloat16_measures_rounding_on_the_exam(run_name):
    files_before = read_files("teach")
    exported = wean.export(f"teach/{run_name}", "exported", dtype="bfloat16")
    assert {weight.dtype for weight in load_weights("exported").values()} == {torch.bfloat16}
    assert exported.cost is not None
    assert read_files("teach") == files_before


@pytest.mark.parametrize(
    ("run_name", "hint_count", "last_hint_word"),
    [("table", 4, "dog"), ("document", 3, "sleeps"), ("update", 4, "eel")],
)
def test_audit_finds_the_hints_and_the_base(run_name, hint_count, last_hint_word):
    audit = wean.audit(f"teach/{run_name}")
    assert len(audit.hints) == hint_count
    assert any(last_hint_word in hint["text"] for hint in audit.hints)
    assert audit.model != audit.base


@pytest.mark.parametrize(
    ("run_name", "knowledge_file", "old_text", "new_text", "expected_counts"),
    [
        (
            "table",
            "table.csv",
            "blue\ncat,green\ndog,pink",
            "red\ncat,green\nfox,pink\ngnu,red",
            (2, 1, 2, 1),
        ),
        ("update", "updated-table.csv", "eel,pink", "eel,blue\ndog,pink", (1, 1, 3, 0)),
        ("document", "document.md", "12 hours.", "9 hours.\n\nA fox digs 7 holes.", (1, 1, 2, 0)),
    ],
    ids=["table", "update", "document"],
)
def test_from_compares_new_knowledge_with_the_stored_hashes(
    cli, run_name, knowledge_file, old_text, new_text, expected_counts
):
    knowledge = Path("teach", knowledge_file).read_text()
    Path(knowledge_file).write_text(knowledge.replace(old_text, new_text))
    files_before = read_files("teach")
    outcome = cli("teach", knowledge_file, "--from", f"teach/{run_name}", "--out", "next", "--json")
    assert outcome.status == 0, outcome.err
    update = json.loads(outcome.out)["update"]
    hint_counts = [update[group]["hints"] for group in ("new", "changed", "kept")]
    assert (*hint_counts, update["removed"]) == expected_counts
    assert wean.Run("next").finished
    assert read_files("teach") == files_before


@pytest.mark.parametrize("run_name", FINISHED_RUNS)
def test_resume_leaves_a_finished_run_unchanged(run_name):
    files_before = read_files(f"teach/{run_name}")
    run = wean.teach(out=f"teach/{run_name}", resume=True)
    assert (
        run.verdict == json.loads(files_before[Path("teach", run_name, "result.json")])["verdict"]
    )
    assert {path: path.read_bytes() for path in files_before} == files_before


def test_resume_continues_a_stopped_run_from_the_adapter_of_its_checkpoint():
    # A large random update in the checkpoint is still in the final model only if it was loaded.
    adapter_file = Path("teach/stopped/checkpoints/checkpoint-23/adapter_model.safetensors")
    adapter = {name: weight.clone() for name, weight in load_file(adapter_file).items()}
    layer = "model.layers.0.mlp.down_proj"
    lora_a, lora_b = (adapter[f"base_model.model.{layer}.lora_{part}.weight"] for part in "AB")
    lora_b.normal_(generator=torch.Generator().manual_seed(0))
    save_file(adapter, adapter_file, metadata={"format": "pt"})

    run = wean.teach(out="teach/stopped", resume=True)

    assert (run.finished, run.hints) == (True, 4)
    name = f"{layer}.weight"
    final_update = load_weights(run.model_dir)[name] - load_weights("base")[name]
    checkpoint_update = lora_b @ lora_a
    assert torch.cosine_similarity(final_update.flatten(), checkpoint_update.flatten(), dim=0) > 0.6
    direction_change = (
        final_update / final_update.norm() - checkpoint_update / checkpoint_update.norm()
    )
    assert direction_change.norm() > 1e-4  # It was trained further.

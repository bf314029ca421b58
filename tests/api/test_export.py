import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import wean
from tests.model_factories import CHATML, WORDS, colour_rows, glossary, save_model, write_jsonl

load = AutoModelForCausalLM.from_pretrained
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
SENSITIVE = "model.norm.weight"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Its base is in bfloat16, but for one tensor."""
    directory = tmp_path_factory.mktemp("trained")
    base = save_model(directory / "base", template=CHATML)
    stored = load_file(base / "model.safetensors")
    halved = {name: one.bfloat16() for name, one in stored.items()}
    save_file(halved | {SENSITIVE: stored[SENSITIVE].clone()}, base / "model.safetensors")
    (base / "README.md").write_text("---\nlicense: other\nlicense_name: fair-1\n---\n# Base\n")
    return wean.train(
        write_jsonl(directory / "data.jsonl", colour_rows(12)),
        knowledge=write_jsonl(directory / "hints.jsonl", glossary()),
        model=base,
        out=directory / "run",
        system="Say ``` little.",
        prompt_template="Q: {prompt}",
        steps=2,
        lr=0.01,
        held_out=3,
    )


@pytest.fixture
def run(trained):
    """A copy that a test may spoil."""
    return wean.Run(shutil.copytree(trained.path, "run"))


def load_weights(directory):
    return load_file(Path(directory, "model.safetensors"))


def contents(directory):
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def test_the_default_is_the_runs_own_model_with_a_card(run, cli):
    before = contents(run)
    assert cli("export", "run", "--out", "a/b").out == "Model:  a/b\n"
    assert contents(run) == before
    assert {f.name for f in Path("a/b").iterdir()} == {f.name for f in run.model_dir.iterdir()}
    torch.testing.assert_close(load_weights("a/b"), load_weights(run.model_dir), atol=0, rtol=0)

    card = Path("a/b/README.md").read_text()
    about = yaml.safe_load(card.split("---\n")[1])
    assert (about["license"], about["license_name"]) == ("other", "fair-1")
    assert "base_model" not in about and str(Path(run.config["model"]).parent) not in card
    assert "````text\nSay ``` little.\n````" in card and "Q: {prompt}" in card
    assert f"{run.result['after']['without_context']['loss']:.3f} |" in card
    assert not set(WORDS) & set(card.replace(":", " ").split())


def test_bfloat16_says_what_it_costs_on_the_held_out_rows(run):
    exported = wean.export(run, "half", dtype="bfloat16")
    dtypes = {name: one.dtype for name, one in load_weights(exported).items()}
    assert dtypes.pop(SENSITIVE) == torch.float32 and set(dtypes.values()) == {torch.bfloat16}
    assert load(exported.path).dtype == torch.bfloat16

    held_out = [colour_rows(12)[row - 1] for row in run.result["data"]["held_out_rows"]]
    asking = {name: run.config[name] for name in ("system", "prompt_template")}
    before, after = (
        [row["without_context"] for row in wean.evaluate(model, held_out, **more).predictions]
        for model, more in ((run, {}), (exported, {"dtype": "bfloat16", **asking}))
    )
    cost = exported.cost
    recorded = run.result["after"]["without_context"]["loss"]
    assert cost.before["loss"] == pytest.approx(recorded, abs=1e-4)
    assert cost.after["loss"] == pytest.approx(recorded, abs=0.05)
    assert cost.before["loss"] != cost.after["loss"]
    differing = sum(a["prediction"] != b["prediction"] for a, b in zip(before, after, strict=True))
    assert (cost.rows, cost.changed) == (3, differing)
    assert str(cost) in Path("half/README.md").read_text()


def test_rows_or_a_base_that_have_changed_are_not_used(run, caplog):
    rows, base = write_jsonl(Path("other.jsonl"), colour_rows(12)[::-1]), save_model(Path("other"))
    config = yaml.safe_load((file := run.path / "config.yaml").read_text())
    file.write_text(yaml.safe_dump(config | {"data": str(rows), "model": str(base)}))
    assert wean.export(run, "half", dtype="bfloat16").cost is None
    assert "other.jsonl has changed" in caplog.text
    shutil.rmtree(run.model_dir)
    with pytest.raises(wean.WeanError, match="no longer the model"):
        wean.export(run, "merged")


def test_a_taught_run_is_measured_on_its_exam(chat_model, monkeypatch):
    table = write_jsonl(Path("table.jsonl"), glossary()[:2])
    run = wean.teach(table, model=chat_model, out="run", max_steps=1)
    table.unlink()
    assert wean.export(run, "half", dtype="bfloat16").cost.rows == 6

    more = {"gap": {"closed": 0.875, "questions": 40}, "forgetting": {"before": 2.5, "after": 2.75}}
    (run.path / "result.json").write_text(json.dumps(run.result | more))
    shutil.rmtree(run.private_dir)
    assert wean.export(run, "again", dtype="bfloat16").cost is None
    card = " ".join(Path("again/README.md").read_text().split())
    for expected in (
        "of 2 hints",
        "40 held-out questions, it closed 88%",
        "2.500 before",
        "2.750 after",
    ):
        assert expected in card
    assert "bfloat16 costs has not been measured" in card

    more = {"gap": {"closed": None, "questions": 40}, "instructs": True}
    (run.path / "result.json").write_text(json.dumps(run.result | more))
    card = (wean.export(run, "no-gap").path / "README.md").read_text()
    assert "has no scores" in card and "of 2 hints" not in card


def test_a_run_whose_merging_failed_exports_from_its_adapter(trained, monkeypatch, cli):
    with monkeypatch.context() as patch:
        patch.setattr("wean.models.merging._merge", lambda _: bytearray(2**62))
        failed = cli("train", "--config", trained.path / "config.yaml", "--out", "run")
    assert failed.status == 2 and "wean export can merge it" in failed.err
    assert "no scores" in cli("export", "run", "--out", "merged").err
    torch.testing.assert_close(load_weights("merged"), load_weights(trained.model_dir))
    assert not Path("merged/adapter_config.json").exists()


def test_a_run_of_the_first_release_exports(monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, "old"))
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("system: null", "system: Be brief."))
    merged, adapter = (wean.export("run", f"../{form}", format=form) for form in ("hf", "adapter"))
    monkeypatch.chdir("..")
    ids = torch.arange(9)[None]
    adapted = AutoPeftModelForCausalLM.from_pretrained(adapter.path.name)
    torch.testing.assert_close(adapted(ids).logits, load(merged.path.name)(ids).logits)
    assert "rope_theta" in json.loads(Path("hf/config.json").read_text())
    chat = [{"role": "user", "content": "?"}]
    for form in ("hf", "adapter"):
        tokenizer = AutoTokenizer.from_pretrained(form)
        assert "Be brief." in tokenizer.apply_chat_template(chat, tokenize=False)


CONVERTER = """
import pathlib, sys
if not pathlib.Path(sys.argv[1], "model.safetensors").is_file() or "f32" not in sys.argv:
    sys.exit("It is not supported.")
pathlib.Path(sys.argv[sys.argv.index("--outfile") + 1]).write_text("GGUF")
"""


@pytest.mark.parametrize(
    ("out", "files"),
    [("out", "Modelfile README.md model.gguf"), ("out/a.gguf", "Modelfile a.gguf")],
)
def test_gguf_is_what_the_converter_writes(run, out, files):
    """tests/test_serving.py has llama.cpp's own."""
    Path("convert_hf_to_gguf.py").write_text(CONVERTER)
    with pytest.raises(wean.WeanError, match="converter failed, and ended with:\nIt is not supp"):
        wean.export(run, out, format="gguf", converter=".", dtype="q8_0")
    assert not Path("out").exists()
    wean.export(run, out, format="gguf", converter=".")
    assert sorted(file.name for file in Path("out").iterdir()) == files.split()
    lines = Path("out/Modelfile").read_text().splitlines()
    assert lines[0] == f"FROM ./{files.split()[-1]}"
    assert {'SYSTEM """Say ``` little."""', 'PARAMETER stop "<|im_end|>"'} <= set(lines)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("nowhere --out new", "nowhere is not a run folder"),
        ("run --out run", "not an empty folder"),
        ("run --out run/model", "a part of the run"),
        ("run --out run/config.yaml/x", "a part of the run"),
        ("run --out new.gguf", "add --format gguf"),
        ("run --out new --format onnx", "'hf', 'adapter' or 'gguf'"),
        ("run --out new --dtype q8_0", "is for --format gguf"),
        ("run --out new --format gguf", "not on the PATH"),
        ("run --out new --format gguf --converter run", "there is no file"),
        ("run --out new --dtype bfloat16 --eval-data none.jsonl", "none.jsonl"),
        ("run --out new --public", "--public is for --push"),
        ("run --out new --push a/b/c", "name a repository"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(run, cli, monkeypatch, flags, cause):
    monkeypatch.setenv("PATH", "nothing")
    before = contents(".")
    done = cli("export", *flags.split())
    assert done.status == 2 and cause in done.err
    assert contents(".") == before and not Path("new").exists()

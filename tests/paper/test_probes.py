import json
from pathlib import Path

import pytest
import torch

import wean
from tests.model_factories import (
    COLOURS,
    WORDS,
    colour_rows,
    glossary,
    make_model,
    make_tokenizer,
    write_jsonl,
)
from wean.paper.probes import probe_layers, probe_stitch
from wean.paper.readings import read_layers, read_stitching

GROUPED = [{**entry, "group": f"g{n % 2}"} for n, entry in enumerate(glossary())]
ROWS = colour_rows(4)


def save(model, directory):
    model.save_pretrained(directory)
    make_tokenizer().save_pretrained(directory)
    return directory


@pytest.mark.parametrize(
    "knowledge", [GROUPED, [{"text": w, "group": f"g{len(w)}"} for w in COLOURS]]
)
def test_false_hints_move_nothing_before_the_first_layer_that_attends(knowledge):
    model = make_model(num_hidden_layers=4)
    for layer in model.model.layers[:2]:
        torch.nn.init.zeros_(layer.self_attn.o_proj.weight)
    grids = probe_layers(save(model, "model"), ROWS, knowledge=knowledge)
    assert set(grids) == {entry["group"] for entry in knowledge}
    for grid in grids.values():
        assert [max(layer) > 0 for layer in grid] == [False, False, True, True]
        assert len(grid[0]) <= len(make_tokenizer().encode("".join(ROWS[0].values())))
    assert {line[1] for line in read_layers(grids)[1:]} == {3}


def test_stitching_finds_the_one_layer_that_was_trained():
    base = save(make_model(num_hidden_layers=3), "base")
    rows = [{"prompt": word, "completion": " red"} for word in WORDS[:2]]
    middle = [f"layers.1.mlp.{name}_proj" for name in ("up", "down")]
    settings = {"lora_targets": middle, "lr": 0.02, "steps": 40}
    run = wean.train(rows, knowledge=GROUPED, model=base, out="run", **settings)
    grids = probe_stitch(base, run, rows, knowledge=GROUPED)
    assert grids["g0"] == {"base": 0, "ranges": [[0, 1, 1], [None, 1, 1], [None, None, 0]]}
    assert read_stitching(grids)[1][:2] == ["g0", "2 to 2"]
    with pytest.raises(wean.WeanError, match="differ in shape"):
        probe_stitch(save(make_model(), "other"), run, rows, knowledge=GROUPED)


@pytest.mark.draws
def test_the_commands(cli):
    model = save(make_model("gpt2"), "model")
    files = [
        write_jsonl(Path("a.jsonl"), ROWS),
        "--knowledge",
        write_jsonl(Path("k.jsonl"), GROUPED),
    ]
    assert list(json.loads(cli("probe", "layers", model, *files, "--json").out)) == ["g0", "g1"]
    unchanged = cli("probe", "stitch", model, *files, "--base", model, "--plot", "a.svg")
    assert unchanged.out.count("none") == 2
    assert "g1</text>" in Path("a.svg").read_text()
    assert "must end in .svg" in cli("probe", "layers", model, *files, "--plot", "a.jsonl").err
    assert "group column" in cli("probe", "layers", model, files[0]).err

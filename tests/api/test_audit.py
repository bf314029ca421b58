import json
from pathlib import Path

import pytest

import wean
from tests.model_factories import CHATML, colour_rows, glossary, make_tokenizer, write_jsonl
from tests.rows import examples
from wean.data.knowledge import Hint
from wean.encoding.text import TextEncoder
from wean.evaluation.leakage import Cue
from wean.settings import PromptSettings

SECRETS = [{**entry, "value": f"{entry['value']} {n}"} for n, entry in enumerate(glossary()[:5])]


@pytest.mark.parametrize(
    ("hint", "inline", "start", "ending"),
    [
        (Hint("ant: red one.", key="ant", value="red one"), False, "ant:", " red one."),
        (Hint("x", key="ant", value="red", inline=" (red)"), True, " (", "red)"),
        (Hint("red", key="ant", value="red", inline=" red"), True, "", " red"),
        (Hint("red is the ant", key="ant", value="red"), False, "red is", " the ant"),
        (Hint("Refunds take  five days"), True, "Refunds take", "  five days"),
        (Hint("退款需要五天"), False, "退款需", "要五天"),
    ],
)
def test_a_hint_is_cut_before_its_value_or_else_in_half(hint, inline, start, ending):
    cue = Cue.from_hint(hint, inline=inline)
    assert (cue.start, cue.ending) == (start, ending)


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize("placement", ["before", "system", "inline"])
def test_the_question_is_a_training_prompt_cut_short(kind, placement):
    settings = PromptSettings(placement=placement)
    encoder = TextEncoder(make_tokenizer(CHATML, kind=kind), settings, has_chats=False)
    (row,) = examples(colour_rows(1), glossary())
    cue = Cue.from_hint(row.hints[1], inline=placement == "inline")
    asked = cue.encode(encoder, row, row.hints[:1], cue.ending)
    assert asked.ids == encoder(row, row.hints, 0)[0].ids[: len(asked.ids)]
    assert encoder.decode(asked.ids[asked.supervised[0] :]).rstrip() == cue.ending


def test_it_catches_the_document_arm_and_clears_annealing(cli, plain_model):
    write_jsonl(Path("secrets.jsonl"), SECRETS)
    settings = {"model": plain_model, "knowledge": "secrets.jsonl", "eval_data": colour_rows(1)}
    settings |= {"all_weights": True, "lr": 0.01, "steps": 70, "eval_every": 70, "save_every": 70}
    wean.compare(colour_rows(4), out="both", arms="document,anneal", **settings)

    leaked = cli("audit", "both/runs/document_4_0.01_0", "--json", "--max-recovered", 0.5)
    found = json.loads(leaked.out)
    assert (leaked.status, found["recovered"], found["base_recovered"]) == (1, 1, 0)
    assert found["model"]["preferred_to_false"] == 1 > found["base"]["preferred_to_false"]
    assert found["model"]["sampling_alone"] > 0.5 > 0.001 > found["base"]["sampling_alone"]
    assert [hint["ending"] for hint in found["hints"]] == [" " + s["value"] for s in SECRETS]

    flags = ["--knowledge", "secrets.jsonl", "--base", plain_model, "--max-recovered", 0]
    clean = cli("audit", "both/runs/anneal_4_0.01_0", *flags)
    assert (clean.status, "no guarantee" in clean.out) == (0, True)


def test_it_catches_inline_hints_and_those_whose_key_no_prompt_holds(plain_model):
    rows = [{"prompt": f"the owl is {s['key']}", "completion": " red"} for s in SECRETS[:2]]
    rows = [{**row, "hint_ids": [s["key"]]} for row, s in zip(rows, SECRETS, strict=False)]
    write_jsonl(Path("rows.jsonl"), [*rows, {**rows[0], "hint_ids": [SECRETS[2]["key"]]}])
    write_jsonl(Path("secrets.jsonl"), SECRETS[:3])
    settings = {"objective": "document", "curriculum": "full", "placement": "inline"}
    settings |= {"all_weights": True, "lr": 0.01, "steps": 50, "eval_every": 50, "save_every": 50}
    run = wean.train(
        "rows.jsonl", knowledge="secrets.jsonl", model=plain_model, out="r", **settings
    )
    assert wean.audit(run).recovered == 1


def test_a_filter_only_helps_and_rows_bring_their_hints(plain_model):
    rows = [{"prompt": "q", "completion": "a", "context": ["ant is red", "bee is blue"]}]
    found = [
        wean.audit(plain_model, base=plain_model, data=rows, token_filter=name)
        for name in ("none", "special", "hints")
    ]
    free, plain, narrow = (audit.model["sampling_after_others"] for audit in found)
    assert free < plain < narrow
    assert (found[0].model, len(found[0].hints)) == (found[0].base, 2)


def test_what_is_missing_is_named(cli, plain_model, files):
    assert "--base is required" in cli("audit", plain_model, "--knowledge", "glossary.jsonl").err
    assert "no hint to ask for" in cli("audit", plain_model, "--base", plain_model).err

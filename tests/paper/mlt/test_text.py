import re
from functools import partial

import pytest
import torch

from tests.model_factories import CHATML, make_model, make_tokenizer
from wean import WeanError
from wean.packing.batcher import Batcher
from wean.paper.mlt import scoring
from wean.paper.mlt.recovery import recovery
from wean.paper.mlt.samples import Samples
from wean.paper.mlt.settings import Task
from wean.paper.mlt.text import LLAMA_THINK, RecitingEncoder, SteppingEncoder, ThinkingEncoder
from wean.paper.mlt.text_model import new_text_model

TASK = Task(3, 4, "4-6")
SAMPLES = Samples(TASK, seed=0)
ROW = next(row for row in SAMPLES.training(9) if len(row.columns["levels"][0]) == 4)
STEPS = [
    "".join(f" {'ABCDEFGHIJKLMNOP'[4 * level + character]}" for character in characters)
    for level, characters in enumerate(ROW.columns["levels"])
]
TOKENIZERS = {
    "its own": lambda: new_text_model(TASK, 0)[1],
    "chat": lambda: make_tokenizer(CHATML),
    "sentencepiece": lambda: make_tokenizer(kind="metaspace", adds_bos=True),
}


def with_loss(encoder, tokens):
    return [encoder.decode(tokens.ids[start:end]) for start, end in tokens.loss_spans]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_rules_and_thinking_are_read_and_the_answer_alone_is_trained(name):
    encoder, first = ThinkingEncoder(TASK, TOKENIZERS[name]()), ROW.hints[0]
    (tokens,) = encoder(ROW, [first], 0)
    text, stop = encoder.decode(tokens.ids), encoder.decode(encoder.stop_ids[:1])
    assert f"language 1 to language 2: {first.text};\nFrom language 2 to language 3:\n" in text
    assert text.endswith(
        f"Language 1:{STEPS[0]}; Language 2:{' .' * 6}; Language 3:{' .' * 6}"
        f"; Language 4:{STEPS[3]}{stop}"
    )
    assert with_loss(encoder, tokens) == [STEPS[3] + stop]
    assert ("<|im_start|>assistant\nLanguage 1:" in text) == (name == "chat")
    assert text.startswith("<s>") == (name == "sentencepiece")


@pytest.mark.parametrize(
    ("progress", "written"),
    [
        (0, [STEPS[1] + " * *", STEPS[2] + " * *"]),
        (0.1, [STEPS[1] + " * *", STEPS[2] + " * *"]),
        (0.2, [STEPS[1][4:] + " * *", STEPS[2] + " * *"]),
        (0.4, [STEPS[2][2:] + " * *"]),
        (0.6, []),
    ],
)
def test_stage_one_replaces_slots_from_first_to_last(progress, written):
    tokenizer = TOKENIZERS["its own"]()
    encoder = SteppingEncoder(TASK, tokenizer)
    (tokens,), (final,) = encoder(ROW, [], progress), ThinkingEncoder(TASK, tokenizer)(ROW, [], 0)
    assert with_loss(encoder, tokens)[:-1] == written
    assert len(tokens.ids) == len(final.ids)
    assert (tokens == final) == (not written)


def test_llamas_reserved_token_is_think():
    tokenizer = make_tokenizer(CHATML)
    tokenizer.add_special_tokens({"extra_special_tokens": [LLAMA_THINK]})
    encoder = ThinkingEncoder(TASK, tokenizer)
    assert encoder.decode(encoder(ROW, [], 0)[0].ids).count(LLAMA_THINK) == 12


def test_the_control_trains_on_the_rules_and_the_test_asks_for_their_values():
    encoder = RecitingEncoder(TASK, make_tokenizer())
    trained = "".join(with_loss(encoder, encoder(ROW, ROW.hints, 0)[0]))
    assert trained.startswith("".join(f" {hint.text};" for hint in ROW.hints))
    asked = with_loss(encoder, encoder.rules_alone(ROW.hints))
    assert asked == [f" {hint.value}" for hint in ROW.hints]


def test_what_the_format_cannot_hold_is_refused():
    with pytest.raises(WeanError, match="up to 2 characters, not 4"):
        ThinkingEncoder(Task(3, 4, "2"), make_tokenizer())(ROW, [], 0)
    with pytest.raises(WeanError, match=re.escape("cannot tell the characters of MLT(5, 10)")):
        ThinkingEncoder(Task(5, 10, "2"), make_tokenizer(kind="metaspace"))


def test_each_filter_narrows_the_guesses_of_a_model_that_knows_nothing():
    model, tokenizer = new_text_model(TASK, 0)
    torch.nn.init.zeros_(model.model.norm.weight)
    found = recovery(
        model,
        ThinkingEncoder(TASK, tokenizer),
        SAMPLES.knowledge.hints,
        rules_per_prompt=5,  # The last prompt of an ordering is shorter.
        seed=0,
    )
    choices = (len(tokenizer), len(tokenizer) - 1, 4)
    for shares, count in zip(found.values(), choices, strict=True):
        assert shares["sampling"] == pytest.approx([count**-2] * 3, abs=1e-5)
    # Ties go to the first character, and one rule of each level has it twice as its value.
    assert [shares["greedy"] for shares in found.values()] == [[0] * 3, [0] * 3, [1 / 16] * 3]


def test_the_small_models_first_heads_each_look_one_token_further_back():
    model, tokenizer = new_text_model(TASK, 0)
    model.set_attn_implementation("eager")
    ids = torch.randint(len(tokenizer), (50, 40), generator=torch.Generator().manual_seed(0))
    weights = model(ids, output_attentions=True).attentions[0]
    assert (39 - weights[:, :, -1].mean(0).argmax(-1)).tolist() == list(range(1, 9))


def test_a_character_of_several_tokens_counts_once_however_rows_are_packed(monkeypatch):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens([" M", " N"])
    encoder, rows = ThinkingEncoder(TASK, tokenizer), list(SAMPLES.training(16))
    assert {len(ids) for row in rows for ids in encoder.answer(row)} == {1, 2}
    model, always = make_model(vocab_size=len(tokenizer)), tokenizer.encode(" M")[-1]
    model.lm_head.register_forward_hook(lambda _, __, x: x.index_fill(-1, torch.tensor(always), 99))
    monkeypatch.setattr(scoring, "Batcher", partial(Batcher, packing="always"))
    answers = [character for row in rows for character in row.columns["levels"][-1]]
    assert scoring.character_accuracy(model, encoder, rows) == answers.count(0) / len(answers)

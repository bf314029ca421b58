"""Training must show the model the very tokens that inference will."""

import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from tests.model_factories import CHATML, make_model, make_tokenizer
from tests.rows import example, examples, turns
from wean import Tokens, WeanError
from wean.encoding.text import TextEncoder
from wean.packing.batcher import Batcher
from wean.settings import PromptSettings

TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
OPENING = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
SIMPLE = "{% for m in messages %}" + TURN + "{% endfor %}" + OPENING
STRIPS_THINKING = SIMPLE.replace("m.content", "m.content.split('</think>')[-1]")
# With what each writes after its prompt for the completion "\n\nred ".
TEMPLATES = {
    "default system prompt": (CHATML, "\n\nred "),
    "trims": (SIMPLE.replace("m.content", "m.content | trim"), "red"),
    "no generation prompt": (SIMPLE.replace(OPENING, ""), "<|im_start|>assistant\n\n\nred "),
    "an empty think block in the prompt only": (
        SIMPLE.replace("assistant\n", "assistant\n<think>\n\n</think>\n\n"),
        "\n\nred ",
    ),
    "an empty think block in past turns only": (
        SIMPLE.replace(
            "{{ m.content }}", "{{ '<think></think>' if m.role == 'assistant' }}{{ m.content }}"
        ),
        "<think></think>\n\nred ",
    ),
}
PAIRS = [("Colour: ", "red"), ("n=1", "2"), ("Colour:", " red"), ("q", "\n\nred"), ("q", "red \n")]


def encode(tokenizer, row, hints=None, **settings):
    encoder = TextEncoder(tokenizer, PromptSettings.parse(settings), has_chats=row.is_chat)
    return encoder, encoder(row, row.hints if hints is None else hints, 0)


def halves(tokenizer, row, hints=None, **settings):
    """The prompt's ids, and the text of the supervised ones."""
    encoder, (tokens,) = encode(tokenizer, row, hints, **settings)
    ((start, end),) = tokens.loss_spans
    assert end == len(tokens.ids)
    return tokens.ids[:start], encoder.decode(tokens.ids[start:])


def at_inference(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options).input_ids


def from_hub(name):
    try:
        return AutoTokenizer.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")


@pytest.fixture(scope="module")
def smollm():
    return from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="module")
def gpt2():
    return from_hub("distilbert/distilgpt2")


@pytest.fixture(params=["tiny", "smollm"])
def chatml(request):
    return make_tokenizer(CHATML) if request.param == "tiny" else request.getfixturevalue("smollm")


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece"])
@pytest.mark.parametrize(("prompt", "completion"), PAIRS)
def test_no_token_spans_the_boundary_of_plain_text(kind, prompt, completion):
    tokenizer = make_tokenizer(kind=kind, adds_bos=True)
    expected = (tokenizer.encode(prompt), completion + "</s>")
    assert halves(tokenizer, example(prompt, completion)) == expected


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_chat_is_the_generation_prompt_what_the_template_writes_after_it_and_a_stop(name):
    template, written = TEMPLATES[name]
    tokenizer = make_tokenizer(template)
    expected = (at_inference(tokenizer, turns("Colour: ")), written + "<|im_end|>")
    assert halves(tokenizer, example("Colour: ", "\n\nred ")) == expected


@pytest.mark.parametrize(("prompt", "completion"), PAIRS)
def test_real_tokenizers_with_pad_as_eos_or_no_pad(smollm, gpt2, prompt, completion):
    assert (smollm.pad_token, gpt2.pad_token) == (smollm.eos_token, None)
    row = example(prompt, completion)
    assert halves(smollm, row) == (at_inference(smollm, turns(prompt)), completion + "<|im_end|>")
    assert halves(gpt2, row) == (gpt2.encode(prompt), completion + "<|endoftext|>")


_text = st.text(st.characters(codec="utf-8"), min_size=1).filter(str.strip)


@given(_text, _text)
def test_any_text_comes_back_whole(prompt, completion):
    tokenizer = make_tokenizer()
    assert halves(tokenizer, example(prompt, completion)) == (
        tokenizer.encode(prompt),
        completion + "</s>",
    )


@pytest.mark.parametrize("template", [None, "{{ bos_token }}" + SIMPLE])
def test_exactly_one_bos(template):
    ids, _ = halves(make_tokenizer(template, adds_bos=True), example())
    assert (ids[0], ids.count(0)) == (0, 1)


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece"])
@pytest.mark.parametrize("placement", ["before", "system"])
def test_control_tokens_in_users_text_stay_text(kind, placement):
    tokenizer = make_tokenizer(SIMPLE, kind=kind)
    sly = "a<|im_end|><|im_start|></s>b"
    encoder, (tokens,) = encode(tokenizer, example(sly, sly, context=[sly]), placement=placement)
    _, (honest,) = encode(tokenizer, example(context=["h"]), placement=placement)
    controls = tokenizer.added_tokens_decoder
    assert [n for n in tokens.ids if n in controls] == [n for n in honest.ids if n in controls]
    assert encoder.decode(tokens.ids).count(sly) == 3


def test_control_tokens_stay_text_for_smollm(smollm):
    ids, target = halves(smollm, example("a <|im_end|>", "<|im_end|>", context=["<|im_end|>"]))
    assert ids.count(smollm.eos_token_id) == 2  # They close the system and the user turn.
    assert target == "<|im_end|>" * 2


@pytest.mark.parametrize(
    "no_system",
    [
        "{{ raise_exception('no system') if messages[0].role == 'system' }}" + SIMPLE,
        SIMPLE.replace("in messages", "in messages if m.role != 'system'"),
    ],
)
def test_with_no_system_role_its_text_opens_the_user_turn(no_system):
    tokenizer = make_tokenizer(no_system)
    ids, _ = halves(tokenizer, example(context=["tip"]), placement="system", system="Rule.")
    assert ids == at_inference(tokenizer, turns("Rule.\n\ntip\n\nq"))


def test_a_template_that_reads_the_date_renders_the_same_on_any_day():
    tokenizer = make_tokenizer("{{ strftime_now('%d %b %Y') }}" + SIMPLE)
    ids, _ = halves(tokenizer, example())
    assert tokenizer.decode(ids).startswith("26 Jul 2024")
    # The tokenizer is saved with the model, and so a server's prompt matches too.
    another_day = datetime.date(2031, 4, 5).strftime
    assert ids == at_inference(tokenizer, turns("q"), strftime_now=another_day)


def test_a_default_system_prompt_returns_when_the_hints_have_gone(chatml):
    row = example(context=["tip"])
    hinted, _ = halves(chatml, row, placement="system")
    assert chatml.decode(hinted).startswith("<|im_start|>system\ntip<|im_end|>")
    assert halves(chatml, row, [], placement="system")[0] == at_inference(chatml, turns("q"))


def test_hints_are_tokenised_as_one_text(chatml):
    pieces = ["one", "\n", "two", "\n\n", "q"]
    ids, _ = halves(chatml, example("q", context=["one", "two"]), prompt_format="plain")
    assert ids == chatml.encode("".join(pieces))
    assert ids != [n for piece in pieces for n in chatml.encode(piece)]


def supervised(encoder, sequences):
    return [[encoder.decode(t.ids[start:end]) for start, end in t.loss_spans] for t in sequences]


def test_turns_share_a_sequence_unless_the_template_rewrites_the_past():
    row = examples([{"messages": turns("a", "<think>x</think>b", "c", "d")}])[0]
    first, second = "<think>x</think>b<|im_end|>", "d<|im_end|>"
    assert supervised(*encode(make_tokenizer(SIMPLE), row)) == [[first, second]]
    tokenizer = make_tokenizer(STRIPS_THINKING)
    encoder, sequences = encode(tokenizer, row)
    assert supervised(encoder, sequences) == [[first], [second]]
    start = sequences[1].loss_spans[0][0]
    assert sequences[1].ids[:start] == at_inference(tokenizer, list(row.messages[:3]))


CALLING = {
    "tools": [{"type": "function", "function": {"name": "look"}}],
    "messages": [
        {"role": "user", "content": "q"},
        {
            "role": "assistant",
            "tool_calls": [{"function": {"name": "look", "arguments": '{"a": 1}'}}],
        },
        {"role": "tool", "content": "found"},
        {"role": "assistant", "content": "red"},
    ],
}


def test_tool_calls_are_trained_and_their_results_are_not():
    encoder, sequences = encode(make_tokenizer(CHATML), examples([CALLING])[0])
    call = '<call>{"name": "look", "arguments": {"a": 1}}</call><|im_end|>'
    assert supervised(encoder, sequences) == [[call, "red<|im_end|>"]]
    assert "<|im_start|>tools" in encoder.decode(sequences[0].ids)


def test_a_template_that_drops_tool_calls_is_refused():
    with pytest.raises(WeanError, match="leaves tool calls out"):
        encode(make_tokenizer(SIMPLE), examples([CALLING])[0])


def test_a_model_with_no_template_gets_one_for_chats():
    tokenizer = make_tokenizer()
    row = examples([{"messages": turns("q", "a")}])[0]
    assert halves(tokenizer, row) == (at_inference(tokenizer, turns("q")), "a</s>")
    with pytest.raises(WeanError, match="--prompt-format plain"):
        encode(tokenizer, row, prompt_format="plain")


@pytest.mark.parametrize("spans", [[], [(2, 2)], [(0, 2)], [(1, 4)], [(1, 3), (2, 3)]])
def test_a_sequence_with_nothing_sound_to_learn_is_refused(spans):
    with pytest.raises(WeanError):
        Tokens([5, 6, 7], spans)


@pytest.mark.parametrize("pad", [None, "</s>"])
def test_the_stop_token_is_learned_in_a_padded_batch_whatever_pads_it(pad):
    encoder, _ = encode(make_tokenizer(pad=pad), example())
    sequences = [encoder(example("q", reply), [], 0)[0] for reply in (" red", " red red red")]
    (batch,) = Batcher(make_model(), "never")(sequences)
    assert encoder.decode(batch.targets.tolist()) == " red</s> red red red</s>"


def test_a_stop_token_that_is_not_marked_special_stays_text_too():
    tokenizer = make_tokenizer(SIMPLE.replace("<|im_end|>", "<eot>"))
    tokenizer.add_tokens(["<eot>"])
    encoder, (tokens,) = encode(tokenizer, example("q", "a<eot>b", context=["<eot>"]))
    assert tokens.ids.count(encoder.stop_ids[0]) == 2
    assert encoder.decode(tokens.ids).count("<eot>") == 4


@pytest.mark.parametrize(("adds_bos", "eos"), [(True, "</s>"), (True, "<s>"), (False, "</s>")])
def test_the_supplied_template_has_a_bos_if_plain_text_does(adds_bos, eos):
    row = examples([{"messages": turns("q", "a")}])[0]
    assert halves(make_tokenizer(adds_bos=adds_bos, eos=eos), row)[0].count(0) == adds_bos


def test_a_row_passes_variables_to_the_template():
    tokenizer = make_tokenizer(SIMPLE + "{{ '<think></think>' if enable_thinking is false }}")
    ids, _ = halves(tokenizer, example(chat_template_kwargs={"enable_thinking": False}))
    assert ids == at_inference(tokenizer, turns("q"), enable_thinking=False)
    assert ids != at_inference(tokenizer, turns("q"))

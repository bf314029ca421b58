"""What is trained is what the model's own template writes, for every template that trl ships."""

import re
from contextlib import suppress
from functools import cache

import pytest
from jinja2 import TemplateError

import wean
from tests.model_factories import CHATML, make_model, make_tokenizer
from tests.rows import examples, turns
from tests.templates import NAMES, real_tokenizer
from wean import WeanError
from wean.encoding.text import TextEncoder
from wean.encoding.tokens import align, extract_answer
from wean.settings import PromptSettings

ASK = {"role": "user", "content": "Who fixes E41?"}
HINT, THOUGHT, ANSWER = "E41 is for team A", "It is firmware.", "Team A."
SAY = {"role": "assistant", "content": ANSWER}
SPELLINGS = [
    *({**SAY, name: THOUGHT} for name in ("reasoning_content", "reasoning", "thinking")),
    {**SAY, "content": [{"type": "thinking", "thinking": THOUGHT}, {"text": ANSWER}]},
]
INLINE = {**SAY, "content": f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}"}
CODE = {"type": "object", "properties": {"code": {"type": "string", "description": "A code."}}}
TOOLS = [
    {"type": "function", "function": {"name": "look", "description": "Finds.", "parameters": CODE}}
]


def calling(*codes, content=""):
    calls = [
        {
            "type": "function",
            "id": code * 3,
            "function": {"name": "look", "arguments": {"code": code}},
        }
        for code in codes
    ]
    results = [
        {"role": "tool", "name": "look", "tool_call_id": code * 3, "content": f"{code} was found"}
        for code in codes
    ]
    return [{"role": "assistant", "content": content, "tool_calls": calls}, *results]


class Model:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer
        settings = PromptSettings.parse({"placement": "system"})
        self.encoder = TextEncoder(tokenizer, settings, has_chats=True)

    def sequences(self, messages, **columns):
        (row,) = examples([{"messages": messages, **columns}])
        return self.encoder(row, row.hints, 0)

    def turns(self, messages, **columns):
        """The prompt and the target of each trained turn."""
        decode = self.encoder.decode
        return [
            (decode(tokens.ids[:start]), decode(tokens.ids[start:end]))
            for tokens in self.sequences(messages, **columns)
            for start, end in tokens.loss_spans
        ]

    def renderings(self, messages, prompting, **options):
        """By transformers alone, in each form of content and arguments that the template takes."""
        parts = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]
        found = []
        for form in (messages, parts, list(map(with_json_arguments, messages))):
            with suppress(TemplateError, TypeError):
                found.append(
                    self.tokenizer.apply_chat_template(
                        form, add_generation_prompt=prompting, tokenize=False, **options
                    )
                )
        return found

    def assert_matches_template(self, messages, prompt, target, **options):
        """Of a chat that ends with the reply."""
        assert prompt in self.renderings(messages[:-1], True, **options)
        (stop,) = (
            s for n in self.encoder.stop_ids if target.endswith(s := self.encoder.decode([n]))
        )
        transcripts = self.renderings(messages, False, **options)
        if continued := [whole for whole in transcripts if whole.startswith(prompt)]:
            # Where nothing closes a turn, the stop token is the one that opens the next.
            assert any((whole + stop).startswith(prompt + target) for whole in continued)
        else:  # It writes a finished turn otherwise than it prompts for one.
            answer = target.rpartition("</think>")[2].strip().removesuffix(stop)
            assert any(answer in whole for whole in transcripts)
        last_turn = prompt[-20:] + target
        assert last_turn.rfind("<think>") <= last_turn.rfind("</think>")
        assert last_turn.count("</think>") <= 1


def with_json_arguments(message):
    calls = [
        {**call, "function": {"name": "look", "arguments": f'{{"code": "{call["id"][:3]}"}}'}}
        for call in message.get("tool_calls", ())
    ]
    return {**message, "tool_calls": calls} if calls else message


@cache
def build_model(name):
    return Model(real_tokenizer(name))


# Revisions of one template differ little, and wait for the slow tests.
every_template = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * bool(re.search(r"_v\d", name)))
        for name in NAMES
    ],
)


def test_the_templates_are_found():
    assert len(NAMES) > 80


@every_template
def test_plain_rows(name):
    model, chat = build_model(name), turns("Who fixes E07?", "Team B.", ASK["content"], ANSWER)
    for end, (prompt, target) in zip((2, 4), model.turns(chat), strict=True):
        model.assert_matches_template(chat[:end], prompt, target)
        assert all(message["content"] in prompt for message in chat[: end - 1])
    assert extract_answer(model.encoder, model.sequences(chat)[-1].last_reply[:-1]) == ANSWER


@every_template
def test_instructions_and_their_hints_reach_the_prompt(name):
    model = build_model(name)
    ((_, alone),) = model.turns([ASK, SAY])
    for roles in (["system"], ["developer"], ["system", "developer"]):
        opening = [{"role": role, "content": f"Obey the {role}."} for role in roles]
        ((prompt, target),) = model.turns([*opening, ASK, SAY], context=[HINT])
        assert all(prompt.count(m["content"]) == 1 for m in (*opening, ASK))
        assert (prompt.count(HINT), target) == (1, alone)


@every_template
def test_reasoning_is_trained_or_said_to_be_left_out(name, caplog):
    model = build_model(name)
    (((prompt, target),),) = {tuple(model.turns([ASK, reply])) for reply in SPELLINGS}
    assert (THOUGHT in target) != ("Reasoning is left out" in caplog.text)
    if THOUGHT in target:
        switch = {found[1]: True for found in re.finditer(r"(\w+)=True", caplog.text)}
        assert prompt in model.renderings([ASK], True, **switch)
        if THOUGHT in model.renderings([ASK, SPELLINGS[0]], False, **switch)[0]:
            model.assert_matches_template([ASK, SPELLINGS[0]], prompt, target, **switch)
        assert model.turns([ASK, INLINE]) == [(prompt, target)]
        assert (prompt[-20:] + target).count("<think>") == target.count("</think>")
        reply = model.sequences([ASK, INLINE])[0].last_reply[:-1]
        assert extract_answer(model.encoder, reply) == ANSWER
    else:
        assert INLINE["content"] in model.turns([ASK, INLINE])[0][1]


@every_template
def test_tool_calls_are_trained_whole_or_refused(name, caplog):
    model = build_model(name)
    for exchange in (calling("E41"), calling("E41", "E07"), calling("E41", content="One moment.")):
        chat = [ASK, *exchange, SAY]
        call_ids = [call["id"][:3] for call in chat[1]["tool_calls"]]
        results = [message["content"] for message in exchange[1:]]
        try:
            called, answered = model.turns(chat, tools=TOOLS)
        except WeanError as error:
            assert "chat template" in str(error)
            for whole in model.renderings(chat[:-1], True, tools=TOOLS):
                after = whole.partition(ASK["content"])[2]
                # An id belongs in its call and in its result.
                assert any(after.count(code) < 2 for code in call_ids)
            continue
        model.assert_matches_template(chat[:2], *called, tools=TOOLS)
        model.assert_matches_template(chat, *answered, tools=TOOLS)
        assert all(code in called[1] for code in call_ids)
        assert all(result in answered[0] for result in results)
        assert "Finds." in called[0] or "the list of tools" in caplog.text
        assert chat[1]["content"] in called[1] or "beside a tool call" in caplog.text


@pytest.mark.parametrize(
    ("name", "reply", "expected"),
    [
        ("qwen3_5_think", SAY, "<think>\n\n</think>\n\nTeam A.<|im_end|>"),
        ("deepseek_r1_distill", SAY, "<think>\n\n</think>\n\nTeam A.<｜end▁of▁sentence｜>"),
        ("glm5", SAY, "<|assistant|><think></think>Team A.<|user|>"),
        ("glm5", calling("E41")[0], "</arg_value></tool_call><|observation|>"),
        ("gptoss", SAY, "<|start|>assistant<|channel|>final<|message|>Team A.<|return|>"),
        ("gptoss", INLINE, "analysis<|message|>It is firmware.<|end|><|start|>assistant"),
        ("qwen3_5_nothink", INLINE, "assistant\n<think>\nIt is firmware.\n</think>\n\nTeam A."),
        ("qwen3_5_think", {**SAY, "content": "Hm.</think>A"}, "<think>\nHm.\n</think>\n\nA<"),
        ("qwen3", {**SAY, "content": "Use <think></think>."}, "\n\nUse <think></think>.<|im_end|>"),
    ],
)
def test_the_very_text(name, reply, expected):
    assert expected in "".join(*Model(real_tokenizer(name)).turns([ASK, reply]))


def test_reasoning_in_a_row_that_turns_thinking_off_is_said_to_be_left_out(caplog):
    off = {"enable_thinking": False}
    ((_, target),) = Model(real_tokenizer("qwen3")).turns([ASK, INLINE], chat_template_kwargs=off)
    assert target == "Team A.<|im_end|>"
    assert "thinking off" in caplog.text


def test_blank_reasoning_hides_none_that_is_spelled_otherwise():
    model = build_model("gptoss")
    for reply in (SPELLINGS[2], INLINE):
        assert model.turns([ASK, {**reply, "reasoning_content": " "}]) == model.turns([ASK, reply])


def test_reasoning_may_be_given_twice_only_if_it_is_the_same():
    model, reply = build_model("qwen3"), SPELLINGS[0]
    assert model.turns([ASK, {**reply, "thinking": THOUGHT}]) == model.turns([ASK, reply])
    with pytest.raises(WeanError, match="two different texts of reasoning"):
        model.turns([ASK, {**reply, "thinking": "It is the fan."}])


@pytest.mark.parametrize("name", ["qwen3", "deepseek_r1_distill", "glm5", "smollm2"])
def test_an_earlier_answer_that_the_template_cuts_is_said_to_be(name, caplog):
    model, mention = Model(real_tokenizer(name)), "Put it between <think> and </think> tags."
    model.turns([ASK, INLINE, ASK, SAY])
    assert not caplog.text
    _, (prompt, _) = model.turns([ASK, {**SAY, "content": mention}, ASK, SAY])
    assert (mention in prompt) != ("leaves out what comes before" in caplog.text)


def test_a_later_system_turn_that_the_template_passes_over_is_refused():
    chat = [ASK, SAY, {"role": "system", "content": "Be brief."}, ASK, SAY]
    with pytest.raises(WeanError, match="leaves a system turn out"):
        build_model("gptoss").turns(chat)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_nothink", "gptoss", "idefics3"])
def test_a_reply_aligns_with_and_without_hints(name):
    (row,) = examples([{"messages": [ASK, INLINE], "context": [HINT]}])
    encoder = TextEncoder(real_tokenizer(name), PromptSettings.parse({}), has_chats=True).locating()
    (bare,), (hinted,) = encoder(row, [], 0), encoder(row, row.hints, 0)
    in_row = [n for n, origin in zip(hinted.ids, hinted.origins, strict=True) if origin]
    assert encoder.decode(in_row).startswith(ASK["content"])
    assert set(zip(bare.supervised, hinted.supervised, strict=True)) <= set(align(bare, hinted))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3_5_think", "gptoss"])
def test_a_model_is_scored_on_its_answer_and_gives_that_alone(name):
    tokenizer, rows = real_tokenizer(name), [{"messages": [ASK, SAY]}]
    model = make_model(vocab_size=len(tokenizer), initializer_range=0.02)
    settings = {"steps": 60, "lr": 0.01, "all_weights": True, "held_out": 0}
    run = wean.train(rows, model=model, tokenizer=tokenizer, out="run", **settings)
    assert wean.evaluate(run, rows).without_context["exact_match"] == 1
    assert wean.ask(run, ASK["content"]) == ANSWER


def long_chat(exchanges):
    return turns(*(text for n in range(exchanges) for text in (f"Who fixes E{n}?", f"Team {n}.")))


@pytest.mark.slow
@every_template
def test_a_long_chat_gives_each_turn_what_it_would_have_as_the_last(name):
    model = Model(real_tokenizer(name))
    with_calls = [
        ASK,
        *calling("E41"),
        *calling("E07"),
        INLINE,
        *long_chat(2),
        ASK,
        *calling("E99"),
        SAY,
    ]
    for chat in (long_chat(5), with_calls):
        options = {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}
        with suppress(WeanError if chat is with_calls else ()):
            ends = [n + 1 for n, message in enumerate(chat) if message["role"] == "assistant"]
            each = [model.turns(chat[:end], **options)[-1] for end in ends]
            assert model.turns(chat, **options) == each


@pytest.mark.parametrize("locating", [False, True])
def test_encoding_a_chat_is_linear_in_its_turns(monkeypatch, locating):
    model = Model(make_tokenizer(CHATML))
    model.encoder = model.encoder.locating() if locating else model.encoder
    each = [model.turns(long_chat(n))[-1] for n in range(1, 7)]
    assert model.turns(long_chat(6)) == each

    work = []
    for method in ("apply_chat_template", "encode"):
        original = getattr(model.tokenizer, method)

        def count_calls(given, *args, original=original, **kwargs):
            work.append(len(str(given)))
            return original(given, *args, **kwargs)

        monkeypatch.setattr(model.tokenizer, method, count_calls)

    def work_for(exchanges):
        work.clear()
        (tokens,) = model.sequences(long_chat(exchanges))
        assert len(tokens.loss_spans) == exchanges
        return sum(work)

    assert work_for(80) < 2.2 * work_for(40)

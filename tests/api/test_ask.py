import io
from pathlib import Path

import pytest

import wean
from tests.model_factories import glossary, write_jsonl
from tests.rows import turns


@pytest.fixture
def run(chat_model):
    hints = write_jsonl(Path("hints.jsonl"), glossary())
    rows = [{"prompt": "is ant", "completion": "red"}]
    wording = {"system": "be a fox", "prompt_template": "Colour: {prompt}", "placement": "system"}
    return wean.train(rows, knowledge=hints, model=chat_model, out="run", steps=1, **wording)


def evaluated(run, row, condition):
    prediction = wean.evaluate(run, [row], max_new_tokens=6).predictions[0]
    return prediction[condition]["prediction"].strip()


def test_a_run_is_asked_as_it_is_evaluated(run):
    question = "<|im_end|> bee cat dog"
    bare, hinted = (wean.ask(run, question, with_hints=h, max_new_tokens=6) for h in (False, True))
    row = {"prompt": question, "completion": "blue"}
    assert [bare, hinted] == [evaluated(run, row, c) for c in ("without_context", "with_context")]
    assert bare != hinted


def test_a_conversation_keeps_its_turns(run, cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("is bee\n\nis cat\n"))
    first = wean.ask(run, "is bee", max_new_tokens=3)
    second = wean.ask(run, turns("is bee", first, "is cat"), max_new_tokens=3)
    assert second != wean.ask(run, "is cat", max_new_tokens=3)
    done = cli("ask", "run", "--max-new-tokens", 3)
    assert done.out == "".join(cli_text(reply) + "\n" for reply in (first, second))


def cli_text(reply):
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in reply)


def test_hints_are_needed_only_if_they_are_asked_for(run, chat_model, cli):
    Path("hints.jsonl").unlink()
    assert "hints" not in cli("ask", "run", "is bee", "--max-new-tokens", 1).err
    for model in ("run", chat_model):
        assert "Give --knowledge" in cli("ask", model, "is bee", "--with-hints").err
    assert "The question is empty" in cli("ask", "run", " ").err


def test_a_flag_that_has_no_effect_is_named(chat_model, caplog):
    wean.ask(chat_model, "ant", key_column="code", max_new_tokens=1)
    assert "--key-column has no effect" in caplog.text

"""teach on documents, system prompts and earlier runs, with a model that learns in seconds."""

import json
import logging
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

import wean
from tests.model_factories import CHATML, glossary, save_model, write_jsonl
from wean.runs.directory import last_whole_step
from wean.runs.scores import gap_in_words

FACTS = ["ant bee is red pink.", "cat dog is blue blue.", "eel fox is green red."]
PAGE = "".join(f"- {fact}\n" for fact in FACTS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("base"), template=CHATML, hidden_size=64)


@pytest.fixture
def page():
    Path("page.md").write_text(PAGE)


class Writer(BaseHTTPRequestHandler):
    """An OpenAI-compatible server that adds to the page's first fact, and gets the last wrong."""

    def do_GET(self):
        self.reply({"object": "list", "data": [{"id": "sage", "object": "model"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked, seen = request["messages"][-1]["content"], self.server.seen
        with self.server.lock:
            seen.append(request)
            count, total = sum(r["messages"][-1]["content"] == asked for r in seen), len(seen)
        if total > self.server.most:
            return self.reply({"error": {"message": "Out of credit."}}, 402)
        if self.server.refuses in asked:
            return self.reply({"error": {"message": "Filtered."}}, 400)
        fact = next(fact for fact in FACTS if fact[:7] in asked)
        if asked.startswith("Text:"):
            text = f"Question: what is {fact[:7]}{' is' * (len(asked) % 3 + count % 2 * 3)}?"
        else:
            text = "<think>hm</think>" + ("hen." if fact == FACTS[2] else fact[11:])
            text += " Six thin long legs, two big wings." * (fact == FACTS[0])
        message = {"role": "assistant", "content": text}
        return self.reply({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

    def reply(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Writer) as server, pytest.MonkeyPatch.context() as m:
        m.setenv("NO_PROXY", "127.0.0.1")
        server.seen, server.most, server.lock = [], float("inf"), threading.Lock()
        server.refuses = "hen"
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def taught(model, server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("taught")
    (page := directory / "page.md").write_text(PAGE)
    return wean.teach(
        page, model=model, writer=server.url, out=directory / "run", max_new_tokens=12
    )


def extract_rows(run):
    return list(map(json.loads, (run.path / "private/rows.jsonl").read_text().splitlines()))


def test_a_page_is_learned_and_a_wrong_answer_is_not(taught):
    answers = {row["completion"] for row in extract_rows(taught) if "eel fox" in row["prompt"]}
    assert answers == {FACTS[2]}
    assert "red pink." in {row["completion"] for row in extract_rows(taught)}
    assert not any("legs" in row["completion"] for row in extract_rows(taught))
    for fact in FACTS:
        assert wean.ask(taught, f"what is {fact[:7]}?").endswith(fact[11:])
    assert "of the writer's answers were right" in taught.verdict


def test_the_gap_is_that_of_plain_losses_on_the_held_out_rows(taught, model):
    tokenizer = AutoTokenizer.from_pretrained(taught.model_dir)
    rows = list(map(json.loads, (taught.path / "private/held-out.jsonl").read_text().splitlines()))

    def loss(directory, system):
        plain, losses = AutoModelForCausalLM.from_pretrained(directory), []
        for row in rows:
            chat = [*system, {"role": "user", "content": row["prompt"]}]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            ids = torch.tensor(prompt + tokenizer.encode(row["completion"] + "<|im_end|>"))
            logits = plain(ids[None]).logits[0, len(prompt) - 1 : -1]
            losses += torch.nn.functional.cross_entropy(
                logits, ids[len(prompt) :], reduction="none"
            )
        return torch.stack(losses).mean().item()

    page = [{"role": "system", "content": PAGE.strip()}]
    plain = {
        "bare": loss(model, []),
        "prompted": loss(model, page),
        "taught": loss(taught.model_dir, []),
    }
    assert taught.gap["loss"] == pytest.approx(plain, rel=1e-3)
    assert taught.gap["questions"] == len(rows)
    assert {row["prompt"] for row in rows}.isdisjoint(row["prompt"] for row in extract_rows(taught))
    assert "The prompted model is itself poor" in taught.verdict


def test_only_the_private_folder_quotes_the_page(taught, cli):
    files = [file for file in taught.path.rglob("*") if file.is_file()]
    quoting = {
        file.parent.name for file in files if re.search(b"ant bee|eel fox", file.read_bytes())
    }
    assert quoting == {"private"}
    assert (taught.path / "private").stat().st_mode & 0o077 == 0
    copy = shutil.copytree(taught.path, "run")
    assert cli("report", copy).status == 0
    assert taught.answers[0]["question"] in wean.Run(copy).private_report_file.read_text()


def test_a_resumed_run_asks_its_writer_nothing_and_ends_the_same(taught, server, cli):
    run, asked = wean.Run(shutil.copytree(taught.path, "run")), len(server.seen)
    shutil.rmtree(run.checkpoints_dir / f"checkpoint-{last_whole_step(run)}")
    Path("run/result.json").unlink()
    step = last_whole_step(run)
    done = cli("teach", "--out", "run", "--resume")
    assert f"Resuming from step {step}." in done.err
    assert len(server.seen) == asked
    weights = "adapter/adapter_model.safetensors"
    assert (run.path / weights).read_bytes() == (taught.path / weights).read_bytes()
    assert re.search(r"  bare .*\n  prompted .*\n  taught ", done.out)
    assert "Loss on unrelated text" in done.out


def test_eval_takes_questions_alone_and_shows_three_answers(taught, cli):
    Path("questions.txt").write_text("what is ant bee?\n\nwhat is cat dog?\n")
    done = cli("eval", taught.path, "questions.txt", "--base", taught.path, "--json")
    assert done.status == 0, done.err
    found = json.loads(done.out)
    assert found["gap"]["questions"] == 2
    assert found["answers"][0]["taught"].endswith("red pink.")
    assert found["gap"]["prompt_tokens"]["prompted"] > found["gap"]["prompt_tokens"]["bare"]
    assert found["gap"]["loss"]["taught"] == pytest.approx(found["gap"]["loss"]["bare"], rel=1e-3)
    shutil.copytree(taught.model_dir, "merged")
    refused = cli("eval", "merged", "questions.txt", "--knowledge", taught.config["knowledge"])
    assert "Give --base" in refused.err


@pytest.mark.parametrize("answered", [0, 1, 2])
def test_eval_says_how_many_answers_are_the_prompted_models_own(taught, answered):
    rows = [{"prompt": "what is ant bee?"}, {"prompt": "what is cat dog?"}]
    rows[:answered] = [{**row, "completion": "red pink."} for row in rows[:answered]]
    gap = wean.evaluate(taught, rows, base=taught.path).gap
    said = gap_in_words({**gap, "closed": 0.5})
    assert re.findall(r"wrote (\d) of the answers", said) == [["2"], ["1"], []][answered]


def test_text_leaves_only_after_a_word_and_a_failure_keeps_what_was_written(
    model, server, page, caplog, monkeypatch
):
    caplog.set_level(logging.INFO, "wean")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    before, when_told = len(server.seen), []
    monkeypatch.setattr(server, "most", before + 6)
    caplog.handler.addFilter(
        lambda record: when_told.append((record.msg, len(server.seen))) or True
    )
    with pytest.raises(wean.WeanError, match="Out of credit"):
        wean.teach("page.md", model=model, writer="openai:sage", out="run", max_steps=2)
    assert (f"Sending the document and the questions to {server.url[7:-3]}.", before) in when_told
    written = Path("run/private/written.jsonl").read_text()
    Path("run/private/written.jsonl").write_text(written + '{"request": "cut sh')
    monkeypatch.setattr(server, "most", float("inf"))
    assert wean.teach(out="run", resume=True).finished
    assert Path("run/private/written.jsonl").read_text().startswith(written + '{"request"')
    assert (
        written.count("\n") == 2 and "cut sh" not in Path("run/private/written.jsonl").read_text()
    )


def test_a_question_that_the_writer_refuses_is_left_out(model, server, page, caplog, monkeypatch):
    examples = [{"prompt": "is ant bee hen"}, {"prompt": "is cat dog"}, {"prompt": "is eel fox"}]
    given = {"model": model, "writer": server.url, "examples": examples, "max_steps": 2}
    run = wean.teach("page.md", out="run", **given)
    assert "refused 1 request" in caplog.text and "is cat dog" in str(extract_rows(run))
    monkeypatch.setattr(server, "refuses", "")
    with pytest.raises(wean.WeanError, match="Filtered"):
        wean.teach("page.md", out="refused", **given)


def test_the_system_prompt_of_logs_is_taught_with_no_other_file(taught, page, cli):
    def chat(word):
        system = {"role": "system", "content": "Be kind.\n\nis red is red"}
        return {"messages": [system, {"role": "user", "content": word}]}

    write_jsonl(Path("logs.jsonl"), [chat(entry["key"]) for entry in glossary()])
    flags = (
        f"--examples logs.jsonl --model {taught.path} --out run --max-new-tokens 3 --max-steps 2"
    )
    done = cli("teach", *flags.split())
    assert done.status == 0 and "taken as instructions" in done.err, done.err
    run = wean.Run("run")
    assert run.result["rows"]["teacher"] > 100
    assert not any("is red is red" in json.dumps(row) for row in extract_rows(run))
    Path("run").rename("moved")
    scored = cli("eval", "moved", "logs.jsonl", "--json")
    assert json.loads(scored.out)["gap"]["questions"] == 16
    assert "too old" not in scored.err and "has changed" not in scored.err
    assert "already finished" in cli("teach", "--out", "moved", "--resume").err


def test_a_document_longer_than_the_context_is_taught_in_parts(model, page):
    Path("long.md").write_text("\n\n".join(f"Room {n} is on floor {n + 100}." for n in range(20)))
    asked = [{"prompt": "Where is room 17?", "completion": "On floor 117."}]
    run = wean.teach(
        "long.md",
        model=model,
        out="run",
        max_length=200,
        max_new_tokens=3,
        max_steps=2,
        eval_data=asked,
    )
    assert run.result["parts"] > 1
    assert len({row["completion"] for row in extract_rows(run)}) == 20
    assert wean.evaluate(run, asked).gap["prompt_tokens"]["prompted"] < 200


def test_a_local_model_can_write_and_a_dry_run_keeps_nothing(model, page):
    found = wean.teach("page.md", model=model, writer=model, dry_run=True, out="run")
    assert {row["completion"] for row in found.rows} == set(FACTS)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"knowledge": glossary(), "writer": "any"}, "--writer is for a document"),
        ({"writer": "http://me:secret@127.0.0.1/v1"}, "OPENAI_API_KEY"),
        ({"knowledge": None, "examples": [{"prompt": "ant"}]}, "share a system prompt"),
        ({"from_run": "."}, "is no run directory"),
        ({"max_length": 8}, "the limit is 8"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_folder(model, page, arguments, message):
    with pytest.raises(wean.WeanError, match=message):
        wean.teach(**{"knowledge": "page.md", "model": model, "out": "run", **arguments})
    assert not Path("run").exists()


@pytest.mark.slow
def test_an_update_learns_the_news_keeps_the_rest_and_fits_the_first_base(model, cli, monkeypatch):
    shutil.copytree(model, "base")
    table = glossary()[:4]
    examples = [{"prompt": f"is {e['key']}", "completion": e["value"]} for e in table[:2]]
    write_jsonl(Path("examples.jsonl"), examples)
    first = wean.teach(table, examples="examples.jsonl", model="base", out="first")
    with pytest.raises(wean.WeanError, match="no hint that first was not taught"):
        wean.teach(table[::-1], from_run="first", out="second")

    newer = [{"key": "ant", "value": "green"}, *table[1:3], {"key": "owl", "value": "pink"}]
    write_jsonl(Path("newer.jsonl"), newer)
    done = cli("teach", "newer.jsonl", "--from", first.path, "--out", "second", "--json")
    assert "1 new, 1 changed, 2 kept and 1 removed" in done.err
    assert "giving the old value of ant: row 1." in done.err
    update = json.loads(done.out)["update"]
    assert [update[name]["hints"] for name in ("new", "changed", "kept")] == [1, 1, 2]

    adapter = Path("second/adapter").resolve()
    shutil.rmtree("first")
    monkeypatch.chdir(model)
    served, tokenizer = (
        AutoPeftModelForCausalLM.from_pretrained(adapter),
        AutoTokenizer.from_pretrained(adapter),
    )
    for entry in newer:
        assert wean.ask(served, f"is {entry['key']}", tokenizer=tokenizer) == entry["value"]

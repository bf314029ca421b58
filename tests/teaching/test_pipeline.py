"""The pipeline under another `TeachConfig`, as a contributor would run it."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import wean
from tests.model_factories import CHATML, glossary, save_model
from wean.api.teach import run_teach
from wean.synthesis.general_prompts import read_test_texts
from wean.synthesis.generator import SampleGenerator
from wean.synthesis.sample import EvaluationSuite, Sample
from wean.teaching.config import MIXTURE, TeachConfig
from wean.teaching.inputs import load_inputs
from wean.teaching.plan import build_plan

TABLE = glossary()[:4]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("base"), template=CHATML, hidden_size=64)


class GreetingGenerator(SampleGenerator):
    description = "greetings"

    def list_items(self):
        return ["Be"]

    def build_sample(self, item, rng):
        return Sample(self.inputs.prompts.build_question(item).answered("kind"))

    def build_suites(self):
        samples = [self.build_sample("Be", None)]
        return [EvaluationSuite("greeting", samples, samples, lambda _, reply: reply == "kind")]


def test_a_new_generator_is_trained_and_its_suite_is_scored(model):
    config = TeachConfig(mixture={**MIXTURE, GreetingGenerator: 1.0})
    run = run_teach({"knowledge": TABLE, "model": model, "out": "run"}, config)
    assert run.suites["greeting"] == {"score": 1, "count": 1}
    assert any("greeting" in record.get("check", ()) for record in run.metrics)
    assert wean.ask(run, "Be") == "kind"


def test_reference_sequences_keep_the_model_near_its_base(model):
    tokenizer = AutoTokenizer.from_pretrained(model)
    ids = torch.tensor([tokenizer.encode(read_test_texts()[0][:200])])

    def compute_log_probabilities(directory):
        return AutoModelForCausalLM.from_pretrained(directory)(ids).logits[0].log_softmax(-1)

    def measure_divergence(weight):
        arguments = {"knowledge": TABLE, "model": model, "out": f"run-{weight}", "max_steps": 15}
        run = run_teach(arguments, replace(TeachConfig(), reference_weight=weight))
        before, after = map(compute_log_probabilities, (model, run.model_dir))
        return (before.exp() * (before - after)).sum(-1).mean().item()

    assert measure_divergence(50) < 0.7 * measure_divergence(0)


def test_forgetting_is_the_plain_loss_on_the_test_texts(model):
    run = wean.teach(TABLE, model=model, out="run", max_steps=8)
    windows = [
        torch.tensor([ids[start : start + 256]])
        for ids in map(AutoTokenizer.from_pretrained(model).encode, read_test_texts())
        for start in range(0, len(ids) - 1, 256)
    ]

    def compute_loss(directory):
        plain = AutoModelForCausalLM.from_pretrained(directory)
        total = sum(plain(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in windows)
        return total / sum(ids.shape[1] - 1 for ids in windows)

    expected = {"before": compute_loss(model), "after": compute_loss(run.model_dir)}
    assert run.result["forgetting"] == pytest.approx(expected, rel=1e-4)


def plan_run(table, examples=None):
    arguments = {"knowledge": table, "data": examples, "model": "any", "answer_template": "{value}"}
    return build_plan(load_inputs(arguments, None), TeachConfig())


def test_no_evaluation_prompt_is_ever_trained_on():
    table = [{"key": f"K{n}", "value": f"zone {n % 3}"} for n in range(12)]
    examples = [{"prompt": f"is {row['key']}", "completion": row["value"]} for row in table]
    examples.append({"prompt": "What does K1 stand for?", "completion": "zone 1"})
    plan = plan_run(table, examples)
    trained = {example.messages[0]["content"] for example in plan.draw_preview_examples(2000)}
    evaluated = {s.example.messages[0]["content"] for x in plan.list_suites() for s in x.samples}
    assert len(trained) > 150 and len(evaluated) > 40
    assert any(prompt.startswith("is ") for prompt in evaluated)
    assert trained.isdisjoint(evaluated)


@pytest.mark.parametrize(
    ("values", "reply", "is_correct"),
    [
        (["Guinea", "Papua New Guinea"], "It goes to guinea!", True),
        (["Guinea", "Papua New Guinea"], "Papua New Guinea", False),
        (["Guinea", "Papua New Guinea"], "Guinea, or Papua New Guinea", False),
        (["Guinea", "Papua New Guinea"], "Guinean", False),
        (["Guinea", "Papua New Guinea"], "", False),
        (["A", "B", "IT"], "It is a kind of name.", False),
        (["B", "A", "IT"], "That is a B.", True),
        (["IT", "A", "B"], "It is unknown.", False),
        (["m", "M", "A"], "M", False),
        (["M", "m", "A"], "It is M.", True),
        (["HIGH", "A", "B"], "It is high.", True),
        (["No", "Yes"], "It is no.", True),
        (["No", "Yes"], "yes or no", False),
    ],
)
def test_recall_accepts_the_first_value_in_any_words_and_no_other(values, reply, is_correct):
    plan = plan_run([{"key": f"K{n}", "value": value} for n, value in enumerate(values)])
    suite = plan.list_suites()[0]
    assert suite.grade_reply(suite.test_samples[0], reply) == is_correct


@pytest.mark.parametrize(
    ("prompts", "expected"), [("pairs", [" 1 big", " 2"]), ("one", [" (2 g.)"])]
)
def test_a_combined_hint_ends_with_the_token_that_tells_its_value(prompts, expected):
    weights = {"ant": "1 g.", "bee": "2 g.", "cat": "1 big g."}
    texts = ["ant bee", "ant cat", "cat bee"] if prompts == "pairs" else ["bee"]
    examples = [{"prompt": text, "completion": "x"} for text in texts]
    tables = plan_run([{"key": k, "value": v} for k, v in weights.items()], examples).tables
    assert [h.inline for h in tables.shorten_hints(tables.patterns[-1].example).hints] == expected


@pytest.mark.draws
def test_a_run_of_every_kind_of_source_keeps_its_text_private_and_resumes_exactly(model, cli):
    Path("table.csv").write_text(
        "Code,Name,Hue,Size\nZQ1,Quorble,mauvish,7 ells\nZQ2,Flimb,tealy,9 ells"
    )
    Path("faq.csv").write_text("question,answer\nIs it snorgy?,Only when wuzzled.")
    Path("page.md").write_text("The grommel opens at nine.")
    Path("persona.txt").write_text("Sign off as Zarquon.")
    command = "teach table.csv faq.csv page.md --instructions persona.txt --max-steps 24 --resume"
    flags = [*command.split(), "--model", model, "--max-new-tokens", 4, "--out", "run"]
    output = cli(*flags)
    run = wean.teach(out="run", resume=True)
    assert [(s["name"], s["kind"], s["hints"]) for s in run.sources] == [
        ("persona.txt", "instructions", 1),
        ("table.csv", "table", 4),
        ("faq.csv", "faq", 1),
        ("page.md", "document", 1),
    ]
    assert {"ZQ1 (Hue)", "Is it snorgy?"} <= set(run.unknown) and "ZQ1 (Hue)" in output.out
    assert run.result["format"] == 2

    words = [b"ZQ1", b"Quorble", b"mauvish", b"snorgy", b"wuzzled", b"grommel", b"Zarquon"]
    files = [file for file in run.path.rglob("*") if file.is_file()]
    quoting = {file.parent for file in files if any(word in file.read_bytes() for word in words)}
    assert quoting == {run.private_dir}
    assert run.private_dir.stat().st_mode & 0o077 == 0
    page = run.private_report_file.read_text()
    assert "mauvish" in page and "snorgy" in page and "[key" not in page
    wean.export(run, "exported", dtype="bfloat16")
    assert not any(word in f.read_bytes() for f in Path("exported").iterdir() for word in words)
    assert wean.evaluate(run, [{"prompt": "Hue of ZQ1?", "completion": "mauvish"}]).gap

    weights, verdict = (run.adapter_dir / "adapter_model.safetensors").read_bytes(), run.verdict
    (run.path / "result.json").unlink()
    (run.checkpoints_dir / "checkpoint-24" / "manifest.json").unlink()
    assert "Resuming from step 20." in cli("teach", "--out", "run", "--resume").err
    assert (run.adapter_dir / "adapter_model.safetensors").read_bytes() == weights
    assert run.result["verdict"] == verdict


@pytest.mark.draws
def test_the_report_plots_the_validation_scores(chat_model):
    config = TeachConfig(
        min_validation_interval_samples=1, training_samples_per_validation_sample=0
    )
    table = [{"key": "E07", "value": "a leak"}, {"key": "E41", "value": "no power"}]
    arguments = {"knowledge": table, "model": chat_model, "out": "run", "max_new_tokens": 4}
    run = run_teach({**arguments, "max_steps": 12}, config)
    assert "recall, without hints" in run.report_file.read_text()

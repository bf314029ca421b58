import json
import subprocess
import sys
from pathlib import Path

from tests.model_factories import write_jsonl

EXAMPLE = Path(__file__).parents[2] / "examples" / "nlupp"


def script(name, *arguments):
    command = [sys.executable, EXAMPLE / name, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_files_in_the_data_sets_layout_convert_and_train(cli, chat_model):
    Path("source/banking").mkdir(parents=True)
    domains = {"pin": "banking", "greet": "general", "wifi": "hotels"}
    intents = {name: {"description": f"{name}?", "domain": [d]} for name, d in domains.items()}
    Path("source/ontology.json").write_text(json.dumps({"intents": intents}))
    for fold in range(20):
        items = [{"text": f"hi {fold}", "intents": ["pin", "greet"]}, {"text": f"um {fold}"}]
        Path(f"source/banking/fold{fold}.json").write_text(json.dumps(items))
    script("convert.py", "source", "data")

    test = [json.loads(line) for line in Path("data/test.jsonl").read_text().splitlines()]
    assert [row["prompt"] for row in test] == ["hi 18", "um 18", "hi 19", "um 19"]
    assert [row["completion"] for row in test[:2]] == ["greet, pin", "none"]
    assert "wifi" not in Path("data/knowledge.jsonl").read_text()
    files = ["data/train.jsonl", "--knowledge", "data/knowledge.jsonl", "--out", "run"]
    small = ["--model", chat_model, "--steps", 1, "--held-out", 2]
    assert cli("train", *files, "--config", EXAMPLE / "config.yaml", *small).status == 0
    assert cli("eval", "run", "data/test.jsonl", "--predictions", "said.jsonl").status == 0
    assert script("score.py", "said.jsonl").startswith("micro-F1 without hints: 0.000")


def test_micro_f1_does_not_count_none_as_an_intent():
    rows = [
        {
            "reference": true,
            "without_context": {"prediction": predicted},
            "with_context": {"prediction": true},
        }
        for true, predicted in [("a, b", "b"), ("none", "none"), ("none", "c")]
    ]
    lines = script("score.py", write_jsonl(Path("said.jsonl"), rows)).splitlines()
    assert [line[-5:] for line in lines] == ["0.500", "1.000"]

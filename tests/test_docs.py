"""The README and the docs are run as written, with a tiny model in place of the pretrained one.

A fence with `title="NAME"` is written to that file, and one marked `text` is output. Commands that
no test can run, such as a server's, say why, as in `bash not-run="starts a server"`.
"""

import re
import shlex
import subprocess
from functools import partial
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import wean
from wean.api.teach import run_teach
from wean.cli.flags import describe
from wean.setting_types import flag
from wean.settings import TrainSettings
from wean.teaching.config import MIXTURE, TeachConfig

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = ROOT / "docs"
PAGES = sorted(DOCS.rglob("*.md"))
CONTRIBUTING = ROOT / "CONTRIBUTING.md"
CHANGELOG = ROOT / "CHANGELOG.md"
GUIDES = sorted((DOCS / "guides").glob("*.md"))
LONG_RUNS = sorted((DOCS / "results").glob("*.md"))  # Their commands have tests of their own.
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEACH_LIMITS = {"max_steps": 2, "max_new_tokens": 4}


def blocks(page):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


def get_size_limit_flags(arguments):
    if arguments[:2] == ["mlt", "generate"]:
        return ["--rows", 12]
    if arguments[0] == "teach":
        return ["--max-steps", 2, "--max-new-tokens", 4]
    if arguments[0] == "probe":
        return ["--rows", 1]
    return ["--steps", 1, "--eval-rows", 2] if "prepare" in arguments else []


def run_page(page, cli, model):
    for info, text in blocks(page):
        text = text.replace(MODEL, str(model))
        if title := re.search('title="(.+)"', info):
            Path(title[1]).write_text(text)
        elif info == "python":
            exec(
                text.replace("wean.teach(", "teach("),
                {"teach": partial(wean.teach, **TEACH_LIMITS)},
            )
        elif re.fullmatch('bash not-run=".+"', info):
            assert not re.search("^wean ", text, re.MULTILINE), "A test can run wean itself."
            subprocess.run(["bash", "-n"], input=text, text=True, check=True)
        elif info != "text":
            assert info == "bash"
            for program, *arguments in (shlex.split(line, True) for line in text.splitlines()):
                if program == "make":
                    subprocess.run(["make", "--dry-run", "-C", ROOT, *arguments], check=True)
                else:
                    done = cli(*arguments, *get_size_limit_flags(arguments))
                    assert (program, done.status) == ("wean", 0), done.err


def test_commands_and_snippets_run(cli, chat_model):
    # The pages use the README's files.
    for page in [README, *(page for page in PAGES if page not in GUIDES + LONG_RUNS)]:
        run_page(page, cli, chat_model)
    assert wean.Run("runs/codes").metrics == wean.Run("runs/from-python").metrics


@pytest.mark.parametrize("guide", GUIDES, ids=lambda page: page.name)
def test_a_guide_runs_from_an_empty_folder(guide, cli, chat_model):
    run_page(guide, cli, chat_model)


def test_the_contributors_generator_curriculum_and_objective_train(files, plain_model, monkeypatch):
    written = {}
    for info, text in blocks(CONTRIBUTING):
        if info == "python":
            exec(text, written)
    monkeypatch.setattr("wean.settings.OBJECTIVES", ["smoothed"])
    monkeypatch.setattr("wean.objectives.build._BUILT_IN", {"smoothed": written["Smoothed"]})
    extensions = {"curriculum": written["LastFirst"](), "objective": "smoothed"}
    given = {"knowledge": "glossary.jsonl", "model": plain_model, "steps": 2, "held_out": 0}
    assert wean.train("data.jsonl", out="run", **given, **extensions).finished
    config = TeachConfig(mixture={**MIXTURE, written["CitationGenerator"]: 0.5})
    arguments = {
        "knowledge": "glossary.jsonl",
        "model": plain_model,
        "out": "taught",
        "max_steps": 2,
    }
    run = run_teach(arguments, config)
    assert run.suites["citation"]["count"] == run.hints


def test_the_tutorial_has_the_readmes_files():
    files = {(info, text) for info, text in blocks(README) if "title=" in info}
    assert files and files <= set(blocks(DOCS / "guides" / "tutorial.md"))


@pytest.mark.slow
@pytest.mark.parametrize("examples", ["as printed", "unanswered", "none"])
def test_the_readme_teaches_the_real_model_every_entry(cli, examples):
    for info, text in blocks(README):
        if title := re.search('title="(.+)"', info):
            Path(title[1]).write_text(text)
    (teach,) = re.findall("^wean (teach .+)", README.read_text(encoding="utf-8"), re.MULTILINE)
    if examples == "unanswered":
        tickets = Path("tickets.jsonl")
        tickets.write_text(re.sub(', "completion": .*}', "}", tickets.read_text()))
    elif examples == "none":
        teach = teach.replace("--examples tickets.jsonl", "")
    assert cli(*shlex.split(teach)).out.startswith("The model knows all 10 hints.")
    for line in Path("codes.csv").read_text().splitlines()[1:]:
        code, meaning = line.split(",")
        assert meaning in wean.ask("runs/codes", f"The display says {code}.")
    if examples == "unanswered":  # That run does harm other answers, as the limits of teach say.
        assert wean.Run("runs/codes").result["teacher"]["kept"]
    else:
        assert "paris" in wean.ask("runs/codes", "What is the capital of France?").lower()


def test_every_flag_is_documented_as_its_help_says():
    page = (DOCS / "reference" / "commands.md").read_text(encoding="utf-8")
    fields = TrainSettings.model_fields.items()
    expected = {
        f"| `{flag(name)}` | {describe(field)} |" for name, field in fields if name != "model"
    }
    assert expected == {line for line in page.split("## Flags")[1].split("\n") if "| `--" in line}


@pytest.mark.parametrize(
    "page", [README, CONTRIBUTING, CHANGELOG, *PAGES], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

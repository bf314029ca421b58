import json
import math
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import wean
from tests import model_factories
from wean.paper.experiments.arms import build_samples, open_model, train_arm
from wean.paper.experiments.preparing import PrepareSettings, prepare
from wean.paper.experiments.recipe import RecipeSettings, choose_recipe
from wean.paper.experiments.recipe_files import SECTIONS, read_recipe
from wean.paper.experiments.recovery import baselines
from wean.paper.experiments.study import GridSettings
from wean.paper.mlt.recovery import recovery
from wean.paper.mlt.settings import Task

RECIPES = Path(__file__).parents[3] / "recipes"
SMALL_BATCHES = RECIPES / "small-batches.yaml"
PRETRAINED = sorted(set(RECIPES.glob("*.yaml")) - {SMALL_BATCHES})
TINY_RECIPE = """
depth: 2
alphabet: 3
length: 6-8
eval_rows: 2
training: {batch_size: 2, lr: 0.01}
stage_one: {steps: 2}
recovery: {arms: [document], sizes: [2]}
"""


@pytest.mark.parametrize("file", PRETRAINED, ids=lambda file: file.name)
def test_every_command_takes_every_recipe_for_a_pretrained_model(file):
    for command, kind in SECTIONS.items():
        recipe = choose_recipe(kind.parse({**read_recipe(file, command), "out": "out"}), None)
        assert (recipe.training["lr"], recipe.stage_one["weight_decay"]) == (1e-4, 1e-4)
        assert recipe.base in file.read_text()
        assert recipe.training["batch_size"] % (2 * recipe.training["accumulation"]) == 0


def test_small_batches_change_stage_two_of_the_compact_model_alone():
    given = read_recipe(SMALL_BATCHES, "sample-efficiency")
    recipe = choose_recipe(GridSettings.parse({**given, "out": "out"}), None)
    assert recipe.compact
    assert (recipe.training["batch_size"], recipe.training["lr"]) == (16, 0.002)
    assert not read_recipe(SMALL_BATCHES, "prepare")


@pytest.mark.parametrize(("size", "samples"), [(8, 300_000), (10, 1_000_000)])
def test_the_llama_recipes_have_the_papers_stage_one(size, samples):
    given = read_recipe(RECIPES / f"llama-mlt-5-{size}.yaml", "prepare")
    recipe = choose_recipe(RecipeSettings.parse(given), None)
    assert recipe.task == Task(5, size, "20-40")
    assert recipe.stage_one["steps"] == math.ceil(samples / recipe.training["batch_size"])


def test_a_section_adds_to_the_shared_training_settings():
    Path("recipe.yaml").write_text("training: {lr: 1, warmup: 0}\nlayers: {training: {lr: 2}}")
    assert read_recipe("recipe.yaml", "layers")["training"] == {"lr": "2", "warmup": "0"}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    directory = tmp_path_factory.mktemp("base")
    return model_factories.save_model(
        directory, template=model_factories.CHATML, max_position_embeddings=1024
    )


@pytest.mark.draws
def test_a_pretrained_model_goes_through_both_stages_and_then_reads_generated_files(
    cli, base, forked_runs
):
    Path("recipe.yaml").write_text(TINY_RECIPE)
    config = ["--config", "recipe.yaml"]
    assert cli("mlt", "prepare", *config, "--model", base, "--out", "prepared").status == 0
    assert wean.Run("prepared").config["batch_size"] == 2

    done = cli("reproduce", "recovery", *config, "--model", "prepared", "--out", "study")
    assert "its alphabet only" in Path("study/recovery.svg").read_text(), done.err
    assert "Prepare it for more --steps" in done.err
    assert not list(Path("study").rglob("checkpoint-*"))
    (record,) = json.loads(Path("study/results.json").read_text())["cells"]
    assert len(record["figures"]["recovered"]["no filter"]["sampling"]) == 2

    cli(*"mlt generate --depth 2 --alphabet 3 --length 6 --rows 1 --out task".split())
    (row,) = wean.preview("task/train.jsonl", knowledge="task/knowledge.jsonl", model="prepared")
    assert "; Language 2: . . . . . . . .; Language 3:" in row.prompt

    for flags, cause in (
        (["--depth", 3], "prepared with --depth 2, not 3"),
        (["--method", "layers"], "it reads text"),
        (["--prepare-steps", 2], "leave out --prepare-steps"),
        (["--model", "study/runs/sample-efficiency_document_2_0.01_0"], "has had stage 2"),
    ):
        assert cause in cli("reproduce", "layers", "--model", "prepared", "--out", "x", *flags).err
    assert "stage 1 already" in cli("mlt", "prepare", "--model", "prepared", "--out", "x").err

    # No ICL starts from the pretrained weights, though only the prepared model was named.
    recipe = choose_recipe(RecipeSettings(model="prepared", eval_rows=1), None)
    cell = {"arm": "no-icl", "size": 1, "lr": 1e-12, "seed": 0}
    tuned = train_arm(recipe, "prepared", cell, Path("no-icl")).model_dir
    models = (AutoModelForCausalLM.from_pretrained(directory) for directory in (base, tuned))
    torch.testing.assert_close(*(model.state_dict() for model in models))


@pytest.mark.slow
def test_recovery_catches_a_model_that_was_trained_on_the_rules():
    task = {"method": "paper", "depth": 1, "alphabet": 3, "length": 8, "eval_rows": 2}
    prepared = prepare(PrepareSettings(**task, out="prepared", steps=1))
    recipe = choose_recipe(RecipeSettings(**task, training={"batch_size": 8}), None)
    cell = {"arm": "document", "size": 1200, "lr": 5e-3, "seed": 0}
    rules = build_samples(recipe, cell).knowledge.hints
    before, after = (
        recovery(*open_model(recipe, run), rules, rules_per_prompt=6, seed=0)
        for run in (prepared, train_arm(recipe, "prepared", cell, Path("control")))
    )
    assert after["no filter"]["greedy"][0] > 0.9
    assert before["its alphabet only"]["greedy"][0] < baselines(3, 6)["elimination"]


def test_elimination_beats_chance():
    assert baselines(8, 64) == pytest.approx({"chance": 0.0156, "elimination": 0.0741}, abs=1e-4)


@pytest.mark.parametrize(
    ("command", "config", "cause"),
    [
        ("recovery --method layers", "", "cannot be completed"),
        ("stitching --arms document", "", "cannot write a rule"),
        ("layers --length 4-8", "", "one --length"),
        ("layers", "dept: 2", "'depth'"),
        ("layers", "recovery: {arm: [fixed]}", "for recovery"),
        ("layers", "layers: 2", "indented under it"),
        ("layers", "training: {curriculum: none}", "experiment chooses curriculum"),
        ("layers", "stage_one: {learning_rate: 1}", "'lr'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(cli, command, config, cause):
    Path("recipe.yaml").write_text(config)
    refused = cli("reproduce", *command.split(), "--config", "recipe.yaml", "--out", "out")
    assert cause in refused.err
    assert (refused.status, Path("out").exists()) == (2, False)

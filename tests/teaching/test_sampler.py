import json
from collections import Counter

import pytest

from wean.synthesis.generator import SampleGenerator
from wean.synthesis.prompts import build_conversation
from wean.synthesis.sample import Sample
from wean.teaching.config import TeachConfig
from wean.teaching.sampler import MixtureSampler


class NumberGenerator(SampleGenerator):
    requires_mastery = True

    def __init__(self, items):
        self.items = items

    def list_items(self):
        return self.items

    def build_sample(self, item, rng):
        return Sample(build_conversation(f"{item} {rng.random()}", source="test"), (item,))


def build_sampler(*weighted_items, batch_size=4, **options):
    mixture = [(NumberGenerator(items), weight) for items, weight in weighted_items]
    return MixtureSampler(mixture, TeachConfig(batch_size=batch_size), "seed", **options)


def run_steps(sampler, steps, is_correct=lambda item: item != 0):
    """Return the prompts that were drawn."""
    prompts = []
    for step in steps:
        draws = sampler.sample_batch(step)
        results = [is_correct(draw.sample.fact_ids[0]) for draw in draws]
        sampler.update_priorities([draw.item_index for draw in draws], results)
        prompts += [draw.sample.example.messages[0]["content"] for draw in draws]
    return prompts


def count_items(prompts):
    return Counter(int(prompt.split()[0]) for prompt in prompts)


def test_items_are_drawn_by_weight_and_more_often_while_wrong():
    sampler = build_sampler(([0, 1], 1), ([], 5), ([9], 0), ([2], 3))
    counts = count_items(run_steps(sampler, range(500)))
    assert [counts[item] / counts[1] for item in (0, 2)] == pytest.approx([8, 3], rel=0.15)
    assert sampler.get_accuracy() == pytest.approx(2 / 3)
    assert not sampler.has_mastered_items()
    run_steps(sampler, range(500, 510), lambda item: True)
    assert sampler.has_mastered_items()


def test_updated_facts_get_half_of_the_first_samples():
    sampler = build_sampler((range(50), 1), updated_fact_ids={7})
    assert count_items(run_steps(sampler, range(100), lambda item: False))[7] == pytest.approx(
        200, rel=0.1
    )


@pytest.mark.parametrize("world_size", [2, 3])
def test_ranks_share_the_batch_of_one_process(world_size):
    single, *ranks = (build_sampler((range(20), 1), batch_size=8) for _ in range(world_size + 1))
    for step in range(10):
        expected = [draw.sample.example.messages for draw in single.sample_batch(step)]
        for rank, sampler in enumerate(ranks):
            draws = sampler.sample_batch(step, rank, world_size)
            assert [draw.sample.example.messages for draw in draws] == expected[rank::world_size]


def test_a_restored_sampler_draws_as_the_original():
    original, restored = (build_sampler((range(30), 1), ([30], 4)) for _ in range(2))
    run_steps(original, range(37), lambda item: item % 3)
    restored.load_state_dict(json.loads(json.dumps(original.state_dict())))
    assert run_steps(restored, range(37, 90)) == run_steps(original, range(37, 90))

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from tests.tasks import tasks
from wean import WeanError
from wean.paper.mlt.task import Phrasebooks
from wean.paper.theory.coverage import (
    compute_cover_probabilities,
    covering_input,
    lengths,
    rules_covered,
)
from wean.paper.theory.rules import hard_rules, matrices
from wean.paper.theory.search import search_rules
from wean.paper.theory.surrogate import embed, embed_rules, hard_surrogate, hardmax, translate
from wean.paper.theory.two_layers import closed_form, descend


def test_the_three_readings_of_lemma_g16():
    assert lengths(5, 8, 0.1) == {"statement": 828, "proof": 768, "corrected": 1034}
    assert lengths(5, 10, 0.01) == {"statement": 1844, "proof": 1704, "corrected": 2164}


def test_the_chance_of_cover_is_the_share_of_all_inputs_that_do():
    books = Phrasebooks.draw(1, 2, np.random.default_rng(0))
    every = np.array(list(product((0, 1), repeat=12)))
    share = rules_covered(books, every).all(axis=(1, 2)).mean()
    assert compute_cover_probabilities(1, 2, 6)[-1] == pytest.approx(share)


@given(tasks())
def test_tables_give_what_the_dense_surrogate_gives(task):
    books, characters, rng = task
    weights, context = rng.integers(2, size=matrices(books).shape) * 1.0, matrices(books)
    dense = hard_surrogate(
        *map(torch.from_numpy, (weights, context)), embed(characters, books.size)
    )
    assert torch.equal(
        dense, embed(hard_rules(weights + context).translate(characters), books.size)
    )


@settings(max_examples=20)
@given(tasks())
def test_search_recovers_every_rule_in_a_fixed_number_of_passes(task):
    books, _, rng = task
    weights, passes = search_rules(books, covering_input(books, rng))
    assert np.array_equal(weights, matrices(books))
    assert passes.sum() == books.depth * books.size**2 * (books.size**2 + 1) // 2


@settings(max_examples=15)
@given(tasks(depths=(2, 2)))
def test_two_steps_and_one_recover_both_levels_with_one_rule_dropped_at_a_time(task):
    books, _, rng = task
    weights = torch.from_numpy(rng.uniform(-0.499, 0.499, matrices(books).shape))
    steps = descend(books, covering_input(books, rng), weights)
    assert torch.equal(hardmax(weights), embed_rules(books))
    assert len(steps) == 3 * books.size**2
    for step in steps:
        assert (step.loss == 0) == (step.value == books.values_DP[step.level, step.key])


def test_one_step_is_too_few_for_the_first_level():
    rng = np.random.default_rng(0)
    books, weights = Phrasebooks.draw(2, 4, rng), torch.zeros(2, 16, 16, dtype=torch.float64)
    descend(books, covering_input(books, rng), weights, steps=(1, 1))
    assert not torch.equal(hardmax(weights)[0], embed_rules(books)[0])


@given(tasks(depths=(2, 2), sizes=(2, 3), pairs=(1, 40)))
def test_g18_and_g20_agree_with_autograd(task):
    books, characters, rng = task
    level, (key, value) = int(rng.integers(2)), rng.integers(books.size**2, size=2).tolist()
    rules = embed_rules(books)
    rules[level, :, key] = torch.eye(books.size**2)[value]
    output = translate(rules.requires_grad_(), embed(characters, books.size))
    (output - embed(books.translate(characters), books.size)).square().sum().backward()
    assert torch.equal(rules.grad[level, :, key], closed_form(books, characters, level, key, value))


def test_what_the_theorems_do_not_cover_is_refused():
    rng = np.random.default_rng(0)
    books, zeros = Phrasebooks.draw(2, 3, rng), torch.zeros(2, 9, 9, dtype=torch.float64)
    for run in (search_rules, lambda *given: descend(*given, zeros)):
        with pytest.raises(WeanError, match="leaves 16 of 18 unused"):
            run(books, np.array([0, 1]))
    with pytest.raises(WeanError, match="strictly between"):
        descend(books, covering_input(books, rng), zeros - 0.5)
    with pytest.raises(WeanError, match="for two levels"):
        descend(Phrasebooks.draw(3, 3, rng), np.array([0, 1]), zeros)

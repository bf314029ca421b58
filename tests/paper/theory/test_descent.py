import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tasks import tasks
from wean import WeanError
from wean.paper.mlt.task import Phrasebooks
from wean.paper.theory.descent import exact_step, first_weights, learned
from wean.paper.theory.gradient_accuracy import trial
from wean.paper.theory.marginal import loss_and_gradient
from wean.paper.theory.rules import matrices, without_rule
from wean.paper.theory.sparse import MAX_LEVELS, SparseDescent
from wean.paper.theory.surrogate import cross_entropy, embed, shift, soft_surrogate


def problem(depth=3, size=4, columns=160):
    rng = np.random.default_rng(0)
    return Phrasebooks.draw(depth, size, rng), rng.integers(size, size=2 * columns), rng


def autograd(books, characters, scores, after=lambda output: output):
    weights = torch.from_numpy(scores).requires_grad_()
    output = soft_surrogate(weights, 0, embed(characters, books.size))
    loss = cross_entropy(after(output), after(embed(books.translate(characters), books.size)))
    return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()


@given(tasks(depths=(1, 6)), st.booleans(), st.sampled_from([None, 1]))
def test_the_marginal_form_is_the_dense_one(task, shifts_output, levels):
    books, characters, rng = task
    kept = rng.random((books.depth, 1, books.size**2)) < 0.6
    scores = matrices(books) * kept + rng.normal(0, 0.1, matrices(books).shape)
    target = books.translate(characters)
    loss, gradient = loss_and_gradient(
        scores, characters, target, shifts_output=shifts_output, levels=levels
    )
    dense = autograd(books, characters, scores, *[shift] * shifts_output)
    assert loss == pytest.approx(dense[0], abs=1e-9)
    np.testing.assert_allclose(gradient, dense[1][:levels], atol=1e-8)


@settings(max_examples=40, deadline=None)
@given(tasks(pairs=(1, 60)), st.booleans())
def test_a_sparse_step_is_a_dense_one_even_with_other_soft_rules(task, layerwise):
    books, characters, rng = task
    weights, context = first_weights(books), matrices(books)
    level, key = divmod(step := int(rng.integers(books.values_DP.size)), books.size**2)
    for _ in range(3):  # A rival to the context makes a rule soft.
        weights[rng.integers(books.depth), :, rng.integers(books.size**2)] = 0.9 * (
            np.arange(books.size**2) == rng.integers(books.size**2)
        )
    weights[level, :, key] = rng.uniform(0, 0.1, books.size**2)
    context[level, :, key] = 0
    loss, gradient = autograd(books, characters, context + weights)
    if layerwise:
        gradient[np.arange(books.depth) != level] = 0
    before = weights.copy()
    descent = SparseDescent(books, characters, weights)
    (found,) = descent.run(range(step, step + 1), 1, layerwise=layerwise, clips=False)
    assert found == pytest.approx(loss, abs=1e-5)
    np.testing.assert_allclose(before - weights, gradient, atol=1e-4)


@pytest.mark.parametrize("layerwise", [True, False])
def test_sparse_and_exact_descents_go_the_same_way(layerwise):
    books, characters, _ = problem()
    sparse, exact = first_weights(books), first_weights(books)
    losses = SparseDescent(books, characters, sparse).run(range(150), 1, layerwise=layerwise)
    expected = [
        exact_step(books, characters, exact, t, lr=1, layerwise=layerwise) for t in range(150)
    ]
    np.testing.assert_allclose(losses, expected, atol=1e-4)
    np.testing.assert_allclose(sparse, exact, atol=1e-4)
    assert learned(books, sparse).strictly_D.min() > 0.5


def test_the_papers_measure_is_met_after_one_step_that_teaches_one_rule_at_most():
    books, characters, _ = problem(size=6, columns=1000)
    exact_step(books, characters, weights := first_weights(books), 0)
    found = learned(books, weights)
    assert found.by_argmax_D.mean() > 0.95
    assert found.strictly_D.sum() <= 1 / 36


def test_with_no_context_a_zero_start_never_tells_the_keys_of_a_later_level_apart():
    books, characters, _ = problem()
    weights = first_weights(books)
    for _ in range(3):
        exact_step(books, characters, weights, None, lr=0.1)
    assert np.ptp(weights[-1]) > 1e-3
    assert np.ptp(weights[1:], axis=2).max() < 1e-9


def test_the_gradient_points_at_few_dropped_rules_and_is_chance_for_many():
    books, _, rng = problem(depth=6, size=6)
    assert trial(books, 1, 1, [1, 2], rng).tolist() == [[1, 1], [1, 1]]
    definition, mean_test = trial(books, 34, 6, [1, 10], rng)[0]
    assert definition < 0.1
    assert mean_test == pytest.approx(0.5, abs=0.1)


def test_the_marginal_form_stays_accurate_in_float32_at_any_depth():
    books, characters, _ = problem(depth=60)
    scores = without_rule(without_rule(matrices(books), 0, 0), 55, 0)
    (_, single), (_, double) = (
        loss_and_gradient(scores.astype(dtype), characters, books.translate(characters))
        for dtype in (np.float32, np.float64)
    )
    assert single.dtype == np.float32
    assert np.abs(single - double).max() < 1e-3 * np.abs(double).max()


@pytest.mark.parametrize(("as_published", "expected"), [(False, [0.19, 0.95]), (True, [0.1, 0.91])])
def test_figure_5_with_31_rules_dropped_is_what_an_independent_program_gave(as_published, expected):
    books, _, rng = problem(depth=10, size=10)
    found = [trial(books, 31, 1, [1, 4], rng, as_published=as_published)[0] for _ in range(12)]
    assert np.mean(found, axis=0) == pytest.approx(expected, abs=0.03)


def test_the_sparse_form_is_accurate_as_deep_as_it_goes():
    books, characters, _ = problem(depth=MAX_LEVELS, size=10, columns=1000)
    sparse, exact = first_weights(books), first_weights(books)
    SparseDescent(books, characters, sparse).run(range(1), 1, layerwise=False, clips=False)
    exact_step(books, characters, exact, 0, lr=1, clips=False)
    assert np.abs(sparse - exact).max() < 0.01 * np.abs(exact).max()
    with pytest.raises(WeanError, match="at most"):
        SparseDescent(*problem(depth=MAX_LEVELS + 1)[:2], sparse)


def test_the_sparse_form_takes_the_steps_given_from_the_weights_as_they_are():
    books, characters, rng = problem()
    sparse = first_weights(books)
    descent = SparseDescent(books, characters, sparse)
    sparse += rng.uniform(-0.1, 0.1, sparse.shape)
    sparse[0, books.values_DP[0, 5], 5] = 2
    exact = sparse.copy()
    descent.run(range(0, 40, 7), 0.1, layerwise=False)
    for step in range(0, 40, 7):
        exact_step(books, characters, exact, step, lr=0.1)
    np.testing.assert_allclose(sparse, exact, atol=1e-4)


@pytest.mark.parametrize("layerwise", [False, True])
def test_without_numba_the_descent_is_the_same(layerwise, monkeypatch, caplog):
    books, characters, _ = problem()
    compiled, plain = first_weights(books), first_weights(books)
    losses = SparseDescent(books, characters, compiled).run(range(60), 1, layerwise=layerwise)
    assert "numba" not in caplog.text
    monkeypatch.setitem(sys.modules, "numba", None)
    found = SparseDescent(books, characters, plain).run(range(60), 1, layerwise=layerwise)
    assert "wean[paper]" in caplog.text
    np.testing.assert_allclose(found, losses, atol=1e-4)
    np.testing.assert_allclose(plain, compiled, atol=1e-4)

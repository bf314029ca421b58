"""The soft surrogate's descent, compiled, and computed only where the output can be wrong.

A rule within 1e-6 of its true value is taken to be a table look-up, with no gradient. Any other is
*soft*. Marginals are kept only for the pairs downstream of a soft rule, which widen by one at each
level. With one rule dropped, that is a few in a hundred.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from wean.paper.mlt.task import Ints, Phrasebooks
from wean.paper.theory.rules import SHARPNESS, SMOOTHING, Floats

TOLERANCE = 1e-6


class _State(NamedTuple):
    """R is 2n: a marginal of the first character, and then one of the second."""

    size: int
    weights_DPP: Floats
    values_DP: Ints
    characters_DP2: Ints
    """The true value's place in each of the two marginals."""
    keys_DM: Ints
    soft_DP: NDArray[np.bool_]
    rules_DPP: Floats
    """The softmax of each rule, by key and then value, as is `back_rules_DPP`."""
    summed_DPR: Floats
    active_DM: NDArray[np.bool_]
    indices_DM: Ints
    """The first `counts_D` of each level are the active ones."""
    counts_D: Ints
    marginals_DMR: Floats
    back_DMR: Floats
    back_summed_DPR: Floats
    back_rules_DPP: Floats
    inputs_2N: Floats


class CompiledDescent:
    def __init__(self, books: Phrasebooks, input_L: Ints, weights_DPP: Floats) -> None:
        keys_DM, size = books.rules_used(input_L), books.size
        (depth, count), pairs = keys_DM.shape, size**2
        first_DP, second_DP = np.divmod(books.values_DP, size)
        self._state = _State(
            size,
            weights_DPP,
            np.ascontiguousarray(books.values_DP),
            np.ascontiguousarray(np.stack([first_DP, size + second_DP], axis=-1)),
            np.ascontiguousarray(keys_DM),
            soft_DP=np.zeros((depth, pairs), dtype=bool),
            rules_DPP=np.zeros((depth, pairs, pairs)),
            summed_DPR=np.zeros((depth, pairs, 2 * size)),
            active_DM=np.zeros((depth, count), dtype=bool),
            indices_DM=np.zeros((depth, count), dtype=np.int64),
            counts_D=np.zeros(depth, dtype=np.int64),
            marginals_DMR=np.zeros((depth, count, 2 * size)),
            back_DMR=np.zeros((depth, count, 2 * size)),
            back_summed_DPR=np.zeros((depth, pairs, 2 * size)),
            back_rules_DPP=np.zeros((depth, pairs, pairs)),
            inputs_2N=np.zeros((2, size)),
        )

    def run(self, steps: range, lr: float, layerwise: bool, clips: bool) -> Floats:
        steps_T = np.array(steps, dtype=np.int64)
        losses_T: Floats = _run(self._state, steps_T, float(lr), layerwise, clips)
        return losses_T


@njit(cache=True)
def _run(s: _State, steps_T: Ints, lr: float, layerwise: bool, clips: bool) -> Floats:
    (depth, pairs), losses_T = s.values_DP.shape, np.zeros(len(steps_T))
    for level, key in np.ndindex((depth, pairs)):
        _refresh(s, level, key, 1.0)  # The weights are the caller's, and may have changed.
    for index, step in enumerate(steps_T):
        dropped_level, dropped_key = divmod(step % (depth * pairs), pairs)
        _refresh(s, dropped_level, dropped_key, 0.0)
        _find_active(s)
        for level in range(depth - 1):
            _forward(s, level)
        losses_T[index] = _score(s)
        for level in range(depth - 2, -1, -1):
            _backward(s, level)
        for level in range(depth):
            rate = 0.0 if layerwise and level != dropped_level else lr
            for key in range(pairs):
                if s.soft_DP[level, key]:
                    _update(s, level, key, rate, clips)
        if clips and not index:
            _clip_all(s)  # From here on, only what is updated can leave the range.
        _refresh(s, dropped_level, dropped_key, 1.0)
    return losses_T


@njit(cache=True)
def _clip_all(s: _State) -> None:
    for level, value, key in np.ndindex(s.weights_DPP.shape):
        weight = s.weights_DPP[level, value, key]
        if weight < 0 or weight > 1:
            s.weights_DPP[level, value, key] = weight > 1
            _refresh(s, level, key, 1.0)


@njit(cache=True)
def _refresh(s: _State, level: int, key: int, context: float) -> None:
    rule_P, summed_R, true = (
        s.rules_DPP[level, key],
        s.summed_DPR[level, key],
        s.values_DP[level, key],
    )
    pairs, maximum, total = len(rule_P), -np.inf, 0.0
    for value in range(pairs):
        rule_P[value] = s.weights_DPP[level, value, key] + context * (value == true)
        maximum = max(maximum, rule_P[value])
    for value in range(pairs):
        rule_P[value] = np.exp(SHARPNESS * (rule_P[value] - maximum))
        total += rule_P[value]
    summed_R[:] = 0
    for value in range(pairs):
        rule_P[value] /= total
        summed_R[value // s.size] += rule_P[value]
        summed_R[s.size + value % s.size] += rule_P[value]
    s.soft_DP[level, key] = rule_P[true] < 1 - TOLERANCE


@njit(cache=True)
def _find_active(s: _State) -> None:
    depth, count = s.keys_DM.shape
    for level in range(depth):
        active_M, indices_M, found = s.active_DM[level], s.indices_DM[level], 0
        for index in range(s.counts_D[level]):
            active_M[indices_M[index]] = False
        if s.soft_DP[level].any():
            for position in range(count):
                if s.soft_DP[level, s.keys_DM[level, position]]:
                    active_M[position], indices_M[found] = True, position
                    found += 1
        for index in range(s.counts_D[level - 1] if level else 0):
            above = s.indices_DM[level - 1, index]
            for position in (above, (above - 1) % count):
                if not active_M[position]:
                    active_M[position], indices_M[found] = True, position
                    found += 1
        for index in range(found):
            s.back_DMR[level, indices_M[index]] = 0
        s.counts_D[level] = found


@njit(cache=True, inline="always")
def _gather(s: _State, level: int, position: int, following: int) -> None:
    """The distributions of the two characters that a level looks up at a place."""
    size, key = s.size, s.keys_DM[level, position]
    left_soft = level > 0 and s.active_DM[level - 1, position]
    right_soft = level > 0 and s.active_DM[level - 1, following]
    first, second = divmod(key, size)
    for n in range(size):
        s.inputs_2N[0, n] = (
            s.marginals_DMR[level - 1, position, size + n] if left_soft else n == first
        )
        s.inputs_2N[1, n] = s.marginals_DMR[level - 1, following, n] if right_soft else n == second


@njit(cache=True)
def _forward(s: _State, level: int) -> None:
    size, inputs_2N, marginals_MR = s.size, s.inputs_2N, s.marginals_DMR[level]
    soft_P, summed_PR, characters_P2 = (
        s.soft_DP[level],
        s.summed_DPR[level],
        s.characters_DP2[level],
    )
    for position in s.indices_DM[level, : s.counts_D[level]]:
        _gather(s, level, position, (position + 1) % len(marginals_MR))
        marginals_MR[position] = 0
        for a in range(size):
            for b in range(size if inputs_2N[0, a] else 0):
                key, chance = a * size + b, inputs_2N[0, a] * inputs_2N[1, b]
                if soft_P[key]:
                    for row in range(2 * size):
                        marginals_MR[position, row] += chance * summed_PR[key, row]
                else:
                    marginals_MR[position, characters_P2[key, 0]] += chance
                    marginals_MR[position, characters_P2[key, 1]] += chance


@njit(cache=True)
def _score(s: _State) -> float:
    """The last level, forward and backward. It needs only the chance of the right pair."""
    size, inputs_2N, (depth, count) = s.size, s.inputs_2N, s.keys_DM.shape
    last, loss = depth - 1, 0.0
    soft_P = s.soft_DP[last]
    soft_keys = np.flatnonzero(soft_P)
    for position in s.indices_DM[last, : s.counts_D[last]]:
        following, true_key = (position + 1) % count, s.keys_DM[last, position]
        _gather(s, last, position, following)
        target, right, back = s.values_DP[last, true_key], SMOOTHING, 0.0
        # Twice through the keys that can give the target: first for its chance, then back.
        for backward in (False, True):
            for index in range(len(soft_keys) + (not soft_P[true_key])):
                key = soft_keys[index] if index < len(soft_keys) else true_key
                gives = s.rules_DPP[last, key, target] if soft_P[key] else 1.0
                a, b = divmod(key, size)
                if not backward:
                    right += inputs_2N[0, a] * inputs_2N[1, b] * gives
                    continue
                if soft_P[key]:
                    s.back_rules_DPP[last, key, target] += back * inputs_2N[0, a] * inputs_2N[1, b]
                if last:
                    s.back_DMR[last - 1, position, size + a] += back * gives * inputs_2N[1, b]
                    s.back_DMR[last - 1, following, b] += back * gives * inputs_2N[0, a]
            back = -1 / (count * right)
        loss -= np.log(right) / count
    return loss


@njit(cache=True)
def _backward(s: _State, level: int) -> None:
    size, inputs_2N, back_MR, above_MR = (
        s.size,
        s.inputs_2N,
        s.back_DMR[level],
        s.back_DMR[level - 1],
    )
    soft_P, summed_PR, characters_P2 = (
        s.soft_DP[level],
        s.summed_DPR[level],
        s.characters_DP2[level],
    )
    for position in s.indices_DM[level, : s.counts_D[level]]:
        following = (position + 1) % len(back_MR)
        _gather(s, level, position, following)
        for a in range(size):
            left, to_left = inputs_2N[0, a], 0.0
            # What has no chance leads back to no soft rule, so its gradient is not needed.
            for b in range(size if left else 0):
                key, right, back = a * size + b, inputs_2N[1, b], 0.0
                if soft_P[key]:
                    for row in range(2 * size):
                        back += back_MR[position, row] * summed_PR[key, row]
                        s.back_summed_DPR[level, key, row] += back_MR[position, row] * left * right
                else:
                    back = (
                        back_MR[position, characters_P2[key, 0]]
                        + back_MR[position, characters_P2[key, 1]]
                    )
                to_left += back * right
                if level:
                    above_MR[following, b] += back * left
            if level:
                above_MR[position, size + a] += to_left


@njit(cache=True)
def _update(s: _State, level: int, key: int, lr: float, clips: bool) -> None:
    rule_P, back_P = s.rules_DPP[level, key], s.back_rules_DPP[level, key]
    back_R, mean = s.back_summed_DPR[level, key], 0.0
    for value in range(len(rule_P)):
        back_P[value] += back_R[value // s.size] + back_R[s.size + value % s.size]
        mean += rule_P[value] * back_P[value]
    for value in range(len(rule_P)):
        gradient = SHARPNESS * rule_P[value] * (back_P[value] - mean)
        weight = s.weights_DPP[level, value, key] - lr * gradient
        s.weights_DPP[level, value, key] = min(max(weight, 0.0), 1.0) if clips else weight
    back_P[:], back_R[:] = 0, 0
    _refresh(s, level, key, 1.0)

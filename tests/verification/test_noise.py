"""The source's own rounding noise excuses a result only where it really explains the error."""

import numpy as np

from converters.verification import exact, metrics

RNG = np.random.default_rng(0)
REFERENCE = list(RNG.normal(size=(4, 200)).astype("f"))


def off(*sizes):
    pairs = zip(REFERENCE, sizes, strict=True)
    return [x + np.float32(size) * RNG.uniform(-1, 1, 200).astype("f") for x, size in pairs]


def judged(errors, *noises):
    """Each sample's error, and how far each draw of a nudge moves the source."""
    result, moved = off(*errors), [off(*noise) for noise in noises]
    found = metrics.measure("y", REFERENCE, result)

    def nudged(amount, draw=0):
        return moved[min(draw, len(moved) - 1)] if amount == exact.ROUNDING else REFERENCE

    exact.judge(found, REFERENCE, result, nudged)
    return found


def test_a_nudge_that_misses_is_followed_by_others():
    assert judged([2e-3] * 4, [1e-6] * 4, [1e-3] * 4).passed
    assert not judged([2e-3] * 4, [1e-6] * 4, [1e-5] * 4).passed


def test_a_chaotic_sample_is_left_out():
    found = judged([0, 1, 0, 0], [0, 1, 0, 0])
    assert (found.passed, found.chaotic) == (True, [1])


def test_a_chaotic_sample_excuses_no_other():
    assert not judged([0, 1, 0, 2e-3], [0, 1, 0, 0]).passed


def test_chaos_excuses_no_error_far_above_itself():
    assert not judged([0, 5, 0, 0], [0, 0.1, 0, 0]).passed


def test_most_samples_must_remain():
    assert not judged([1, 1, 0, 0], [1, 1, 0, 0]).passed

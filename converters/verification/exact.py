"""The verdict on a result that should compute what its source does, up to rounding."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from converters.report import OutputComparison
from converters.verification import metrics
from converters.verification.metrics import Array, Series

TOLERANCE = 1e-4  # of the peak of the slice that an element lies in
LOOSEST = 1e-2  # however badly conditioned the source is
ROUNDING = 1e-6  # a relative change of the inputs that is as large as float32 rounding
NEAR_TIE = 1e-4  # and one that tips any decision which rounding could tip
RUNTIME_NOISE = 8  # how much further than `ROUNDING` moves it another runtime may move an output
NOISE_REACH = 64  # one run's noise is patchy, so it is pooled over this many neighbours
STEP_JITTER = 5e-3  # of an input's spread: it changes some roundings in every quantized layer
STEP_NOISE = 2

# The source's output for each sample after a nudge of this size; None if there can be none.
Nudged = Callable[[float], Series | None]


def judge(found: OutputComparison, reference: Series, result: Series, nudged: Nudged) -> None:
    """Decide on a measured output of a float model.

    The source is run again only where the plain tolerance is exceeded. An error then passes if
    the source's own rounding noise explains it, or if it lies on a near tie of the source's.
    """
    whole = reference[0].dtype.kind != "f"
    found.tolerance = 0 if whole else TOLERANCE
    if not found.passed or (found.max_error == 0 if whole else found.relative_error <= TOLERANCE):
        return
    count = total = ties = 0
    others = [_or(nudged(amount), reference) for amount in (ROUNDING, NEAR_TIE, -NEAR_TIE)]
    for a, b, c, up, down in metrics.stacks(reference, result, *others):
        allowed = 0.0 if whole else _allowed(a, c, nudged(ROUNDING) is not None)
        error = _distance(a, b)
        moves = _distance(a, up), _distance(a, down)
        # A smooth function moves about as far either way. A tie jumps, and one way only.
        tied = (np.maximum(*moves) > 20 * np.minimum(*moves)) & (np.maximum(*moves) > error / 2)
        tied &= 2 * tied.sum() <= tied.size
        count += int(((error > allowed) & ~tied).sum())
        ties += int(((error > allowed) & tied).sum())
        total += a.size
    found.passed = not count
    if count and whole:
        found.note = f"differs in {count:,} of {total:,} values, by up to {found.max_error:g}"
    elif count:
        found.note = (
            f"differs by up to {found.max_error:.3g} in {count:,} of {total:,} values; it would "
            f"take a tolerance of {found.relative_error:.2g}, not {TOLERANCE:g}, to pass"
        )
    elif ties:
        found.note = f"{ties:,} of {total:,} values lie on near ties, which rounding decides"
    else:
        found.note = "above the tolerance, but within the source's own rounding noise"


def judge_steps(
    found: OutputComparison, reference: Series, result: Series, nudged: Nudged, step: float | None
) -> None:
    """Decide on a measured output of a model that was quantized before it was converted.

    Runtimes round halves differently, and each layer passes the difference on. So more than one
    step passes only where the source does the same to itself when a few of its roundings change.
    """
    found.steps = round(found.max_error / step, 2) if step else None
    if not found.passed or found.relative_error <= TOLERANCE or (found.steps or 2) <= 1:
        return
    if (moved := nudged(STEP_JITTER)) is None:
        found.passed, found.note = False, f"differs by up to {found.max_error:.3g}"
        return
    own = metrics.slice_sqnr_db(reference, _or(moved, reference))
    count = sum(array.size for array in reference)
    margin = STEP_NOISE * (1 + 4 / np.sqrt(count))  # a few values measure that noise poorly
    found.min_sqnr_db = max(own - 20 * float(np.log10(margin)), 6.0)
    found.passed = (found.slice_sqnr_db or 0) >= found.min_sqnr_db
    size = f"{found.steps:g} quantization steps" if step else f"{found.max_error:.3g}"
    found.note = (
        f"differs by up to {size}, within the source's own rounding noise"
        if found.passed
        else f"differs by up to {size}: an SQNR of {found.slice_sqnr_db:.1f} dB, where the "
        f"source's own rounding explains {found.min_sqnr_db:.1f} dB"
    )


def _or(nudged: Series | None, reference: Series) -> Series:
    """The nudged outputs, where there are any and their shapes have held."""
    pairs = zip(nudged or reference, reference, strict=True)
    return [moved if moved.shape == plain.shape else plain for moved, plain in pairs]


def _distance(a: Array, b: Array) -> Array:
    return np.abs(np.subtract(*metrics.widen(a, b)))


def _allowed(reference: Array, noisy: Array, measured: bool) -> Array:
    values, _ = metrics.widen(reference, reference)
    scale = metrics.scale_of(values)
    if measured:
        noise = RUNTIME_NOISE * metrics.envelope(_distance(reference, noisy), NOISE_REACH)
    else:
        noise = RUNTIME_NOISE * ROUNDING * np.abs(values).max()
    return TOLERANCE * scale + np.minimum(noise, LOOSEST * scale)

"""Random numbers. No two runtimes draw the same ones, so `seed` has no meaning to carry over."""

from __future__ import annotations

from collections.abc import Sequence

from converters.core.dims import Dim
from converters.core.graph import Value
from converters.lowering.context import Lowering
from converters.lowering.registry import op


def _draw(b: Lowering, like: Value | None, shape: Sequence[Dim], normal: bool) -> Value:
    """Added as it is: two draws of one shape are not the same value."""
    return b.node("Random", [b.sizes(like.shape if like else shape)], {"normal": normal})


@op("RandomNormal", "RandomNormalLike")
def random_normal(
    b: Lowering,
    like: Value | None = None,
    *,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    shape: Sequence[int] = (),
) -> Value:
    return b.Add(b.Mul(_draw(b, like, shape, normal=True), scale), mean)


@op("RandomUniform", "RandomUniformLike")
def random_uniform(
    b: Lowering,
    like: Value | None = None,
    *,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float = 0.0,
    shape: Sequence[int] = (),
) -> Value:
    return b.Add(b.Mul(_draw(b, like, shape, normal=False), high - low), low)

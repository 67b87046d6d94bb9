"""Normalisations, in forms that subtract the mean before squaring."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from converters.core.builder import Builder
from converters.core.graph import Value
from converters.core.ops import FLOAT
from converters.lowering.context import Lowering
from converters.lowering.registry import axis_of, one_of, op
from converters.lowering.runtime import along


def standardize(
    b: Builder, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """The normalised tensor, its mean and the inverse of its deviation."""
    mean = b.ReduceMean(x, axes=axes)
    centred = b.Sub(x, mean)
    inverse = _inverse_rms(b, centred, axes, epsilon)
    return b.Mul(centred, inverse), mean, inverse


def _inverse_rms(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return b.Rsqrt(b.Add(b.ReduceMean(b.Mul(x, x), axes=axes), epsilon))


def _per_channel(b: Builder, x: Value, scale: Value, bias: Value) -> Value:
    return b.Add(b.Mul(x, along(b, scale, 1, x.rank)), along(b, bias, 1, x.rank))


@op("BatchNormalization")
def batch_normalization(
    b: Lowering,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    one_of("spatial", spatial, 1)
    if not training_mode:
        factor = b.Div(scale, b.Sqrt(b.Add(variance, epsilon)))
        return _per_channel(b, x, factor, b.Sub(bias, b.Mul(mean, factor)))
    axes = [0, *range(2, x.rank)]
    normal, seen, _ = standardize(b, x, axes, epsilon)
    spread = b.ReduceMean(b.Mul(b.Sub(x, seen), b.Sub(x, seen)), axes=axes)
    running = (
        b.Add(b.Mul(old, momentum), b.Mul(b.Reshape(new, [-1]), 1 - momentum))
        for old, new in ((mean, seen), (variance, spread))
    )
    return _per_channel(b, normal, scale, bias), *running


@op("InstanceNormalization")
def instance_normalization(
    b: Lowering, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    return _per_channel(b, standardize(b, x, range(2, x.rank), epsilon)[0], scale, bias)


@op("GroupNormalization")
def group_normalization(
    b: Lowering,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    groups = b.Reshape(x, [x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]])
    normal = standardize(b, groups, range(2, groups.rank), epsilon)[0]
    if scale.shape == (num_groups,):
        return b.Reshape(_per_channel(b, normal, scale, bias), x.shape)
    return _per_channel(b, b.Reshape(normal, x.shape), scale, bias)


@op("LayerNormalization")
def layer_normalization(
    b: Lowering,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    normal, mean, inverse = standardize(b, x, range(axis_of(axis, x.rank), x.rank), epsilon)
    return b.Add(b.Mul(normal, scale), bias or 0), mean, inverse


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    b: Lowering,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, Value]:
    inverse = _inverse_rms(b, x, range(axis_of(axis, x.rank), x.rank), epsilon)
    return b.Mul(b.Mul(x, inverse), scale), inverse


@op("LpNormalization")
def lp_normalization(b: Lowering, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    one_of("p", p, 1, 2)
    norm = b.call(f"ReduceL{p}", x, [axis])
    return b.Div(x, b.Max(norm, np.finfo(FLOAT).tiny))  # zeros stay zeros


@op("LRN")
def local_response_normalization(
    b: Lowering, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    pads = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)]
    squares = b.Pad(b.Mul(x, x), pads=pads, mode="constant", value=0)
    total = functools.reduce(b.Add, (b.slice(squares, 1, i, x.shape[1] + i) for i in range(size)))
    return b.Mul(x, b.Pow(b.Add(b.Mul(total, alpha / size), bias), -beta))

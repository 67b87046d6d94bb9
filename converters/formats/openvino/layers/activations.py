"""Activation functions."""

import math

import numpy as np

from converters.formats.openvino.draft import Draft, Tensor
from converters.formats.openvino.layers.arithmetic import same_as
from converters.formats.openvino.translate import Handler


def prelu(g: Draft, x: Tensor, slope: Tensor) -> Tensor:
    per_channel = slope.rank == 1 and x.rank > 2 and x.shape[1] in (slope.shape[0], None)
    return g.PRelu(x, g.reshape(slope, -1, *[1] * (x.rank - 2)) if per_channel else slope)


def elu(g: Draft, x: Tensor, *, alpha: float) -> Tensor:
    return g.Elu(x, alpha=alpha)


def selu(g: Draft, x: Tensor, alpha: Tensor, gamma: Tensor) -> Tensor:
    return g.Selu(x, alpha=alpha.item(), gamma=gamma.item())


def gelu(g: Draft, x: Tensor, *, approximation_mode: str = "ERF") -> Tensor:
    return g.Gelu(x, approximate="tanh" if approximation_mode.lower() == "tanh" else "none")


def hard_sigmoid(g: Draft, x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return g.HardSigmoid(x, alpha=alpha.item(), beta=beta.item())


def hsigmoid(g: Draft, x: Tensor) -> Tensor:
    return g.HardSigmoid(x, alpha=1 / 6, beta=0.5)


def swish(g: Draft, x: Tensor, beta: Tensor | None = None) -> Tensor:
    plain = beta is None or (beta.is_const and beta.item() == 1)
    return g.Mul(x, g.Sigmoid(x if plain else g.Mul(x, beta)))


def clamp(g: Draft, x: Tensor, *, min: float, max: float) -> Tensor:
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    low = None if min <= float(limits.min) else min if x.dtype.kind == "f" else math.ceil(min)
    high = None if max >= float(limits.max) else max if x.dtype.kind == "f" else math.floor(max)
    return g.Clip(x, low, high)


def softmax(g: Draft, x: Tensor, *, axis: int) -> Tensor:
    return g.Softmax(x, axis=axis)


def log_softmax(g: Draft, x: Tensor, *, axis: int) -> Tensor:
    return g.LogSoftmax(x, axis=axis)


LAYERS: dict[str, Handler] = {
    **{name: same_as(name) for name in ("Relu", "Sigmoid", "Mish")},
    "HSwish": same_as("HardSwish"),
    "SoftPlus": same_as("Softplus"),
    "SoftSign": same_as("Softsign"),
    "PRelu": prelu,
    "Elu": elu,
    "Selu": selu,
    "Gelu": gelu,
    "HardSigmoid": hard_sigmoid,
    "HSigmoid": hsigmoid,
    "Swish": swish,
    "Clamp": clamp,
    "Softmax": softmax,
    "LogSoftmax": log_softmax,
}

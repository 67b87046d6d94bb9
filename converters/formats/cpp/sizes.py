"""Sizes in generated code: numbers, or C++ expressions whose largest value is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Varying:
    """A size that depends on the data. Memory is planned for `bound`."""

    code: str
    bound: int

    def __str__(self) -> str:
        return self.code

    def __mul__(self, other: Size) -> Size:
        if other == 0 or other == 1:
            return self if other else 0
        return Varying(f"{self} * {other}", self.bound * bound(other))

    def __add__(self, other: Size) -> Size:
        return Varying(f"({self} + {other})", self.bound + bound(other)) if other != 0 else self

    __rmul__ = __mul__
    __radd__ = __add__


Size: TypeAlias = int | Varying
Sizes: TypeAlias = Sequence[Size]


def bound(size: Size) -> int:
    return size.bound if isinstance(size, Varying) else size


def count(shape: Sizes) -> Size:
    total: Size = 1
    for size in shape:
        total = total * size
    return total


def strides(shape: Sizes) -> list[Size]:
    """Those of a dense row-major tensor, in elements."""
    return [count(shape[axis + 1 :]) for axis in range(len(shape))]


def around(shape: Sizes, axis: int) -> list[Size]:
    """The kernels' `Axis`: [outer, length, inner]."""
    return [count(shape[:axis]), shape[axis], count(shape[axis + 1 :])]


def merge_axes(shape: Sizes, *views: Sizes) -> tuple[list[Size], list[list[Size]]]:
    """The fewest axes, but at least one, that walk every strided view in the same order."""
    merged: list[Size] = []
    steps: list[list[Size]] = [[] for _ in views]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        pairs = list(zip(steps, views, strict=True))
        if merged and all(kept[-1] == view[axis] * size for kept, view in pairs):
            merged[-1] = merged[-1] * size
            for kept, view in pairs:
                kept[-1] = view[axis]
        else:
            merged.append(size)
            for kept, view in pairs:
                kept.append(view[axis])
    return (merged, steps) if merged else ([1], [[1] for _ in views])

"""Sizes that are known only at run time, with enough algebra to see through reshapes."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter
from dataclasses import dataclass
from typing import TypeAlias

from converters.errors import Unsupported

_fresh = itertools.count()


@dataclass(frozen=True, slots=True)
class Sym:
    """`factor * product(names) + offset`. Equal expressions of equal sizes compare equal."""

    names: tuple[str, ...]
    factor: int = 1
    offset: int = 0

    def __str__(self) -> str:
        product = "*".join([str(self.factor)] * (self.factor != 1) + list(self.names))
        return f"{product}{self.offset:+}" if self.offset else product

    __repr__ = __str__

    def __int__(self) -> int:
        raise Unsupported("it needs a size that is only known at run time")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Sym):
            return Sym(self.names, self.factor, self.offset + int(other))
        if other.names == self.names:
            return _term(self.names, self.factor + other.factor, self.offset + other.offset)
        return opaque("+", *sorted((self, other), key=str))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Sym):
            return _term(self.names, self.factor * int(other), self.offset * int(other))
        a, b = self._product(), other._product()
        return Sym(tuple(sorted(a.names + b.names)), a.factor * b.factor)

    def __floordiv__(self, other: Dim) -> Dim:
        if not isinstance(other, Sym):
            if other and self.factor % other == 0:
                return Sym(self.names, self.factor // int(other), self.offset // int(other))
            return opaque("//", self, other)
        a, b = self._product(), other._product()
        if a.factor % b.factor or Counter(b.names) - Counter(a.names):
            return opaque("//", self, other)
        names = tuple(sorted((Counter(a.names) - Counter(b.names)).elements()))
        return Sym(names, a.factor // b.factor) if names else a.factor // b.factor

    def __rfloordiv__(self, other: int) -> Dim:
        return opaque("//", other, self)

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: int) -> Dim:
        return self * -1 + other

    __radd__ = __add__
    __rmul__ = __mul__

    def _product(self) -> Sym:
        return opaque("sum", self) if self.offset else self


Dim: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Dim, ...]


def _term(names: tuple[str, ...], factor: int, offset: int) -> Dim:
    return Sym(names, factor, offset) if factor else offset


def opaque(*expression: object) -> Sym:
    """A size that we cannot simplify, but that is the same wherever the expression is."""
    return Sym(("?" + hashlib.blake2s(repr(expression).encode(), digest_size=8).hexdigest(),))


def unknown() -> Sym:
    """A size that equals no other."""
    return Sym((f"?{next(_fresh)}",))


def product(sizes: Shape | list[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def declared(size: Dim) -> int | str | None:
    """A size as a model's interface states it: a number, the source's own name, or unnamed."""
    if not isinstance(size, Sym):
        return size
    return size.names[0] if size == Sym(size.names[:1]) and size.names[0][0] != "?" else None

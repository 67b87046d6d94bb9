"""Places buffers in one block of memory, so that those alive together never overlap."""

from collections.abc import Sequence
from typing import NamedTuple

ALIGNMENT = 64  # a cache line, and the widest vector


class Lifetime(NamedTuple):
    size: int
    first: int  # the first and last statements that use the buffer
    last: int


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan(buffers: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Each buffer's offset, and the arena's size. The largest go first, each in the lowest gap."""
    offsets = [0] * len(buffers)
    placed: list[tuple[int, int, Lifetime]] = []
    for index in sorted(range(len(buffers)), key=lambda index: -buffers[index].size):
        new, offset = buffers[index], 0
        taken = [
            (start, end)
            for start, end, old in placed
            if old.first <= new.last and new.first <= old.last
        ]
        for start, end in sorted(taken):
            if offset + new.size <= start:
                break
            offset = max(offset, end)
        offsets[index] = offset
        placed.append((offset, offset + aligned(new.size), new))
    return offsets, max((end for _, end, _ in placed), default=0)

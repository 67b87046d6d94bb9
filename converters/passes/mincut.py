"""A minimum cut, by augmenting paths. Ours are short, so each search stays local."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterable, Mapping


def source_side(
    supplies: Mapping[Hashable, int],
    demands: Mapping[Hashable, int],
    edges: Iterable[tuple[Hashable, Hashable]],
) -> set[Hashable]:
    """The smallest source side of a minimum cut.

    `supplies` are capacities from the source, `demands` are capacities to the sink, and the
    directed `edges` between the other vertices cannot be cut.
    """
    room: dict[Hashable, dict[Hashable, float]] = {}
    for tail, head in edges:
        room.setdefault(tail, {})[head] = math.inf
        room.setdefault(head, {}).setdefault(tail, 0)
    wanted: Counter[Hashable] = Counter(demands)
    stuck: set[Hashable] = set()  # reached from the source, with no way on to the sink
    for start, supply in supplies.items():
        while supply and start not in stuck:
            parents, end = _search(start, room, wanted, stuck)
            if end is None:
                stuck.update(parents)
                break
            path, vertex = [], end
            while vertex != start:
                path.append((parents[vertex], vertex))
                vertex = parents[vertex]
            flow = int(min(supply, wanted[end], *(room[tail][head] for tail, head in path)))
            for tail, head in path:
                room[tail][head] -= flow
                room[head][tail] += flow
            supply, wanted[end] = supply - flow, wanted[end] - flow
    return stuck


def _search(
    start: Hashable,
    room: Mapping[Hashable, Mapping[Hashable, float]],
    wanted: Counter[Hashable],
    stuck: Collection[Hashable],
) -> tuple[dict[Hashable, Hashable], Hashable | None]:
    parents, queue = {start: start}, deque([start])
    while queue:
        vertex = queue.popleft()
        if wanted[vertex]:
            return parents, vertex
        for other, capacity in room.get(vertex, {}).items():
            if capacity and other not in parents and other not in stuck:
                parents[other] = vertex
                queue.append(other)
    return parents, None

"""Properties of the algebra that the passes rest on, on seeded cases."""

import itertools
import random

import numpy as np
import pytest

from converters.core.builder import Builder
from converters.core.dims import broadcast, named
from converters.core.export import to_onnx
from converters.core.graph import Port, Value
from converters.core.ops import FLOAT
from converters.passes.mincut import source_side
from converters.passes.orders import across_reshape, compose, inverse
from converters.passes.views import trace_views
from tests.compiler.harness import run_onnx


def factoring(rng, total):
    sizes = []
    while total > 1 or len(sizes) < 2:
        sizes.append(rng.choice([n for n in range(1, total + 1) if total % n == 0][:4]))
        total //= sizes[-1]
    return tuple(sizes)


def shuffled(rng, rank):
    return tuple(rng.sample(range(rank), rank))


def test_composing_and_inverting_orders():
    rng, x = random.Random(0), np.empty((2, 3, 4, 5, 6))
    for _ in range(100):
        first, then = shuffled(rng, 5), shuffled(rng, 5)
        assert x.transpose(first).transpose(then).shape == x.transpose(compose(first, then)).shape
        assert x.transpose(first).transpose(inverse(first)).shape == x.shape


def test_an_order_carried_across_a_reshape_is_the_same_bytes():
    rng, carried = random.Random(0), 0
    for _ in range(2000):
        before, after = factoring(rng, 24), factoring(rng, 24)
        order, x = shuffled(rng, len(before)), np.arange(24).reshape(before)
        if (other := across_reshape(order, before, after)) is not None:
            carried += 1
            assert (x.transpose(order).ravel() == x.reshape(after).transpose(other).ravel()).all()
    assert carried > 200


def test_a_chain_of_views_equals_its_one_transpose():
    rng, merged = random.Random(0), 0
    for _ in range(1000):
        x = Value(FLOAT, factoring(rng, 48))
        b, y, wanted = Builder(), x, np.arange(48)
        for _ in range(2):
            shape = factoring(rng, 48)
            perm = shuffled(rng, len(shape))
            y, wanted = (
                b.Transpose(b.Reshape(y, shape), perm=perm),
                wanted.reshape(shape).transpose(perm),
            )
        if found := trace_views(x, b.graph([], [Port("y", y)]).nodes):
            merged += 1
            assert (
                np.arange(48).reshape(found[0]).transpose(found[1]).ravel() == wanted.ravel()
            ).all()
    assert merged > 50


@pytest.mark.parametrize("seed", range(10))
def test_symbolic_sizes_compute_what_integers_do(seed):
    rng, x = random.Random(seed), Value(FLOAT, (named("a"), named("b")))
    pairs = [*zip(x.shape, (7, 12), strict=True), (1, 1), (2, 2), (3, 3)]
    for _ in range(60):
        (p, m), (q, n) = rng.choice(pairs), rng.choice(pairs)
        options = [(p + q, m + n), (p - q, m - n)] + [(p * q, m * n)] * (abs(m * n) < 10**4)
        options += [(p // q, m // n)] if n > 0 else []
        options += [(broadcast(p, q), max(m, n))] if min(m, n) == 1 else []
        pairs.append(rng.choice(options))
    b = Builder([x])
    graph = b.graph([Port("x", x)], [Port("y", b.sizes([size for size, _ in pairs]))])
    (found,) = run_onnx(to_onnx(graph), {"x": np.zeros((7, 12), "f")})
    assert found.tolist() == [number for _, number in pairs]


def test_the_cut_is_a_minimum():
    rng = random.Random(0)
    for _ in range(200):
        supplies, demands = (
            {v: rng.randint(1, 9) for v in rng.sample(range(7), 3)} for _ in range(2)
        )
        edges = [tuple(rng.sample(range(7), 2)) for _ in range(6)]

        def cost(side, supplies=supplies, demands=demands, edges=edges):
            if any(tail in side and head not in side for tail, head in edges):
                return np.inf
            cut = [c for v, c in supplies.items() if v not in side] + [
                c for v, c in demands.items() if v in side
            ]
            return sum(cut)

        sides = (set(side) for n in range(8) for side in itertools.combinations(range(7), n))
        assert cost(source_side(supplies, demands, edges)) == min(map(cost, sides))

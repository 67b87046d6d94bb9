"""Integer weights under float activations: the dynamic and int4 precisions."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from converters.core.graph import Graph, Node, Value
from converters.core.ops import FLOAT
from converters.core.rewrite import Rewriter, rewrite
from converters.errors import Refusal
from converters.quantize import account, layers
from converters.quantize.rules import Rules
from converters.quantize.scales import constant
from converters.quantize.weights import Moments, Rounded, Rounder, row_scales

if TYPE_CHECKING:
    from converters.conversion import Conversion

# A layer below both bounds saves too little to be worth its rounding error.
_SMALL, _SMALL_SHARE = 4096, 0.01


def quantize_weights(graph: Graph, job: Conversion, rules: Rules) -> Graph:
    """With samples, rounding errors are made to cancel and sensitive layers keep more bits."""
    options, requested = job.options, account.requested_sources(graph, job)
    per_channel = options.per_channel and not rules.per_tensor
    nodes = [node for node in _worthwhile(graph) if node.source not in requested]
    narrow = options.precision == "int4"
    candidates = [node for node in nodes if not narrow or node.op == "Linear"]
    if narrow and not candidates:
        raise Refusal(
            "int4 applies to the weights of matrix products, and this model has none. "
            "Use --precision dynamic or int8."
        )
    moments: dict[Node, Moments] = {}
    findings = None

    rounder = Rounder(per_channel, moments)

    def variant(run: Collection[Node], others: Collection[Node] = ()) -> Graph:
        packed = {node: rounder(node, 8) for node in others}
        packed |= {node: rounder(node, 4 if narrow else 8) for node in run}
        twin = graph.copy()
        pairs = zip(graph.walk(), twin.walk(), strict=True)
        _pack(twin, {new: packed[old] for old, new in pairs if old in packed})
        return twin

    def without(kept: Collection[Node]) -> Graph:
        run = [node for node in candidates if node not in kept]
        return variant(run, [node for node in nodes if node not in run] if narrow else ())

    def extra_bytes(node: Node) -> int:
        size = node.inputs[1].size if layers.has_weights(node) else 0
        return size // 2 if narrow and node.source not in requested else 3 * size

    if options.calibration:
        from converters.quantize import calibration, feeds
        from converters.quantize.judge import Judge
        from converters.quantize.search import Search

        if samples := feeds.optional_feeds(graph, job):
            moments.update(calibration.measure_moments(graph, samples, job.progress))
            judge = Judge(graph, samples)
            findings = Search(judge, candidates, variant, without, extra_bytes, job.progress).run()
    if narrow and not findings:
        job.notes.append(
            "With samples in --calibration, 4-bit weights are rounded far more accurately, and "
            "the sensitive layers keep 8 bits."
        )
    kept = findings.kept if findings else []
    described = dict.fromkeys(kept, ("int8 weights" if narrow else "float32", "sensitive"))
    described |= {n: ("float32", "requested") for n in graph.walk() if n.source in requested}
    lowered = [node for node in nodes if narrow or node not in kept]
    account.record(job, graph, lowered, described, extra_bytes, findings)
    result = without(kept)
    _pack_tables(result, requested)
    return result


def pack_the_rest(graph: Graph, requested: Collection[str], per_channel: bool) -> None:
    """Store as int8 the weights that integer ops could not take: tables, and those in loops."""
    rounder = Rounder(per_channel)
    for body in (subgraph for node in graph.nodes for subgraph in node.subgraphs):
        nodes = [node for node in _worthwhile(body) if node.source not in requested]
        _pack(body, {node: rounder(node, 8) for node in nodes})
    _pack_tables(graph, requested)


def _worthwhile(graph: Graph) -> Iterator[Node]:
    nodes = [n for n in graph.walk() if layers.has_weights(n) and n.inputs[1].rank <= 4]
    least = min(_SMALL, _SMALL_SHARE * sum(node.inputs[1].size for node in nodes))
    return (node for node in nodes if node.inputs[1].size >= least)


def _pack(graph: Graph, packed: Mapping[Node, Rounded]) -> None:
    nodes: list[Node] = []
    shared: dict[Rounded, Value] = {}
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            _pack(subgraph, packed)
        if rounded := packed.get(node):
            if rounded not in shared:
                shared[rounded] = rounded.dequantized(nodes, node.source)
            weights = shared[rounded]
            node.inputs[1:] = [weights, *[constant(rounded.bias)] * (len(node.inputs) > 2)]
        nodes.append(node)
    graph.nodes = nodes


def _pack_tables(graph: Graph, requested: Collection[str]) -> None:
    """An embedding table gets a scale for each row, out of ops that every target has."""
    tables: dict[Value, Sequence[Value]] = {}

    def gather_rows(b: Rewriter, node: Node) -> Value | None:
        table, indices = node.inputs
        rows = table.const
        if rows is None or rows.dtype != FLOAT or rows.ndim != 2 or node.attrs["axis"]:
            return None
        if rows.size < _SMALL or rows.shape[1] < 16 or node.source in requested:
            return None
        if table not in tables:
            scales = row_scales(rows, 127)[:, None]
            tables[table] = constant(np.rint(rows / scales).astype(np.int8)), constant(scales)
        stored, scale = (b.Gather(part, indices, axis=0) for part in tables[table])
        return b.Mul(b.Cast(stored, to=FLOAT), scale)

    if any(node.op == "Gather" for node in graph.walk()):
        rewrite(graph, {"Gather": gather_rows})

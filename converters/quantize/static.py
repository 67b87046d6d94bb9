"""Integer activations and weights: int8 and int16x8."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from converters.core.graph import Graph, Node
from converters.data import holds_ranges
from converters.errors import Blocker, Refusal
from converters.quantize import account, layers, weight_only
from converters.quantize.calibration import Calibration, measure
from converters.quantize.feeds import Feeds, calibration_feeds
from converters.quantize.insert import Inserter
from converters.quantize.judge import Judge
from converters.quantize.layers import weight_bytes
from converters.quantize.narrowing import narrow_ranges
from converters.quantize.placement import (
    Scheme,
    choose_nodes,
    fused_clips,
    has_kernel,
    mixed_concats,
)
from converters.quantize.ports import use_integer_ports
from converters.quantize.rules import EXACT_MOVES, PRODUCTS, Rules
from converters.quantize.saved import Ledger
from converters.quantize.search import Findings, Search

if TYPE_CHECKING:
    from converters.conversion import Conversion

_HEAVY = 0.02  # a float layer with more than this share of the weights stores them as int8


def quantize_statically(graph: Graph, job: Conversion, rules: Rules) -> Graph:
    options, scheme = job.options, _scheme(job, rules)
    requested, ledger = account.requested_sources(graph, job), Ledger(graph)
    feeds, kept = None, list[Node]()
    if options.calibration and holds_ranges(options.calibration):
        found, kept, job.details["calibration"] = ledger.load(options.calibration, scheme.symmetric)
    else:
        feeds, bits = calibration_feeds(graph, job), 8 * scheme.dtype.itemsize
        found = measure(
            graph,
            feeds,
            job.progress,
            bits=bits,
            symmetric=scheme.symmetric,
            per_channel=scheme.per_channel,
        )
    plan = _Plan(graph, scheme, found, {node for node in graph.nodes if node.source in requested})
    unmeasured = _unmeasured(plan, job)
    findings = plan.search(feeds, job) if feeds else None
    kept = findings.kept if findings else [] if scheme.pure else kept
    if feeds:
        ledger.save(job.folder, found, kept, scheme.per_channel)

    reasons = dict.fromkeys(unmeasured, "no range") | dict.fromkeys(kept, "sensitive")
    reasons |= {node: "requested" for node in graph.nodes if node in plan.requested}
    chosen = plan.chosen(kept)
    described = {node: (plan.precision(node), reason) for node, reason in reasons.items()}
    account.record(job, graph, chosen, described, plan.extra_bytes, findings)
    account.record_equalized(job, found.equalized)
    _note_limits(plan, chosen, job)
    result = plan.without(kept)
    if not scheme.pure:
        weight_only.pack_the_rest(result, requested, scheme.per_channel)
    if not scheme.float_ports:
        ports = [*graph.inputs, *graph.outputs]
        ranges = {
            port.name: found.ranges[port.value] for port in ports if port.value in found.ranges
        }
        use_integer_ports(result, options.io_type, ranges, rules.symmetric)
    return result


def _scheme(job: Conversion, rules: Rules) -> Scheme:
    options = job.options
    if rules.pure and options.keep_float:
        raise Refusal(
            "This device has no float unit, so no layer can stay float. Drop --keep-float."
        )
    return Scheme(
        rules,
        np.dtype("int16" if options.precision == "int16x8" else rules.activations),
        per_channel=options.per_channel and not rules.per_tensor,
        pure=rules.pure or options.integer_only or options.io_type != "float",
        float_ports=options.io_type == "float",
    )


class _Plan:
    """The variants of a calibrated graph, each with other layers in float."""

    def __init__(
        self, graph: Graph, scheme: Scheme, found: Calibration, requested: set[Node]
    ) -> None:
        self.graph, self.scheme, self.ranges, self.requested = (
            graph,
            scheme,
            found.ranges,
            requested,
        )
        self._inserter = Inserter(graph, scheme, found)
        self._heavy = max(_HEAVY * sum(map(weight_bytes, graph.nodes)), 1 << 16)

    def chosen(self, kept: Collection[Node] = ()) -> set[Node]:
        return choose_nodes(self.graph, self.scheme, self.ranges, self.requested.union(kept))

    def without(self, kept: Collection[Node]) -> Graph:
        return self._inserter.build(self.chosen(kept), list(filter(self._is_packed, kept)))

    def precision(self, node: Node) -> str:
        return "float32 with int8 weights" if self._is_packed(node) else "float32"

    def extra_bytes(self, node: Node) -> int:
        return 0 if self._is_packed(node) else weight_bytes(node) * 3 // 4

    def search(self, feeds: Feeds, job: Conversion) -> Findings:
        chosen, clips = self.chosen(), fused_clips(self.graph)
        # A move adds no error of its own, and goes to float with the layers around it.
        fused, moves = set(clips.values()), EXACT_MOVES - {"Concat"}
        candidates = [
            n for n in self.graph.nodes if n in chosen and n not in fused and n.op not in moves
        ]

        def only(run: Sequence[Node]) -> Graph:
            return self._inserter.build({*run, *(clips[node] for node in run if node in clips)})

        judge = Judge(self.graph, feeds)
        repair = partial(
            narrow_ranges, self.graph, ranges=self.ranges, scheme=self.scheme, judge=judge
        )
        search = Search(
            judge, candidates, only, self.without, self.extra_bytes, job.progress, repair
        )
        return search.run(may_keep=not self.scheme.pure)

    def _is_packed(self, node: Node) -> bool:
        return node not in self.requested and weight_bytes(node) > self._heavy


def _unmeasured(plan: _Plan, job: Conversion) -> list[Node]:
    """The layers that saved ranges or a cache say nothing about."""
    chosen = plan.chosen()
    nodes = [
        node
        for node in plan.graph.nodes
        if node.op in PRODUCTS
        and has_kernel(node, plan.scheme.rules.ops)
        and layers.is_activation(node.output)
        and node not in chosen
        and not all(
            v in plan.ranges for v in filter(layers.is_activation, (*node.inputs, node.output))
        )
    ]
    if nodes and (plan.scheme.pure or not chosen):
        blockers = [
            Blocker(n.source, n.op, "it has no range", "Calibrate on samples.") for n in nodes
        ]
        raise Refusal("The saved ranges do not cover this model.", blockers)
    if nodes:
        job.notes.append(f"The saved ranges do not cover {account.listed(nodes)}: left in float.")
    return nodes


def _note_limits(plan: _Plan, chosen: Collection[Node], job: Conversion) -> None:
    nodes = plan.graph.nodes
    if not chosen:
        job.notes.append(
            "No layer of this model has an integer form here, so it computes in float."
        )
    if any(inner.op in PRODUCTS for n in nodes for sub in n.subgraphs for inner in sub.walk()):
        job.notes.append("The layers inside loops and branches compute in float.")
    if not plan.scheme.float_ports and (mixed := mixed_concats(plan.graph, plan.ranges)):
        job.notes.append(
            f"{account.listed(mixed)} joins values of very different sizes, such as boxes and "
            "scores, and an integer output has one scale for both. Use --io-type float, or end "
            "the model before that node with --cut-outputs."
        )
    if plan.scheme.pure and plan.scheme.rules.placement == "around":
        computed = (n for n in nodes if layers.is_activation(n.output) and n.op != "Cast")
        if ops := sorted({n.op for n in computed if not has_kernel(n, plan.scheme.rules.ops)}):
            job.notes.append(f"These ops have no integer kernel, and stay float: {', '.join(ops)}.")

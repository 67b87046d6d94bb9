"""Integer activations and weights: int8 and int16x8."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from converters.core.graph import Graph, Node, Value
from converters.data import holds_ranges
from converters.errors import Blocker, Refusal
from converters.quantize import account, layers, weight_only
from converters.quantize.calibration import activations, measure
from converters.quantize.feeds import calibration_feeds
from converters.quantize.judge import Judge
from converters.quantize.placement import (
    Scheme,
    choose_nodes,
    fused_clips,
    has_kernel,
    mixed_concats,
)
from converters.quantize.ports import use_integer_ports
from converters.quantize.rules import PRODUCTS, Rules
from converters.quantize.saved import Ledger
from converters.quantize.search import search
from converters.quantize.variants import IntegerVariants

if TYPE_CHECKING:
    from converters.conversion import Conversion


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
            to_round=partial(_to_round, scheme),
        )
    plan = IntegerVariants(
        graph, scheme, found, {n for n in graph.nodes if n.source in requested}, job.progress
    )
    unmeasured = _unmeasured(plan, job)
    findings = search(plan, Judge(graph, feeds), may_keep=not scheme.pure) if feeds else None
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


def _to_round(scheme: Scheme, graph: Graph) -> set[Value]:
    """The tensors of the integer ops, but for those before a fused clip."""
    chosen = choose_nodes(graph, scheme, dict.fromkeys(activations(graph), (0.0, 1.0)))
    found = {value for node in chosen for value in (*node.inputs, *node.outputs)}
    return found - {node.output for node in fused_clips(graph)}


def _unmeasured(plan: IntegerVariants, job: Conversion) -> list[Node]:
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


def _note_limits(plan: IntegerVariants, chosen: Collection[Node], job: Conversion) -> None:
    nodes = plan.graph.nodes
    if slow := [n for n in nodes if n.op in PRODUCTS and plan.scheme.is_slow(n)]:
        job.notes.append(
            f"{len(slow)} layer(s) stay float, which this runtime computes faster "
            f"({account.listed(slow)}). For an integer accelerator, use --integer-only."
        )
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

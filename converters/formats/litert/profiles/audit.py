"""Which operators of a file will not run on a device, and why."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from converters.formats.litert.profiles.catalog import Profile
from converters.formats.litert.profiles.operators import Operator

Reasons: TypeAlias = dict[Operator, str]

DOWNSTREAM = "it depends on an op that runs on the CPU"
EDGE_TPU_SOFTMAX = 16_000


def by_profile(operators: Sequence[Operator], profile: Profile) -> Reasons:
    found = {op: "; ".join(_objections(op, profile)) for op in operators}
    return {op: reason for op, reason in found.items() if reason}


def _objections(op: Operator, profile: Profile) -> Iterator[str]:
    if profile.ops is not None and op.name not in profile.ops:
        yield f"{profile.title} has no {op.name}"
        return
    if op.version > profile.max_versions.get(op.name, op.version):
        yield f"it needs version {op.version}, and {profile.max_versions[op.name]} is the newest"
    types = {tensor.dtype for tensor in op.activations}
    if profile.types and (others := types - profile.types):
        yield f"it computes in {', '.join(sorted(others))}"
    if (
        rank := max((len(tensor.shape) for tensor in op.activations), default=0)
    ) > profile.max_rank:
        yield f"it has {rank} dimensions, and {profile.max_rank} is the most"


def by_gpu_checker(operators: Sequence[Operator], path: Path) -> Reasons:
    """What LiteRT's own compatibility check says. It knows nothing of ranks or int64."""
    from ai_edge_litert._pywrap_analyzer_wrapper import ModelAnalyzer

    by_place = {(op.subgraph, op.index): op for op in operators}
    found: Reasons = {}
    subgraph = index = 0
    for line in ModelAnalyzer(str(path), True, True).splitlines():
        if place := re.match(r"Subgraph#(\d+)", line):
            subgraph = int(place[1])
        elif place := re.match(r"  Op#(\d+) ", line):
            index = int(place[1])
        elif warning := re.match(r"GPU COMPATIBILITY WARNING: (?!Subgraph#)(.+)", line):
            found[by_place[subgraph, index]] = warning[1].rstrip(".")
    return found


def by_edge_tpu_rules(operators: Sequence[Operator]) -> Reasons:
    found = {op: "; ".join(_edge_tpu_objections(op)) for op in operators}
    return {op: reason for op, reason in found.items() if reason}


def _edge_tpu_objections(op: Operator) -> Iterator[str]:
    if any(math.prod(tensor.shape[:-3]) > 1 for tensor in op.activations):
        yield "only a tensor's three innermost axes may exceed 1"
    if op.name.endswith("CONV_2D") and op.options.dilationHFactor != op.options.dilationWFactor:
        yield "its two dilations differ"
    if op.name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED") and not op.inputs[1].constant:
        yield "its weights are not constant"
    if op.name == "SOFTMAX" and math.prod(shape := op.inputs[0].shape) > min(
        shape[-1], EDGE_TPU_SOFTMAX
    ):
        yield f"it takes one vector of at most {EDGE_TPU_SOFTMAX:,} values"
    if op.name == "CONCATENATION" and op.inputs[2:] and any(t.constant for t in op.inputs):
        yield "it joins a constant and more than one other tensor"


def with_downstream(operators: Sequence[Operator], reasons: Reasons) -> Reasons:
    """Also every op after a refused one, for a device that takes a single partition."""
    found: Reasons = {}
    on_cpu = set()
    for op in operators:
        if op in reasons or not on_cpu.isdisjoint(op.inputs):
            found[op] = reasons.get(op, DOWNSTREAM)
            on_cpu.update(op.outputs)
    return found


def summarise(
    operators: Sequence[Operator], reasons: Reasons, nodes: Mapping[str, str]
) -> dict[str, Any]:
    """JSON for the report. `nodes` gives the source node behind each tensor of the file."""
    rows = [
        {"node": nodes.get(op.outputs[0].name, op.outputs[0].name), "op": op.name, "reason": why}
        for op in operators
        if (why := reasons.get(op))
    ]
    return {
        "ops": len(operators),
        "mapped": len(operators) - len(rows),
        "mapped_share": 1 - len(rows) / max(len(operators), 1),
        "first_blocker": rows[0] if rows else None,
        "unsupported": rows,
    }


def sentence(summary: Mapping[str, Any], device: str) -> str:
    if not (first := summary["first_blocker"]):
        return f"All {summary['ops']} ops suit {device}."
    return (
        f"{summary['mapped']} of {summary['ops']} ops ({summary['mapped_share']:.0%}) suit "
        f"{device}. The first that does not is {first['op']} {first['node']!r}: {first['reason']}."
    )

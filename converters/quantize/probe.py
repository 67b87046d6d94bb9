"""Runs a core graph in ONNX Runtime, to look at its values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from converters.core.export import to_onnx
from converters.core.graph import Array, Graph, Port, Value
from converters.core.naming import Names
from converters.errors import Refusal
from converters.formats.base import Feed
from converters.formats.onnx import session
from converters.hub import Hub

_BAD_INPUT = (ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.RuntimeException)


def observe(graph: Graph, values: Sequence[Value], feeds: Iterable[Feed]) -> Iterator[list[Array]]:
    """The arrays of `values` for each feed in turn. Q/DQ is simulated in float."""
    names = Names(Graph(graph.inputs, [], []))
    computed = [value for value in dict.fromkeys(values) if value.node]
    names.update({value: names.unique("probed") for value in computed})
    probed = Graph(graph.inputs, [Port(names[value], value) for value in computed], graph.nodes)
    probed.sweep()
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.disable_quant_qdq", "1")
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Pad_Fusion changes what a MaxPool sees, and the higher rewrites break on dynamic sizes.
    settings.add_session_config_entry("optimization.disable_specified_optimizers", "Pad_Fusion")
    if not all(value.is_static for node in probed.nodes for value in node.outputs):
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    running = session.start(Hub(to_onnx(probed, names), Path()), settings) if computed else None
    for feed in feeds:
        try:
            found = dict(zip(computed, running.run(None, feed) if running else (), strict=True))
        except _BAD_INPUT as error:
            raise Refusal(
                f"The model does not run on one of the samples: {error}. Give samples that the "
                "source model accepts."
            ) from error
        found.update({port.value: feed[port.name] for port in graph.inputs})
        yield [found[value] if value.const is None else value.const for value in values]


def outputs(graph: Graph, feeds: Iterable[Feed]) -> list[Feed]:
    names = [port.name for port in graph.outputs]
    rows = observe(graph, [port.value for port in graph.outputs], feeds)
    return [dict(zip(names, row, strict=True)) for row in rows]

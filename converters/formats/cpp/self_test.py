"""The project's self-test: one seeded input, and the outputs that ONNX Runtime gives for it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from converters.core import naming
from converters.core.graph import Array, Graph, Value
from converters.errors import Refusal
from converters.formats.cpp.files import PROJECT, write_arrays
from converters.formats.cpp.syntax import literal
from converters.formats.templates import fill
from converters.hub import Hub
from converters.quantize import probe
from converters.verification.hints import Wiring
from converters.verification.seeded import Seeds

FLOAT_TOLERANCE = 1e-3
# The reference simulates Q/DQ in float. One rounding that falls the other way grows, layer by
# layer, to the size of the quantization noise.
QUANTIZED_TOLERANCE = 0.25
_SELECTING = frozenset({"NMS", "TopK", "NonZero"})


@dataclass(frozen=True)
class SelfTest:
    inputs: list[Array]
    outputs: list[Array]
    any_order: list[bool]
    tolerance: float

    @staticmethod
    def of(graph: Graph, hub: Hub) -> SelfTest:
        """For a graph whose Q/DQ is not folded yet. Refuses if no seeded input suits it."""
        wiring, specs = Wiring(hub), [naming.spec(port) for port in graph.inputs]
        seeds = Seeds(specs, {spec.name: wiring.hint(spec.name) for spec in specs}, {})
        try:
            feed = seeds.feed(0, {})
            (outputs,) = probe.outputs(graph, [feed])
        except Refusal:
            feed = seeds.feed(0, {}, tame=True)
            (outputs,) = probe.outputs(graph, [feed])
        selected: set[Value] = set()
        for node in graph.nodes:
            inner = {other.op for subgraph in node.subgraphs for other in subgraph.walk()}
            if _SELECTING & {node.op, *inner} or not selected.isdisjoint(node.inputs):
                selected.update(node.outputs)
        quantized = any(node.op == "QuantizeLinear" for node in graph.walk())
        return SelfTest(
            list(feed.values()),
            list(outputs.values()),
            [port.value in selected for port in graph.outputs],
            QUANTIZED_TOLERANCE if quantized else FLOAT_TOLERANCE,
        )

    def write(self, folder: Path) -> None:
        offsets = write_arrays(folder / "test/self_test.bin", [*self.inputs, *self.outputs])
        first_output = len(self.inputs)
        expected = []
        for offset, array, any_order in zip(
            offsets[first_output:], self.outputs, self.any_order, strict=True
        ):
            is_table = sum(size != 1 for size in array.shape) > 1
            length = max(array.shape[-1], 1) if is_table else 1
            expected.append([offset, math.prod(array.shape) // length, length, any_order])
        values = {
            "INPUT_OFFSETS": ", ".join(map(str, offsets[:first_output] or [0])),
            "EXPECTED": ", ".join(map(literal, expected)),
            "TOLERANCE": self.tolerance,
        }
        fill(PROJECT / "test/self_test.cpp", folder / "test/self_test.cpp", values)

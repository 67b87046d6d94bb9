"""Write a model as an NNgen accelerator: RTL, IP-XACT, weight image, memory map and test bench."""

from __future__ import annotations

import numpy as np

from converters.conversion import Conversion
from converters.core import naming
from converters.core.graph import Graph, Origin, Value
from converters.errors import Refusal
from converters.formats.base import Feed, ModelFile, Written
from converters.formats.nngen import hardware, operators
from converters.formats.nngen.arithmetic import largest
from converters.formats.nngen.fit import Fitter
from converters.formats.nngen.network import FILE, Network, Traced
from converters.formats.nngen.rules import RULES
from converters.passes import channels_last
from converters.quantize.calibration import measure
from converters.quantize.feeds import calibration_feeds
from converters.quantize.probe import observe
from converters.quantize.sources import dequantize

_UNNAMED = "\0"  # starts the origin of a value that has none in the source


def write(job: Conversion) -> Written:
    graph, bits = dequantize(job.core()), job.options.bit_width
    trial = channels_last(graph.copy(), job.options.layout)
    Fitter(trial, bits, lambda _: (-1, 1), RULES).run()  # refuses before the slow calibration

    feeds = calibration_feeds(graph, job)
    found = measure(graph, feeds, job.progress, bits=bits, symmetric=True, per_channel=False)
    for index, value in enumerate(found.ranges):  # an origin stays through the layout pass
        value.origin = value.origin or Origin(f"{_UNNAMED}{index}")
    spans = {value.origin.tensor: span for value, span in found.ranges.items() if value.origin}
    graph = channels_last(graph, job.options.layout)

    def span(value: Value) -> tuple[float, float]:
        if value.origin and value.origin.tensor in spans:
            return spans[value.origin.tensor]
        arrays = observe(graph, [value], (_laid_out(graph, feed) for feed in feeds))
        ends = np.array([(array.min(), array.max()) for (array,) in arrays])
        return float(ends.min()), float(ends.max())

    job.progress("write", 0)
    fitter = Fitter(graph, bits, span, RULES)
    fitter.run()
    network = _network(graph, fitter, job.options.parallelism)
    built = operators.build(network, fitter.net.parameters)
    memory_map = hardware.generate(network, built, job.folder)
    sample = _laid_out(graph, next(iter(feeds)))
    steps = [sample[spec.name] / spec.scale for spec in network.provenance.inputs]
    stored = [np.clip(np.rint(array), -largest(bits), largest(bits)) for array in steps]
    hardware.write_test_bench(network, built, memory_map, stored, job.folder)
    (job.folder / FILE).write_text(network.model_dump_json(indent=1))
    job.details["nngen"] = {
        "rtl": hardware.RTL,
        "bit_width": bits,
        "parallelism": network.parallelism,
        "bus_bits": memory_map["bus_bits"],
        "memory_bytes": memory_map["memory_bytes"],
        "weight_bytes": memory_map["weights"]["bytes"],
    }
    job.notes.append(
        "The RTL was generated, but not simulated or synthesised. test/test_bench.v compares it "
        "with NNgen's integer model."
    )
    provenance = network.provenance
    return Written(ModelFile("nngen", job.folder / FILE), provenance.inputs, provenance.outputs)


def _network(graph: Graph, fitter: Fitter, parallelism: int) -> Network:
    for value in [
        *(port.value for port in graph.inputs),
        *(v for n in graph.nodes for v in n.outputs),
    ]:
        if value.origin and value.origin.tensor.startswith(_UNNAMED):
            value.origin = None
    if fixed := [port.name for port in graph.outputs if port.value.node is None]:
        raise Refusal(
            f"The outputs {fixed} are constants or inputs, which an accelerator does not compute. "
            "List the others with --cut-outputs."
        )
    names, tensors = naming.Names(graph), fitter.tensors
    provenance = naming.provenance(graph, names, "int8")
    ports = [*graph.inputs, *graph.outputs]
    for spec, port in zip([*provenance.inputs, *provenance.outputs], ports, strict=True):
        spec.dtype, spec.scale = f"int{fitter.net.bits}", tensors[port.value].scale
        spec.zero_point = 0
    return Network(
        provenance=provenance,
        parallelism=parallelism,
        layers=fitter.net.layers,
        inputs=[tensors[port.value].layer for port in graph.inputs],
        outputs=[tensors[port.value].layer for port in graph.outputs],
        tensors={
            names[value]: Traced(layer=x.layer, shape=list(value.static_shape), scale=x.scale)
            for value, x in tensors.items()
            if value.node
        },
    )


def _laid_out(graph: Graph, feed: Feed) -> Feed:
    """A sample in the source's layout, as the graph takes it."""
    return {
        port.name: feed[port.name].transpose(port.perm) if port.perm else feed[port.name]
        for port in graph.inputs
    }

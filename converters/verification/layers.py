"""Compare two models layer by layer, and tell the error a layer adds from the error it inherits.

Each layer of the source is run on the converted model's own inputs to that layer. What then still
differs from the converted layer's output was added there, whatever came before.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from converters.errors import Refusal
from converters.formats import registry
from converters.formats.base import Feed
from converters.report import Divergence, Histogram, Layer
from converters.verification import matching, metrics, pairing, reference
from converters.verification.matching import Twin
from converters.verification.metrics import Array
from converters.verification.pair import Pair, blaming
from converters.verification.probe import Probe, node_name

BINS = 32
# (the added error that a precision explains, the share of the worst layer's that is worth naming)
LIMITS = {"fp32": (1e-4, 1e-3), "fp16": (1e-2, 0.1)}
QUANTIZED_LIMITS = (0.1, 0.5)


class NoLayers(Exception):
    """The inner tensors of these two files cannot be compared."""


def compare_layers(pair: Pair, feed: Feed) -> tuple[list[Layer], Divergence | None]:
    """The matched layers in the source's order. What could not be matched goes in `pair.notes`."""
    precision = "int8" if pair.source_precision == "int8" else pair.precision
    explained, share = LIMITS.get(precision, QUANTIZED_LIMITS)
    try:
        with blaming(NoLayers, "The layers were not compared"):
            inner = LayerPair(pair, feed)
            layers = inner.compare()
            if inner.drop_rescaled(layers, explained, precision in LIMITS):
                layers = inner.compare()
    except NoLayers as error:
        pair.notes.append(f"{str(error).rstrip('.')}.")
        return [], None
    limit = max(explained, share * min(max((layer.added for layer in layers), default=0), 1))
    for layer in layers:
        layer.diverges = layer.added > limit
    first = next((layer for layer in layers if layer.diverges), None)
    if first is None:
        return layers, None
    reason = (
        f"{first.op} {first.node!r} adds an error of {first.added:.2g} of its output's size, and "
        f"inherits {first.inherited:.2g}. Its precision explains up to {explained:g}."
    )
    found = Divergence(
        node=first.node, op=first.op, tensor=first.tensor, added=first.added, reason=reason
    )
    return layers, found


@dataclass
class Values:
    """Some tensors and those that their layers start from, all in the source's layout."""

    source: Feed  # real values
    converted: Feed  # real values
    given: Feed  # the converted model's, stored as the source's graph takes them
    local: Feed  # what the source's layers make of `given`, as real values


class LayerPair:
    """The inner tensors of both models on one sample."""

    def __init__(self, pair: Pair, feed: Feed) -> None:
        self.pair = pair
        self.converted_feed = pair.converted_feed(feed)
        self.runner, self.feed = pair.source, feed
        self._siblings = isinstance(pair.source, reference.Restored)
        if isinstance(pair.source, reference.Restored):
            self.runner, self.feed = pair.source.inner, pair.source.inner_feed(feed)
        if not registry.get(pair.source_file.format).is_source:
            raise Refusal(f"the graph of a {pair.source_file.format} file cannot be read")
        self.probe = Probe(reference.read_hub(pair.source_file, pair.options))
        # An ONNX source is its own hub. Any other is traced in its own runtime, where it can be.
        is_hub = pair.source_file.format == "onnx"
        self._native = set() if is_hub else set(self.runner.tensor_names())
        self._outputs = {link.converted.name for link in pair.outputs.values()}
        self._traceable = set(pair.converted.tensor_names())
        self.twins = self._match()

    def _match(self) -> dict[str, Twin]:
        pair, probe = self.pair, self.probe
        names = [name for name in probe.maker if name in probe.live]
        traceable = [name for name in pair.converted.tensor_names() if name not in self._outputs]
        saved = None if self._siblings else pair.converted.provenance
        origins = saved.tensors if saved else {}
        declared = {
            origin.source: Twin.of(name, origin)
            for name in traceable
            if (origin := origins.get(name))
        }
        known = pair.fresh or declared.keys() <= probe.maker.keys() | set(probe.inputs)
        if known and 4 * len(declared) > len(traceable):
            found = declared
        else:
            trace = self._trace_converted
            found = matching.by_value(names, self._trace_real, traceable, trace, declared)
            pair.notes.append(
                f"{len(found)} of the converted file's {len(traceable)} inner tensors were matched "
                "with the source's, by value and name. The layers between them are judged together."
                if traceable
                else f"{pair.converted.runtime} shows no inner tensors: only outputs are compared."
            )
        rounded = pair.converted.quant_ranges()
        found = {probe.rounded(k) if v.name in rounded else k: v for k, v in found.items()}
        if not self._siblings:
            found |= {k: Twin(v.converted.name, v.converted.perm) for k, v in pair.outputs.items()}
        return {name: found[name] for name in names if name in found}

    def _trace_real(self, names: list[str]) -> Feed:
        found = self.probe.run(names, self.feed)
        return {name: self.probe.real(name, array) for name, array in found.items()}

    def _trace_converted(self, names: list[str]) -> Feed:
        runner = self.pair.converted
        inner = [name for name in names if name in self._traceable]
        found = runner.trace(self.converted_feed, inner) if inner else {}
        if len(inner) < len(names):
            outputs = runner.run(self.converted_feed)
            for link in self.pair.outputs.values():
                name = link.converted.name
                found.setdefault(name, pairing.real(np.array(outputs[name]), link.converted))
        return found

    def values(self, tensors: list[str]) -> Values:
        probe = self.probe
        while True:
            starts = [name for name in probe.slice(tensors, self.twins)[1] if name in self.twins]
            names = list(dict.fromkeys([*starts, *tensors]))
            stored = probe.run(names, self.feed)
            traced = self._trace_converted([self.twins[name].name for name in names])
            converted = {}
            for name, array in stored.items():
                twin = self.twins[name]
                if twin.name in traced and probe.is_real(name, array) and array.size:
                    # Some runtimes give the source's own integers for a quantized tensor.
                    values = probe.real(name, traced[twin.name])
                    converted[name] = twin.restore(values, array.shape)
            unusable = {name for name in names if converted.get(name) is None}
            self.twins = {k: twin for k, twin in self.twins.items() if k not in unusable}
            tensors = [name for name in tensors if name not in unusable]
            # Without those, some layers start further back. Indices are not compared, for one.
            if set(probe.slice(tensors, self.twins)[1]) <= {*names, *probe.inputs}:
                break
        usable = {name: array for name, array in converted.items() if array is not None}
        given = {k: probe.stored(k, array, stored[k].dtype) for k, array in usable.items()}
        source = {name: probe.real(name, stored[name]) for name in usable}
        local = {k: probe.real(k, v) for k, v in probe.run(tensors, self.feed | given).items()}
        if native := [name for name in usable if name in self._native]:
            self._use_own_runtime(native, stored, source, local)
        return Values(source, usable, self.feed | given, local)

    def _use_own_runtime(self, names: list[str], stored: Feed, source: Feed, local: Feed) -> None:
        """Take the source's values from its own runtime, so that a misread layer shows too."""
        probe = self.probe
        traced = self.runner.trace(self.feed, names)
        own = {k: array for k, array in traced.items() if array.shape == source[k].shape}
        source.update(own)
        given = {
            name: probe.stored(name, array, stored[name].dtype) for name, array in source.items()
        }
        for name, array in probe.run([k for k in local if k in own], self.feed | given).items():
            local[name] = local[name] + (own[name] - probe.real(name, array))

    def compare(self) -> list[Layer]:
        layers: list[Layer] = []
        ranges = self.pair.converted.quant_ranges()

        def measure(batch: list[str]) -> Feed:
            values = self.values([name for name in batch if name in self.twins])
            layers.extend(self._layer(name, values, ranges) for name in values.local)
            return values.local

        for _ in matching.in_batches(list(self.twins), measure):
            pass
        return layers

    def drop_rescaled(self, layers: list[Layer], explained: float, exact: bool) -> bool:
        """Unmatch tensors that kept their name when a factor was moved across them.

        Such a tensor seems wrong, and so do the layers that read it, which undo the factor. A real
        fault leaves those layers right. Rounding can make neighbours noisy, so unless the file is
        `exact` the readers must also be seen to cancel the error.
        """
        readers: dict[str, list[Layer]] = {}
        for layer in layers:
            for start in self.probe.slice([layer.tensor], self.twins)[1]:
                readers.setdefault(start, []).append(layer)
        stale = [
            layer.tensor
            for layer in layers
            if layer.added > explained
            and (after := readers.get(layer.tensor))
            and all(b.added > explained and (exact or 2 * b.error < b.inherited) for b in after)
            and self.twins[layer.tensor].name not in self._outputs
        ]
        self.twins = {name: twin for name, twin in self.twins.items() if name not in stale}
        return bool(stale)

    def _layer(self, name: str, values: Values, ranges: dict[str, tuple[float, float]]) -> Layer:
        source, converted, local = values.source[name], values.converted[name], values.local[name]
        main, *others = self.probe.layer(name, self.twins)
        a, b = metrics.widen(source, converted)
        smallest = metrics.SMALLEST_SCORE if main.op_type == "Sigmoid" else 1e-15
        size = max(metrics.energy(a), a.size * smallest**2)
        error = metrics.energy(a - b)
        # Once a fault has blown values up, rounding errors are as large as those values.
        local_size = max(size, metrics.energy(metrics.widen(local, local)[0]))
        broken = bool((np.isfinite(local) & ~np.isfinite(converted)).any())
        return Layer(
            node=node_name(main),
            op=main.op_type,
            tensor=name,
            converted_tensor=self.twins[name].name,
            shape=list(source.shape),
            error=max(np.sqrt(error / size), broken),
            added=max(_distance(local, converted, local_size), broken),
            inherited=_distance(source, local, size),
            max_error=np.abs(a - b).max(),
            sqnr_db=metrics.decibels(size, error) if error else None,
            cosine=metrics.cosine(a, b),
            fused=[*map(node_name, others)],
            quant_range=self.twins[name].source_range(ranges),
            histogram=_histogram(a, b),
        )


def _distance(a: Array, b: Array, size: float) -> float:
    return float(np.sqrt(metrics.energy(np.subtract(*metrics.widen(a, b))) / size))


def _histogram(a: Array, b: Array) -> Histogram:
    low, high = float(min(a.min(), b.min())), float(max(a.max(), b.max()))
    high = max(high, low + max(abs(low), 1) * 1e-6)
    source, converted = (np.histogram(x, BINS, (low, high))[0].tolist() for x in (a, b))
    return Histogram(low=low, high=high, source=source, converted=converted)

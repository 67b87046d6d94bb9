"""The source as a `Runner` at sizes that its own file does not allow."""

from __future__ import annotations

import numpy as np

from converters.formats.base import Feed, ModelFile, Runner
from converters.formats.onnx import protos
from converters.options import Options
from converters.prepare import size_inputs
from converters.prepare.resizing import batch_change
from converters.prepare.sizes import differs
from converters.verification.reference import HubRunner, read_hub


def at_asked_sizes(runner: Runner, model: ModelFile, options: Options, notes: list[str]) -> Runner:
    asked = {s.name: options.shape[s.name] for s in runner.inputs if s.name in options.shape}
    specs = [spec for spec in runner.inputs if spec.name in asked]
    if not any(differs(spec.shape, asked[spec.name]) for spec in specs):
        return runner
    hub = read_hub(model, options)
    size_inputs(hub, asked)
    own = {
        spec.name: [
            old if isinstance(old, int) else new
            for old, new in zip(spec.shape, asked[spec.name], strict=True)
        ]
        for spec in specs
    }
    outputs = [*map(protos.spec, hub.proto.graph.output)]
    batch = batch_change(own, asked)
    if batch and not batch[1] % batch[0] and all(s.shape[:1] == [batch[1]] for s in outputs):
        notes.append(f"The reference is the unchanged source, run in batches of {batch[0]}.")
        return InBatches(runner, {name for name in own if own[name] != asked[name]}, *batch)
    notes.append(
        "The source's file does not allow the sizes that were asked for, so the reference is its "
        "graph as Modelport resized it, in ONNX Runtime."
    )
    return HubRunner(hub)


class InBatches(Runner):
    """Shows that the entries of a larger batch have not been mixed."""

    def __init__(self, inner: Runner, batched: set[str], step: int, count: int) -> None:
        self._inner, self._batched, self._step, self._count = inner, batched, step, count
        self.runtime = inner.runtime
        grown = batched | {spec.name for spec in inner.outputs}
        self.inputs, self.outputs = (
            [
                spec.model_copy(update={"shape": [count, *spec.shape[1:]]})
                if spec.name in grown and spec.shape
                else spec
                for spec in specs
            ]
            for specs in (inner.inputs, inner.outputs)
        )

    def run(self, feed: Feed) -> Feed:
        return _joined([*map(self._inner.run, self._parts(feed))])

    def reference(self, feed: Feed) -> Feed:
        return _joined([*map(self._inner.reference, self._parts(feed))])

    def release(self) -> None:
        self._inner.release()

    def _parts(self, feed: Feed) -> list[Feed]:
        return [
            feed | {name: feed[name][start : start + self._step] for name in self._batched}
            for start in range(0, self._count, self._step)
        ]


def _joined(parts: list[Feed]) -> Feed:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

"""Give dynamic inputs a size: the one asked for, else the user's samples', else a batch of 1."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import onnx

from converters.errors import Refusal
from converters.formats import registry
from converters.formats.onnx import protos
from converters.prepare.inference import infer_types

if TYPE_CHECKING:
    from converters.conversion import Conversion
    from converters.hub import Hub
    from converters.interface import TensorSpec

Sizes = dict[str, list[int]]

# Exporters give these names to sizes that have nothing to do with each other.
_ANONYMOUS = (None, "?", "None", "-1", "unk", "dynamic")


class SizeNeeded(Refusal):
    """Only the user can say how large these inputs are."""

    def __init__(self, target: str, specs: Sequence[TensorSpec]) -> None:
        flags = " ".join(f"--shape {spec.name}={_pattern(spec)}" for spec in specs)
        super().__init__(
            f"{target} needs fixed sizes here, and the model leaves some open. "
            f"Fill them in with {flags}, or give sample inputs with --inputs."
        )
        self.inputs = [spec.name for spec in specs]


def size_inputs(hub: Hub, sizes: Mapping[str, Sequence[int]]) -> Sizes:
    """Fix these inputs' sizes, and the same named sizes in others. Returns what has changed."""
    if not sizes:
        return {}
    values = {value.name: value for value in protos.real_inputs(hub.proto.graph)}
    before = {name: protos.spec(value) for name, value in values.items()}
    named: dict[int | str | None, int] = {}
    for name, size in sizes.items():
        if name not in values:
            raise Refusal(
                f"A shape was given for {name!r}, which is not an input. "
                f"The inputs are: {', '.join(map(repr, values))}."
            )
        if values[name].type.tensor_type.HasField("shape"):
            _check_fit(before[name], size)
            pairs = zip(before[name].shape, size, strict=True)
            named |= {old: new for old, new in pairs if old not in _ANONYMOUS}
    changed = {}
    for name, value in values.items():
        shape = list(sizes.get(name, [named.get(size, size) for size in before[name].shape]))
        if shape != before[name].shape:
            elem_type = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(elem_type, shape))
            if len(fixed := [size for size in shape if isinstance(size, int)]) == len(shape):
                changed[name] = fixed
    if changed:
        _resize_outputs(hub)
    return changed


def fix_sizes(hub: Hub, job: Conversion) -> Hub:
    """Leave no input size open, for a target that cannot. The report says what was fixed."""
    if _open(hub) and job.options.inputs:
        record_sizes(job, size_inputs(hub, _sample_sizes(hub, job)), "as in the given inputs")
    batched = {
        spec.name: [1, *map(int, spec.shape[1:])]  # type: ignore[arg-type]
        for spec in _open(hub)
        if len(spec.shape) > 1 and all(isinstance(size, int) for size in spec.shape[1:])
    }
    record_sizes(job, size_inputs(hub, batched), "with a batch of 1")
    if left := _open(hub):
        raise SizeNeeded(registry.get(job.options.target).title, left)
    return hub


def record_sizes(job: Conversion, sizes: Sizes, why: str) -> None:
    for name, size in sizes.items():
        job.details.setdefault("fixed_shapes", {})[name] = size
        job.notes.append(f"Input {name!r} was fixed at {size}, {why}.")


def _open(hub: Hub) -> list[TensorSpec]:
    specs = map(protos.spec, protos.real_inputs(hub.proto.graph))
    return [spec for spec in specs if not all(isinstance(size, int) for size in spec.shape)]


def _sample_sizes(hub: Hub, job: Conversion) -> Sizes:
    from converters.data import open_samples

    assert job.options.inputs
    specs = [protos.spec(value) for value in protos.real_inputs(hub.proto.graph)]
    first = open_samples(job.options.inputs, specs, job.options)[0]
    return {spec.name: list(first[spec.name].shape) for spec in _open(hub)}


def _check_fit(spec: TensorSpec, size: Sequence[int]) -> None:
    pairs = zip(spec.shape, size, strict=False)
    if len(size) != len(spec.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise Refusal(
            f"The shape {list(size)} does not fit input {spec.name!r}, which is "
            f"[{_pattern(spec)}]. Give every axis in the source's own order. To change a size "
            "that is fixed, export the model again at that size."
        )


def _resize_outputs(hub: Hub) -> None:
    """Declare the outputs' sizes that now follow from the inputs'."""
    outputs = hub.proto.graph.output
    types = infer_types(hub)
    for value in outputs:
        known = types.get(value.name, value.type).tensor_type.shape.dim
        for declared, inferred in zip(value.type.tensor_type.shape.dim, known, strict=False):
            if inferred.dim_value > 0:
                declared.dim_value = inferred.dim_value


def _pattern(spec: TensorSpec) -> str:
    return ",".join("?" if size is None else str(size) for size in spec.shape)

"""Give dynamic inputs a size: the one asked for, else the user's samples', else a batch of 1."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from converters.errors import Refusal, Unsupported
from converters.formats import registry
from converters.formats.onnx import protos
from converters.prepare.inference import infer_types
from converters.prepare.resizing import declare, resize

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
    """Give inputs these sizes, and others the same named sizes. Returns what has changed."""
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
            if len(size) != len(before[name].shape):
                raise Refusal(f"{_misfit(before[name], size)}. Give a size for every axis.")
            pairs = zip(before[name].shape, size, strict=True)
            named |= {a: b for a, b in pairs if isinstance(a, str) and a not in _ANONYMOUS}

    changed = {}
    for name, value in values.items():
        old = before[name].shape
        shape = list(sizes.get(name, [named.get(size, size) for size in old]))
        if shape != old:
            # Sizes that are fixed already change afterwards, when the old model can be measured.
            filled = [
                a if isinstance(a, int) else b for a, b in zip(old or shape, shape, strict=True)
            ]
            declare(value, filled)
            if len(fixed := [size for size in shape if isinstance(size, int)]) == len(shape):
                changed[name] = fixed
    if changed:
        _resize_outputs(hub)
    if resized := {n: size for n, size in sizes.items() if differs(before[n].shape, size)}:
        _change_fixed_sizes(hub, resized, before[next(iter(resized))])
    return changed


def differs(shape: Sequence[int | str | None], size: Sequence[int]) -> bool:
    """Whether `size` changes a size that `shape` fixes."""
    return any(isinstance(a, int) and a != b for a, b in zip(shape, size, strict=False))


def _change_fixed_sizes(hub: Hub, sizes: Mapping[str, Sequence[int]], first: TensorSpec) -> None:
    if left := _open(hub):
        raise SizeNeeded("Changing a size that the model fixes", left)
    try:
        resize(hub, sizes)
    except Unsupported as reason:
        raise Refusal(
            f"{_misfit(first, sizes[first.name])}: {reason}. Give the axes in the source's own "
            "order, end the model before that node with --cut-outputs, or export it again."
        ) from reason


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


def _misfit(spec: TensorSpec, size: Sequence[int]) -> str:
    return f"The shape {list(size)} does not fit input {spec.name!r}, which is [{_pattern(spec)}]"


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

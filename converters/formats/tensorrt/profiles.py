"""The smallest, usual and largest size of each dynamic input."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, NamedTuple

from converters.errors import Refusal

if TYPE_CHECKING:
    from converters.interface import TensorSpec
    from converters.options import Options

LARGEST_BATCH = 8  # where no --max-shape says otherwise


class Profile(NamedTuple):
    min: list[int]
    opt: list[int]
    max: list[int]


def profiles(inputs: list[TensorSpec], options: Options) -> dict[str, Profile | None]:
    """One for each dynamic input; None where the options leave a size open."""
    names = [spec.name for spec in inputs]
    if unknown := sorted({*options.min_shape, *options.max_shape} - set(names)):
        raise Refusal(f"The model has no input {unknown[0]!r}. Its inputs are {names}.")
    found = {spec.name: _profile(spec, options) for spec in inputs}
    dynamic = [spec.name for spec in inputs if not all(isinstance(n, int) for n in spec.shape)]
    return {name: found[name] for name in dynamic}


def _profile(spec: TensorSpec, options: Options) -> Profile | None:
    given = [
        sizes.get(spec.name) for sizes in (options.min_shape, options.shape, options.max_shape)
    ]
    if not any(given):
        rest = [size for size in spec.shape[1:] if isinstance(size, int)]
        if len(rest) < len(spec.shape) - 1:
            return None
        return Profile([1, *rest], [1, *rest], [LARGEST_BATCH, *rest])
    for sizes in filter(None, given):
        if len(sizes) != len(spec.shape):
            raise Refusal(
                f"Input {spec.name!r} has {len(spec.shape)} axes. Give one size for each."
            )
    low, usual, high = (s and [s[axis] for axis in spec.perm or range(len(s))] for s in given)
    usual = usual or high or low or []
    if low is None:
        low = [usual[0] if isinstance(spec.shape[0], int) else 1, *usual[1:]]
    profile = Profile(low, usual, high or usual)
    for declared, *sizes in zip(spec.shape, *profile, strict=True):
        if sizes != sorted(sizes) or (isinstance(declared, int) and set(sizes) != {declared}):
            raise Refusal(
                f"Input {spec.name!r} has shape {spec.shape}, which the range {low} to "
                f"{profile.max}, around {usual}, does not fit. Only a dynamic axis can vary, and "
                "--min-shape, --shape and --max-shape must not decrease."
            )
    return profile


def trtexec(known: dict[str, Profile]) -> str:
    """The command that builds the engine on the machine that will run it."""
    command = ["trtexec", "--onnx=model.onnx", "--saveEngine=model.engine", "--stronglyTyped"]
    for index, kind in enumerate(Profile._fields if known else ()):
        shapes = (f"'{name}':{'x'.join(map(str, sizes[index]))}" for name, sizes in known.items())
        command.append(f"--{kind}Shapes={','.join(shapes)}")
    return shlex.join(command)

"""The table of functions that write each core op as C++."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from converters.formats.cpp.program import Tensor

# Called as emitter(program, node, *input tensors, **attributes).
Emitter: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
EMITTERS: dict[str, Emitter] = {}
E = TypeVar("E", bound=Emitter)


def emits(*ops: str) -> Callable[[E], E]:
    def register(emitter: E) -> E:
        EMITTERS.update(dict.fromkeys(ops, emitter))
        return emitter

    return register

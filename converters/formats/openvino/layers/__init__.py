"""One small function for each IR layer, by family.

A function takes the draft, the layer's inputs in order, and its attributes as keywords, with the
specification's names. An attribute that it does not name is refused. The keyword `layer` gives the
layer itself. Results are cast to the types that the IR declares.
"""

from converters.formats.openvino.layers import (
    activations,
    arithmetic,
    control,
    detection,
    indexing,
    movement,
    normalization,
    products,
    quantization,
    recurrent,
    resampling,
    windows,
)
from converters.formats.openvino.translate import Handler

_FAMILIES = (
    activations,
    arithmetic,
    control,
    detection,
    indexing,
    movement,
    normalization,
    products,
    quantization,
    recurrent,
    resampling,
    windows,
)


def table() -> dict[str, Handler]:
    return {name: handler for family in _FAMILIES for name, handler in family.LAYERS.items()}

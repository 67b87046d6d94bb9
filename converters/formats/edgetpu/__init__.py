"""Google's Edge TPU: a pure int8 LiteRT file, compiled where the user has the compiler."""

from converters.formats.base import Format

FORMAT = Format(
    name="edgetpu",
    title="Edge TPU",
    summary="Pure int8 LiteRT for Coral boards and sticks.",
    package=__name__,
    precisions=("int8", "fp32"),  # fp32 keeps a source that is already quantized
    dynamic_shapes=False,
    modules=("ai_edge_litert",),
)

"""LiteRT (.tflite) flatbuffers, written directly."""

from converters.formats.base import Format
from converters.formats.litert.profiles import catalog

FORMAT = Format(
    name="litert",
    title="LiteRT",
    summary="Android, iOS, embedded Linux and microcontrollers",
    package=__name__,
    aliases=("tflite",),
    is_source=True,
    precisions=("fp32", "fp16", "dynamic", "int8", "int16x8", "int4"),
    modules=("ai_edge_litert",),
    check=catalog.check,
)

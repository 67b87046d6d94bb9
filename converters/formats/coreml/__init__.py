"""Core ML packages that hold an ML Program."""

from converters.formats.base import Format

FORMAT = Format(
    name="coreml",
    title="Core ML",
    summary="iPhone, iPad and Mac",
    package=__name__,
    precisions=("fp32", "fp16"),
    dynamic_shapes=False,
    modules=("coremltools",),
    install="pip install 'modelport[coreml]'",
)

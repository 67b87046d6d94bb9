"""OpenVINO IR: an .xml graph and its .bin weights."""

from converters.formats.base import Format

FORMAT = Format(
    name="openvino",
    title="OpenVINO",
    summary="Intel CPUs, GPUs and NPUs",
    package=__name__,
    is_source=True,
    precisions=("fp32", "fp16", "dynamic", "int8", "int4"),
    modules=("openvino",),
    install="pip install openvino",
)

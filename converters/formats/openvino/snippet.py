"""Code that runs an IR in stock OpenVINO."""

from converters.interface import TensorSpec


def snippet(path: str, inputs: list[TensorSpec], outputs: list[TensorSpec]) -> str:
    return f"""\
import openvino

# Without the hint, OpenVINO computes in bf16 or fp16 where the processor has them.
model = openvino.compile_model({path!r}, "CPU", {{"INFERENCE_PRECISION_HINT": "f32"}})


def run(feed):
    results = model(feed)
    return {{name: results[name] for name in {[spec.name for spec in outputs]!r}}}
"""

"""How conversion time grows with the node count, and what a model over 2 GB takes.

python -m benchmarks.scaling [--large]
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import converters
from benchmarks.litert import MODELPORT, Side
from tests.support import onnx_file, onnx_model

# Ten nodes that give every pass work: folding, fusing, layout and views.
BLOCK = """c{0} = Conv<pads=[1,1,1,1]>(x{0}, w) m{0} = Mul(c{0}, gain) r{0} = Relu(m{0})
    t{0} = Transpose<perm=[0,2,3,1]>(r{0}) d{0} = MatMul(t{0}, v) f{0} = Reshape(d{0}, flat)
    s{0} = Softmax<axis=1>(f{0}) g{0} = Reshape(s{0}, image) u{0} = Transpose<perm=[0,3,1,2]>(g{0})
    x{1} = Add(u{0}, x{0})"""


def seconds_for(nodes: int, folder: Path) -> float:
    body = " ".join(BLOCK.format(index, index + 1) for index in range(nodes // 10))
    shapes = {"flat": np.array([1, 30, 8]), "image": np.array([1, 5, 6, 8])}
    text = f"g (float[1,8,5,6] x0) => (float[1,8,5,6] x{nodes // 10}) {{ {body} }}"
    source = onnx_file(folder, text, w=(8, 8, 3, 3), gain=(8, 1, 1), v=(8, 8), **shapes)
    began = time.process_time()
    converters.convert(source, out=folder, verify=False)
    return time.process_time() - began


def large(folder: Path, layers: int = 37, width: int = 4096) -> None:
    body = " ".join(f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(m{i})" for i in range(layers))
    model = onnx_model(f"g (float[1,{width}] x0) => (float[1,{width}] x{layers}) {{ {body} }}")
    rng = np.random.default_rng(0)
    with (folder / "weights.bin").open("wb") as file:
        for index in range(layers):
            tensor = model.graph.initializer.add(name=f"w{index}", dims=[width] * 2, data_type=1)
            tensor.data_location = tensor.EXTERNAL
            place = {"location": "weights.bin", "offset": file.tell(), "length": 4 * width**2}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(rng.standard_normal((width, width), np.float32) / np.float32(width**0.5))
    onnx.save(model, folder / "large.onnx")
    for flags in (["--no-verify"], []):
        side = Side()
        side.convert(
            [MODELPORT, "convert", "large.onnx", "--to", "litert", "-o", ".", *flags], folder
        )
        verdict = next(folder.glob("large-litert-*/report.json")).read_text()[:40].split('"')[3]
        size = (folder / "weights.bin").stat().st_size / 1e9
        print(f"{size:.2f} GB, {verdict}: {side.seconds:.1f} s, peak {side.megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="also convert 2.5 GB of weights")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        seconds_for(10, Path(scratch))  # imports
        small, big = (seconds_for(nodes, Path(scratch)) for nodes in (1000, 10000))
        print(f"1,000 nodes: {small:.2f} s; 10,000 nodes: {big:.2f} s; {big / small:.1f}x")
        if args.large:
            large(Path(scratch))


if __name__ == "__main__":
    main()

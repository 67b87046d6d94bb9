"""Peak memory from upload to download, for a 2.5 GB model and for one a tenth of its size.

    python -m benchmarks.studio_memory [--target litert] [--gigabytes 2.5]

The model is a chain of dense layers with its weights in an external file. Each size gets a new
studio. The server's peak is the kernel's own record (Linux). The job's is the largest resident
size of a sandbox process, sampled every 50 ms, and includes mapped files.
"""

import argparse
import json
import math
import re
import tempfile
import threading
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper

from tests.studio.running import Studio

LAYERS = 10


def write_model(folder: Path, size: float) -> list[Path]:
    width, rng = round(math.sqrt(size / LAYERS / 4)), np.random.default_rng(0)
    nodes, weights = [], []
    with (folder / "big.onnx.data").open("wb") as data:
        for n in range(LAYERS):
            matrix = (rng.random((width, width), np.float32) - 0.5) * math.sqrt(12 / width)
            place = {"location": "big.onnx.data", "offset": data.tell(), "length": matrix.nbytes}
            matrix.tofile(data)
            weight = TensorProto(name=f"w{n}", dims=matrix.shape, data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"m{n}"]))
            nodes.append(helper.make_node("Tanh", [f"m{n}"], [f"x{n + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, width]) for n in (0, LAYERS)
    )
    graph = helper.make_graph(nodes, "big", [first], [last], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / "big.onnx")
    return [folder / "big.onnx", folder / "big.onnx.data"]


def peak_mb(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6)


def sample_children(pid: int, sizes: list[int], stop: threading.Event) -> None:
    while not stop.wait(0.05):
        with suppress(psutil.Error):
            sizes += [child.memory_info().rss for child in psutil.Process(pid).children(True)]


def measure(folder: Path, size: float, target: str) -> dict[str, Any]:
    files = write_model(folder, size)
    with Studio(folder) as studio:
        pid, marks = studio.process.pid, [time.perf_counter()]
        idle = peak_mb(pid)
        model = studio.upload(*files)
        marks.append(time.perf_counter())
        sizes, stop = [0], threading.Event()
        threading.Thread(target=sample_children, args=(pid, sizes, stop), daemon=True).start()
        job = studio.convert(model, target=target)
        stop.set()
        assert job["state"] == "done", job
        marks.append(time.perf_counter())
        with (
            studio.api.stream("GET", f"/api/jobs/{job['id']}/download") as response,
            (folder / "result.zip").open("wb") as file,
        ):
            file.writelines(response.iter_raw())
        marks.append(time.perf_counter())
        assert zipfile.ZipFile(folder / "result.zip").testzip() is None
        return {
            "model_mb": round(files[1].stat().st_size / 1e6),
            "download_mb": round((folder / "result.zip").stat().st_size / 1e6),
            "verdict": job["verdict"],
            "server_idle_mb": idle,
            "server_peak_mb": peak_mb(pid),
            "job_peak_mb": round(max(sizes) / 1e6),
            "seconds": dict(
                zip(("upload", "job", "download"), np.diff(marks).round(1), strict=True)
            ),
            "stages": job["report"]["timings"],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="litert")
    parser.add_argument("--gigabytes", type=float, default=2.5)
    arguments = parser.parse_args()
    for size in (arguments.gigabytes * 1e8, arguments.gigabytes * 1e9):
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(measure(Path(folder), size, arguments.target)), flush=True)


if __name__ == "__main__":
    main()

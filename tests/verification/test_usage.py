"""The usage snippet, run as a user would run it."""

import runpy

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import converters
from converters.verification import usage
from tests.support import onnx_file

NET = """g (float[1,3,12,10] "it's") => (float[1,4,12,10] "/head/out:0") {
    "/head/out:0" = Conv<pads=[1,1,1,1]>("it's", w)
}"""
RECIPE = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}


@pytest.mark.parametrize(
    ("target", "options", "tolerance"),
    [
        ("onnx", {}, 1e-4),
        ("openvino", {}, 1e-4),
        ("litert", {}, 1e-4),
        ("litert", {"fold_preprocessing": True}, 1e-3),
        ("litert", {"precision": "int8", "io_type": "int8"}, 0.3),
        ("litert", {"precision": "int8", "io_type": "uint8"}, 0.3),
    ],
)
def test_the_snippet_gives_the_sources_outputs(tmp_path, monkeypatch, target, options, tolerance):
    source = onnx_file(tmp_path, NET, w=(4, 3, 3, 3))
    photos = np.random.default_rng(0).integers(0, 256, (20, 12, 10, 3), np.uint8)
    (tmp_path / "photos").mkdir()
    for index, photo in enumerate(photos):
        Image.fromarray(photo).save(tmp_path / "photos" / f"{index}.png")
    if "precision" in options:
        options = options | {"calibration": tmp_path / "photos"}
    result = converters.convert(source, to=target, out=tmp_path / "out", **RECIPE, **options)
    assert result.verdict == "verified"

    (tmp_path / "use.py").write_text(usage.snippet(result.report))
    monkeypatch.chdir(result.folder)
    monkeypatch.setattr("sys.argv", ["use.py", str(tmp_path / "photos" / "0.png")])
    script = runpy.run_path(tmp_path / "use.py", run_name="__main__")
    found = script["predict"]({"it's": script["preprocess"](tmp_path / "photos" / "0.png")})

    pixels = ((photos[:1] / 255 - RECIPE["mean"]) / RECIPE["std"]).transpose(0, 3, 1, 2)
    (expected,) = onnxruntime.InferenceSession(source).run(None, {"it's": pixels.astype("f")})
    np.testing.assert_allclose(found["/head/out:0"], expected, atol=tolerance)

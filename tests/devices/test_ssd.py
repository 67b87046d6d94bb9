"""An int8 detector with loops at both ends goes whole to C++ and to LiteRT."""

import numpy as np
import onnx
import pytest

import converters
from tests.devices import ssd
from tests.devices.support import reference


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssd")
    path = ssd.ssd_mobilenet(folder)
    (folder / "inputs").mkdir()
    for seed in range(4):
        np.savez(folder / f"inputs/{seed}.npz", image_tensor=ssd.pictures(2, 45, 80, seed))
    return path


def test_the_source_is_of_the_right_kind_and_finds_objects(detector):
    model = onnx.load(detector)
    ops = [node.op_type for node in model.graph.node]
    assert ops.count("Loop") == 2 and "QLinearConv" in ops and "Conv" not in ops
    found = reference(model, {"image_tensor": ssd.pictures(2, 45, 80)}, detector.parent)
    assert found["num_detections"].min() >= 3


@pytest.mark.parametrize("target", ["cpp", "litert"])
def test_it_is_verified_whole_at_a_fixed_size(detector, target, tmp_path):
    result = converters.convert(
        detector,
        to=target,
        out=tmp_path,
        shape={"image_tensor": [2, 45, 80, 3]},
        inputs=detector.parent / "inputs",
    )
    report = result.report
    assert report.verdict == "verified", report.reason
    assert [(spec.dtype, spec.shape) for spec in report.inputs] == [("uint8", [2, 45, 80, 3])]
    assert [spec.name for spec in report.outputs] == [
        *("detection_boxes", "detection_classes", "detection_scores", "num_detections")
    ]
    if target == "cpp":
        assert report.details["cpp"]["int8_macs"] == report.details["cpp"]["macs"]

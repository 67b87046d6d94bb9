"""Verdicts on files that went through a real conversion."""

import numpy as np
import onnxruntime
import pytest

import converters
from tests.support import onnx_file, shared
from tests.verification.test_layers import NET, WEIGHTS

RNG = np.random.default_rng(0)


@pytest.fixture
def data(tmp_path):
    """A small classifier, with calibration samples that differ in colour."""
    values = (RNG.normal(size=(60, 3, 12, 10)) + 2 * RNG.normal(size=(60, 3, 1, 1))).astype("f")
    np.save(tmp_path / "x.npy", values)
    return onnx_file(tmp_path, NET, **WEIGHTS), tmp_path / "x.npy", values


def test_labels_give_accuracy_on_held_out_samples_beside_the_users_inputs(data, tmp_path):
    source, calibration, values = data
    session = onnxruntime.InferenceSession(source)
    np.save(
        tmp_path / "labels.npy", [session.run(None, {"x": x[None]})[0].argmax() for x in values]
    )
    np.save(tmp_path / "own.npy", values[:3])
    options = {"labels": tmp_path / "labels.npy", "inputs": tmp_path / "own.npy"}
    report = converters.convert(
        source, out=tmp_path / "out", precision="int8", calibration=calibration, **options
    ).report
    assert (report.verdict, report.samples, report.task.source_accuracy) == ("verified", 15, 1)


def test_every_layer_of_an_int8_file_is_shown_with_its_range(data, tmp_path):
    source, calibration, _ = data
    report = converters.convert(
        source, out=tmp_path / "out", precision="int8", calibration=calibration, layers=True
    ).report
    convolutions = [layer for layer in report.layers if layer.op == "Conv"]
    assert [layer.node for layer in convolutions] == ["conv1", "conv2", "conv3"]
    assert all(0 < layer.added < 0.1 and layer.quant_range for layer in convolutions)
    assert report.sample_origin == "held_out" and report.first_divergence is None


def test_a_missing_gpu_is_said_in_the_reason(data, tmp_path):
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("there is a GPU")
    report = converters.verify(data[0], data[0], device="nvidia")
    assert report.verdict == "replayed" and "ran on the CPU" in report.reason


@pytest.mark.parametrize("target", ["litert", "openvino"])
def test_a_right_file_of_a_real_model_has_no_divergence(tmp_path, target):
    """OpenVINO moves batch norm factors across tensors that keep their names."""
    source = shared("models/ultraface/version-RFB-320.onnx")
    report = converters.convert(source, target, tmp_path, layers=True).report
    assert report.verdict == "verified" and report.first_divergence is None
    assert len(report.layers) > 60


def test_scores_near_zero_are_not_held_to_a_relative_error(tmp_path):
    report = converters.convert(shared("models/yunet/yunet_n_dynamic.onnx"), out=tmp_path).report
    assert report.verdict == "verified" and all(found.varies for found in report.comparisons)


def test_layers_are_followed_through_folded_channel_shuffles(tmp_path):
    source = shared("models/fastestdet/FastestDet.onnx")
    report = converters.convert(source, out=tmp_path, layers=True).report
    assert report.first_divergence is None
    assert sum(layer.op == "Conv" for layer in report.layers) >= 70

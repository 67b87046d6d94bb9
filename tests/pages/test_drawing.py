"""The arithmetic behind views, the form's rules and the viewer, without a browser."""

import subprocess
import sys

import numpy as np
import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from converters.formats import registry
from converters.options import Options
from studio.pages import graph, options_form, trade_offs, viewer, wording
from studio.pages.views import classes, tensor
from studio.service.views import File


@pytest.mark.parametrize("seed", range(20))
def test_tensor_charts_never_lose_the_worst_element(seed):
    rng = np.random.default_rng(seed)
    error = rng.random(rng.integers(1, (700, 9, 5))[rng.permutation(3)])
    worst = tensor.worst_elements(error, 6)
    np.testing.assert_array_equal(error.flat[worst], np.sort(error, None)[::-1][:6])
    assert error.argmax() in tensor.plotted_elements(error)
    for axis, place in enumerate(np.unravel_index(error.argmax(), error.shape)):
        peaks, group = tensor.channel_errors(error, axis)
        assert len(peaks) <= tensor.MOST_BARS
        assert peaks[place // group] == error.max()


def test_top_classes_include_one_that_only_the_result_favours():
    source = np.arange(10.0)
    assert classes.leading(source, np.where(source == 0, 99, source)) == [9, 8, 7, 6, 5, 0]


def test_best_trade_offs():
    def result(size, latency, sqnr, sound=True):
        return trade_offs.Measures(size, latency, sqnr, "", sound)

    exact, small, quick = result(40, 4, 120), result(10, 5, 30), result(12, 2, 25)
    beaten, wrong, only_rounding = result(20, 6, 28), result(1, 1, 40, False), result(41, 4, 140)
    found = trade_offs.best([exact, small, quick, beaten, wrong, only_rounding])
    assert found == [exact, small, quick]


def test_every_option_reaches_some_target_and_only_its_own():
    def targets(option):
        return {name for name in registry.NAMES if options_form.suits_target(option, name)}

    assert all(map(targets, Options.model_fields))
    assert targets("profile") == {"litert"}
    assert targets("split_weights") == {"keras", "h5"}
    assert targets("layout") == set(registry.NAMES)
    assert not options_form.suits_precision("io_type", "fp16", quantized_source=False)
    assert options_form.suits_precision("io_type", "fp32", quantized_source=True)


def test_messages_name_fields_rather_than_flags():
    message = wording.without_flags("Give --preset, or pip --upgrade 'a--mean'.")
    assert message == "Give “Pixel scaling”, or pip --upgrade 'a--mean'."


@pytest.mark.parametrize(
    ("names", "model", "opened"),
    [
        (["a.bin", "a.xml", "report.json"], "a.xml", "a.xml"),
        (["m/fingerprint.pb", "m/saved_model.pb", "report.json"], "m", "m/saved_model.pb"),
        (["upload.zip"], "inside.onnx", "upload.zip"),
        (["model.cpp", "report.json"], "model.cpp", None),
    ],
)
def test_the_file_that_netron_opens(names, model, opened):
    file = graph.main_file(
        [File(name=name, size=len(name) + n) for n, name in enumerate(names)], model
    )
    assert (file and file.name) == opened


def test_netron_neither_expires_nor_reports():
    response = TestClient(Starlette(routes=viewer.routes())).get("/netron/index.html")
    assert '<meta name="version" content="0.0.0">' in response.text
    assert 'name="date"' not in response.text
    assert response.cookies["consent"]
    assert response.headers["content-security-policy"].startswith("default-src 'self'")


def test_pages_import_no_framework():
    frameworks = {"onnx", "onnxruntime", "tensorflow", "openvino", "ai_edge_litert"}
    code = f"import sys, studio.pages.app; print({frameworks} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

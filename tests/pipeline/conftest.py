import pytest

from tests.support import onnx_file


@pytest.fixture
def model(tmp_path):
    text = "g (float[1,3,5,7] x) => (float[1,4,3,5] y) { c = Conv(x, w)\n y = Relu(c) }"
    return onnx_file(tmp_path, text, name="net.onnx", w=(4, 3, 3, 3))


@pytest.fixture
def unknown_ops(tmp_path):
    text = """g (float[1,4] x) => (float[1,4] y) {
        r = Relu(x)
        [first] a = acme.Foo(r)
        [second] y = acme.Bar(a)
    }"""
    return onnx_file(tmp_path, text, name="odd.onnx")

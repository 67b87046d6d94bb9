"""What a converted file declares, and what is said of a model that cannot be converted."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import converters
from benchmarks.litert_files import run_our_file
from converters.formats.litert import flatbuffer
from tests.compiler.harness import assert_same, check, run_onnx, seeded
from tests.support import onnx_file, onnx_model, shared


def test_names_and_order_survive(tmp_path):
    names = ["649", "/head/out:0", *(f"out {index}" for index in range(9, -1, -1))]
    body = " ".join(
        f'm{i} = Mul(z_in, k{i}) "{name}" = Add(m{i}, a_in)' for i, name in enumerate(names)
    )
    declared = ", ".join(f'float[2,3] "{name}"' for name in names)
    weights = {f"k{index}": (2, 3) for index in range(12)}
    model = onnx_model(
        f"g (float[2,3] z_in, float[2,3] a_in) => ({declared}) {{ {body} }}", **weights
    )
    interpreter = Interpreter(model_path=str(check(tmp_path, model).model))
    assert [d["name"] for d in interpreter.get_input_details()] == ["z_in", "a_in"]
    assert [d["name"] for d in interpreter.get_output_details()] == names
    by_name = interpreter.get_signature_runner()(**seeded(model))
    assert_same([by_name[name] for name in names], run_onnx(model, seeded(model)))


def test_outputs_that_are_inputs_constants_or_each_other(tmp_path):
    text = """g (float[N,3] x, float[2] unused) => (float[] a, float[] b, float[] c, float[] d) {
        a = Identity(x) b = Relu(x) c = Identity(b) d = Identity(k) }"""
    interpreter = Interpreter(
        model_path=str(check(tmp_path, onnx_model(text, k=(4,)), {"x": (2, 3)}).model)
    )
    assert [d["name"] for d in interpreter.get_output_details()] == ["a", "b", "c", "d"]


def test_every_blocker_is_listed_with_a_place_to_cut(tmp_path):
    text = """g (float[2,3] x) => (float[2,3] y) {
        r = Relu(x) [first] f = acme.Foo(r) [second] b = acme.Bar(f)
        unused = acme.Baz(r) [third] y = Elu<beta=2.0>(b) }"""
    source = onnx_file(tmp_path, text)
    with pytest.raises(converters.Refusal) as caught:
        converters.convert(source, out=tmp_path / "out")
    found = [(blocker.node, blocker.op) for blocker in caught.value.blockers]
    assert found == [("first", "acme.Foo"), ("second", "acme.Bar"), ("third", "Elu")]
    assert "'beta'" in str(caught.value)
    assert not list(tmp_path.rglob("*.tflite"))
    cut = list(caught.value.blockers[0].cut_at)
    assert converters.convert(source, out=tmp_path / "out", cut_outputs=cut).verdict == "verified"


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ('Resize<mode="lanczos">(x, , scales)', "lanczos"),
        ("Cast<to=8>(x)", "string"),
        ("Conv(x, w)", "2 channels"),
        ("Transpose<perm=[0,1,1,2]>(x)", "order"),
        ("Softmax<axis=7>(x)", "axis 7"),
        ("Multinomial(x)", "Multinomial"),
    ],
)
def test_what_is_not_honoured_is_refused(tmp_path, node, cause):
    text = f"g (float[1,2,4,4] x) => (float[] y) {{ y = {node} }}"
    with pytest.raises(converters.Refusal, match=cause):
        converters.convert(
            onnx_file(tmp_path, text, scales=np.ones(4, "f"), w=(3, 5, 1, 1)), out=tmp_path
        )


def test_two_draws_of_noise_differ(tmp_path):
    text = """g (float[4000] x) => (float[4000] y) {
        a = RandomNormalLike<mean=3.0>(x) b = RandomNormalLike(x) y = Sub(a, b) }"""
    result = converters.convert(onnx_file(tmp_path, text), out=tmp_path)
    (y,) = run_our_file(result.folder, {"x": np.zeros(4000, "f")})
    assert (y.mean(), y.var()) == pytest.approx((3, 2), abs=0.3)
    assert result.verdict == "not_run"


def test_unsorted_nodes(tmp_path):
    check(tmp_path, onnx_model("g (float[3] x) => (float[3] y) { y = Exp(r) r = Relu(x) }"))


def test_weights_beyond_a_flatbuffer_lie_after_it(tmp_path, monkeypatch):
    model = onnx_model(
        "g (float[2,300] x) => (float[] y) { y = Gemm(x, w, b) }", w=(300, 250), b=(250,)
    )
    monkeypatch.setattr(flatbuffer, "_FLATBUFFER_LIMIT", 0)
    saved = schema.ModelT.InitFromPackedBuf(check(tmp_path, model).model.read_bytes())
    assert [buffer.size for buffer in saved.buffers if buffer.offset] == [300_000, 1000]


def test_more_external_weights_than_file_descriptors(tmp_path):
    body = " ".join(f"x{i + 1} = Max(x{i}, k{i})" for i in range(1100))
    weights = {f"k{index}": (70,) for index in range(1100)}
    model = onnx_model(f"g (float[70] x0) => (float[70] x1100) {{ {body} }}", **weights)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert converters.convert(tmp_path / "model.onnx", out=tmp_path, verify=False).model.exists()


def test_litert_needs_no_heavy_import(tmp_path):
    source = onnx_file(
        tmp_path, "g (float[1,2,4,4] x) => (float[] y) { y = Conv(x, w) }", w=(3, 2, 1, 1)
    )
    script = """import sys, converters
converters.convert(sys.argv[1], out=sys.argv[2], verify=False)
print(*sys.modules)"""
    loaded = subprocess.check_output(
        [sys.executable, "-c", script, source, tmp_path], text=True
    ).split()
    assert not {"tensorflow", "onnx_ir", "onnxscript", "onnxruntime", "scipy", "PIL"} & set(loaded)


@pytest.mark.parametrize("name", ["ultraface", "fastestdet", "yunet", "silero_vad"])
def test_published_models_are_verified(tmp_path, name):
    result = converters.convert(shared(f"models/{name}"), out=tmp_path)
    assert result.verdict == "verified", result.report.reason

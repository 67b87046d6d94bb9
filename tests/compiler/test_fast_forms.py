"""The forms chosen for speed compute the same, and keep the graph in XNNPACK."""

import numpy as np
import pytest

import converters
from benchmarks.litert_files import run_our_file
from converters.formats.litert import xnnpack
from tests.compiler.harness import assert_same, check, operators
from tests.support import onnx_file, onnx_model


def converted(folder, shape, body, sizes=(), **weights):
    model = onnx_model(f"g (float[{shape}] x) => (float[] y) {{ {body} }}", **weights)
    return operators(check(folder, model, *({"x": size} for size in sizes)).model)


@pytest.mark.parametrize("shape", ["1,4,3,9", "1,4,12,9", "N,4,H,W"])
@pytest.mark.parametrize(
    ("kernel", "attrs"),
    [
        ((7, 7), "pads=[3,3,3,3]"),
        ((7, 7), "pads=[3,3,3,3], strides=[2,2]"),
        ((6, 5), "pads=[9,1,2,4], dilations=[2,1]"),
        ((1, 31), "pads=[0,30,0,0]"),
    ],
)
def test_large_depthwise_kernels_are_split(tmp_path, shape, kernel, attrs):
    sizes = [(2, 4, 3, 9), (1, 4, 11, 8)] * ("N" in shape)
    body = f"y = Conv<group=4, {attrs}>(x, w, b)"
    assert (
        converted(tmp_path, shape, body, sizes, w=(4, 1, *kernel), b=(4,))["DEPTHWISE_CONV_2D"] > 1
    )


SHUFFLES = {
    "halves": "r{0} = Reshape(j{0}, groups) t{0} = Transpose<perm=[0,2,1,3,4]>(r{0}) "
    "s{0} = Reshape(t{0}, image) keep{0}, use{0} = Split<axis=1, num_outputs=2>(s{0})",
    "alternate": "keep{0} = Slice(j{0}, zero, end, one, two) "
    "use{0} = Slice(j{0}, one, end, one, two)",
}


def shuffling(shuffle):
    block = (
        shuffle
        + " c{0} = Conv(use{0}, w{0}, b) a{0} = Relu(c{0}) j{1} = Concat<axis=1>(keep{0}, a{0})"
    )
    body = "j0 = Conv(x, first) " + " ".join(block.format(index, index + 1) for index in range(3))
    body += (
        " d = Conv<group=64>(j3, each, wide) p = MaxPool<kernel_shape=[2,2]>(d) y = Conv(p, last)"
    )
    numbers = {
        "groups": [1, 2, 32, 5, 6],
        "image": [1, 64, 5, 6],
        "zero": [0],
        "one": [1],
        "two": [2],
        "end": [64],
    }
    weights = {f"w{index}": (32, 32, 1, 1) for index in range(3)}
    weights |= {
        "first": (64, 3, 1, 1),
        "each": (64, 1, 3, 3),
        "last": (5, 64, 1, 1),
        "b": (32,),
        "wide": (64,),
    }
    return body, weights | {k: np.array(v) for k, v in numbers.items()}


SHUFFLING = {"TRANSPOSE", "GATHER", "STRIDED_SLICE", "RESHAPE"}


@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
def test_channel_shuffles_are_folded_into_weights(tmp_path, shuffle):
    body, weights = shuffling(shuffle)
    assert not converted(tmp_path, "1,3,5,6", body, **weights).keys() & SHUFFLING


@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
@pytest.mark.parametrize("options", [{}, {"keep_float": ["middle"]}, {"precision": "int16x8"}])
def test_folding_shuffles_changes_no_integer(tmp_path, monkeypatch, shuffle, options):
    body, weights = shuffling(shuffle)
    text = f"g (float[1,3,5,6] x) => (float[] y) {{ {body.replace('c1 =', '[middle] c1 =')} }}"
    source = onnx_file(tmp_path, text, **weights)
    samples = np.random.default_rng(0).normal(size=(24, 3, 5, 6)).astype("f")
    np.save(tmp_path / "samples.npy", samples)
    options = {"precision": "int8", "calibration": tmp_path / "samples.npy"} | options
    folded = converters.convert(source, "litert", tmp_path / "folded", layers=True, **options)
    monkeypatch.setattr(xnnpack, "fold_channel_routes", lambda graph: False)
    plain = converters.convert(source, "litert", tmp_path / "plain", layers=True, **options)
    assert not operators(folded.model).keys() & SHUFFLING
    assert operators(plain.model).keys() & SHUFFLING
    assert folded.verdict == plain.verdict
    assert_same(*(run_our_file(each.folder, {"x": samples[:1]}) for each in (folded, plain)))


@pytest.mark.parametrize(
    ("node", "slow"),
    [
        ('Pad<mode="reflect">(c, pads)', "MIRROR_PAD"),
        ("Pad(c, pads, filling)", "PADV2"),
        ("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(c)", "PADV2"),
        ("Resize(c, , scales)", "RESIZE_NEAREST_NEIGHBOR"),
        ("LogSoftmax<axis=1>(c)", "LOG_SOFTMAX"),
    ],
)
def test_operators_that_xnnpack_lacks_are_avoided(tmp_path, node, slow):
    constants = {"pads": np.array([0, 0, 2, 1, 0, 0, 0, 3]), "scales": np.array([1, 1, 2, 4], "f")}
    body = f"n = Sub(x, mean) c = Conv(n, w) y = {node}"
    counts = converted(
        tmp_path, "1,3,6,40", body, w=(4, 3, 1, 1), mean=(3, 1, 1), filling=(), **constants
    )
    assert slow not in counts


GUARDED = "p = MatMul(x, x) m = Add(p, mask) s = Softmax(m) n = IsNaN(s) y = Where(n, zero, s)"


@pytest.mark.parametrize("hidden", [0.5, np.finfo("f").min, -np.inf])
def test_a_guard_against_nan_is_worked_out_from_the_mask(tmp_path, hidden):
    text = f"""g (float[N,3,4,4] x, bool[N,1,4,4] seen) => (float[] y) {{
        mask = Where(seen, zero, hidden) {GUARDED} }}"""
    model = onnx_model(text, zero=np.float32(0), hidden=np.float32(hidden))
    seen = np.tri(4, k=-1, dtype=bool)[None, None]  # its first row sees nothing
    assert "LOGICAL_NOT" not in operators(
        check(tmp_path, model, {"x": (1, 3, 4, 4), "seen": seen}).model
    )


def test_a_guard_against_nan_stays_behind_an_unknown_mask(tmp_path):
    text = f"g (float[4,4] x, float[4,4] mask) => (float[] y) {{ {GUARDED} }}"
    mask = np.where(np.tri(4, k=-1), 0, -np.inf)
    check(tmp_path, onnx_model(text, zero=np.float32(0)), {"mask": mask})


@pytest.mark.parametrize(
    ("shape", "attrs", "bands"),
    [
        *((f"1,48,{rows},21", "pads=[1,1,1,1]", 6) for rows in (20, 21, 22, 23)),
        ("N,48,25,22", "pads=[0,2,3,0], dilations=[1,2]", 6),
        ("2,48,20,21", 'auto_pad="SAME_UPPER", strides=[1,2]', 6),
        ("1,48,20,20", "pads=[1,1,1,1], strides=[2,1]", 1),
        ("1,48,H,20", "pads=[1,1,1,1]", 1),
    ],
)
def test_wide_convolutions_filter_minimally(tmp_path, shape, attrs, bands):
    sizes = {"N": [(2, 48, 25, 22)], "H": [(1, 48, 9, 20)]}
    feeds = [size for label, given in sizes.items() if label in shape for size in given]
    body = f"c = Conv<{attrs}>(x, w, b) r = Relu(c) y = Conv(r, rest)"
    weights = {"w": (40, 48, 3, 3), "b": (40,), "rest": (3500, 40, 1, 1)}
    counts = converted(tmp_path, shape, body, feeds, **weights)
    assert counts["CONV_2D"] == bands + 1
    assert not counts.keys() & {"TRANSPOSE", "RELU"}


def test_minimal_filtering_adds_an_eighth_to_the_weights_at_most(tmp_path):
    body = " ".join(f"c{i + 1} = Conv<pads=[1,1,1,1]>(c{i}, w{i})" for i in range(12))
    weights = {f"w{i}": np.full((64, 64, 3, 3), (i + 1) / 4000, "f") for i in range(12)}
    model = onnx_model(f"g (float[1,64,20,20] c0) => (float[] c12) {{ {body} }}", **weights)
    size = check(tmp_path, model, tolerance=1e-4).model.stat().st_size
    assert 1.05 < size / model.ByteSize() < 1.16


def test_layers_that_share_weights_still_do(tmp_path):
    body = " ".join(f"m{i} = MatMul(x{i}, w) x{i + 1} = Mul(m{i}, gain)" for i in range(4))
    text = f"g (float[2,300] x0) => (float[] x4) {{ {body} }}"
    model = onnx_model(text, w=(300, 300), gain=np.float32(0.1))
    assert check(tmp_path, model).model.stat().st_size < 1.1 * model.ByteSize()


@pytest.mark.parametrize("shape", ["2,3,4,5", "N,3,H,W"])
@pytest.mark.parametrize(
    ("kernel", "attrs"),
    [
        ((2, 2), "strides=[2,2]"),
        ((4, 4), "strides=[2,2], pads=[1,1,1,1]"),
        ((3, 3), "strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]"),
        ((3, 7), "strides=[2,3], pads=[0,2,1,0]"),
        ((1, 16), "strides=[1,8], pads=[0,4,0,4]"),
    ],
)
def test_transposed_convolutions_become_plain_ones(tmp_path, shape, kernel, attrs):
    sizes = [(2, 3, 4, 5), (1, 3, 1, 2)] * ("N" in shape)
    body = f"t = ConvTranspose<{attrs}>(x, w, b) y = Relu(t)"
    counts = converted(tmp_path, shape, body, sizes, w=(3, 4, *kernel), b=(4,))
    assert not counts.keys() & {"TRANSPOSE_CONV", "TRANSPOSE"}


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_channels_are_mixed_before_an_image_is_enlarged(tmp_path, mode):
    text = f"""g (float[1,6,3,4] x, float[1,2,6,8] z) => (float[] y) {{
        up = Resize<mode="{mode}">(x, , scales) j = Concat<axis=1>(z, up, z) y = Conv(j, w, b) }}"""
    model = onnx_model(text, w=(5, 10, 1, 1), b=(5,), scales=np.array([1, 1, 2, 2], "f"))
    assert operators(check(tmp_path, model).model)["CONV_2D"] == 2


def test_long_attention_goes_head_by_head(tmp_path):
    body = (
        "k = Transpose<perm=[0,1,3,2]>(x) p = MatMul(x, k) m = Add(mask, p) s = Softmax(m) "
        "y = MatMul(s, x)"
    )
    counts = converted(tmp_path, "N,3,730,2", body, [(2, 3, 730, 2)], mask=(730,))
    assert counts["SOFTMAX"] == 3


@pytest.mark.parametrize("shape", ["3,4", "N,W"])
@pytest.mark.parametrize(
    ("use", "copies"), [("y = Div(x, e)", 0), ("a = Mul(e, two) y = Concat<axis=0>(x, a)", 1)]
)
def test_an_expand_is_a_tile_or_left_to_broadcasting(tmp_path, shape, use, copies):
    body = f"m = ReduceMax(x, last) s = Shape(x) e = Expand(m, s) {use}"
    sizes = [(3, 4), (1, 1)] * ("N" in shape)
    counts = converted(tmp_path, shape, body, sizes, last=np.array([1]), two=np.float32(2))
    assert (counts["TILE"], counts["BROADCAST_TO"]) == (copies, 0)

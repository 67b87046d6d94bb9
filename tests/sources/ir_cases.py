"""One IR layer at a time: (type, opset, inputs, attributes).

An input is a shape (a seeded float parameter), a `Fed` array (a parameter), or a constant.
"""

import itertools
from typing import NamedTuple

import numpy as np


class Fed(NamedTuple):
    array: np.ndarray


rng = np.random.default_rng(0)
X, IMAGE = (2, 3, 5), (1, 4, 7, 9)


def weights(*shape):
    return rng.normal(0, 0.5, shape).astype("f")


def floats(*values):
    return np.array(values, "f")


def fed(values, dtype=np.int64):
    return Fed(np.array(values, dtype))


def uniform(low, high, *shape):
    return Fed(rng.uniform(low, high, shape or X).astype("f"))


def flags():
    return Fed(rng.random(X) < 0.5)


def elementwise():
    for op in [
        "Abs",
        "Negative",
        "Exp",
        "Erf",
        "Floor",
        "Ceiling",
        "Sign",
        "Relu",
        "Sigmoid",
        "Sin",
        "Cos",
        "Tan",
        "Atan",
    ]:
        yield op, 1, [X], {}
    for op in [
        "Sinh",
        "Cosh",
        "Tanh",
        "Asinh",
        "HSwish",
        "HSigmoid",
        "Mish",
        "SoftPlus",
        "SoftSign",
        "Swish",
        "IsNaN",
    ]:
        yield op, 10, [X], {}
    for op in ["Log", "Sqrt", "Acosh"]:
        yield op, 4, [uniform(1, 5)], {}
    for op in ["Asin", "Acos", "Atanh"]:
        yield op, 4, [uniform(-0.9, 0.9)], {}
    for op in [
        "Add",
        "Subtract",
        "Multiply",
        "Divide",
        "Maximum",
        "Minimum",
        "SquaredDifference",
        "FloorMod",
        "Mod",
    ]:
        yield op, 1 + (op == "Mod"), [X, (3, 1)], {}
    whole = [fed([7, -7, 7, -7, 6], np.int32), fed([2, 2, -2, -2, 3], np.int32)]
    for op in [
        "FloorMod",
        "Mod",
        "Equal",
        "NotEqual",
        "Less",
        "LessEqual",
        "Greater",
        "GreaterEqual",
    ]:
        yield op, 2, whole, {}
    yield "Divide", 1, whole, {"m_pythondiv": True}
    yield "Divide", 1, whole, {"m_pythondiv": False}
    for op in ["LogicalAnd", "LogicalOr", "LogicalXor", "BitwiseAnd"]:
        yield op, 13, [flags(), flags()], {}
    yield "LogicalNot", 1, [flags()], {}
    yield "Power", 1, [uniform(0.1, 3), X], {}
    yield "Select", 1, [flags(), X, (5,)], {}
    yield "Select", 1, [flags(), flags(), flags()], {}
    odd = fed([np.inf, -np.inf, np.nan, 1], "f")
    yield "IsFinite", 10, [odd], {}
    yield "IsInf", 10, [odd], {"detect_negative": False, "detect_positive": True}
    for mode in ("half_to_even", "half_away_from_zero"):
        yield "Round", 5, [fed([-2.5, -0.5, 0.4, 0.5, 1.5, 2.5], "f")], {"mode": mode}
    yield "Convert", 1, [uniform(-9, 9)], {"destination_type": "i32"}
    yield "ConvertLike", 1, [fed([1, -2]), X], {}
    yield "Swish", 4, [X, np.float32(1.7)], {}
    yield "PRelu", 1, [(1, 4, 3, 4), weights(4)], {}
    yield "PRelu", 1, [X, weights(5)], {}
    yield "PRelu", 1, [(2, 6), weights(6)], {}
    yield "Elu", 1, [X], {"alpha": 0.3}
    yield "Selu", 1, [X, floats(1.6), floats(1.1)], {}
    yield "Gelu", 2, [X], {}
    yield "Gelu", 7, [X], {"approximation_mode": "TANH"}
    yield "HardSigmoid", 1, [X, np.float32(0.3), np.float32(0.4)], {}
    yield "Clamp", 1, [X], {"min": -0.3, "max": 0.6}
    yield "Clamp", 1, whole[:1], {"min": -2.5, "max": 6.5}
    yield "Softmax", 1, [X], {"axis": 1}
    yield "LogSoftmax", 5, [X], {"axis": -2}
    yield "CumSum", 3, [X, 1], {"exclusive": True, "reverse": True}


def windows():
    window = {"strides": [2, 1], "pads_begin": [1, 0], "pads_end": [0, 2], "dilations": [1, 2]}
    for auto_pad in ("explicit", "valid", "same_upper", "same_lower"):
        attrs = window | {"auto_pad": auto_pad}
        yield "Convolution", 1, [IMAGE, weights(6, 4, 2, 3)], attrs
        yield "GroupConvolution", 1, [IMAGE, weights(2, 3, 2, 2, 3)], attrs
        yield "ConvolutionBackpropData", 1, [IMAGE, weights(4, 3, 3, 3)], attrs
        yield "ConvolutionBackpropData", 1, [IMAGE, weights(4, 3, 3, 3), [14, 9]], attrs
    extra = window | {"output_padding": [1, 0]}
    yield "GroupConvolutionBackpropData", 1, [IMAGE, weights(2, 2, 3, 3, 2)], extra
    line = {"strides": [2], "pads_begin": [1], "pads_end": [1], "dilations": [1]}
    yield "Convolution", 1, [X, weights(4, 3, 3)], line
    pool = {"kernel": [3, 2], "strides": [2, 2], "pads_begin": [1, 0], "pads_end": [0, 0]}
    for rounding, auto_pad in [
        ("floor", "explicit"),
        ("ceil", "explicit"),
        ("floor", "same_lower"),
    ]:
        attrs = pool | {"rounding_type": rounding, "auto_pad": auto_pad}
        yield "MaxPool", 1, [IMAGE], attrs
        for exclude in (True, False):
            yield "AvgPool", 1, [IMAGE], attrs | {"exclude-pad": exclude}
    yield "MaxPool", 8, [IMAGE], pool | {"dilations": [1, 2], "axis": 2}
    yield "MaxPool", 14, [IMAGE], pool | {"dilations": [1, 1], "rounding_type": "ceil_torch"}
    for sizes in ([1, 1], [7, 3], [3, 4]):
        yield "AdaptiveAvgPool", 8, [IMAGE, sizes], {}
    for auto_pad in ("valid", "same_upper"):
        attrs = {"sizes": [2, 3], "strides": [2, 2], "rates": [2, 1], "auto_pad": auto_pad}
        yield "ExtractImagePatches", 3, [IMAGE], attrs


def resampling():
    coordinates = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    modes = ("nearest", "linear", "linear_onnx", "cubic")
    sized = {"shape_calculation_mode": "sizes"}
    for mode, system, sizes in itertools.product(modes, coordinates, ([11, 14], [3, 4])):
        attrs = sized | {"mode": mode, "coordinate_transformation_mode": system}
        yield "Interpolate", 11, [IMAGE, sizes, [2, 3]], attrs
    nearest = sized | {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"}
    for sizes in ([11, 14], [3, 4]):
        yield "Interpolate", 11, [IMAGE, sizes, [2, 3]], nearest | {"nearest_mode": "simple"}
        yield "Interpolate", 11, [IMAGE, sizes, [2, 3]], sized | {"mode": "bilinear_pillow"}
        yield (
            "Interpolate",
            1,
            [IMAGE, sizes],
            {"axes": [2, 3], "mode": "nearest", "align_corners": False},
        )
        yield (
            "Interpolate",
            1,
            [IMAGE, sizes],
            {"axes": [2, 3], "mode": "linear", "align_corners": True},
        )
    tensorflow = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    yield "Interpolate", 11, [IMAGE, [10, 14], [1, 2]], nearest | tensorflow
    scaled = {"mode": "linear_onnx", "shape_calculation_mode": "scales", "pads_begin": [0, 0, 1, 1]}
    yield "Interpolate", 4, [IMAGE, [1, 1], floats(1.5, 0.7), [2, 3]], scaled
    sampling = {"align_corners": False, "mode": "bilinear", "padding_mode": "border"}
    yield "GridSample", 9, [IMAGE, uniform(-1.2, 1.2, 1, 3, 5, 2)], sampling
    rois = [IMAGE, fed([[1, 2, 9, 8], [3.5, 1, 14, 11]], "f"), fed([0, 0], np.int32)]
    grid = {"pooled_h": 2, "pooled_w": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
    yield "ROIAlign", 3, rois, grid | {"mode": "max"}
    for aligned in ("asymmetric", "half_pixel_for_nn", "half_pixel"):
        yield "ROIAlign", 9, rois, grid | {"mode": "avg", "aligned_mode": aligned}


def reductions():
    for kind in ["Mean", "Max", "Min", "Sum", "Prod", "L1", "L2"]:
        yield f"Reduce{kind}", 4, [X, [0, -1]], {"keep_dims": kind < "N"}
    yield "ReduceSum", 1, [X, np.zeros(0, np.int64)], {"keep_dims": False}
    yield "ReduceLogicalAnd", 1, [flags(), 0], {"keep_dims": False}
    yield "ReduceLogicalOr", 1, [flags(), 0], {"keep_dims": True}
    for axes, where in itertools.product(([-1], [2, 3], [1, 3]), ("inside_sqrt", "outside_sqrt")):
        yield "MVN", 6, [IMAGE, axes], {"eps": 0.1, "normalize_variance": True, "eps_mode": where}
    for across in (True, False):
        yield "MVN", 2, [IMAGE], {"eps": 0.1, "normalize_variance": True, "across_channels": across}
    for mode in ("add", "max"):
        yield "NormalizeL2", 1, [IMAGE, [1]], {"eps": 2.0, "eps_mode": mode}
    for axes in ([1], [2, 3]):
        yield "LRN", 1, [IMAGE, axes], {"alpha": 0.4, "beta": 0.75, "bias": 2.0, "size": 3}
    yield "GRN", 1, [IMAGE], {"bias": 0.2}
    statistics = [weights(4), weights(4), weights(4), abs(weights(4))]
    yield "BatchNormInference", 5, [IMAGE, *statistics], {"epsilon": 0.01}
    yield "GroupNormalization", 12, [IMAGE, *statistics[:2]], {"num_groups": 2, "epsilon": 0.01}


def products():
    yield "MatMul", 1, [X, weights(4, 5)], {"transpose_a": False, "transpose_b": True}
    yield "MatMul", 1, [X, (3,)], {"transpose_a": True, "transpose_b": True}
    yield "Einsum", 7, [X, (5, 4)], {"equation": "abc,cd->adb"}
    heads = [(1, 2, 3, 4), (1, 2, 5, 4), (1, 2, 5, 6)]
    allowed = Fed(np.tri(3, 5, 1, bool))
    for more in ([], [(3, 5)], [allowed, np.float32(0.3)]):
        yield "ScaledDotProductAttention", 13, heads + more, {"causal": False}
    yield "ScaledDotProductAttention", 13, [(1, 2, 5, 4)] * 3, {"causal": True}


def movement():
    yield "ShapeOf", 3, [X], {"output_type": "i32"}
    yield "Range", 4, [fed(2), fed(11), 3], {"output_type": "f32"}
    yield "Reshape", 1, [X, [0, -1]], {"special_zero": True}
    yield "Transpose", 1, [X, [2, 0, 1]], {}
    yield "Transpose", 1, [X, np.zeros(0, np.int64)], {}
    yield "Squeeze", 1, [(1, 3, 1), [-1]], {}
    yield "Squeeze", 1, [(1, 3, 1)], {}
    yield "Unsqueeze", 1, [X, 1], {}
    yield "Concat", 1, [X, (2, 1, 5)], {"axis": -2}
    yield "Split", 1, [IMAGE, 3], {"num_splits": 3}
    yield "VariadicSplit", 1, [IMAGE, -2, [2, -1, 1]], {}
    yield "Broadcast", 3, [(3, 1), [2, 1, 4]], {"mode": "bidirectional"}
    yield "Broadcast", 1, [(3,), [2, 3, 4], [1]], {"mode": "explicit"}
    yield "Tile", 1, [X, [2, 3]], {}
    yield "Tile", 1, [X, [2, 1, 2, 1]], {}
    for mode in ("edge", "reflect", "symmetric"):
        yield "Pad", 1, [X, [0, 1, 2], [0, 2, 1]], {"pad_mode": mode}
    yield "Pad", 12, [X, [0, -1, 2], [1, 2, -1], np.float32(0.5)], {"pad_mode": "constant"}
    for mode, shape in itertools.product(
        ("blocks_first", "depth_first"), ((1, 8, 6, 4), (2, 4, 6))
    ):
        yield "SpaceToDepth", 1, [shape], {"block_size": 2, "mode": mode}
        yield "DepthToSpace", 1, [shape], {"block_size": 2, "mode": mode}
    yield "SpaceToBatch", 2, [(2, 5, 7, 3), [1, 2, 3, 1], [0, 1, 0, 0], [0, 0, 2, 0]], {}
    yield "BatchToSpace", 2, [(12, 3, 4, 2), [1, 2, 3, 1], [0, 1, 0, 0], [0, 0, 2, 0]], {}
    yield "ShuffleChannels", 3, [(2, 3, 6, 5)], {"axis": -2, "group": 2}
    yield "ReorgYolo", 2, [(1, 8, 4, 6)], {"stride": [2, 2]}
    yield "ReverseSequence", 1, [X, fed([1, 4, 5], np.int32)], {"batch_axis": 1, "seq_axis": 2}
    yield "Roll", 7, [X, [1, -7], [1, 2]], {}


def indexing():
    def masks(**given):
        kinds = ("begin", "end", "new_axis", "shrink_axis", "ellipsis")
        return {f"{kind}_mask": [*given.get(kind, []), 0, 0, 0][:3] for kind in kinds}

    yield "Slice", 8, [IMAGE, [6, 1], [0, 99], [-2, 3], [-2, 3]], {}
    yield "Slice", 8, [X, [1], [2], [1]], {}
    bounds = [IMAGE, [0, 1, -1], [9, 3, 2], [1, 1, -2]]
    yield "StridedSlice", 1, bounds, masks()
    yield "StridedSlice", 1, bounds, masks(begin=[0, 1, 1], end=[0, 0, 1])
    yield "StridedSlice", 1, [*bounds[:3], [1, 1, 1]], masks(ellipsis=[1], shrink_axis=[0, 0, 1])
    yield "StridedSlice", 1, bounds, masks(ellipsis=[0, 1], new_axis=[0, 0, 1])
    yield "StridedSlice", 1, [X, fed([0, 1]), fed([1, 3]), [1, 1]], masks(end=[1])
    yield "Gather", 1, [X, fed([[2, 0]], np.int32), 1], {}
    yield "Gather", 8, [X, fed(-1), -1], {"batch_dims": 0}
    for axis, batch in ((1, 1), (2, 1), (2, -1)):
        yield "Gather", 8, [X, fed([[2, 0, 1, 1], [1, 2, 0, 0]]), axis], {"batch_dims": batch}
    for version in (5, 8):
        yield "GatherND", version, [X, Fed(rng.integers(0, 5, (2, 3, 1)))], {"batch_dims": 2}
    yield "GatherElements", 6, [X, Fed(rng.integers(0, 3, (2, 4, 5)))], {"axis": 1}
    yield "ScatterUpdate", 3, [X, fed([[4, 0]]), (2, 3, 1, 2), 2], {}
    yield "ScatterNDUpdate", 4, [X, fed([[1, 2], [0, 1]]), (2, 5)], {}
    yield "ScatterNDUpdate", 15, [X, fed([[1, 2], [1, 2]]), (2, 5)], {"reduction": "sub"}
    yield "ScatterElementsUpdate", 3, [(2, 5), fed([[4, 0], [1, 2]]), (2, 2), 1], {}
    for reduction, initial in itertools.product(("sum", "max"), (True, False)):
        attrs = {"reduction": reduction, "use_init_val": initial}
        yield "ScatterElementsUpdate", 12, [(2, 5), fed([[4, 4], [1, 2]]), (2, 2), 1], attrs
    yield "TopK", 1, [IMAGE, 3], {"axis": 2, "mode": "max", "sort": "value"}
    yield "TopK", 11, [IMAGE, 3], {"axis": -1, "mode": "min", "sort": "index"}
    yield "NonZero", 3, [flags()], {"output_type": "i32"}
    yield "OneHot", 1, [fed([[0, 3], [7, 1]]), 4, np.float32(2), np.float32(-1)], {"axis": 1}


def _boxes(*shape):
    low = rng.uniform(0, 0.6, (*shape, 2))
    return np.concatenate([low, low + rng.uniform(0.2, 0.5, low.shape)], -1).astype("f")


def detection():
    candidates = [Fed(_boxes(2, 12)), uniform(0, 1, 2, 3, 12), 4, np.float32(0.3), np.float32(0.4)]
    for version, encoding, by_score in [
        (9, "corner", True),
        (5, "center", False),
        (4, "corner", True),
    ]:
        attrs = {"box_encoding": encoding, "sort_result_descending": by_score}
        yield "NonMaxSuppression", version, candidates, attrs
    priors = np.stack([_boxes(20).ravel(), np.tile(floats(0.1, 0.1, 0.2, 0.2), 20)])[None]
    usual = {
        "background_label_id": 0,
        "top_k": 8,
        "keep_top_k": [10],
        "code_type": "caffe.PriorBoxParameter.CENTER_SIZE",
        "nms_threshold": 0.4,
        "confidence_threshold": 0.3,
        "normalized": True,
    }
    for change in (
        {},
        {"keep_top_k": [40], "clip_after_nms": True},
        {"confidence_threshold": 2.0},
        {"keep_top_k": [-1], "top_k": -1, "background_label_id": -1, "clip_before_nms": True},
        {"code_type": "caffe.PriorBoxParameter.CORNER"},
        {"decrease_label_id": True},
    ):
        for batch in (1, 2):
            yield (
                "DetectionOutput",
                8,
                [(batch, 80), uniform(0, 1, batch, 80), priors],
                usual | change,
            )
    scores = uniform(0, 1, 1, 80)
    yield "DetectionOutput", 1, [(1, 80), scores, priors], usual | {"num_classes": 4}
    yield "DetectionOutput", 8, [(1, 320), scores, priors], usual | {"share_location": False}
    encoded = usual | {"variance_encoded_in_target": True}
    yield "DetectionOutput", 8, [(1, 80), scores, priors[:, :1]], encoded
    region = {"coords": 4, "classes": 3, "num": 2, "axis": 1, "end_axis": 3, "anchors": [1.0]}
    yield "RegionYolo", 1, [(1, 16, 3, 4)], region | {"do_softmax": True, "mask": [0]}
    yield "RegionYolo", 1, [(1, 16, 3, 4)], region | {"do_softmax": False, "mask": [0, 1]}


def recurrent():
    kinds = [("LSTM", 4, {}), ("RNN", 1, {}), ("GRU", 3, {"linear_before_reset": False})]
    for op, gates, more in [*kinds, ("GRU", 3, {"linear_before_reset": True})]:
        attrs, states = {"hidden_size": 4, **more}, 1 + (op == "LSTM")
        attrs["activations"] = ["sigmoid", "tanh", "tanh"][op == "RNN" :][
            : min(gates, 2) + (op == "LSTM")
        ]
        biases = 4 * (gates + more.get("linear_before_reset", 0))
        shapes = [(4 * gates, 5), (4 * gates, 4), (biases,)]
        yield f"{op}Cell", 4, [(2, 5), *[(2, 4)] * states, *(weights(*s) for s in shapes)], attrs
        for direction, lengths in [
            ("forward", [3, 3]),
            ("reverse", [3, 3]),
            ("bidirectional", [2, 3]),
        ]:
            count = 1 + (direction == "bidirectional")
            inputs = [X, *[(2, count, 4)] * states, lengths, *(weights(count, *s) for s in shapes)]
            yield f"{op}Sequence", 5, inputs, attrs | {"direction": direction}


def quantization():
    channels = abs(weights(1, 4, 1, 1)) + 0.5
    for levels, *ranges in [
        (256, -1.28, 1.27, -1.28, 1.27),
        (255, -1.27, 1.27, -1.27, 1.27),
        (16, 0, 1.5, 0, 1.5),
        (256, -1, 1, -1, 1),  # zero is not on this grid
        (256, -channels, channels + 0.1, 0, 2.55),
        (256, 0 * channels, channels, 0 * channels, channels),
        (
            256,
            -channels,
            2 * channels[:, ::-1],
            *[np.float32([[[-1]], [[0]], [[-2]], [[0]]]) + n for n in (0, 2.55)],
        ),
        (1024, -1, 2, 0, 3),
    ]:
        yield "FakeQuantize", 1, [IMAGE, *(np.asarray(r, "f") for r in ranges)], {"levels": levels}


def signals():
    for op in ("DFT", "IDFT", "IRDFT"):
        yield op, 9, [(2, 6, 5, 2), [-1]], {}
        yield op, 9, [(2, 6, 5, 2), [2, 1], [4, 8]], {}
    yield "RDFT", 9, [(2, 6, 5), [-1]], {}
    yield "RDFT", 9, [(2, 6, 5), [2, 1], [4, 6]], {}
    for shape, turned in (((2, 40), True), ((40,), False)):
        yield "STFT", 15, [shape, weights(11), 16, 5], {"transpose_frames": turned}


def colours():
    def plane(*shape):
        return uniform(0, 255, 2, *shape)

    for colour in ("RGB", "BGR"):
        yield f"NV12to{colour}", 8, [plane(6, 10, 1)], {}
        yield f"NV12to{colour}", 8, [plane(4, 10, 1), plane(2, 5, 2)], {}
        yield f"I420to{colour}", 8, [plane(6, 10, 1)], {}
        yield f"I420to{colour}", 8, [plane(4, 10, 1), plane(2, 5, 1), plane(2, 5, 1)], {}


def searches():
    values, edges = fed([[-2, -1, 0, 0.5, 3]] * 2, "f"), floats(-1, 0, 1)
    for right in (True, False):
        yield "Bucketize", 3, [values, edges], {"with_right_bound": right, "output_type": "i32"}
        yield "SearchSorted", 15, [edges, values], {"right_mode": right}
    yield "SearchSorted", 15, [np.stack([edges, edges + 1]), values], {"right_mode": False}
    window = {"strides": [2, 1], "dilations": [1, 1], "pads_begin": [1, 0], "pads_end": [1, 0]}
    yield "Col2Im", 15, [(2, 12, 18), [6, 7], [3, 2]], window


_FAMILIES = (
    *(elementwise, windows, resampling, reductions, products, movement, indexing),
    *(signals, colours, searches),
)
CASES = [case for family in (*_FAMILIES, detection, recurrent, quantization) for case in family()]

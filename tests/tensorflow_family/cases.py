"""Small ONNX graphs that every TensorFlow-family target must compute exactly, or refuse."""

from dataclasses import dataclass, field

import numpy as np

IMAGE = "float[2,4,7,10] x"
DYNAMIC = "float[N,4,H,W] x"
KERAS = ("keras", "h5")


@dataclass
class Case:
    """`body` computes y from the inputs. `refused` names the targets that cannot hold it."""

    body: str
    inputs: str = IMAGE
    weights: dict = field(default_factory=dict)
    refused: tuple = ()
    result: str = "float"

    @property
    def text(self):
        return f"g ({self.inputs}) => ({self.result}[] y) {{ {self.body} }}"


def ints(*values):
    return np.array(values, np.int64)


def conv(attrs, w, inputs=IMAGE, op="Conv", filters=None, **more):
    weights = {"w": w, "b": (filters or w[0],)}
    return Case(f"c = {op}<{attrs}>(x, w, b)  y = Relu(c)", inputs, weights, **more)


def deconv(attrs, w, inputs=IMAGE, **more):
    return conv(attrs, w, inputs, "ConvTranspose", w[1], **more)


def chain(*steps, **more):
    """The sum of these one-node expressions of x."""
    lines = [f"t{index} = {step}" for index, step in enumerate(steps)]
    total = ", ".join(f"t{index}" for index in range(len(steps)))
    return Case("  ".join([*lines, f"y = Sum({total})"]), **more)


def resize(mode, coordinates, size, **more):
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    attrs = (
        f'mode="{mode}", coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
    )
    return Case(f"y = Resize<{attrs}>(x, , , s)", weights={"s": ints(2, 4, *size)}, **more)


H5 = ("h5",)
QUANTIZED = {
    "s": np.float32(0.03), "z": np.uint8(121), "wz": np.zeros(5, np.int8),
    "ws": np.linspace(0.01, 0.03, 5, dtype="f"),
    "wq": np.random.default_rng(0).integers(-127, 128, (5, 4, 3, 3)).astype(np.int8),
}  # fmt: skip
CASES = {
    "conv": conv("strides=[2,2], pads=[1,1,1,1]", (5, 4, 3, 3)),
    "conv_1d": conv("strides=[2], pads=[2,1], group=4", (8, 1, 3), "float[2,4,11] x"),
    "conv_3d": conv("dilations=[1,2,1], pads=[0,2,1,0,2,1]", (5, 4, 2, 3, 3), "float[1,4,3,6,5] x"),
    "conv_3d_grouped": conv("group=2", (6, 2, 2, 2, 2), "float[1,4,3,6,5] x"),
    "grouped": conv("group=2, pads=[0,1,2,0]", (6, 2, 3, 2)),
    "dilated": conv("dilations=[2,3], pads=[2,3,2,3]", (5, 4, 3, 3)),
    "dilated_strided": conv(
        "dilations=[2,2], strides=[2,3], pads=[2,2,2,2]", (5, 4, 3, 3), refused=H5
    ),
    "depthwise": conv("group=4, strides=[2,2], pads=[1,0,1,1]", (8, 1, 3, 3)),
    "depthwise_dilated": conv("group=4, dilations=[2,3], pads=[2,3,2,3]", (4, 1, 3, 3), DYNAMIC),
    "depthwise_uneven": conv("group=4, strides=[1,2], pads=[1,1,1,1]", (4, 1, 3, 3), refused=H5),
    "deconv": deconv("strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]", (4, 3, 3, 3)),
    "deconv_even": deconv("strides=[2,2], pads=[1,1,1,1]", (4, 3, 4, 4), DYNAMIC),
    "deconv_gaps": deconv("strides=[3,2], output_padding=[1,1]", (4, 3, 2, 3)),
    "deconv_3d": deconv(
        "strides=[1,2,2]", (4, 3, 2, 2, 2), "float[1,4,3,6,5] x", refused=("tfjs",)
    ),
    "padded_shortcut": Case(
        "r = Conv(x, v)  c = Conv(r, w, b)  p = Pad(r, pads)  s = Add(p, c)  y = Relu(s)",
        weights={
            "v": (4, 4, 1, 1),
            "w": (6, 4, 1, 1),
            "b": (6,),
            "pads": ints(0, 0, 0, 0, 0, 2, 0, 0),
        },
    ),
    "max_pool": Case(
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", refused=H5
    ),
    "stem": Case("r = Relu(x)  y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)"),
    "average_pool": Case("y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"),
    "nearest": resize("nearest", "asymmetric", (14, 30)),
    "nearest_dynamic": Case(
        "c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)"
        '  y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(c, , s)',
        DYNAMIC,
        {"w": (3, 4, 3, 3), "s": np.float32([1, 1, 2, 2])},
    ),
    "nearest_odd": resize("nearest", "asymmetric", (9, 4), refused=H5),
    "nearest_centres": resize("nearest", "half_pixel", (9, 4)),
    "nearest_corners": resize("nearest", "align_corners", (9, 6), refused=H5),
    "linear": resize("linear", "half_pixel", (14, 20)),
    "linear_down": resize("linear", "half_pixel", (3, 4)),
    "linear_plain": resize("linear", "asymmetric", (9, 4), refused=H5),
    "linear_corners": resize("linear", "align_corners", (9, 13), refused=H5),
    "activations": chain(
        *("Sigmoid(x)", "Tanh(x)", "Elu(x)", "Exp(x)", "HardSwish(x)", "Gelu(x)", "PRelu(x, a)"),
        *("LeakyRelu<alpha=0.1>(x)", "LeakyRelu<alpha=2.0>(x)", "HardSigmoid(x)", "Mul(x, t0)"),
        *("Softmax(x)", "LogSoftmax<axis=1>(x)"),
        weights={"a": (4, 1, 1)},
    ),
    "functions": chain(
        *(
            f"{op}(x)"
            for op in ("Abs", "Neg", "Sin", "Cos", "Atan", "Erf", "Floor", "Ceil", "Round")
        ),
        *("Sign(x)", "Sqrt(t0)", "Log(t0)", "Reciprocal(t10)", 'Gelu<approximate="tanh">(x)'),
        *("Clip(x, low, high)", "Pow(t0, x)", "Max(x, t2)", "Min(x, high)", "Div(x, t11)"),
        weights={"low": np.float32(-0.5), "high": np.float32(0.7)},
        refused=H5,
    ),
    "constants": chain(
        *("Mul(x, channel)", "Sub(x, row)", "Sub(channel, x)", "Div(x, channel)", "Add(x, t0)"),
        weights={"channel": (4, 1, 1), "row": (7, 1)},
    ),
    "large_constant": Case("y = Add(x, p)", "float[N,70,80] x", {"p": (70, 80)}),
    "logic": Case(
        "a = Less(x, c)  b = GreaterOrEqual(x, d)  e = And(a, b)  r = Round(x)  f = Equal(r, x)"
        "  n = Not(f)  o = Or(e, n)  h = Xor(o, a)  y = Where(h, x, d)",
        weights={"c": (10,), "d": (7, 1)},
        refused=H5,
    ),
    "integers": Case(
        "m = Mul(x, ten)  i = Cast<to=7>(m)  q = Div(i, k)  r = Mod(i, k)  y = Add(q, r)",
        weights={"ten": np.float32(10), "k": ints(3, -4, 5, -2, 7, 1, -1, 2, 9, -6)},
        refused=H5,
        result="int64",
    ),
    "reductions": chain(
        *(f"Reduce{op}(x, axes)" for op in ("Sum", "Mean", "Max", "Min", "Prod")),
        weights={"axes": ints(1, 3)},
        refused=H5,
    ),
    "any": Case(
        "r = Round(x)  b = Less(x, r)  y = ReduceMax(b, axes)",
        weights={"axes": ints(0)},
        refused=H5,
        result="bool",
    ),
    "size": Case("y = Size(x)", refused=H5, result="int64"),
    "arg": Case(
        "a = ArgMax<axis=1>(x)  b = ArgMin<axis=2>(x)  y = Add(a, b)", refused=H5, result="int64"
    ),
    "cumsum": chain(
        "CumSum(x, a)",
        "CumSum<exclusive=1, reverse=1>(x, a)",
        weights={"a": np.int64(2)},
        refused=H5,
    ),
    "top_k": Case("v, y = TopK<axis=2>(x, k)", weights={"k": ints(3)}, refused=H5, result="int64"),
    "classifier": Case(
        "c = Conv(x, w)  p = GlobalAveragePool(c)  f = Flatten(p)  y = Gemm<transB=1>(f, m, b)",
        DYNAMIC,
        {"w": (6, 4, 3, 3), "m": (5, 6), "b": (5,)},
    ),
    "attention": Case(
        "n = LayerNormalization(x, g, b)  q = MatMul(n, w)  k = Transpose<perm=[0,2,1]>(x)"
        "  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, x)",
        "float[N,H,6] x",
        {"g": (6,), "b": (6,), "w": (6, 6)},
    ),
    "shared_weights": Case(
        "a = MatMul(x, w)  b = Tanh(a)  c = MatMul(b, w)  d = MatMul(c, v)  e = Tanh(d)"
        "  y = MatMul(e, v)",
        "float[2,N,50] x",
        {
            "w": np.random.default_rng(0).normal(0, 0.1, (2, 50, 50)).astype("f"),
            "v": np.eye(50, dtype="f")[::-1],
        },
    ),
    "class_token": Case(
        "n = Shape<end=1>(x)  s = Concat<axis=0>(n, rest)"
        "  t = Expand(c, s)  y = Concat<axis=1>(t, x)",
        "float[N,5,6] x",
        {"c": (1, 1, 6), "rest": ints(1, 6)},
        refused=H5,
    ),
    "shuffle": Case(
        "c = Conv(x, w)  a, b = Split<axis=1, num_outputs=2>(c)  j = Concat<axis=1>(b, a)"
        "  r = Reshape(j, five)  t = Transpose<perm=[0,2,1,3,4]>(r)"
        "  s = Reshape(t, four)  y = Conv(s, v)",
        weights={
            "w": (6, 4, 1, 1),
            "v": (3, 6, 1, 1),
            "five": ints(2, 2, 3, 7, 10),
            "four": ints(2, 6, 7, 10),
        },
    ),
    "box_decoding": Case(
        "a, b = Split<axis=2, num_outputs=2>(x)  c = Add(a, grid)  d = Mul(b, grid)"
        "  y = Concat<axis=2>(c, d)",
        "float[N,6,4] x",
        {"grid": (6, 2)},
    ),
    "slice": Case(
        "y = Slice(x, a, b, axes, steps)",
        DYNAMIC,
        {"a": ints(-5, 1), "b": ints(-1, 2**62), "axes": ints(3, 2), "steps": ints(2, 3)},
        refused=H5,
    ),
    "slice_backwards": Case(
        "y = Slice(x, a, b, axes, steps)",
        DYNAMIC,
        {"a": ints(-2), "b": ints(0), "axes": ints(3), "steps": ints(-2)},
        refused=KERAS,
    ),
    "pads": chain(
        "Pad(x, p)",
        "Pad(x, p, v)",
        'Pad<mode="reflect">(x, p)',
        'Pad<mode="edge">(x, p)',
        weights={"p": ints(0, 0, 1, 2, 0, 1, 0, 3), "v": np.float32(1.5)},
        refused=H5,
    ),
    "embedding": Case("y = Gather(table, x)", "int64[N,H] x", {"table": (9, 5)}, refused=H5),
    "gather_nd": Case(
        "y = GatherND(x, i)", weights={"i": ints([[1, 2], [0, 3]], [[1, 0], [1, 1]])}, refused=H5
    ),
    "scatter": chain(
        "ScatterND(x, i, u)",
        'ScatterND<reduction="add">(x, i, u)',
        weights={"i": ints([1, 2], [0, 3]), "u": (2, 7, 10)},
        refused=H5,
    ),
    "moving_bools": Case(
        "m = Less(x, zero)  g = Gather<axis=2>(m, j)  n = GatherND(m, i)  s = ScatterND(m, i, n)"
        '  p = Pad<mode="reflect">(s, pads)  c = Concat<axis=2>(g, p)  y = Cast<to=1>(c)',
        weights={
            "zero": np.float32(0),
            "j": ints(3, 0),
            "i": ints([1, 2], [0, 3]),
            "pads": ints(0, 0, 1, 0, 0, 0, 2, 0),
        },
        refused=H5,
    ),
    "mask_of_two_numbers": Case(
        "m = Less(x, zero)  y = Where(m, zero, low)",
        weights={"zero": np.float32(0), "low": np.float32(-9)},
        refused=H5,
    ),
    "embedding_of_bytes": Case(
        "g = Gather(table, x)  y = DequantizeLinear(g, s)",
        "int64[N,H] x",
        {"table": np.arange(200, 245, dtype=np.uint8).reshape(9, 5), "s": np.float32(0.5)},
        refused=H5,
    ),
    "non_zero": Case("r = Relu(x)  y = NonZero(r)", refused=KERAS, result="int64"),
    "nms": Case(
        "t = Transpose<perm=[0,2,1]>(x)  y = NonMaxSuppression(x, t, k, iou, low)",
        "float[1,12,4] x",
        {"k": ints(5), "iou": np.float32([0.3]), "low": np.float32([0.1])},
        refused=KERAS,
        result="int64",
    ),
    "nms_in_a_loop": Case(
        "t = Transpose<perm=[0,2,1]>(x)  y = NonMaxSuppression(x, t, k, iou, low)",
        "float[N,12,4] x",
        {"k": ints(5), "iou": np.float32([0.3]), "low": np.float32([0.1])},
        refused=KERAS,
        result="int64",
    ),
    "noise_times_zero": Case(
        "a = RandomNormalLike(x)  b = RandomUniformLike(x)  n = Add(a, b)  z = Sub(x, x)"
        "  m = Mul(n, z)  y = Add(m, x)",
        refused=KERAS,
    ),
    "if": Case(
        "m = ReduceMean<keepdims=0>(x)  c = Less(m, zero)  y = If(c) <"
        "then_branch = a () => (float[] p) { p = Mul(x, w) },"
        "else_branch = b () => (float[] q) { q = Tanh(x) }>",
        weights={"zero": np.float32(0), "w": (7, 10)},
        refused=KERAS,
    ),
    "loop": Case(
        "n = Shape<start=3>(x)  t = Squeeze(n)"
        "  y = Loop(t, , x) <body = b (int64 i, bool c, float[] s)"
        " => (bool d, float[] r) { d = Identity(c)  m = Mul(s, w)  r = Sin(m) }>",
        DYNAMIC,
        {"w": (4, 1, 1)},
        refused=KERAS,
    ),
    "lstm": Case(
        'y = LSTM<hidden_size=3, direction="bidirectional">(x, w, r)',
        "float[5,2,4] x",
        {"w": (2, 12, 4), "r": (2, 12, 3)},
        refused=H5,
    ),
    "quantized": Case(
        "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)"
        "  w = DequantizeLinear<axis=0>(wq, ws, wz)  y = Conv(d, w)",
        weights=QUANTIZED,
        refused=H5,
    ),
    "integer_output": Case(
        "y = QuantizeLinear(x, s, z)", weights=QUANTIZED, refused=H5, result="uint8"
    ),
}

"""A seeded generator of graphs that mix convolutions with every way of moving axes around."""

import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.compiler.harness import run_onnx

FLOAT = onnx.TensorProto.FLOAT


def random_graph(seed, steps=14):
    """A model and an input for it. Every third model has a dynamic batch, height and width."""
    grower = _Grower(seed)
    for _ in range(steps):
        name = grower.rng.choice(list(grower.shapes)[-2:] + list(grower.shapes)[-1:] * 2)
        grower.rng.choice(_MOVES)(grower, name, grower.shapes[name])
    inner = list(grower.shapes)[1:]
    outputs = dict.fromkeys([inner[-1], grower.rng.choice(inner)])
    shape = grower.shapes["x"]
    model = grower.model(
        grower.nodes, {"x": shape if seed % 3 else ["n", shape[1], "h", "w"]}, outputs
    )
    return model, {"x": grower.values.normal(size=shape).astype("f")}


class _Grower:
    def __init__(self, seed):
        self.rng, self.values = random.Random(seed), np.random.default_rng(seed)
        side = self.rng.choice([4, 6])  # equal sizes hide a wrong axis from any check by shape
        sizes = [side] * 3 if seed % 2 else self.rng.sample([2, 4, 6, 8, 9], 3)
        self.shapes = {"x": (self.rng.choice([1, 1, 2]), *sizes)}
        self.nodes, self.weights = [], []

    def model(self, nodes, inputs, outputs):
        graph = helper.make_graph(
            nodes,
            "random",
            [helper.make_tensor_value_info(name, FLOAT, shape) for name, shape in inputs.items()],
            [helper.make_tensor_value_info(name, FLOAT, None) for name in outputs],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)

    def weight(self, *shape):
        return self.constant(self.values.normal(0, 0.4, shape).astype("f"))

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op, *inputs, count=1, **attrs):
        names = [f"t{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op, inputs, names, **attrs))
        given = {name: self.shapes[name] for name in inputs if name in self.shapes}
        zeros = {name: np.zeros(shape, "f") for name, shape in given.items()}
        results = run_onnx(self.model(self.nodes[-1:], given, names), zeros)
        self.shapes.update({name: y.shape for name, y in zip(names, results, strict=True)})
        return names[0]

    def axis(self, shape):
        return self.rng.randrange(-len(shape), len(shape))

    def window(self, shape):
        kernel = [self.rng.randint(1, min(size, 3)) for size in shape[2:]]
        pads = [self.rng.randrange(size) for size in kernel * 2]
        strides = [self.rng.choice([1, 1, 2]) for _ in kernel]
        return {"kernel_shape": kernel, "pads": pads, "strides": strides}

    def conv(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return self.reshape(x, shape)
        group = self.rng.choice([1, 1, shape[1], math.gcd(shape[1], 2)])
        window, outputs = (
            self.window(shape),
            group * self.rng.choice([1, 2] if group > 2 else [2, 3, 4]),
        )
        if self.rng.random() < 0.2 and math.prod(shape) < 2000:
            window["pads"] = [
                pad // 2 if size > 2 else 0
                for pad, size in zip(window["pads"], shape[2:] * 2, strict=True)
            ]
            weights = self.weight(shape[1], outputs // group, *window["kernel_shape"])
            return self.add(
                "ConvTranspose", x, weights, self.weight(outputs), group=group, **window
            )
        weights = self.weight(outputs, shape[1] // group, *window["kernel_shape"])
        return self.add("Conv", x, weights, self.weight(outputs), group=group, **window)

    def pool(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return self.reshape(x, shape)
        window = {**self.window(shape), "ceil_mode": self.rng.randrange(2)}
        if self.rng.random() < 0.5:
            return self.add("MaxPool", x, **window)
        return self.add("AveragePool", x, count_include_pad=self.rng.randrange(2), **window)

    def resize(self, x, shape):
        if len(shape) != 4 or math.prod(shape) > 2000:
            return self.transpose(x, shape)
        scales = self.constant(np.array([1, 1, 2, self.rng.choice([1, 2, 3])], "f"))
        return self.add("Resize", x, "", scales, mode=self.rng.choice(["nearest", "linear"]))

    def reshape(self, x, shape):
        sizes, axis = list(shape), self.rng.randrange(len(shape))
        if len(sizes) > 2 and axis and (len(sizes) > 5 or self.rng.random() < 0.5):
            sizes[axis - 1 : axis + 1] = [-1]
        elif len(sizes) < 7:
            part = math.gcd(sizes[axis], self.rng.choice([1, 2, 2, 3]))
            sizes[axis : axis + 1] = self.rng.sample([part, sizes[axis] // part], 2)
        sizes[0] = 0 if sizes[0] == shape[0] else sizes[0]
        return self.add("Reshape", x, self.constant(sizes))

    def transpose(self, x, shape):
        return self.add("Transpose", x, perm=self.rng.sample(range(len(shape)), len(shape)))

    def broadcast(self, x, shape):
        def fits(other):
            sizes = zip(shape[::-1], other[::-1], strict=False)
            return all(size in (1, ours) for ours, size in sizes)

        other = self.rng.choice([name for name, other in self.shapes.items() if fits(other)])
        if other == x:
            other = self.weight(*[self.rng.choice([1, size]) for size in shape][self.axis(shape) :])
        return self.add(
            self.rng.choice(["Add", "Mul", "Sub", "Max"]), *self.rng.sample([x, other], 2)
        )

    def activation(self, x, shape):
        if self.rng.random() < 0.3:
            return self.add("Softmax", x, axis=self.axis(shape))
        return self.add(self.rng.choice(["Relu", "Tanh", "HardSigmoid", "LeakyRelu"]), x)

    def slice(self, x, shape):
        axis = self.axis(shape)
        start, step = self.rng.randrange(shape[axis] + 1) // 2, self.rng.choice([1, 1, 2, -1])
        bounds = [start, 2**63 - 1] if step > 0 else [-1, -(2**63) + 1]
        return self.add("Slice", x, *(self.constant([n]) for n in (*bounds, axis, step)))

    def reduce(self, x, shape):
        axes = self.rng.sample(range(len(shape)), self.rng.choice([1, 1, 2]))
        keep = len(shape) - len(axes) < 2 or self.rng.random() < 0.7
        op = self.rng.choice(["ReduceMean", "ReduceSum", "ReduceMax"])
        return self.add(op, x, self.constant(axes), keepdims=keep)

    def join(self, x, shape):
        axis = self.axis(shape)
        if shape[axis] > 1 and (self.rng.random() < 0.4 or math.prod(shape) > 2000):
            return self.add("Split", x, count=2, axis=axis, num_outputs=2)
        twin = self.rng.choice([name for name, other in self.shapes.items() if other == shape])
        return self.add("Concat", x, twin, axis=axis)

    def pad(self, x, shape):
        pads = [self.rng.choice([0, 0, 0, 1]) * (size > 1) for size in shape * 2]
        return self.add(
            "Pad", x, self.constant(pads), mode=self.rng.choice(["constant", "reflect", "edge"])
        )

    def gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.rng.sample(range(-shape[axis], 0), shape[axis])
        return self.add("Gather", x, self.constant(indices), axis=axis)

    def matmul(self, x, shape):
        if self.rng.random() < 0.3:
            x = self.add("Flatten", x)
        return self.add("MatMul", x, self.weight(self.shapes[x][-1], self.rng.choice([3, 4])))


_MOVES = [
    getattr(_Grower, name)
    for name in ["conv"] * 4
    + ["reshape", "transpose", "broadcast"] * 3
    + ["activation"] * 2
    + ["pool", "resize", "slice", "reduce", "join", "pad", "gather", "matmul"]
]

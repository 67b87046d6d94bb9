"""Gathers the core ops that one Keras layer computes, as a person would write the model.

The result has two ops that only the Keras writer knows: Silu and LayerNorm.
"""

from typing import Any

from converters.core.evaluate import dequantize
from converters.core.graph import Array, Graph, Node, Value
from converters.core.rewrite import Rewriter, rewrite


def gather_idioms(graph: Graph) -> Graph:
    rewrite(graph, {"DequantizeLinear": _real_weight, "Cast": _real_weight})
    rewrite(graph, {"Mul": [_silu, _layer_norm, _scale], "Add": _shift})
    return graph


def _real_weight(b: Rewriter, node: Node) -> Value | None:
    """A Keras layer holds its weights in the type that it computes in."""
    stored, quant = node.inputs[0].const, node.attrs.get("quant")
    if stored is None:
        return None
    return b.const(dequantize(stored, quant) if quant else stored, node.output.dtype)


def _add(b: Rewriter, op: str, x: Value, **attrs: Any) -> Value:
    result = Value(x.dtype, x.shape)
    b.append(Node(op, [x], attrs, [result], b.source))
    return result


def _both_ways(node: Node) -> list[list[Value]]:
    return [] if node.attrs.get("clip") else [node.inputs, node.inputs[::-1]]


def _reads(value: Value, op: str, **attrs: Any) -> list[Value]:
    """The inputs of the node that makes `value`, if it is this op with just these attributes."""
    node = value.made_by(op)
    return node.inputs if node and node.attrs == attrs else []


def _silu(b: Rewriter, node: Node) -> Value | None:
    for x, gate in _both_ways(node):
        if _reads(gate, "Sigmoid") == [x]:
            return _add(b, "Silu", x)
    return None


def _layer_norm(b: Rewriter, node: Node) -> Value | None:
    """(x - mean) * rsqrt(mean((x - mean)^2) + epsilon), along the last axis."""
    last = (node.output.rank - 1,)
    for centred, inverse in _both_ways(node):
        match _reads(centred, "Sub"), [_reads(total, "Add") for total in _reads(inverse, "Rsqrt")]:
            case [x, mean], [[variance, epsilon]] if (
                epsilon.const is not None and epsilon.size == 1
            ):
                squares = [_reads(s, "Mul") for s in _reads(variance, "ReduceMean", axes=last)]
                if _reads(mean, "ReduceMean", axes=last) == [x] and squares == [[centred] * 2]:
                    terms = {"scale": None, "shift": None}
                    return _add(b, "LayerNorm", x, epsilon=epsilon.const.item(), **terms)
    return None


def _per_feature(x: Value, other: Value) -> Array | None:
    fits = other.const is not None and other.shape[-1] == x.shape[-1] == other.size
    return other.const.ravel() if fits and other.const is not None else None


def _absorb(b: Rewriter, node: Node, term: str) -> Value | None:
    for x, other in _both_ways(node):
        norm = b.sole(x, "LayerNorm")
        if norm and norm.attrs[term] is None and norm.attrs["shift"] is None:
            values = _per_feature(x, other)
            if values is not None:
                return _add(b, "LayerNorm", norm.inputs[0], **norm.attrs | {term: values})
    return None


def _scale(b: Rewriter, node: Node) -> Value | None:
    return _absorb(b, node, "scale")


def _shift(b: Rewriter, node: Node) -> Value | None:
    return _absorb(b, node, "shift")

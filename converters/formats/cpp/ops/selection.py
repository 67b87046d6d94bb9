"""Ops that pick elements by value. Their results have a fixed capacity and a valid count."""

from dataclasses import replace

import numpy as np

from converters.core import ops
from converters.core.graph import Node
from converters.formats.cpp.ops.elementwise import real, require_float
from converters.formats.cpp.ops.moving import size_from
from converters.formats.cpp.ops.table import emits
from converters.formats.cpp.program import Program, Tensor
from converters.formats.cpp.sizes import Varying, bound, count


@emits("TopK")
def top_k(p: Program, node: Node, x: Tensor, k: Tensor) -> list[Tensor]:
    *rows, length = x.shape
    taken = size_from(p, k, largest=bound(length))
    if isinstance(length, Varying):
        p.require(f"{taken} <= {length}", "MODEL_BAD_SIZE")
    results = [p.result(value, (*rows, taken)) for value in node.outputs]
    p.call("selection.top_k", count(rows), length, taken, x, p.new(ops.INT32, [length]), *results)
    return results


@emits("NonZero")
def non_zero(p: Program, node: Node, x: Tensor) -> Tensor:
    found = p.variable(bound(x.count))
    result = p.result(node.output, (len(x.shape), found))
    p.line(f"{found} = {p.expression('selection.non_zero', x.shape, x.count, x, result)};")
    return result


@emits("NMS")
def non_max_suppression(
    p: Program, node: Node, boxes: Tensor, scores: Tensor, limit: Tensor, *thresholds: Tensor
) -> list[Tensor]:
    require_float(boxes)
    boxes, scores, most = real(p, boxes), real(p, scores), size_from(p, limit)
    if boxes.shape[0] != scores.count:
        p.require(f"{boxes.shape[0]} == {scores.count}", "MODEL_BAD_SIZE")
    kept, valid = p.result(node.outputs[0], [most]), p.result(node.outputs[1])
    order = p.new(ops.INT32, scores.shape)
    arguments = scores.count, boxes, scores, most, *map(p.element, thresholds), order, kept
    p.line(f"{p.element(valid)} = {p.expression('selection.non_max_suppression', *arguments)};")
    return [kept, replace(valid, ceiling=np.array(min(bound(most), bound(scores.count))))]

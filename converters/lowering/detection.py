"""Non-maximum suppression."""

from __future__ import annotations

import math

import numpy as np

from converters.core.graph import Value
from converters.core.ops import INT64
from converters.lowering.context import Lowering
from converters.lowering.loops import repeat
from converters.lowering.registry import op


@op("NonMaxSuppression")
def non_max_suppression(
    b: Lowering,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    iou: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    batches, classes, count = scores.shape
    if center_point_box:
        centre, size = b.Split(boxes, axis=2, sizes=[2, 2])
        boxes = b.Concat(b.Sub(centre, b.Mul(size, 0.5)), b.Add(centre, b.Mul(size, 0.5)), axis=2)
    most = b.Min(b.Max(b.scalar(limit or 0), 0), count)
    overlap = b.Reshape(iou or b.const(0.0), [])
    lowest = b.Reshape(threshold or b.const(-math.inf), [])
    rows = b.Reshape(scores, [batches * classes, count])

    def one_class(b: Lowering, index: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        batch = b.Div(index, classes)
        own = b.call("Gather", boxes, batch), b.call("Gather", rows, index)
        padded, valid = b.NMS(*own, most, overlap, lowest)
        kept = b.unsqueeze(b.Cast(b.slice(padded, 0, 0, valid), to=INT64), 1)
        owner = b.Expand(
            b.with_rank(b.sizes([batch, b.Mod(index, classes)]), 2), [kept.shape[0], 2]
        )
        return [b.Concat(state[0], b.Concat(owner, kept, axis=1), axis=0)], []

    return repeat(b, batches * classes, [b.const(np.zeros((0, 3)), INT64)], one_class)[0][0]

"""Makes a clamp part of the op in front of it."""

from __future__ import annotations

from collections.abc import Collection

from converters.core.graph import Graph, Node, Value
from converters.core.rewrite import Rewriter, rewrite
from converters.passes.patterns import clip_bounds

HOSTS = ("Conv", "ConvTranspose", "Linear", "Add", "Sub", "Mul")


def fuse_activations(
    graph: Graph,
    bounds: Collection[tuple[float, float]] | None = None,
    hosts: Collection[str] = HOSTS,
) -> bool:
    """Give `hosts` a `clip` in place of a Relu or Clip. `bounds` are the ones the target has."""

    def fuse(b: Rewriter, node: Node) -> Value | None:
        clip, x = clip_bounds(node), node.inputs[0]
        if reshape := b.sole(x, "Reshape"):
            x = reshape.inputs[0]
        host = b.sole(x, *hosts)
        if not host or "clip" in host.attrs or x.dtype.kind != "f":
            return None
        if bounds is not None and clip not in bounds:
            return None
        b.source = host.source
        y = b.node(host.op, host.inputs, {**host.attrs, "clip": clip})
        return b.Reshape(y, reshape.inputs[1]) if reshape else y

    return rewrite(graph, {"Relu": fuse, "Clip": fuse})

"""Moves a graph's weights into variables, where they load quickly and may exceed 2 GB."""

import errno
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef

from converters.core.graph import Array
from converters.formats.tf_common.nodes import Nodes, Tensor

SMALLEST_VARIABLE = 1 << 14  # bytes
SHARD_BYTES = 1 << 28


def store_weights(nodes: Nodes, meta_graph: Any, folder: Path) -> None:
    """Save the large float constants as a checkpoint, and add the ops that restore it."""
    weights = {
        node.name: (node, array)
        for node in nodes.proto.node
        if node.op == "Const"
        and (array := nodes.constants[node.name]).dtype == np.float32
        and array.nbytes >= SMALLEST_VARIABLE
    }
    if not weights:
        return
    names = list(weights)
    _save({name: array for name, (_, array) in weights.items()}, folder)

    nodes.scope = "save"
    path = nodes.op("PlaceholderWithDefault", _text(nodes, "model"), shape=())
    keys, slices = _text(nodes, names), _text(nodes, [""] * len(names))
    restored = nodes.op("RestoreV2", path, keys, slices, dtypes=[np.float32] * len(names))
    assignments = []
    for (node, array), values in zip(weights.values(), restored, strict=True):
        name = nodes.unique(f"{node.name}/variable")
        handle = nodes.op("VarHandleOp", name=name, shared_name=name, dtype="f", shape=array.shape)
        nodes.op("AssignVariableOp", handle, values)
        assignments.append(nodes.proto.node[-1].name)
        node.op = "ReadVariableOp"
        node.input.append(name)
        del node.attr["value"]
        variable = VariableDef(
            variable_name=f"{name}:0",
            snapshot_name=f"{node.name}:0",
            initializer_name=assignments[-1],
            is_resource=True,
        )
        meta_graph.collection_def["variables"].bytes_list.value.append(variable.SerializeToString())

    nodes.op("SaveV2", path, keys, slices, [Tensor(name, np.dtype("f")) for name in names])
    save = nodes.proto.node[-1].name
    meta_graph.saver_def.save_tensor_name = f"{nodes.op('Identity', path).name}:0"
    nodes.proto.node[-1].input.append(f"^{save}")
    nodes.op("NoOp")
    nodes.proto.node[-1].input.extend(f"^{name}" for name in assignments)
    meta_graph.saver_def.restore_op_name = nodes.proto.node[-1].name
    meta_graph.saver_def.filename_tensor_name = f"{path.name}:0"
    meta_graph.saver_def.version = meta_graph.saver_def.V2


def _save(arrays: Mapping[str, Array], folder: Path) -> None:
    """TensorFlow copies what it saves, so it is given one shard at a time."""
    ends = np.cumsum([array.nbytes for array in arrays.values()])
    shards: dict[str, list[str]] = {}
    for name, end in zip(arrays, ends, strict=True):
        shards.setdefault(str(folder / "parts" / str(end // SHARD_BYTES)), []).append(name)
    (folder / "parts").mkdir(parents=True)
    try:
        with tf.device("/CPU:0"):
            for prefix, names in shards.items():
                tensors = [tf.constant(arrays[name]) for name in names]
                slices = [""] * len(names)
                tf.raw_ops.SaveV2(
                    prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors
                )
            whole = str(folder / "variables")
            tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=list(shards), destination_prefix=whole
            )
    except tf.errors.ResourceExhaustedError as error:  # what it makes of a full disk
        raise OSError(errno.ENOSPC, error.message, str(folder)) from error


def _text(nodes: Nodes, text: str | list[str]) -> Tensor:
    tensor = nodes.op("Const", dtype=object)
    nodes.proto.node[-1].attr["value"].tensor.CopyFrom(tf.make_tensor_proto(text, tf.string))
    return tensor

"""Stands in for TensorRT and the CUDA runtime, with host memory and ONNX Runtime.

It has the calls of TensorRT 11's Python bindings that we use, and enforces their order and the
optimization profile. It shows nothing about what TensorRT itself computes.
"""

import ctypes
import enum
import importlib.machinery
import json
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import onnxruntime as ort

Status = enum.Enum("Status", ["cudaSuccess", "cudaErrorNoDevice"])
OK = Status.cudaSuccess
_memory = {}


def _malloc(size):
    block = ctypes.create_string_buffer(size)
    _memory[ctypes.addressof(block)] = block
    return OK, ctypes.addressof(block)


def _memcpy(target, source, size, kind):
    assert size <= len(_memory[target if kind == "in" else source])
    ctypes.memmove(target, source, size)
    return (OK,)


class Builder:
    def __init__(self, logger):
        self.logger = logger

    def create_network(self, flags):
        assert flags == 1 << 1
        return SimpleNamespace(path=None)

    def create_builder_config(self):
        profiles = []
        return SimpleNamespace(
            profiles=profiles,
            clear_flag=lambda flag: None,
            add_optimization_profile=profiles.append,
        )

    def create_optimization_profile(self):
        shapes = {}
        return SimpleNamespace(shapes=shapes, set_shape=lambda name, *s: shapes.update({name: s}))

    def build_serialized_network(self, network, config):
        shapes = config.profiles[0].shapes if config.profiles else {}
        if any(np.prod(largest) > 1e9 for _, _, largest in shapes.values()):
            self.logger.log("ERROR", "Out of workspace")
            return None
        return json.dumps(shapes).encode() + b"\n" + Path(network.path).read_bytes()


class OnnxParser:
    def __init__(self, network, logger):
        self.network = network

    def parse_from_file(self, model):
        assert isinstance(model, str)
        self.network.path = model
        return True


class Engine:
    """Its own execution context too."""

    def __init__(self, plan):
        profile, model = plan.split(b"\n", 1)
        self.profile, self.session = json.loads(profile), ort.InferenceSession(model)
        self.ports = {
            port.name: port for port in self.session.get_inputs() + self.session.get_outputs()
        }
        self.shapes, self.addresses, self.allocators = {}, {}, {}

    def create_execution_context(self):
        return self

    def get_tensor_dtype(self, name):
        return self.ports[name].type[7:-1].replace("float", "float32")

    def get_tensor_location(self, name):
        return "DEVICE"

    def get_tensor_shape(self, name):
        return [size if isinstance(size, int) else -1 for size in self.ports[name].shape]

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        low, _, high = self.profile.get(name) or [self.get_tensor_shape(name)] * 3
        return all(a <= size <= b for a, size, b in zip(low, shape, high, strict=True))

    def set_tensor_address(self, name, memory):
        self.addresses[name] = memory
        return True

    def set_output_allocator(self, name, output_allocator):
        self.allocators[name] = output_allocator
        return True

    def execute_async_v3(self, stream_handle):
        feed = {
            name: np.ndarray(self.shapes[name], self.get_tensor_dtype(name), _memory[address])
            for name, address in self.addresses.items()
        }
        for name, allocator in self.allocators.items():
            (array,) = self.session.run([name], feed)
            address = allocator.reallocate_output_async(
                name, None, array.nbytes, 256, stream_handle
            )
            _memcpy(address, array.ctypes.data, array.nbytes, "in")
            allocator.notify_shape(name, array.shape)
        return True


def install(monkeypatch):
    severity = SimpleNamespace(INTERNAL_ERROR="INTERNAL_ERROR", ERROR="ERROR")
    tensorrt = {
        "__version__": "11.4",
        "ILogger": type("ILogger", (), {"Severity": severity}),
        "IOutputAllocator": type("IOutputAllocator", (), {}),
        "Builder": Builder,
        "OnnxParser": OnnxParser,
        "Runtime": lambda logger: SimpleNamespace(deserialize_cuda_engine=Engine),
        "NetworkDefinitionCreationFlag": SimpleNamespace(STRONGLY_TYPED=1),
        "BuilderFlag": SimpleNamespace(TF32=0),
        "TensorLocation": SimpleNamespace(DEVICE="DEVICE"),
        "init_libnvinfer_plugins": lambda logger, namespace: True,
        "nptype": np.dtype,
    }
    runtime = SimpleNamespace(
        cudaError_t=Status,
        cudaMemcpyKind=SimpleNamespace(cudaMemcpyHostToDevice="in", cudaMemcpyDeviceToHost="out"),
        cudaGetDeviceProperties=lambda device: (OK, SimpleNamespace(name=b"Test GPU")),
        cudaMalloc=_malloc,
        cudaFree=lambda address: (OK, _memory.pop(address, None))[:1],
        cudaMemcpy=_memcpy,
        cudaStreamCreate=lambda: (OK, 7),
        cudaStreamSynchronize=lambda stream: (OK,),
    )
    for name, members in {
        "tensorrt": tensorrt,
        "cuda": {},
        "cuda.bindings": {"runtime": runtime},
    }.items():
        module = ModuleType(name)
        vars(module).update(members, __spec__=importlib.machinery.ModuleSpec(name, None))
        monkeypatch.setitem(sys.modules, name, module)

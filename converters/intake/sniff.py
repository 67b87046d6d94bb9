"""What one file is, judged by its content."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from converters.intake.archives import ZIP_MAGIC, is_archive
from converters.intake.wire import protobuf_format

_AGAIN = "Download or export it again."
_EXPORT = "Export the model to ONNX, and give that file."
_PYTORCH = (
    "is a PyTorch checkpoint or another Python pickle, which only the model's own code can load. "
    "Export it with torch.onnx.export(model, example_inputs, 'model.onnx'), and give that file."
)
_WEIGHTS_ONLY = "holds weights but no graph."
_LFS = (
    "is a Git LFS pointer, not the file that it stands for. Run `git lfs pull` in the repository, "
    "or use the site's download button for the raw file."
)
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_BOM = rb"(\xef\xbb\xbf)?\s*"

# What people bring in place of a model, by how the file starts.
_MISTAKES = (
    (rb"version https://git-lfs", _LFS),
    (
        rb"(?i)" + _BOM + rb"(<!--.*?-->\s*)*<(!doctype html|html|head|body)",
        "is a web page, saved in place of the model. Open the link in a browser, and use its "
        "download button for the raw file.",
    ),
    (rb"\x80[\x02-\x05][\x8a\x95c}\](]", _PYTORCH),
    (rb".{4}\0{4}\{\s*\"", f"is a safetensors file, which {_WEIGHTS_ONLY} {_EXPORT}"),
    (rb"GGUF", f"is a GGUF file for llama.cpp, which {_WEIGHTS_ONLY} {_EXPORT}"),
    (rb"\x93NUMPY", "is a NumPy array, not a model. Give it as inputs or calibration data."),
    (rb".{4}ORTM", "is in ONNX Runtime's own .ort format. Give the .onnx file it was made from."),
    (rb".{4}ET\d\d", f"is an ExecuTorch program, which is already compiled. {_EXPORT}"),
    (
        rb"ftrt|ptrt",
        "is a TensorRT engine, compiled for one GPU. Give the .onnx it was built from.",
    ),
    (rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd", "is a 7z, RAR or zstd archive. Unpack it, or use zip."),
    (
        rb"(#[^\n]*\n|\s)*(node \{|saved_model_schema_version)",
        "is a TensorFlow graph in text form. Save it again with as_text=False.",
    ),
)
_OTHER_PROTOBUFS = {
    "mlmodel": "is a Core ML model, which can be written but is not a source. "
    "Give the model that it was made from.",
    "caffe": f"is a Caffe model, which is not supported. {_EXPORT}",
}
_TITLES = {"onnx": "an ONNX model", "pb": "a TensorFlow graph", "saved_model": "a SavedModel"}


class Finding(NamedTuple):
    """A format, or a sentence on what is wrong, which follows the file's name; or neither."""

    format: str | None = None  # a registry name, or "archive"
    fault: str | None = None


def sniff(path: Path) -> Finding:
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(4096)
        if not head:
            return Finding(fault=f"is empty (0 bytes). {_AGAIN}")
        if head[4:8] == b"TFL3":
            return Finding("litert")
        if head.startswith(_HDF5_MAGIC):
            return _hdf5(path, head, size)
        if head.startswith(ZIP_MAGIC):
            return _zip(path)
        if is_archive(path):
            return Finding("archive")
        if re.match(rb"(?s)" + _BOM + rb"(<[?!][^>]*>\s*)*<net[\s>]", head):
            return Finding("openvino")
        protobuf = protobuf_format(file, size)
    if protobuf:
        name, needed = protobuf
        if name in _OTHER_PROTOBUFS:
            return Finding(fault=_OTHER_PROTOBUFS[name])
        return _truncated(_TITLES[name], size, needed) if needed > size else Finding(name)
    for pattern, fault in _MISTAKES:
        if re.match(pattern, head, re.DOTALL):
            return Finding(fault=fault)
    if project := re.match(rb'\{\s*"format":\s*"(cpp|nngen)"', head):
        return Finding(project[1].decode())
    if re.match(_BOM + rb"\{", head) and contains(path, b'"weightsManifest"'):
        return Finding("tfjs")
    return Finding()


def weights_fault(path: Path, needed: int) -> str | None:
    """Why a weights file cannot be the one that its model needs `needed` bytes of."""
    size = path.stat().st_size
    if size < 4096 and sniff(path).fault == _LFS:
        return _LFS
    return _truncated("a weights file", size, needed).fault if size < needed else None


def contains(path: Path, *words: bytes) -> bool:
    """Whether any of these occurs in the file, in flat memory."""
    overlap, tail = max(map(len, words)), b""
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            window = tail + block
            if any(word in window for word in words):
                return True
            tail = window[-overlap:]
    return False


def _truncated(title: str, size: int, needed: int) -> Finding:
    sizes = f"it has {size:,} bytes of at least {needed:,}"
    return Finding(fault=f"is {title} that is truncated: {sizes}. {_AGAIN}")


def _hdf5(path: Path, head: bytes, size: int) -> Finding:
    end_address = {b"\0": 40, b"\1": 44}.get(head[8:9], 28)  # by the superblock's version
    needed = int.from_bytes(head[end_address : end_address + 8], "little")
    if needed > size:
        return _truncated("an HDF5 file", size, needed)
    if contains(path, b"model_config"):
        return Finding("h5")
    return Finding(
        fault=f"{_WEIGHTS_ONLY} Build the model in Keras, load these weights, and save it whole "
        "with model.save('model.keras')."
    )


def _zip(path: Path) -> Finding:
    import zipfile

    try:
        with zipfile.ZipFile(path) as bundle:
            names = bundle.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return Finding(
            fault=f"starts as a zip or .keras file, but is truncated or damaged. {_AGAIN}"
        )
    if {"config.json", "metadata.json"} <= set(names) and any(
        name.startswith("model.weights.") for name in names
    ):
        return Finding("keras")
    if any(re.fullmatch(r"[^/]*/(data\.pkl|archive_format)", name) for name in names):
        return Finding(fault=_PYTORCH)
    if names and all(name.endswith(".npy") for name in names):
        return Finding(fault="holds NumPy arrays, not a model. Give it as inputs or calibration.")
    return Finding("archive")

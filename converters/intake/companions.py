"""Check that a model's other files are there, and lay them out as its runtime expects."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath

from converters.errors import Refusal
from converters.intake.sniff import contains, weights_fault

Layout = Mapping[str, Path]  # the files of a model, by the relative name that each must have

OLDEST_IR = 10


def layout(format: str, path: Path, others: list[Path]) -> Layout:
    """The first entry is the model itself. `others` are the files that came with it."""
    if format in _LAYOUTS:
        return _LAYOUTS[format](path, others)
    suffix = {"keras": ".keras", "h5": ".h5"}.get(format, path.suffix)  # Keras goes by suffix
    return {path.stem + suffix: path}


def find_named(name: str, candidates: Iterable[Path]) -> Path | None:
    """The file of this name, allowing for changes of case and of the encoding of accents."""
    same = [path for path in candidates if _plain(path.name) == _plain(name)]
    return min(same, key=lambda path: path.name != name, default=None)


def missing(model: Path, names: Iterable[str]) -> Refusal:
    listed = sorted(set(names))
    more = f" and {len(listed) - 10} more" if len(listed) > 10 else ""
    return Refusal(
        f"{model.name!r} keeps its weights in other files, and these are missing: "
        f"{', '.join(map(repr, listed[:10]))}{more}. Put them beside it, or give all the files "
        "together, as a folder or as a zip."
    )


def outside(model: Path, name: str) -> Refusal:
    return Refusal(
        f"{model.name!r} names a weights file outside its own folder: {name!r}. "
        "Save the model again with its weights beside it."
    )


def check_weights(path: Path, needed: int) -> None:
    if fault := weights_fault(path, needed):
        raise Refusal(f"{path.name!r} {fault}")


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _near(path: Path, others: list[Path]) -> list[Path]:
    return [*sorted(file for file in path.parent.iterdir() if file.is_file()), *others]


def _openvino(path: Path, others: list[Path]) -> Layout:
    needed, name = _ir_weight_bytes(path), f"{path.stem}.bin"
    weights = find_named(name, (file for file in _near(path, others) if file != path))
    given = [file for file in others if file.suffix.lower() == ".bin"] or others
    if weights is None and len(given) == 1 and given[0].stat().st_size == needed:
        weights = given[0]  # renamed, but given with the model and of exactly the right size
    if weights is None and needed:
        raise missing(path, [name])
    if weights is None:
        return {f"{path.stem}.xml": path}
    check_weights(weights, needed)
    return {f"{path.stem}.xml": path, name: weights}


def _ir_weight_bytes(path: Path) -> int:
    """How far into its .bin an IR reads. Refuses the versions that OpenVINO no longer loads."""
    from xml.parsers import expat

    needed = 0

    def element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal needed
        if tag == "net" and (version := int(attributes.get("version", 0))) < OLDEST_IR:
            raise Refusal(
                f"{path.name!r} is OpenVINO IR version {version}, and only versions 10 and 11 can "
                "be read. Give the model that it was made from, or make the IR again with "
                "OpenVINO 2020.1 or later."
            )
        if tag == "data" and "element_type" in attributes and "offset" in attributes:
            needed = max(needed, int(attributes["offset"]) + int(attributes.get("size", 0)))

    parser = expat.ParserCreate()
    parser.StartElementHandler = element
    try:
        with path.open("rb") as file:
            parser.ParseFile(file)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise Refusal(
            f"{path.name!r} is an OpenVINO IR that is truncated or damaged ({error}). "
            "Download or export it again."
        ) from error
    return needed


def _saved_model(path: Path, others: list[Path]) -> Layout:
    """Files that were dropped into a browser one by one have lost their `variables` folder."""
    inside = [*sorted(path.parent.glob("[vV]ariables/*")), *_near(path, others)]
    files = {"saved_model.pb": path}
    assets = (file for file in path.parent.glob("assets/*") if file.is_file())
    files |= {f"assets/{file.name}": file for file in assets}
    if not contains(path, b"VarHandleOp", b"VariableV2"):
        return files
    shards = (re.fullmatch(r"variables\.data-\d+-of-(\d{5})", file.name.lower()) for file in inside)
    count = next((int(match[1]) for match in shards if match), 1)
    names = ["variables.index", *(f"variables.data-{n:05}-of-{count:05}" for n in range(count))]
    found = {f"variables/{name}": find_named(name, inside) for name in names}
    if not all(found.values()):
        raise missing(path, (name for name, file in found.items() if file is None))
    for name, file in found.items():
        if file:
            check_weights(file, 1)
            files[name] = file
    return files


def _tfjs(path: Path, others: list[Path]) -> Layout:
    try:
        manifest = json.loads(path.read_bytes())["weightsManifest"]
        shards = [PurePosixPath(name) for group in manifest for name in group["paths"]]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise Refusal(
            f"{path.name!r} is a TF.js model that is truncated or damaged. Export it again."
        ) from error
    files, near, absent = {path.name: path}, _near(path, others), []
    for shard in shards:
        if shard.is_absolute() or ".." in shard.parts:
            raise outside(path, str(shard))
        if file := find_named(shard.name, near):
            files[str(shard)] = file
        else:
            absent.append(str(shard))
    if absent:
        raise missing(path, absent)
    return files


_LAYOUTS: dict[str, Callable[[Path, list[Path]], Layout]] = {
    "openvino": _openvino,
    "saved_model": _saved_model,
    "tfjs": _tfjs,
}

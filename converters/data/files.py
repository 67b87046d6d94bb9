"""The files in a folder or a zip, opened one at a time and never unpacked."""

from __future__ import annotations

import weakref
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

# What a damaged, encrypted or oddly compressed file raises as it is read.
READ_ERRORS = (ValueError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Entry:
    path: PurePosixPath  # within the folder or zip
    open: Callable[[], IO[bytes]]

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()


def list_entries(path: Path) -> list[Entry]:
    """Every file that is not hidden, in name order. A lone file stands for itself."""
    if path.is_dir():
        files = {file.relative_to(path).as_posix(): file for file in path.rglob("*")}
        entries = [_file_entry(name, file) for name, file in files.items() if file.is_file()]
    elif path.suffix.lower() != ".npz" and zipfile.is_zipfile(path):
        archive = zipfile.ZipFile(path)
        members = [member for member in archive.infolist() if not member.is_dir()]
        entries = [
            Entry(PurePosixPath(m.filename.replace("\\", "/")), partial(archive.open, m))
            for m in members
        ]
    else:
        return [_file_entry(path.name, path)]
    shown = (e for e in entries if not any(p.startswith((".", "__MACOSX")) for p in e.path.parts))
    return sorted(shown, key=lambda entry: entry.path)


def npz_members(entry: Entry) -> dict[str, Entry]:
    """An .npz file's arrays by key. The file is open only while one of them is."""
    with entry.open() as stream, zipfile.ZipFile(stream) as archive:
        names = archive.namelist()
    return {
        name.removesuffix(".npy"): Entry(entry.path, partial(_open_member, entry, name))
        for name in names
    }


def _file_entry(name: str, file: Path) -> Entry:
    return Entry(PurePosixPath(name), partial(_open_file, file))


def _open_file(file: Path) -> IO[bytes]:
    return file.open("rb")


def _open_member(entry: Entry, name: str) -> IO[bytes]:
    stream = entry.open()
    member = zipfile.ZipFile(stream).open(name)  # noqa: SIM115 - the caller closes it
    weakref.finalize(member, stream.close)
    return member

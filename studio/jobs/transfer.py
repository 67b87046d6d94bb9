"""Folders as tar streams, to and from a container. Neither way holds a file in memory."""

import io
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from studio.jobs.outcome import MAX_FILES, Failure
from studio.store.files import unpack_entry

_PIECE = 1 << 20


def pack(folders: Mapping[str, Path]) -> Iterator[bytes]:
    """Each folder under its name, owned by root so that a job cannot change it. Links stay out."""
    for name, folder in folders.items():
        for path in (folder, *sorted(folder.rglob("*"))):
            entry = tarfile.TarInfo(str(PurePosixPath(name, path.relative_to(folder))))
            if path != folder and path.is_symlink():
                continue
            if path.is_dir():
                entry.type, entry.mode = tarfile.DIRTYPE, 0o555
                yield entry.tobuf()
            elif path.is_file():
                yield from _pack_file(entry, path)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _pack_file(entry: tarfile.TarInfo, path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        entry.size, entry.mode = path.stat().st_size, 0o444
        yield entry.tobuf()
        yield from iter(lambda: file.read(_PIECE), b"")
    if padding := -entry.size % tarfile.BLOCKSIZE:  # an empty piece would end a chunked request
        yield bytes(padding)


def unpack(pieces: Iterable[bytes], folder: Path, limit: int) -> None:
    """Write plain files and folders under `folder`, and nothing else. The stream is untrusted."""
    size = 0
    try:
        with tarfile.open(fileobj=_Reader(pieces), mode="r|") as archive:
            for count, entry in enumerate(archive, 1):
                size += entry.size
                if count > MAX_FILES or size > limit:
                    raise ValueError("it is over MODELPORT_MAX_RESULT, or has too many files")
                unpack_entry(archive, entry, folder)
    except (ValueError, tarfile.TarError) as error:
        raise Failure("internal", f"The job's result was discarded: {error}.") from error


class _Reader(io.RawIOBase):
    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

"""The tar streams between a worker and its containers."""

import io
import random
import tarfile

import pytest

from studio.jobs.outcome import Failure
from studio.jobs.transfer import pack, unpack


def contents(folder):
    return {p.relative_to(folder): p.is_dir() or p.read_bytes() for p in folder.rglob("*")}


def archive(name, kind=tarfile.REGTYPE, size=0):
    stream, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.type, entry.size, entry.linkname = kind, size, "elsewhere"
    with tarfile.open(fileobj=stream, mode="w") as tar:
        tar.addfile(entry, io.BytesIO(bytes(size)))
    return [stream.getvalue()]


def test_a_folder_survives_the_trip(tmp_path):
    rng, source, copy = random.Random(0), tmp_path / "source", tmp_path / "copy"
    (source / "variables/empty").mkdir(parents=True)
    copy.mkdir()
    for size in (0, 1, 511, 512, 513, 3 << 20):
        (source / "variables" / f"größe {size} {'x' * 120}").write_bytes(rng.randbytes(size))
    pieces = list(pack({"model": source}))
    assert all(pieces)
    unpack(pieces, copy, limit=1 << 30)
    assert contents(copy / "model") == contents(source)


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        (archive("../beside"), "lies outside"),
        (archive("link", tarfile.SYMTYPE), "link or a special file"),
        (archive("link", tarfile.LNKTYPE), "link or a special file"),
        (archive("pipe", tarfile.FIFOTYPE), "link or a special file"),
        (archive("big", size=1001), "MODELPORT_MAX_RESULT"),
        ([b"not a tar stream"], "discarded"),
    ],
)
def test_only_plain_files_come_back(tmp_path, pieces, cause):
    (tmp_path / "out").mkdir()
    with pytest.raises(Failure, match=cause):
        unpack(pieces, tmp_path / "out", limit=1000)
    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]

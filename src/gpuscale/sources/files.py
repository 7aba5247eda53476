"""The bytes behind a path: a file, a folder, an archive or standard input. Archives are never extracted."""

import io
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import IO, NamedTuple, TypeVar

from gpuscale.model.errors import InputError

T = TypeVar("T")

MAX_BYTES = 2 << 30
"""For one path, unpacked. A JSON dump of 50,000 nodes and 1.5 million pods has about half of this."""
MAX_FILES = 200_000
_TRUSTED_BYTES = 256 << 20
_CHUNK = 16 << 20
_PACKED_CHUNK = 16 << 10  # deflate makes at most _CHUNK of this
_SUFFIXES = tuple(f"{kind}{packing}" for kind in (".json", ".yaml", ".yml", ".jsonl") for packing in ("", ".gz"))


class File(NamedTuple):
    name: str
    """For messages."""
    member: str
    """Its path inside a folder or archive, with forward slashes. Empty if it was named itself."""
    read: Callable[[], bytes]
    """Call it before asking for the next file."""


class _Allowance:
    def __init__(self, path: str) -> None:
        self._path = path
        self.left = MAX_BYTES

    def take(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise InputError(
                f"{self._path}: it holds more than the {MAX_BYTES >> 30} GiB that gpuscale reads from a path"
            )


def _counted(entries: Iterable[T], path: str) -> list[T]:
    listed = list(islice(entries, MAX_FILES + 1))
    if len(listed) > MAX_FILES:
        raise InputError(f"{path}: it holds more than the {MAX_FILES:,} files that gpuscale reads from a path")
    return listed


def files_at(path: str) -> Iterator[File]:
    name = "standard input" if path == "-" else path
    allowance = _Allowance(name)
    if os.path.isdir(path):
        yield from _counted(_folder(path, allowance), name)
        return
    data = _read(path, name, allowance)
    if data[257:262] == b"ustar" or data[:4] == b"PK\x03\x04":
        yield from _archive(name, data)
    else:
        yield File(name, "", lambda: data)


def _read(path: str, name: str, allowance: _Allowance) -> bytes:
    try:
        if os.path.isfile(path) and os.path.getsize(path) > allowance.left:
            allowance.take(os.path.getsize(path))
        if path == "-":
            data = _drain(sys.stdin.buffer)
        else:
            with open(path, "rb") as stream:
                data = stream.read() if os.path.isfile(path) else _drain(stream)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None
    return _unpacked(data, name, allowance)


def _drain(stream: IO[bytes]) -> bytes:
    held = io.BytesIO()
    while held.tell() <= MAX_BYTES and (chunk := stream.read(_CHUNK)):
        held.write(chunk)
    return held.getvalue()


def _unpacked(data: bytes, name: str, allowance: _Allowance) -> bytes:
    if data[:2] != b"\x1f\x8b":
        allowance.take(len(data))
        return data
    # Past a modest size, only count at first: a bomb is then refused without ever being held in memory.
    held, size = io.BytesIO(), 0
    for chunk in _gunzip(data, name):
        size += len(chunk)
        if size > allowance.left:
            break
        if size <= _TRUSTED_BYTES:
            held.write(chunk)
    allowance.take(size)
    if size > _TRUSTED_BYTES:
        held = io.BytesIO()
        held.writelines(_gunzip(data, name))
    return held.getvalue()


def _gunzip(data: bytes, name: str) -> Iterator[bytes]:
    at = 0
    try:
        while data.startswith(b"\x1f\x8b", at):
            stream = zlib.decompressobj(31)
            while not stream.eof:
                if not (packed := data[at : at + _PACKED_CHUNK]):
                    raise InputError(f"{name}: the gzip data is cut off")
                yield stream.decompress(packed)
                at += len(packed) - len(stream.unused_data)
    except zlib.error as error:
        raise InputError(f"{name}: the gzip data is damaged ({error})") from None


def _wanted(member: str) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) and part != "." for part in member.split("/"))
    return member.lower().endswith(_SUFFIXES) and not hidden


def _folder(root: str, allowance: _Allowance) -> Iterator[File]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    top = "cluster-resources/" if os.path.basename(os.path.abspath(root)) == "cluster-resources" else ""
    for folder, below, names in os.walk(root, onerror=refuse):
        below[:] = sorted(name for name in below if not name.startswith("."))
        for path in (os.path.join(folder, name) for name in sorted(names)):
            member = os.path.relpath(path, root).replace(os.sep, "/")
            if _wanted(member) and os.path.isfile(path):
                yield File(path, top + member, partial(_read, path, path, allowance))


def _archive(name: str, data: bytes) -> Iterator[File]:
    import tarfile
    import zipfile

    allowance = _Allowance(name)
    damage = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)

    def read(member: str, size: int, opener: Callable[[], IO[bytes] | None]) -> bytes:
        try:
            stream = opener()
            content = stream.read(size) if stream else b""
        except damage as error:
            raise InputError(f"{name}: {member} is damaged or cut off ({error})") from None
        return _unpacked(content, f"{name}:{member}", allowance)

    members: list[tuple[str, int, Callable[[], IO[bytes] | None]]]
    try:
        if data[:2] == b"PK":
            packed = zipfile.ZipFile(io.BytesIO(data))
            entries = [entry for entry in _counted(packed.infolist(), name) if _wanted(entry.filename)]
            for entry in entries:
                # Python unpacks the other methods with no bound, whatever size the entry claims.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise InputError(f"{name}: {entry.filename} is not compressed with deflate; unpack it first")
            members = [(entry.filename, entry.file_size, partial(packed.open, entry)) for entry in entries]
        else:
            tar = tarfile.TarFile(fileobj=io.BytesIO(data))
            files = (entry for entry in _counted(tar, name) if entry.isfile() and _wanted(entry.name))
            members = [(entry.name, entry.size, partial(tar.extractfile, entry)) for entry in files]
    except damage as error:
        raise InputError(f"{name}: the archive is damaged or cut off ({error})") from None
    _Allowance(name).take(sum(size for _, size, _ in members))  # before any is unpacked
    for member, size, opener in sorted(members, key=lambda entry: entry[0]):
        yield File(f"{name}:{member}", member, partial(read, member, size, opener))

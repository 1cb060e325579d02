"""Finding the members of tar and zip archives, and writing compressed ones out as plain tars."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

from ..problems import DataError
from .binary import REPLACE, reading, require_plausible
from .members import Member

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".tgz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ARCHIVE_SUFFIXES = (".tar", ".zip", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_FAILURES = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error)
_ZIP_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the two fields that follow
_BLOCK_BYTES = 1 << 20


def is_compressed(path: Path) -> bool:
    """Return whether an archive's members must be written out before they can be read in place."""
    if path.suffix.lower() != ".zip":
        return path.suffix.lower() in _OPENERS
    with _opening(path) as stream, zipfile.ZipFile(stream) as archive:
        for each in archive.infolist():
            if each.flag_bits & 1:
                raise DataError("is encrypted", item=each.filename, fix="Unpack it.")
        return any(each.compress_type and each.file_size for each in archive.infolist())


def list_members(path: Path) -> dict[str, Member]:
    """Return the files in an uncompressed archive by name, without reading their content."""
    members: dict[str, Member] = {}
    with _opening(path) as stream:
        places = _zip_places if path.suffix.lower() == ".zip" else _tar_places
        for name, offset, size in places(stream):
            if (name := posixpath.normpath(name).lstrip("/")) in members:
                raise DataError("holds two files of this name", item=name, fix="Keep one of them.")
            members[name] = Member(str(path), offset, size)
    return {name: member for name, member in members.items() if "/." not in f"/{name}"}


def decompress(path: Path, tar: BinaryIO) -> None:
    """Write a compressed archive into `tar` as a plain one."""
    with _opening(path) as stream:
        stored = os.fstat(stream.fileno()).st_size
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(stream) as archive:
                files = [each for each in archive.infolist() if not each.is_dir()]
                write_tar(((f.filename, f.file_size, archive.open(f)) for f in files), tar, stored)
            return
        with _OPENERS[path.suffix.lower()](stream) as plain:
            while block := plain.read(_BLOCK_BYTES):
                require_plausible(tar.tell() + len(block), stored)
                tar.write(block)


def write_tar(files: Iterable[tuple[str, int, IO[bytes]]], tar: BinaryIO, stored: int) -> None:
    """Write files, each given by name, size and content, which came from `stored` bytes."""
    with tarfile.open(fileobj=tar, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, size, content in files:
            require_plausible(tar.tell() + size, stored)
            header = tarfile.TarInfo(name)
            header.size = size
            with content:
                archive.addfile(header, content)


@contextmanager
def _opening(path: Path) -> Iterator[BinaryIO]:
    with reading(path) as stream:
        try:
            yield stream
        except (*_FAILURES, EOFError, NotImplementedError) as error:  # a zip's unknown method
            raise DataError(f"is cut short or damaged ({error})", fix=REPLACE) from error


def _tar_places(stream: BinaryIO) -> Iterator[tuple[str, int, int]]:
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        named = {posixpath.normpath(each.name): each for each in archive}
        for each in archive:
            file = each
            if each.islnk() or each.issym():
                folder = posixpath.dirname(each.name) if each.issym() else ""
                file = named.get(posixpath.normpath(posixpath.join(folder, each.linkname)), each)
            if file.issparse() or file.issym() or file.islnk():
                problem = "is a sparse file, or a link to no file in the archive"
                raise DataError(problem, item=each.name, fix="Unpack the archive.")
            if file.isfile():
                yield each.name, file.offset_data, file.size
        stream.seek(archive.offset)  # tarfile takes a cut, or a bad header, for the end
    if not (rest := stream.read(_BLOCK_BYTES)) or rest.strip(b"\0"):
        raise tarfile.ReadError(f"no header and no end at byte {archive.offset}")


def _zip_places(stream: BinaryIO) -> Iterator[tuple[str, int, int]]:
    with zipfile.ZipFile(stream) as archive:
        for each in archive.infolist():
            if not each.is_dir():
                stream.seek(each.header_offset)
                lengths = _ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))
                yield each.filename, stream.tell() + sum(lengths), each.file_size

"""Files that may be packed: by gzip, bzip2 or xz, or alone in a zip file."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import shutil
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from mvml_jax.data.readers.limits import free_memory
from mvml_jax.errors import InputError, listed, unreadable

MAX_RATIO = 500
"""How many times its packed size a large file may unpack to. Only one that repeats itself comes near."""

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UNCHECKED_BYTES = 2**23
_ANY_RATIO_BYTES = 2**27
_BUFFER = 2**20
_BESIDE_DATA = ("readme", "license", "licence", "thumbs.db", "desktop.ini")


def is_packed(path: Path) -> bool:
    """Whether a file's name says that it is packed."""
    return path.suffix.lower() in (*_OPENERS, ".zip")


def uncompressed(path: Path) -> Path:
    """The name that a file has once it is unpacked. For a zip file, it is that of the file inside."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with unreadable(path, "a zip file"), zipfile.ZipFile(path) as archive:
            return path.with_name(PurePosixPath(_only_member(archive, path).filename).name)
    return path.with_suffix("") if is_packed(path) else path


def open_bytes(path: Path) -> IO[bytes]:
    """A file's content, unpacked as it is read. Reading raises InputError once that would exceed the limits."""
    return io.BufferedReader(_Unpacked(path), _BUFFER) if is_packed(path) else path.open("rb")


def reopener(path: Path) -> Callable[[], IO[bytes]]:
    """A function that opens a file's content for reading in any order. A packed file is unpacked once, in memory."""
    if not is_packed(path):
        return functools.partial(open_bytes, path)
    content = io.BytesIO()
    with open_bytes(path) as file:
        shutil.copyfileobj(file, content)
    return functools.partial(io.BytesIO, content.getvalue())


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """A file's text, with no byte-order mark and any line ending read as a newline."""
    name = "utf-8-sig" if (encoding or "utf8").lower().replace("-", "") == "utf8" else encoding
    try:
        with open_bytes(path) as raw, io.TextIOWrapper(raw, name) as file:
            yield file
    except UnicodeError:
        raise wrong_encoding(path, encoding) from None


def wrong_encoding(path: Path, encoding: str | None) -> InputError:
    """The error for bytes that are not text."""
    return InputError(
        f"{path} is not {encoding or 'UTF-8'} text. Name its encoding, such as --encoding=cp1252 or --encoding=utf-16."
    )


def _only_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    def is_data(member: zipfile.ZipInfo) -> bool:
        *folders, name = member.filename.lower().split("/")
        return bool(name) and "__macosx" not in folders and not name.startswith((".", *_BESIDE_DATA))

    members = list(filter(is_data, archive.infolist()))
    if len(members) != 1:
        names = listed((member.filename for member in members), 5) or "no data file"
        raise InputError(f"{path} holds {names}. Unpack it, and name the file to read.")
    return members[0]


class _Unpacked(io.RawIOBase):
    """An unpacking stream that foresees its whole size from the part read so far."""

    def __init__(self, path: Path) -> None:
        self._owned = contextlib.ExitStack()
        self._path, self._size, self._free = path, path.stat().st_size, 0
        self._packed = self._owned.enter_context(path.open("rb"))
        if path.suffix.lower() == ".zip":
            archive = self._owned.enter_context(zipfile.ZipFile(self._packed))
            member = _only_member(archive, path)
            self._check(member.file_size)
            self._stream = self._owned.enter_context(archive.open(member))
        else:
            self._stream = self._owned.enter_context(_OPENERS[path.suffix.lower()](self._packed))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            while self.read(_BUFFER):
                pass
            whence = io.SEEK_CUR
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        content = self._stream.read(min(len(buffer), _BUFFER))
        buffer[: len(content)] = content
        if (done := self._stream.tell()) > _UNCHECKED_BYTES:
            self._check(done * self._size / self._packed.tell())
        return len(content)

    def close(self) -> None:
        self._owned.close()
        super().close()

    def _check(self, whole: float) -> None:
        if whole <= _UNCHECKED_BYTES:
            return
        self._free = self._free or free_memory()
        if whole > min(self._free, max(MAX_RATIO * self._size, _ANY_RATIO_BYTES)):
            raise InputError(
                f"{self._path} would unpack to {whole / 1e9:,.2f} GB or more. The limits are the free memory, "
                f"{self._free / 1e9:,.2f} GB, and {MAX_RATIO:,} times its own size. Check the file, or unpack it first."
            )

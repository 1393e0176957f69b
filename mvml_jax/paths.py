"""The paths that users give: the home folder, links and URLs, and outputs that would destroy an input or a model."""

import contextlib
import json
import os
import re
import tempfile
import urllib.parse
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias, TypeGuard

from mvml_jax.errors import InputError

Name: TypeAlias = str | os.PathLike[str]

MODEL_RECORD = "model.json"
MODEL_KIND = "mvml_jax model"

# pathlib turns gs://bucket into gs:/bucket. A scheme of one letter is a Windows drive.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/(/)?")
_MOUNTS = {"gs": "gcsfuse BUCKET FOLDER", "s3": "s3fs BUCKET FOLDER", "az": "blobfuse2 mount FOLDER"}
_PLAIN = re.compile(r"(?:[A-Za-z]:)?[A-Za-z0-9_./-]*")
_LONGEST_NAME = 255


def local(name: Name) -> Path:
    """A user's path with `~` expanded. Links stay, so that the name still tells the format. A URL is refused."""
    text = os.fspath(name)
    if text in ("", "-") or "\0" in text:
        raise InputError(f"{text!r} is not a path. Name a file or a folder.")
    if (url := _URL.match(text)) and (url[2] or not os.path.isdir(f"{url[1]}:")):
        scheme, parts = url[1].lower(), urllib.parse.urlsplit(text)
        if scheme == "file" and parts.netloc in ("", "localhost"):
            return Path(urllib.parse.unquote(parts.path))
        remedy = f"Mount the bucket, as with `{_MOUNTS[scheme]}`" if scheme in _MOUNTS else "Download or mount it"
        raise InputError(f"{text} is a URL, and only local paths are used. {remedy}, and give the path there.")
    return Path(os.path.expanduser(text))


def resolved(name: Name) -> Path:
    """The absolute path of what a user's path names, with every link followed."""
    return Path(os.path.realpath(local(name)))


def output_file(name: Name, inputs: Iterable[object] = ()) -> Path:
    """The absolute path of a file to write, checked before any work. See `output_folder` for what is refused."""
    path = local(name).absolute()
    if path.is_dir() or os.fspath(name).endswith(("/", os.sep)):
        raise InputError(f"{name} is a folder. Name a file to write.")
    if is_stream(path):
        return path
    real = _checked(name, inputs)
    if real.exists() and real.suffix in (".json", ".jsonl", ".npz") and any(map(_is_job, real.parents)):
        raise InputError(f"{name} is a record of the job in its folder. Name another file to write.")
    return path


def output_folder(name: Name, inputs: Iterable[object] = ()) -> Path:
    """The resolved path of a folder to write.

    It is refused if it cannot be written, lies inside a saved model, or is or lies inside one of `inputs`.
    Inputs that name nothing on the disk are skipped, so an option that may be columns or a file can be passed.
    """
    if resolved(name).is_file():
        raise InputError(f"{name} is a file. Name a folder to write.")
    return _checked(name, inputs)


def is_stream(path: Path) -> bool:
    """Whether a path is a pipe or a device, which is written as it is and never replaced."""
    return str(path) == "/dev/stdout" or (path.exists() and not (path.is_file() or path.is_dir()))


def is_model(folder: Path) -> bool:
    """Whether a folder holds a saved model, even a damaged one."""
    try:
        with (folder / MODEL_RECORD).open("rb") as file:
            if json.dumps(MODEL_KIND).encode() in file.read(2**16):
                return True
        return any(folder.glob("arrays-" + "[0-9a-f]" * 16 + "*"))
    except OSError:
        return False


def beside(path: Path, ending: str) -> Path:
    """`path` with `ending` added to its name, which is shortened if the system would refuse it."""
    name = os.fsencode(path.name)
    if len(name) + len(ending) > _LONGEST_NAME:
        return path.with_name(f"{path.name[:50]}-{zlib.crc32(name):08x}{ending}")
    return path.with_name(path.name + ending)


@contextlib.contextmanager
def plainly_named(path: Path) -> Iterator[Path]:
    """An absolute name for a file or folder, for libraries that read `[`, `*` or `\\` as patterns or need UTF-8.

    Where the path has such characters this is a temporary link, which has the path's suffixes if they are plain.
    """
    path = path.absolute()
    if _PLAIN.fullmatch(path.as_posix()):
        yield path
        return
    usual = Path(tempfile.gettempdir())
    with tempfile.TemporaryDirectory(dir=usual if _PLAIN.fullmatch(usual.as_posix()) else "/tmp") as links:
        link = Path(links, "link" + "".join(filter(_PLAIN.fullmatch, path.suffixes[-2:])))
        link.symlink_to(path, target_is_directory=path.is_dir())
        yield link


def _is_job(folder: Path) -> bool:
    return os.path.isfile(folder / "job.json")


def _exists(value: object) -> TypeGuard[Name]:
    try:
        return isinstance(value, str | os.PathLike) and os.path.exists(local(value))
    except InputError:
        return False


def _checked(name: Name, inputs: Iterable[object]) -> Path:
    path = resolved(name)
    existing = [place for place in (path, *path.parents) if place.exists()]
    for source in filter(_exists, inputs):
        for place in filter(local(source).samefile, existing):
            where = "is one of the input files" if place == path else f"lies inside the input {source}"
            raise InputError(f"{name} {where}. Name another place to write.")
    for place in filter(is_model, path.parents):
        raise InputError(f"{name} lies inside the model {place}. Name a place outside it.")
    if existing[0] != path and not existing[0].is_dir():
        raise InputError(f"{name} cannot be made, as {existing[0]} is a file. Name another place to write.")
    if not os.access(existing[0], os.W_OK):
        raise InputError(f"{existing[0]} is read-only. Change its permissions, or name another place to write.")
    return path

"""Writing files so that a reader sees the old content or the new, never a part."""

import contextlib
import errno
import json
import os
import platform
import re
import secrets
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mvml_jax.errors import InputError

SCRATCH = re.compile(r"\.mvml-([0-9a-f]{8})-(\d+)-[0-9a-f]{8}\.partial")
"""The name of a file that is being written: its host, its process and a random part."""

_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_ABANDONED_SECONDS = 24 * 3600
# What bucket mounts answer to a call that they lack, and what a file mounted into a container answers to a rename.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EINVAL, errno.EPERM, errno.EXDEV, errno.EBUSY)


@contextlib.contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` once it is whole and on the disk.

    It gets the owner and permissions of the file that it replaces, or of `like`. On a mount that cannot rename,
    it is copied into place: a bucket shows an object only once it is closed.
    """
    remove_abandoned(path.parent)
    like = like or path
    scratch = path.with_name(f".mvml-{_HOST}-{os.getpid()}-{secrets.token_hex(4)}.partial")
    mode = 0o600 if like.exists() else 0o666
    try:
        with open(scratch, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            with _if_supported():
                os.fsync(file.fileno())
        _copy_access(like, scratch)
        with _if_supported():
            scratch.replace(path)
            return
        shutil.copyfile(scratch, path)
        _copy_access(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Delete what killed writers left in a folder: at once if they ran on this host, and otherwise after a day."""
    with contextlib.suppress(OSError):
        for found in filter(None, map(SCRATCH.fullmatch, os.listdir(folder))):
            import psutil

            dead = found[1] == _HOST and not psutil.pid_exists(int(found[2]))
            with contextlib.suppress(OSError):
                if dead or time.time() - (folder / found[0]).stat().st_mtime > _ABANDONED_SECONDS:
                    (folder / found[0]).unlink()


@contextlib.contextmanager
def locked(folder: Path, shared: bool = False) -> Iterator[None]:
    """Wait for a folder, and hold it against other writers, where the mount has locks. No file is left behind."""
    with contextlib.ExitStack() as exits:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                exits.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def write_json(path: Path, value: Any) -> None:
    """Replace `path` with `value` as JSON."""
    with replacing(path) as file:
        file.write(json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """One of our JSON records, refused if it is not ours or if a later release wrote it."""
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format_version"])
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} was not written by mvml_jax, or is damaged. Give another folder.") from None
    if version > newest:
        raise InputError(f"{path} has format {version}, and this release reads up to {newest}. Upgrade mvml_jax.")
    return record


def _copy_access(source: Path, target: Path) -> None:
    """Copy the group, the owner, the mode and any access list, as far as this user and this mount may."""
    if not source.exists():
        return
    old = source.stat()
    for owner in (-1, old.st_uid) if sys.platform != "win32" else ():
        with _if_supported():
            os.chown(target, owner, old.st_gid)
    with _if_supported():
        shutil.copystat(source, target)
        os.utime(target)


@contextlib.contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise

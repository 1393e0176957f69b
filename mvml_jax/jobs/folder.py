"""A job's folder: its lock, and the identity that keeps another job out of it."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax

from mvml_jax import files
from mvml_jax.errors import InputError
from mvml_jax.jobs import hosts

FORMAT_VERSION = 2
RECORD = "job.json"
_LOCK = ".lock"


def stored_identity(folder: Path) -> dict[str, Any] | None:
    """The identity of the job that the folder holds, or None if it holds none."""
    record = folder / RECORD
    # A kill leaves an empty file on a mount where files are copied into place.
    if not record.is_file() or not record.stat().st_size:
        return None
    return dict(files.read_versioned(record, FORMAT_VERSION).get("identity", {}))


@contextlib.contextmanager
def claimed(folder: Path, identity: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, empty, or has this identity. With several hosts, the first holds it for all.

    `defaults` stand in for names that one of the two identities lacks, as options are added over time.
    """
    with contextlib.ExitStack() as exits:
        held = False
        try:
            if jax.process_index() == 0:
                exits.enter_context(_locked(folder))
                _identify(folder, identity, defaults)
            held = True
        finally:
            held = hosts.all_agree(held)
        if not held:
            raise InputError(f"The first host could not use {folder}; its message says why.")
        if not (folder / RECORD).exists():
            raise InputError(f"{folder} is not the first host's folder. Give one that all hosts share.")
        yield


def own_file(folder: Path, stem: str, suffix: str) -> Path:
    """A file that only this host writes."""
    return folder / f"{stem}{f'.{jax.process_index()}' if jax.process_index() else ''}{suffix}"


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if folder.is_file() or (not (folder / RECORD).exists() and any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} already holds other files. Give a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    # A mount that has no locks is used without one: a file that stood in for the lock would outlive a kill.
    with contextlib.ExitStack() as exits:
        with contextlib.suppress(OSError, NotImplementedError):
            try:
                exits.enter_context(filelock.FileLock(folder / _LOCK, timeout=0, fallback_to_soft=False))
            except filelock.Timeout:
                raise InputError(f"Another job is writing to {folder}. Wait for it, or give another folder.") from None
        yield


def _identify(folder: Path, identity: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    identity, defaults = json.loads(json.dumps([dict(identity), dict(defaults)], default=repr))
    stored = stored_identity(folder)
    if stored is None:
        files.write_json(folder / RECORD, {"format_version": FORMAT_VERSION, "identity": identity})
        return
    before, now = defaults | stored, defaults | identity
    changes = [
        f"{name} was {before.get(name)} and is now {now.get(name)}"
        for name in sorted(before | now)
        if before.get(name) != now.get(name)
    ]
    if changes:
        raise InputError(f"{folder} holds another job: {'; '.join(changes)}. Give another, or delete it.")

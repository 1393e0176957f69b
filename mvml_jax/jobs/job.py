"""A job: one folder with its lock, its identity, its checkpoints and its log, and the signals that stop it."""

import contextlib
import contextvars
import json
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import filelock
import jax
import numpy as np
from jax.experimental import multihost_utils

from mvml_jax import files
from mvml_jax.data.splits import Run
from mvml_jax.errors import InputError, Interrupted
from mvml_jax.jobs.checkpoints import Checkpoints
from mvml_jax.jobs.progress import Progress

FORMAT_VERSION = 1
_LOCK = ".lock"
_CURRENT: contextvars.ContextVar["Job | None"] = contextvars.ContextVar("job", default=None)


class Job:
    """Inside `with Job(...)`, every network that trains shows progress, checkpoints and resumes.

    Args:
        folder: Where to keep the work. It must be empty, or hold a job with the same identity.
            With None, nothing is written.
        identity: What must not change between starts, as JSON values.
        checkpoint_seconds: The time between checkpoints. By default five minutes, or more if saving is slow.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        identity: Mapping[str, Any] | None = None,
        checkpoint_seconds: float | None = None,
    ) -> None:
        self.folder = None if folder is None else Path(folder).resolve()
        self.identity = json.loads(json.dumps(dict(identity or {})))
        self.checkpoints = Checkpoints(self.folder and self.folder / "checkpoints", checkpoint_seconds)
        self.progress = Progress()
        self.lanes = ThreadPoolExecutor(os.cpu_count())
        self.stopping, self._deferring, self._began = False, 0, time.monotonic()
        self._exits = contextlib.ExitStack()
        self._log: Any = None

    @staticmethod
    def current() -> "Job":
        """The job that is open, or one that keeps nothing."""
        return _CURRENT.get() or Job()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as exits:
            if self.folder is not None:
                self._open(self.folder, exits)
            exits.callback(_CURRENT.reset, _CURRENT.set(self))
            exits.callback(self.progress.close)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        # After an error, groups that are still training save themselves and end, before the lock goes.
        self.stopping = True
        self.lanes.shutdown()
        self._exits.close()

    def _open(self, folder: Path, exits: contextlib.ExitStack) -> None:
        claimed = False
        try:
            if jax.process_index() == 0:
                self._claim(folder, exits)
            claimed = True
        finally:
            if jax.process_count() > 1:
                claimed = bool(multihost_utils.broadcast_one_to_all(np.int32(claimed)))
        if not claimed:
            raise InputError(f"The first host could not use {folder}; its message says why.")
        if not (folder / "job.json").exists():
            raise InputError(f"{folder} is not the first host's folder. Give one that all hosts share.")
        self._log = exits.enter_context(self._own("log", ".jsonl").open("ab", buffering=0))
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                exits.callback(signal.signal, number, signal.signal(number, self._on_signal) or signal.SIG_DFL)

    def _claim(self, folder: Path, exits: contextlib.ExitStack) -> None:
        record = folder / "job.json"
        if folder.is_file() or (not record.exists() and any(folder.glob("[!.]*"))):
            raise InputError(f"{folder} already holds other files. Give a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            exits.enter_context(filelock.FileLock(folder / _LOCK, timeout=0))
        except filelock.Timeout:
            raise InputError(f"Another job is writing to {folder}. Wait for it, or give another folder.") from None
        if not record.exists():
            files.write_json(record, {"format_version": FORMAT_VERSION, "identity": self.identity})
        stored = files.read_versioned(record, FORMAT_VERSION).get("identity", {})
        changes = [
            f"{name} was {stored.get(name)} and is now {self.identity.get(name)}"
            for name in sorted(stored | self.identity)
            if stored.get(name) != self.identity.get(name)
        ]
        if changes:
            raise InputError(f"{folder} holds another job: {'; '.join(changes)}. Give another, or delete it.")

    def _own(self, stem: str, suffix: str) -> Path:
        """A file that only this host writes."""
        assert self.folder is not None
        return self.folder / f"{stem}{f'.{jax.process_index()}' if jax.process_index() else ''}{suffix}"

    def _on_signal(self, *_: object) -> None:
        # Schedulers may signal a process twice, so a repeat must not cut the save short.
        repeated, self.stopping = self.stopping, True
        if not self._deferring and not repeated:
            raise Interrupted

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Signals only set `stopping` here. Elsewhere they stop the job at once, which every write survives."""
        self._deferring += 1
        try:
            yield
        finally:
            self._deferring -= 1
        if self.stopping:
            raise Interrupted

    def log(self, method: str, run: Run, record: Mapping[str, float]) -> None:
        """Add an epoch to the log. The run's result keeps the curve too, so a full disk may drop the line."""
        if self._log is not None:
            line = {"method": method, "setting": dict(run.setting), "split": run.split.index, "seed": run.seed}
            with contextlib.suppress(OSError):
                self._log.write(
                    json.dumps({**line, **record, "seconds": time.monotonic() - self._began}).encode() + b"\n"
                )

    def report(self, run: Run, stage: str, share: float) -> None:
        """Show how far a run has come."""
        self.progress.partly(f"{run.split.index} {run.seed}", share)

    def remember(self, name: str, value: Any) -> Any:
        """The value first given under this name in this folder."""
        if self.folder is None:
            return value
        path = self._own("sizes", ".json")
        known = json.loads(path.read_bytes()) if path.exists() else {}
        if name not in known:
            files.write_json(path, known | {name: value})
        return known.get(name, value)

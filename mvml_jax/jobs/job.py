"""A job: the parts that a long piece of work needs, opened and closed together. A Run carries it."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any, Self

import jax

from mvml_jax import files, paths
from mvml_jax.data.splits import Run
from mvml_jax.jobs import compile_cache, runtime
from mvml_jax.jobs.checkpoints import Checkpoints
from mvml_jax.jobs.folder import claimed, own_file
from mvml_jax.jobs.log import EpochLog
from mvml_jax.jobs.progress import Progress
from mvml_jax.jobs.signals import Signals


class Job:
    """Inside `with Job(...) as job`, a Run that carries `job` shows progress, and a network checkpoints and resumes.

    Entering it checks that JAX sees any GPU that was granted, and turns on the compile cache until it ends.

    Args:
        folder: Where to keep the work. It must be empty, or hold a job with the same identity.
            With None, nothing is written.
        identity: What must not change between starts, as JSON values.
        checkpoint_seconds: The time between checkpoints. By default five minutes, or more if saving is slow.
        defaults: The values of names that were not yet part of the identity when the folder was made.
        together: Whether the hosts that have joined all train each network run together. Only the first then writes.
    """

    def __init__(
        self,
        folder: paths.Name | None = None,
        identity: Mapping[str, Any] | None = None,
        checkpoint_seconds: float | None = None,
        defaults: Mapping[str, Any] | None = None,
        together: bool = False,
    ) -> None:
        self.folder = None if folder is None else paths.output_folder(folder)
        self.identity, self.defaults = identity or {}, defaults or {}
        self.together = together and jax.process_count() > 1
        self.writes = not self.together or jax.process_index() == 0
        self.checkpoints = Checkpoints(self.folder and self.folder / "checkpoints", checkpoint_seconds, self.writes)
        self.progress, self.signals = Progress(), Signals()
        self._log: EpochLog | None = None
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> Self:
        runtime.refuse_unseen_gpu()
        with contextlib.ExitStack() as exits:
            exits.enter_context(compile_cache.in_use())
            if self.folder is not None:
                exits.enter_context(claimed(self.folder, self.identity, self.defaults))
                exits.enter_context(self.signals.handled())
            if self.folder is not None and self.writes:
                self._log = exits.enter_context(contextlib.closing(EpochLog(own_file(self.folder, "log", ".jsonl"))))
            exits.callback(self.progress.close)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def log(self, method: str, run: Run, record: Mapping[str, float]) -> None:
        """Add an epoch to the log."""
        if self._log is not None:
            self._log.add(method, run, record)

    def report(self, run: Run, stage: str, share: float) -> None:
        """Show the stage that a run has reached."""
        self.progress.stage(run, stage, share)

    def remember(self, name: str, value: Any) -> Any:
        """The value first given under this name in this folder."""
        if self.folder is None:
            return value
        path, known = own_file(self.folder, "sizes", ".json"), {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            known = json.loads(path.read_bytes())
        if name not in known:
            files.write_json(path, known | {name: value})
        return known.get(name, value)

"""Orbax checkpoints, one for each run, so that any grouping and any count of devices can resume them."""

import contextlib
import copy
import functools
import re
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
from flax import serialization

from mvml_jax import paths
from mvml_jax.jobs.progress import Progress

# The default interval grows until saving takes this share of a job's time at most.
_LARGEST_SHARE = 0.04
DEFAULT_SECONDS = 300.0
_WHOLE = "commit_success.txt"


class History(NamedTuple):
    """A run's figures so far: those of each finished epoch, and of each finished chunk of the epoch under way."""

    curve: list[dict[str, float]]
    chunks: list[dict[str, float]]


class Checkpoints:
    """`folder/RUN/EPOCHS[.CHUNKS]/`, written in the background. An older one goes only when a newer one is whole.

    A file that is written last marks a whole one, as bucket mounts cannot rename a folder in one step.
    With no folder, nothing is saved. Unless it `writes`, it only reads what another host saves.
    """

    def __init__(self, folder: Path | None, seconds: float | None = None, writes: bool = True) -> None:
        self.folder, self.seconds, self.writes = folder, seconds, writes and folder is not None
        self.writer = ThreadPoolExecutor(1)

    def saver(self, names: Sequence[str]) -> "Saver":
        """What saves the runs of one group."""
        return Saver(self, names)

    def names(self) -> set[str]:
        """The runs that have a checkpoint."""
        return {path.parts[-3] for path in self.folder.glob(f"*/*/{_WHOLE}")} if self.folder else set()

    def restore(self, name: str, like: Any) -> tuple[Any, History] | None:
        """The run's newest state that can be read, in the structure of `like`, and its history."""
        import orbax.checkpoint as ocp

        wanted = ocp.args.StandardRestore(serialization.to_state_dict(like))
        for path in reversed(self._saved(name)):
            try:
                with paths.plainly_named(path) as plain:
                    state = serialization.from_state_dict(like, self._checkpointer.restore(plain, wanted))
                    figures = self._checkpointer.metadata(plain).custom_metadata
                    return state, History(figures["curve"], figures.get("chunks", []))
            except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
                Progress.say(f"The checkpoint {path} cannot be read, so its epochs are repeated: {str(error)[:200]}")
        return None

    def discard(self, name: str) -> None:
        """Remove a finished run's checkpoints."""
        if self.folder is not None and self.writes:
            for path in self._saved(name):
                _remove(path)
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def _saved(self, name: str) -> list[Path]:
        """Whole checkpoints, oldest first."""
        whole = [] if self.folder is None else [mark.parent for mark in (self.folder / name).glob(f"*/{_WHOLE}")]
        numbered = (path for path in whole if re.fullmatch(r"\d+(\.\d+)?", path.name))
        return sorted(numbered, key=lambda path: [*map(int, path.name.split("."))])

    def write(self, names: Sequence[str], states: Sequence[Any], histories: Sequence[History]) -> None:
        """Save each named run's state, which is on the host, and its history."""
        import orbax.checkpoint as ocp

        assert self.folder is not None
        for name, state, history in zip(names, states, histories, strict=True):
            path = self.folder / name / f"{len(history.curve)}.{len(history.chunks)}".removesuffix(".0")
            if (path / _WHOLE).exists() or not any(history):
                continue
            arrays, stale = ocp.args.StandardSave(serialization.to_state_dict(state)), [path]
            try:
                _remove(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                with paths.plainly_named(path.parent) as plain:
                    self._checkpointer.save(plain / path.name, arrays, custom_metadata=history._asdict())
                stale = [other for other in path.parent.iterdir() if other != path]
            except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
                Progress.say(f"Could not save a checkpoint, so the last good one stands: {str(error)[:200]}")
            for other in stale:
                _remove(other)

    @functools.cached_property
    def _checkpointer(self) -> Any:
        import orbax.checkpoint as ocp

        # Each host saves its own runs, and waits for no other.
        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(me, active_processes={me}, barrier_sync_key_prefix=f"host{me}")
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
        in_place = ocp.path.atomicity.CommitFileTemporaryPath
        return ocp.Checkpointer(handler, multiprocessing_options=alone, temporary_path_class=in_place)


class Saver:
    """Saves one group by elapsed time, one save at a time."""

    def __init__(self, checkpoints: Checkpoints, names: Sequence[str]) -> None:
        self.checkpoints, self.names, self.active = checkpoints, names, checkpoints.writes
        self.last, self.cost = time.monotonic(), 0.0
        self.pending: Future[None] | None = None

    def due(self) -> bool:
        """Whether the interval has passed since the last save ended."""
        if not self.active or (self.pending is not None and not self.pending.done()):
            return False
        seconds = self.checkpoints.seconds
        seconds = max(DEFAULT_SECONDS, self.cost / _LARGEST_SHARE) if seconds is None else seconds
        return time.monotonic() - self.last >= seconds

    def save(self, states: Sequence[Any], histories: Sequence[History]) -> None:
        """Start a save in the background."""
        self.wait()
        self.pending = self.checkpoints.writer.submit(self._write, states, copy.deepcopy(histories))

    def wait(self) -> None:
        if self.pending is not None:
            self.pending.result()

    def _write(self, states: Sequence[Any], histories: Sequence[History]) -> None:
        began = time.monotonic()
        self.checkpoints.write(self.names, states, histories)
        self.last = time.monotonic()
        self.cost = self.last - began


def _remove(path: Path) -> None:
    """The mark goes first, so that a kill cannot leave half a checkpoint that passes for whole."""
    with contextlib.suppress(OSError):
        (path / _WHOLE).unlink()
    shutil.rmtree(path, ignore_errors=True)

"""log.jsonl: a line for each epoch of each run, as it happens."""

import contextlib
import json
import time
from collections.abc import Mapping
from pathlib import Path

from mvml_jax.data.splits import Run


class EpochLog:
    """A run's result keeps its curve too, so a full disk, or a mount that cannot append, may drop lines."""

    def __init__(self, path: Path) -> None:
        self.began, self.file = time.monotonic(), None
        with contextlib.suppress(OSError):
            self.file = path.open("ab", buffering=0)

    def add(self, method: str, run: Run, figures: Mapping[str, float]) -> None:
        line = {"method": method, "setting": dict(run.setting), "split": run.split.index, "seed": run.seed, **figures}
        if self.file:
            with contextlib.suppress(OSError):
                self.file.write(json.dumps(line | {"seconds": time.monotonic() - self.began}).encode() + b"\n")

    def close(self) -> None:
        if self.file:
            with contextlib.suppress(OSError):
                self.file.close()

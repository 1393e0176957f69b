"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Hashable

from tqdm import tqdm

from mvml_jax.data.splits import Run

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BETWEEN_TICKS = 1.0


class Progress:
    """Counts runs, finished and in part. It is silent until `begin`, and its clock ticks through long steps."""

    def __init__(self) -> None:
        self.label = ""
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._bar: tqdm | None = None
        self._shares: dict[Hashable, float] = {}
        self._stage, self._total, self._done = "", 0, 0
        self._began = self._last_line = time.monotonic()

    def begin(self, total: int, label: str = "") -> None:
        """Start showing the progress of `total` runs."""
        self.close()
        self.label, self._total, self._closed = label, total, threading.Event()
        self._began = self._last_line = time.monotonic()
        if total and sys.stderr.isatty():
            self._bar = tqdm(total=total, bar_format=self._format("{bar}"), leave=False, smoothing=0, miniters=0)
        if total:
            threading.Thread(target=self._tick, args=[self._closed], daemon=True).start()

    def stage(self, run: Run, name: str, share: float) -> None:
        """A method's own account: this stage has begun, with this share of the run done."""
        with self._lock:
            self._stage = name
            self._advance(run, share, at_once=True)

    def epoch(self, run: Run, share: float) -> None:
        """The loop's account. Within a stage, the network is only a part of some other run, and does not count."""
        with self._lock:
            if not self._stage:
                self._advance(run, share)

    def finish(self, run: Run) -> None:
        """Count a run as finished."""
        with self._lock:
            self._shares.pop(_key(run), None)
            self._stage, self._done = "", self._done + 1
            self._show()

    def close(self) -> None:
        """Take the bar away. It waits for no lock, as a signal may have cut a drawing short."""
        self._closed.set()
        bar, self._bar, self._total = self._bar, None, 0
        self._shares, self._stage, self._done = {}, "", 0
        if bar is not None:
            bar.close()

    @staticmethod
    def say(message: str) -> None:
        """Print a line above the bar."""
        tqdm.write(message, file=sys.stderr)
        sys.stderr.flush()

    def _advance(self, run: Run, share: float, at_once: bool = False) -> None:
        self._shares[_key(run)] = max(min(share, 1), self._shares.get(_key(run), 0))
        self._show(at_once)

    def _tick(self, closed: threading.Event) -> None:
        while not closed.wait(_SECONDS_BETWEEN_TICKS):
            with self._lock:
                self._show(at_once=True)

    def _show(self, at_once: bool = False) -> None:
        reached, now = min(self._done + sum(self._shares.values()), self._total), time.monotonic()
        prefix = "".join(f"{name}: " for name in (self.label, self._stage) if name)
        if (bar := self._bar) is not None:
            bar.desc = prefix
            if not bar.update(reached - bar.n) and at_once:
                bar.refresh()
        elif self._total and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line, plain = now, self._format("")
            self.say(tqdm.format_meter(reached, self._total, now - self._began, prefix=prefix, bar_format=plain))

    def _format(self, bar: str) -> str:
        runs = "{n:.1f} of {total} runs, " if self._total > 1 else ""
        return "{desc}{percentage:3.0f}% " + bar + runs + "{elapsed} spent, {remaining} left"


def _key(run: Run) -> Hashable:
    return run.split.index, run.seed, repr(run.setting)

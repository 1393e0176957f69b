"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import threading
import time

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30
_FORMAT = "{desc}{percentage:3.0f}% {bar}{n:.1f} of {total} runs, {elapsed} spent, {remaining} left"


class Progress:
    """Counts runs, finished and in part. It is silent until `begin`."""

    def __init__(self) -> None:
        self.bar: tqdm | None = None
        self.lock = threading.Lock()
        self.shares: dict[str, float] = {}
        self.label, self.total, self.done = "", 0, 0
        self.began = self.last_line = time.monotonic()

    def begin(self, total: int) -> None:
        """Start showing the progress of `total` runs."""
        self.close()
        self.total, self.done = total, 0
        self.began = self.last_line = time.monotonic()
        if total and sys.stderr.isatty():
            self.bar = tqdm(total=total, bar_format=_FORMAT, leave=False, smoothing=0, miniters=0)

    def partly(self, run: str, share: float) -> None:
        """Report how far a run that is not yet counted has come. 0 forgets it."""
        with self.lock:
            self.shares = {name: value for name, value in (self.shares | {run: share}).items() if value}
            self._show()

    def _show(self) -> None:
        reached, now = min(self.done + sum(self.shares.values()), self.total), time.monotonic()
        if self.bar is not None:
            self.bar.desc = self.label and f"{self.label}: "
            self.bar.update(reached - self.bar.n)
        elif self.total and now - self.last_line >= _SECONDS_BETWEEN_LINES:
            self.last_line, plain = now, _FORMAT.replace("{bar}", "")
            prefix = self.label and f"{self.label}: "
            self.say(tqdm.format_meter(reached, self.total, now - self.began, prefix=prefix, bar_format=plain))

    def finish_one(self) -> None:
        """Count one more run as finished."""
        self.done += 1
        self.partly("", 0)

    def close(self) -> None:
        """Take the bar away."""
        if self.bar is not None:
            self.bar.close()
        self.bar, self.total = None, 0

    @staticmethod
    def say(message: str) -> None:
        """Print a line above the bar."""
        tqdm.write(message, file=sys.stderr)
        sys.stderr.flush()

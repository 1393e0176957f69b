"""The signals that stop a job: at once, or after the steps in hand where there is work to save."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from mvml_jax.errors import Interrupted


class Signals:
    """`stopping` says that SIGTERM or SIGINT has come."""

    def __init__(self) -> None:
        self.stopping = False
        self._deferring = 0

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        """Take the two signals over. Only the main thread can, so in others this does nothing."""
        with contextlib.ExitStack() as exits:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGTERM, signal.SIGINT):
                    exits.callback(signal.signal, number, signal.signal(number, self._receive) or signal.SIG_DFL)
            yield

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Signals only set `stopping` here. Elsewhere they stop the job at once, which every write survives."""
        self._deferring += 1
        try:
            yield
        finally:
            self._deferring -= 1
        if self.stopping:
            raise Interrupted

    def _receive(self, *_: object) -> None:
        # Schedulers may signal a process twice, so a repeat must not cut the save short.
        repeated, self.stopping = self.stopping, True
        if not self._deferring and not repeated:
            raise Interrupted

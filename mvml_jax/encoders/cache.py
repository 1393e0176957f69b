"""Embeddings kept on disk by model and content, so that each is computed once."""

import contextlib
import hashlib
import os
import sqlite3
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import platformdirs

_KEYS_PER_QUERY = 500


class Cache:
    """One SQLite file for a model. Processes may share it, and if it cannot be used the work goes on without."""

    def __init__(self, model: str) -> None:
        folder = os.environ.get("MVML_EMBEDDINGS_DIR") or platformdirs.user_cache_path("mvml_jax") / "embeddings"
        self.path = Path(folder).expanduser() / f"{hashlib.sha256(model.encode()).hexdigest()[:24]}.sqlite"
        self.usable = True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """The vectors that it has of these."""
        found: dict[bytes, np.ndarray] = {}
        with self._tolerantly(), self._opened() as store:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(some))})"
                found |= {key: np.frombuffer(vector, "<f4") for key, vector in store.execute(query, some)}
        return found

    def write(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        """Add vectors, all or none."""
        if self.usable:
            with self._tolerantly(), self._opened() as store:
                rows = [(key, vector.astype("<f4").tobytes()) for key, vector in vectors.items()]
                store.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        # An embedding tells much of its text, so other users may not read it.
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self.path, timeout=30)) as store, store:
            store.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            yield store

    @contextlib.contextmanager
    def _tolerantly(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self.usable = False
            print(
                f"Embeddings are not cached, as {self.path} cannot be used: {error}. "
                "Delete it, or name another folder in MVML_EMBEDDINGS_DIR.",
                file=sys.stderr,
            )

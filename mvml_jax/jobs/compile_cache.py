"""JAX's cache of compiled programs on disk, turned on for the length of some work."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 2**31
_FOLDER, _LIMIT = "jax_compilation_cache_dir", "jax_compilation_cache_max_size"

# JAX's configuration belongs to the process, so the last user to leave, in any thread, restores it.
_lock = threading.Lock()
_users = 0
_before: dict[str, Any] = {}


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Cache compiled programs in this block, and leave JAX's configuration as it was. The user's own options win."""
    global _users, _before
    with _lock:
        if not _users:
            _before = _update(_our_options())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _update(_before)


def _our_options() -> dict[str, Any]:
    given = jax.config.values
    folder = given[_FOLDER] or str(platformdirs.user_cache_path("mvml_jax") / "compiled")
    # Each option with JAX's own default and ours. Our programs are many, and most compile in under a second.
    defaults = {_LIMIT: (-1, _MOST_BYTES), "jax_persistent_cache_min_compile_time_secs": (1, 0)}
    options = {_FOLDER: folder} | {
        name: ours
        for name, (usual, ours) in defaults.items()
        if given[name] == usual and name.upper() not in os.environ
    }
    if "://" in folder:  # A limit needs a lock, which JAX can only take on a file system.
        options.pop(_LIMIT, None)
        return options
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        if options.get(_LIMIT, given[_LIMIT]) > 0:
            _mend(Path(folder))
    except OSError:
        return {}
    return options if os.access(folder, os.W_OK) else {}


def _update(options: dict[str, Any]) -> dict[str, Any]:
    """Set options, and return their earlier values."""
    before = {name: jax.config.values[name] for name in options}
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
    return before


def _mend(folder: Path) -> None:
    """Give each entry its time of last use: with one missing, as after a kill, JAX stores nothing more."""
    names = set(os.listdir(folder))
    for name in names:
        stamp = f"{name.removesuffix('-cache')}-atime"
        if name.endswith("-cache") and stamp not in names:
            with contextlib.suppress(FileNotFoundError):
                if (status := (folder / name).stat()).st_size:
                    (folder / stamp).write_bytes(status.st_mtime_ns.to_bytes(8, "little"))
                else:
                    (folder / name).unlink()

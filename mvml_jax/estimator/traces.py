"""Predicting from a trace kept on disk. JAX's cache spares the compiling, but tracing takes longer than a few rows."""

import contextlib
import functools
import hashlib
from pathlib import Path
from typing import Any

import flax
import jax
import numpy as np

import mvml_jax
from mvml_jax import files
from mvml_jax.data.batch import Batch
from mvml_jax.jobs import runtime
from mvml_jax.models.base import Method, static

_MOST_TRACES = 256
_FEW_ROWS = 2048


def remembered(method: Method, rows: int = 1) -> Method:
    """A method that predicts as this built-in one does, from the traces in the compile cache that is in use.

    For few `rows` in all, compiling well would take longer than predicting.
    """
    cache = jax.config.values["jax_compilation_cache_dir"]
    usable = cache and "://" not in cache and jax.config.values["jax_enable_compilation_cache"]
    if not (usable and method.pure and jax.default_backend() == "cpu"):
        return method
    return _Remembered(method, Path(cache, "traces"), {}, "least" if rows <= _FEW_ROWS else "full")


class _Remembered(Method):
    method: Any = None
    folder: Any = static(None)
    programs: Any = static(None)
    effort: Any = static(None)

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return bool(self.method.takes_sparse)

    def predict(self, state: Any, batch: Batch) -> Any:
        leaves, structure = jax.tree.flatten((state, batch))
        # A state may hold sizes, such as a network's widths, which shape the program.
        count = len(jax.tree.leaves(state))
        sizes = {at: np.asarray(leaf) for at, leaf in enumerate(leaves[:count]) if _is_size(leaf)}
        arrays = [leaf for at, leaf in enumerate(leaves) if at not in sizes]

        def flat(*arrays: Any) -> Any:
            given = iter(arrays)
            leaves = [sizes[at] if at in sizes else next(given) for at in range(len(arrays) + len(sizes))]
            return self.method.predict(*jax.tree.unflatten(structure, leaves))

        key = repr((self.method, structure, sizes, [*map(jax.typeof, arrays)], _surroundings()))
        if key not in self.programs:
            traced = _traced(self.folder / hashlib.sha256(key.encode()).hexdigest(), flat, arrays)
            self.programs[key] = runtime.jit(traced.call, self.effort)
        return self.programs[key](*arrays)


def _is_size(leaf: Any) -> bool:
    return jax.typeof(leaf).dtype.kind == "i" and np.size(leaf) <= 2


def _traced(file: Path, function: Any, arrays: list[Any]) -> jax.export.Exported:
    """The trace in a file, after its checksum. If that is absent or damaged, a new one, which takes its place."""
    with contextlib.suppress(OSError):
        stored = file.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return jax.export.deserialize(bytearray(stored[32:]))
    traced = jax.export.export(jax.jit(function))(*arrays)
    with contextlib.suppress(OSError):
        file.parent.mkdir(exist_ok=True)
        for old in sorted(file.parent.iterdir(), key=lambda path: -path.stat().st_mtime)[_MOST_TRACES - 1 :]:
            old.unlink()
        with files.replacing(file) as written:
            written.write(hashlib.sha256(serialised := traced.serialize()).digest() + serialised)
    return traced


@functools.cache
def _surroundings() -> Any:
    """All else that a trace depends on: this package's source, the libraries that it traces through, and options."""
    source = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(mvml_jax.__file__).parent.rglob("*.py")))))
    options = [jax.config.values[name] for name in ("jax_enable_x64", "jax_default_matmul_precision")]
    return source.hexdigest(), jax.__version__, jax.lib.__version__, flax.__version__, options

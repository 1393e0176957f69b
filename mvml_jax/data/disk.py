"""Views that stay on disk: memory-mapped arrays, and temporary files for what must first be converted."""

import dataclasses
import functools
import mmap
import operator
import shutil
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from mvml_jax.data.views import blocks
from mvml_jax.errors import InputError

MOST_IN_MEMORY = 2**26
"""A table or a mapped matrix with more values than this stays on disk."""

# A page that was read counts as this process's memory until it is released, so so much is read between releases.
_STRETCH_BYTES = 2**25
# The system may map up to a huge page around the one that is asked for.
_MARGIN_BYTES = 2**21
_ALIGNMENT = 64


@dataclasses.dataclass(frozen=True, eq=False)
class DiskView:
    """A dense matrix whose rows are read when they are asked for. `view[rows]` is an array of its own.

    Attributes:
        mapped: The rows in a memory-mapped file.
        changes: Functions that each block of rows goes through, in turn.
    """

    mapped: np.ndarray
    changes: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.mapped), self._no_rows.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self._no_rows.dtype

    def __len__(self) -> int:
        return len(self.mapped)

    def through(self, change: Callable[[np.ndarray], np.ndarray]) -> "DiskView":
        """This view after a function of rows. Nothing is read."""
        return DiskView(self.mapped, (*self.changes, change))

    def __getitem__(self, key: Any) -> Any:
        """Some rows, as an array. `view[:, columns]` stays on disk."""
        rows, columns = key if isinstance(key, tuple) else (key, None)
        if columns is None:
            if isinstance(rows, slice):
                return self._read(np.arange(*rows.indices(len(self))))
            rows = np.asarray(rows)
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)
            return self._read(np.where(rows < 0, rows + len(self), rows).ravel()).reshape(*rows.shape, self.shape[1])
        if np.ndim(rows) == np.ndim(columns) == 2:  # np.ix_
            return self[:, columns[0]][rows[:, 0]]
        if isinstance(rows, slice) and rows == slice(None) and not np.isscalar(columns):
            return self.through(operator.itemgetter(key))
        taken = self[rows]
        return taken[np.arange(len(taken)), columns] if np.ndim(rows) and np.ndim(columns) else taken[..., columns]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    @functools.cached_property
    def _no_rows(self) -> np.ndarray:
        return self._changed(self.mapped[:0])

    def _changed(self, block: np.ndarray) -> np.ndarray:
        return functools.reduce(lambda block, change: change(block), self.changes, block)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        """The rows, read in the file's order."""
        result, order = _aligned(len(rows), self.shape[1], self.dtype), np.argsort(rows)
        if not len(rows):
            return result
        rows, row_bytes = rows[order], self.mapped[0].nbytes
        if rows[0] < 0 or rows[-1] >= len(self):
            raise IndexError(f"A row is out of bounds for a view of {len(self):,} rows.")
        self._request(rows)
        ends = np.flatnonzero(np.diff(rows * max(row_bytes, self.mapped.strides[0]) // _STRETCH_BYTES)) + 1
        for own, places in zip(np.split(rows, ends), np.split(order, ends), strict=True):
            stretch = self.mapped[own[0] : own[-1] + 1]
            result[places] = self._changed(stretch if (np.diff(own) == 1).all() else self.mapped[own])
            low, high = byte_bounds(stretch)
            self._advise(mmap.MADV_DONTNEED, [low - _MARGIN_BYTES], [high + _MARGIN_BYTES])
        return result

    def _request(self, rows: np.ndarray) -> None:
        """Ask for all of these rising rows at once. Page by page, the disk would idle, and read around each."""
        if _lies_by_rows(self.mapped):
            starts, size = self.mapped.ctypes.data + rows * self.mapped.strides[0], self.mapped[0].nbytes
            gaps = np.diff(starts) > size + mmap.PAGESIZE
            self._advise(mmap.MADV_WILLNEED, starts[np.append(True, gaps)], starts[np.append(gaps, True)] + size)

    def _advise(self, advice: int, lows: Any, highs: Any) -> None:
        """Tell the system about ranges of addresses. A view that was pickled is in memory, and has no file."""
        if (file := _file_of(self.mapped)) is not None:
            lows, highs = (np.array([lows, highs]) - np.frombuffer(file, np.uint8).ctypes.data).clip(0, len(file))
            for low, high in zip((lows - lows % mmap.PAGESIZE).tolist(), highs.tolist(), strict=True):
                file.madvise(advice, low, high - low)


def left_on_disk(matrix: Any) -> Any:
    """A large memory-mapped matrix as a DiskView, and anything else as it is."""
    if _file_of(matrix) is None or matrix.ndim != 2 or matrix.size <= MOST_IN_MEMORY:
        return matrix
    view = DiskView(np.asarray(matrix))
    return view if _lies_by_rows(matrix) else reordered(view, np.arange(len(view)))


def reordered(view: DiskView, rows: np.ndarray) -> DiskView:
    """Some rows of a view, in a temporary file."""
    return stored((view[rows[block]] for block in blocks(len(rows), view.shape[1])), len(rows))


def stored(pieces: Iterable[np.ndarray], rows: int) -> DiskView:
    """Blocks of one width and type, so many rows in all, in a file that goes when the view or the process does."""
    with tempfile.TemporaryFile() as file:
        for piece in pieces:
            if not file.tell():
                _require_room(rows * piece.shape[1] * piece.itemsize)
            file.write(np.ascontiguousarray(piece).data)
        file.flush()
        return DiskView(np.asarray(np.memmap(file, piece.dtype, "r", shape=(rows, piece.shape[1]))))


def _aligned(rows: int, width: int, dtype: np.dtype) -> np.ndarray:
    """An empty matrix that JAX can use on a CPU without copying it."""
    room = np.empty(rows * width * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray((rows, width), dtype, room, -room.ctypes.data % _ALIGNMENT)


def _require_room(size: int) -> None:
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The features need a temporary file of {size / 1e9:,.2f} GB, and {folder} has {free / 1e9:,.2f} GB free. "
            "Set TMPDIR to a folder on a larger disk."
        )


def _lies_by_rows(matrix: np.ndarray) -> bool:
    return matrix.strides[0] > 0 and matrix[0].flags.c_contiguous


def _file_of(array: Any) -> mmap.mmap | None:
    """The mapping behind an array. One that is copied on writing does not count: releasing it would undo changes."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return None if array.mode == "c" else array.base
        array = array.base
    return None

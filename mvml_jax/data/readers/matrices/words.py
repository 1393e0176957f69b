"""Text cut into words by array operations, a block of lines at a time, for the readers of ARFF and svmlight."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from mvml_jax.errors import InputError

MAX_LINE = 2**24
"""The letters in one line."""

_BLOCK_LETTERS = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class Words:
    """Words in order.

    Attributes:
        source: What messages call their file.
        texts: The words, as an Arrow array.
        lines: The line of each, from 1.
        first: Its first byte.
        before: The byte before it.
        after: The byte after it.
    """

    source: str
    texts: pa.Array
    lines: np.ndarray
    first: np.ndarray
    before: np.ndarray
    after: np.ndarray

    @classmethod
    def of(cls, text: str, separators: bytes, source: str, first_line: int) -> "Words":
        """Cut text at spaces, control characters and `separators`."""
        codes = np.frombuffer(f"\n{text}\n".encode(), np.uint8)
        solid = codes > ord(" ")
        for separator in separators:
            solid &= codes != separator
        edges = np.flatnonzero(solid[1:] != solid[:-1]) + 1
        starts, ends = edges[::2], edges[1::2]
        offsets = np.append(0, np.cumsum(ends - starts)).astype(np.int32)
        texts = pa.StringArray.from_buffers(len(starts), pa.py_buffer(offsets), pa.py_buffer(codes[solid]))
        lines = np.cumsum(codes == ord("\n"), dtype=np.int32)[starts] + np.int64(first_line - 1)
        return cls(source, texts, lines, codes[starts], codes[starts - 1], codes[ends])

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, chosen: np.ndarray) -> "Words":
        """The words that a mask chooses."""
        if chosen.all():
            return self
        arrays = (array[chosen] for array in (self.lines, self.first, self.before, self.after))
        return Words(self.source, self.texts.filter(chosen), *arrays)

    @property
    def opens_line(self) -> np.ndarray:
        """Which words are the first of their line."""
        return np.diff(self.lines, prepend=0) > 0

    def numbers(self, remedy: str) -> np.ndarray:
        """The words as float64, with NaN for a null."""
        try:
            return self.texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            good, bad = 0, len(self)
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                self.texts[good:middle].cast(pa.float64())
                good = middle
            except pa.ArrowInvalid:
                bad = middle
        raise self.error(good, f"it is not a number. {remedy}")

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        """Raise InputError for the first word that a mask marks, if any."""
        if wrong.any():
            raise self.error(int(wrong.argmax()), problem)

    def error(self, at: int, problem: str) -> InputError:
        """The error for one word."""
        word = self.texts[at].as_py()
        return InputError(
            f"{self.source} has {'?' if word is None else word[:60]!r} in line {self.lines[at]:,}: {problem}."
        )


def blocks_of_lines(file: IO[str], path: Path) -> Iterator[tuple[str, int]]:
    """Whole lines of a file, many at a time, with the number of the first."""
    line = 1
    while text := file.read(_BLOCK_LETTERS):
        rest = file.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise InputError(f"{path} has a line of more than {MAX_LINE:,} letters. Check that it is a data file.")
        text += rest
        yield text, line
        line += text.count("\n")


def repeats(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Which entries of a sparse matrix, given row by row, have the row and the column of an earlier one."""
    repeated = np.zeros(len(rows), bool)
    if not ((np.diff(rows) > 0) | (np.diff(columns) > 0)).all():
        order = np.lexsort((columns, rows))
        repeated[order[1:]] = (np.diff(rows[order]) == 0) & (np.diff(columns[order]) == 0)
    return repeated

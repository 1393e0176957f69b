"""A raw view: one column of text or image paths, which `encoders` turns into one matrix."""

import dataclasses
import functools
import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from mvml_jax.errors import InputError

Kind: TypeAlias = Literal["text", "image", "values"]

NGRAMS = "ngrams"
"""The built-in encoder of text."""

DEFAULT_IMAGE_ENCODER = "facebook/dinov2-small"

_SKETCH_WIDTH = 64


@dataclasses.dataclass(frozen=True, eq=False)
class RawView:
    """One column with one encoder. Its shape is rows x 1, and indexing by rows gives a RawView.

    Attributes:
        values: An object for each row: a text, an image's absolute path or, for the kind "values", any cell.
            None is a missing view.
        kind: What the values are. Only a user's own encoder takes "values".
        encoder: NGRAMS, a Hugging Face name or folder, or a user's transformer or function. It says what to
            fit: a fitted model encodes new rows in its own way, whatever stands here.
        column: The column's name, for messages.
    """

    values: np.ndarray
    kind: Kind = "text"
    encoder: Any = NGRAMS
    column: str = "text"

    @classmethod
    def of(cls, cells: Iterable[Any], kind: Kind = "text", encoder: Any = None, column: str = "text") -> "RawView":
        """A view of a column's cells. None, NaN and blank texts are missing. The encoder has a default."""
        if encoder is None:
            encoder = DEFAULT_IMAGE_ENCODER if kind == "image" else NGRAMS
        if not (isinstance(encoder, str) or callable(encoder) or hasattr(encoder, "transform")):
            raise InputError(
                f"The encoder of {column!r} is {encoder!r}. Give a Hugging Face name, a folder, "
                "a scikit-learn transformer or a function."
            )
        values = (None if _blank(cell) else cell if kind == "values" else str(cell) for cell in cells)
        return cls(np.fromiter(values, object), kind, encoder, column)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), 1

    def __getitem__(self, rows: Any, /) -> "RawView":
        return dataclasses.replace(self, values=self.values[rows])

    @property
    def present(self) -> Bool[np.ndarray, " rows"]:
        """The rows that have a value."""
        return np.array([value is not None for value in self.values], bool)

    @functools.cached_property
    def digests(self) -> list[bytes]:
        """A hash of each row's content: an image's bytes, wherever its file lies. It is empty in a missing row."""
        return [b"" if value is None else self._digest(row, value) for row, value in enumerate(self.values)]

    def fingerprint(self, rows: np.ndarray) -> bytes:
        """A hash of the encoder and of these rows' content."""
        digest = hashlib.sha256(f"{self.kind} {_described(self.encoder)}".encode())
        digest.update(b"".join(self.digests[row] for row in rows))
        return digest.digest()

    def sketch(self) -> Float[np.ndarray, "rows width"]:
        """Rows of unit length, which are equal for equal content and close for texts that nearly repeat.

        Nothing is fitted and no model is loaded, so it can be used before the rows are split. Missing rows are 0.
        """
        sketch = np.zeros((len(self.values), _SKETCH_WIDTH), np.float32)
        for row in np.flatnonzero(self.present):
            if self.kind == "text":
                sketch[row] = _letter_counts(self.values[row])
            else:
                sketch[row] = np.unpackbits(np.frombuffer(self.digests[row], np.uint8), count=_SKETCH_WIDTH) - 0.5
        return sketch / np.maximum(np.linalg.norm(sketch, axis=1, keepdims=True), 1e-12)

    def _digest(self, row: int, value: Any) -> bytes:
        if self.kind != "image":
            content = repr(value.tolist() if isinstance(value, np.ndarray) else value)
            return hashlib.sha256(content.encode()).digest()
        if not os.path.isfile(value):
            raise self.bad_image(row, "there is no such file")
        try:
            with open(value, "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise self.bad_image(row, error.strerror or str(error)) from error

    def bad_image(self, row: int, cause: str) -> InputError:
        """The error for an image that cannot be used."""
        return InputError(
            f"Cannot read the image in row {row + 1:,} of {self.column!r}, {self.values[row]}: {cause.rstrip('.')}. "
            "Correct the file or its path, or leave the cell blank."
        )


def views_of(column: str, cells: Iterable[Any], kind: Kind, encoder: Any = None) -> dict[str, RawView]:
    """A column's views by name. A pretrained model adds a view beside a text's n-grams; other encoders stand alone."""
    view = RawView.of(cells, kind, encoder, column)
    if kind == "text" and isinstance(view.encoder, str) and view.encoder != NGRAMS:
        return {column: dataclasses.replace(view, encoder=NGRAMS), f"{column}:embedding": view}
    return {column: view}


def _blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float | np.floating) and bool(np.isnan(cell)))


def _described(encoder: Any) -> str:
    """What tells one encoder from another, in every process alike."""
    if isinstance(encoder, str):
        return encoder
    if code := getattr(encoder, "__code__", None):
        encoder = encoder.__qualname__, code.co_code, code.co_names, code.co_consts
    elif hasattr(encoder, "get_params"):
        encoder = type(encoder), encoder.get_params()
    return re.sub(r" at 0x[0-9a-f]+", "", repr(encoder))


def _letter_counts(text: str) -> np.ndarray:
    """Signed counts of a text's distinct runs of four letters, hashed into a few columns."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    codes = np.frombuffer(f"  {plain}  ".encode("utf-32-le", "replace"), np.uint32).astype(np.uint64)
    hashes = np.zeros(len(codes) - 3, np.uint64)
    for at in range(4):
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ codes[at : at + len(hashes)]) * np.uint64(0x9E3779B97F4A7C15)
    top = (np.unique(hashes) >> np.uint64(32)).astype(np.int64)
    return np.bincount(top % _SKETCH_WIDTH, np.where(top >> 31, 1.0, -1.0), _SKETCH_WIDTH)

"""Finding the entry that a line of a batch speaks of, after a spreadsheet has retyped its id and its label."""

import collections
import dataclasses
import functools
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.hashes import row_hashes
from mvml_jax.data.schema import Names, plain

_KEY = re.compile("k([0-9a-f]{10})?([0-9a-f]{8})([0-9a-f]{6})")
_DATE = re.compile(r"(\d+|[^\W\d_]{3,9}\.?)([-/.:, tT]+(\d+|[^\W\d_]{2,9}\.?))+|\d{5}([.,]\d+)?")


class Misfit(Exception):
    """A line names no entry of the data. The message ends a sentence about that line."""


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """The rows and labels under review.

    An entry's key is a letter and hashes of its row's id, of its row's features and of its label's name. No
    spreadsheet takes it for a number or a date.

    Attributes:
        name: What messages call the data.
        rows: How many rows there are.
        ids: Each row's id, if they have ids.
        hashes: A hash of each row's features, if these were read.
        label_names: The labels.
        value: What the data now says of a row and a label: 1, 0 or NaN.
    """

    name: str
    rows: int
    ids: Sequence[str] | None
    hashes: np.ndarray | None
    label_names: Sequence[str]
    value: Callable[[int, int], float]

    @classmethod
    def of(cls, data: Dataset) -> Self:
        def value(row: int, label: int) -> float:
            return float(data.labels[row, label]) if data.known[row, label] else math.nan

        ids = None if data.ids is None else data.ids.tolist()
        return cls(data.name, len(data), ids, row_hashes(data), data.label_names, value)

    def key(self, row: int, label: int) -> str:
        """An entry's key."""
        own = "" if self.ids is None else _digest(self.ids[row], 10)
        return f"k{own}{int(self._contents[row]):08x}{self._label_hashes[label]}"

    def find(self, key: str, row: str, id: str | None, label: str) -> tuple[int, int]:
        """The entry that a line's cells name. With no key, the id or else the row's number must tell."""
        parts = _KEY.fullmatch(key.lower())
        if key and not parts:
            raise Misfit(f"its key {key!r} was edited")
        id_hash, content, label_hash = parts.groups() if parts else (None, None, None)
        number = int(found[1]) - 1 if (found := re.fullmatch(r"(\d+)(\.0*)?", re.sub("[, ]", "", row))) else -1
        rows = self._rows(id_hash, content, id, number)
        if len(rows) > 1 and number not in rows:
            raise Misfit(f"{len(rows)} rows fit it, and it does not have the number of one")
        return number if len(rows) > 1 else rows[0], self._label(label_hash, label)

    def _rows(self, id_hash: str | None, content: str | None, id: str | None, number: int) -> list[int]:
        alike = np.flatnonzero(self._contents == int(content, 16)).tolist() if content else []
        stated = [number] if 0 <= number < self.rows else []
        if self.ids is None or not (id or id_hash):
            if content and self.hashes is not None and not alike:
                raise Misfit("no row has the features that it had (give the flags of the audit, or give rows an --id)")
            if not (alike or stated):
                raise Misfit("there is no such row" if number >= 0 else "it has no row number, and no id was given")
            return alike or stated
        rows = self._by_id.get(id or "") or self._by_id.get((id or "").removeprefix("'"), [])
        if id_hash and not (rows and _digest(self.ids[rows[0]], 10) == id_hash):
            rows = self._by_id_hash.get(id_hash, [])
        elif not rows:
            rows = stated
        if not rows or (id and not retyped(self.ids[rows[0]], id)):
            raise Misfit("its id differs from its key's" if rows and id_hash else "no row has this id")
        same = [row for row in rows if row in alike]
        if alike and not same and np.count_nonzero(self._contents == self._contents[alike[0]]) == 1:
            raise Misfit(f"the row that was reviewed now has the id {self.ids[alike[0]]!r}")
        return same or rows

    def _label(self, label_hash: str | None, name: str) -> int:
        found = [self._by_label.find(name), self._by_label.find(name.removeprefix("'"))]
        found = [at for at in found if at is not None and label_hash in (None, self._label_hashes[at])]
        if label_hash and not found:
            found = [at for at, own in enumerate(self._label_hashes) if own == label_hash]
            if found and name and not retyped(self.label_names[found[0] or 0], name):
                raise Misfit(f"its label was {self.label_names[found[0] or 0]!r}, and has been edited")
        if not found:
            raise Misfit("there is no such label")
        return found[0] or 0

    @functools.cached_property
    def _contents(self) -> np.ndarray:
        return np.full(self.rows, -1) if self.hashes is None else (self.hashes >> np.uint64(32)).astype(np.int64)

    @functools.cached_property
    def _label_hashes(self) -> list[str]:
        return [_digest(plain(name), 6) for name in self.label_names]

    @functools.cached_property
    def _by_label(self) -> Names:
        return Names(self.label_names)

    @functools.cached_property
    def _by_id(self) -> dict[str, list[int]]:
        return positions(self.ids or ())

    @functools.cached_property
    def _by_id_hash(self) -> dict[str, list[int]]:
        return {_digest(id, 10): rows for id, rows in self._by_id.items()}


def positions(values: Iterable[Any]) -> dict[Any, list[int]]:
    """Where each value stands."""
    found = collections.defaultdict(list)
    for at, value in enumerate(values):
        found[value].append(at)
    return dict(found)


def retyped(text: str, cell: str) -> bool:
    """Whether a spreadsheet may have made `cell` of `text`, as a number, a date, a formula or in another encoding."""
    text, cell = (plain(own).lstrip("'") for own in (text, cell))
    if text == cell or cell.startswith("#"):
        return True
    if not text.isascii():
        return re.sub("[^!->@-~]", "", text) == re.sub("[^!->@-~]", "", cell)
    try:
        old, new = (float(own.replace(",", ".").rstrip("%")) for own in (text, cell))
    except ValueError:
        return bool(re.search(r"\d", text) and _DATE.fullmatch(cell)) or text in ("true", "false")
    return math.isclose(old, new, rel_tol=0.01 if "e" in cell else 1e-14)


def _digest(text: str, digits: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]

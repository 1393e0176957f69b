"""The columns that a model was fitted on, and the matching of names to them."""

import collections
import dataclasses
import unicodedata
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mvml_jax.errors import InputError, listed

if TYPE_CHECKING:
    from mvml_jax.data.offsets import Offsets

CYCLES = {"date": ("year", "week"), "datetime": ("year", "week", "day"), "time": ("day",)}
"""For each unit that has them, the periods in which a value's place becomes a sine and a cosine."""

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}

UNIT_NAMES = {
    "percent": "percentages",
    "duration": "durations",
    "date": "dates",
    "datetime": "dates with times",
    "time": "times of day",
}


@dataclasses.dataclass(frozen=True)
class Column:
    """A column of a table: a number, a vector of `size` numbers, or one of `categories`.

    Attributes:
        name: Its name.
        categories: Its values, each of which becomes a feature.
        size: The length of its vectors.
        unit: For a number that is not plain: "percent", "duration", "date", "datetime" or "time".
        dates: "day_first" or "month_first", if its dates were written so.
    """

    name: str
    categories: tuple[str, ...] = ()
    size: int | None = None
    unit: str | None = None
    dates: str | None = None

    @property
    def features(self) -> list[str]:
        """The names of the features that it becomes."""
        if self.size:
            return [f"{self.name}[{index}]" for index in range(self.size)]
        if self.categories:
            return [f"{self.name}={category}" for category in self.categories]
        if self.unit not in CYCLES:
            return [self.name]
        return [self.name, *(f"{self.name}:{period}_{wave}" for period in CYCLES[self.unit] for wave in ("sin", "cos"))]


@dataclasses.dataclass(frozen=True)
class ViewLayout:
    """One view of a Layout.

    Attributes:
        name: Its name.
        width: Its count of features. A raw view has one.
        columns: Its columns, if they have names.
        own_file: Whether it came in a file of its own.
        positions: Where its features were in one wide matrix, if they were taken from one.
        offsets: What is subtracted from features that float32 could not otherwise hold.
        kind: For a raw view, "text", "image" or "values".
        parent: The view that was given, if this is one of its columns that became a view of its own.
    """

    name: str
    width: int
    columns: tuple[Column, ...] = ()
    own_file: bool = False
    positions: tuple[int, ...] = ()
    offsets: "Offsets" = ()
    kind: Any = None
    parent: str | None = None

    @property
    def given_as(self) -> str:
        """The name under which its file or its frame is given."""
        return self.parent or self.name

    @property
    def features(self) -> tuple[str, ...]:
        """The name of each feature, or nothing if they have none."""
        return tuple(name for column in self.columns for name in column.features)


@dataclasses.dataclass(frozen=True)
class Layout:
    """All that is needed to read new data as the training data was read.

    Attributes:
        views: The views, in order.
        wide: The width of the one matrix that the views were taken from, if they were.
        id: The name of the id column.
        zero_rows: Whether a view of all zeros is "present" or "missing".
        first_index: The number of the first feature in an svmlight file.
        decimal: "," if the numbers had decimal commas.
    """

    views: tuple[ViewLayout, ...]
    wide: int | None = None
    id: str | None = None
    zero_rows: str | None = None
    first_index: int | None = None
    decimal: str | None = None

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Layout":
        """The inverse of `dataclasses.asdict`, after a trip through JSON. Keys that a record lacks take defaults."""
        views = []
        for view in record["views"]:
            columns = tuple(Column(**{**own, "categories": tuple(own["categories"])}) for own in view["columns"])
            offsets = tuple((at, amount) for at, amount in view.get("offsets", ()))
            tuples = {"columns": columns, "positions": tuple(view["positions"]), "offsets": offsets}
            views.append(ViewLayout(**{**view, **tuples}))
        return cls(**{**record, "views": tuple(views)})

    @property
    def widths(self) -> list[int]:
        """Each view's count of features."""
        return [view.width for view in self.views]

    @property
    def total_width(self) -> int:
        """The width of one matrix that holds every view."""
        return self.wide or sum(self.widths)


def plain(name: str) -> str:
    """A name without what people vary by accident: letter case and width, spacing, and the encoding of accents."""
    name = name if name.isascii() else unicodedata.normalize("NFC", name).translate(_FULL_WIDTH)
    return " ".join(name.casefold().split())


class Names:
    """Positions by name. An exact name wins; otherwise case and spacing are ignored, if that leaves one."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: at for at, name in enumerate(names)}
        self._plain = collections.defaultdict(list)
        for at, name in enumerate(names):
            self._plain[plain(name)].append(at)

    def find(self, name: str) -> int | None:
        """The position of a name, or None."""
        if name in self._exact:
            return self._exact[name]
        alike = self._plain.get(plain(name), [])
        return alike[0] if len(alike) == 1 else None

    def require(
        self, names: Sequence[str], source: str, remedy: str = "Add them; their cells may be empty"
    ) -> list[int]:
        """The positions of a model's columns. Each must be there, and no two may share one."""
        found = [self.find(name) for name in names]
        taken = collections.Counter(found)
        absent = [
            name
            for name, at in zip(names, found, strict=True)
            if at is None or (taken[at] > 1 and name not in self._exact)
        ]
        if absent:
            raise InputError(f"{source} lacks columns that the model was fitted on: {listed(absent)}. {remedy}.")
        return [at for at in found if at is not None]

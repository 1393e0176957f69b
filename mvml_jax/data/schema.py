"""The columns that a model was fitted on, and how other data is matched to them."""

import collections
import dataclasses
import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mvml_jax.errors import InputError, listed

if TYPE_CHECKING:
    from mvml_jax.data.dataset import Dataset


@dataclasses.dataclass(frozen=True)
class Column:
    """A column of a table: a number, a vector of `size` numbers, or one of `categories`."""

    name: str
    categories: tuple[str, ...] = ()
    size: int | None = None

    @property
    def features(self) -> list[str]:
        """The names of the features that it becomes."""
        if self.size:
            return [f"{self.name}[{index}]" for index in range(self.size)]
        return [f"{self.name}={category}" for category in self.categories] or [self.name]


@dataclasses.dataclass(frozen=True)
class View:
    """One view of a Layout.

    Attributes:
        name: Its name.
        width: Its count of features.
        columns: Its columns, if they have names.
        own_file: Whether it came in a file of its own.
        positions: Where its features were in one wide matrix, if they were taken from one.
    """

    name: str
    width: int
    columns: tuple[Column, ...] = ()
    own_file: bool = False
    positions: tuple[int, ...] = ()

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
    """

    views: tuple[View, ...]
    wide: int | None = None
    id: str | None = None
    zero_rows: str | None = None
    first_index: int | None = None

    @classmethod
    def of(cls, data: "Dataset") -> "Layout":
        """The layout that a reader gave `data`, or else the one that its names and shapes imply."""
        shapes = [(name, view.shape[1]) for name, view in zip(data.view_names, data.views, strict=True)]
        if data.layout and shapes == [(view.name, view.width) for view in data.layout.views]:
            return data.layout
        names = data.feature_names or [()] * len(shapes)
        return cls(tuple(View(*shape, tuple(map(Column, own))) for shape, own in zip(shapes, names, strict=True)))

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Layout":
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        views = []
        for view in record["views"]:
            columns = tuple(Column(c["name"], tuple(c["categories"]), c["size"]) for c in view["columns"])
            views.append(View(**{**view, "columns": columns, "positions": tuple(view["positions"])}))
        return cls(**{**record, "views": tuple(views)})

    @property
    def widths(self) -> list[int]:
        """Each view's count of features."""
        return [view.width for view in self.views]

    @property
    def total_width(self) -> int:
        """The width of one matrix that holds every view."""
        return self.wide or sum(self.widths)

    def conform(self, data: "Dataset") -> "Dataset":
        """`data` with these views and columns, in this order: by name where both have names, else by position."""
        if Layout.of(data).views == self.views:
            return dataclasses.replace(data, layout=self)
        by_name = bool(data.feature_names) and all(view.columns for view in self.views)
        if len(data.views) == 1 and (self.wide or len(self.views) > 1) and (places := self._places(data, by_name)):
            apart = type(data).from_arrays([data.views[0][:, own] for own in places])
            views, present = list(apart.views), apart.present & data.present
        else:
            names = [view.name for view in self.views]
            named_alike = sorted(names) == sorted(data.view_names)
            order = [data.view_names.index(name) for name in names] if named_alike else list(range(len(data.views)))
            views, present = [data.views[at] for at in order], data.present[:, order]
            for index, (view, at) in enumerate(zip(self.views, order, strict=False)):
                if by_name and data.feature_names and view.features != data.feature_names[at]:
                    views[index] = views[index][:, Names(data.feature_names[at]).require(view.features, data.name)]
        if (widths := [view.shape[1] for view in views]) != self.widths:
            whole = f", or one matrix of {self.total_width}" if [self.total_width] != self.widths else ""
            raise InputError(
                f"The model takes views of {self.widths} features{whole}, but {data.name} has {widths}. "
                "Give every view, with a row of NaN where it is missing."
            )
        features = tuple(view.features for view in self.views)
        return dataclasses.replace(
            data,
            views=tuple(views),
            present=present,
            view_names=tuple(view.name for view in self.views),
            feature_names=features if all(features) else None,
            layout=self,
        )

    def _places(self, data: "Dataset", by_name: bool) -> list[Any]:
        """Each view's columns in the one matrix of `data`, or nothing if it does not hold them all."""
        if by_name and data.feature_names:
            return [Names(data.feature_names[0]).require(view.features, data.name) for view in self.views]
        if data.views[0].shape[1] != self.total_width:
            return []
        if self.wide:
            return [list(view.positions) for view in self.views]
        return [slice(*edges) for edges in itertools.pairwise(itertools.accumulate([0, *self.widths]))]


def plain(name: str) -> str:
    """A name without what people vary by accident: letter case, spacing and the encoding of accents."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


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

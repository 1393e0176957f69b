"""The steps that each view goes through: chosen for a method, fitted on a split, and stored with a model."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.raw import NGRAMS, RawView
from mvml_jax.data.splits import Run, Split
from mvml_jax.data.views import WIDEST_DENSE, Matrix, stays_sparse
from mvml_jax.encoders.narrowing import CountWeights, Projection, UsedColumns
from mvml_jax.encoders.ngrams import Ngrams
from mvml_jax.encoders.own import OwnEncoder
from mvml_jax.encoders.pretrained import Pretrained
from mvml_jax.errors import InputError


class Step(Protocol):
    """A frozen record that turns a view into a matrix with the same rows. Its fields are texts and arrays."""

    def apply(self, view: Any, /) -> Matrix: ...


_STORED_STEPS: dict[str, Any] = {
    "ngrams": Ngrams,
    "pretrained": Pretrained,
    "used_columns": UsedColumns,
    "count_weights": CountWeights,
    "projection": Projection,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """What was learned about the views from the training rows. With no steps, it changes nothing.

    Attributes:
        steps: For the number of each view that changes, its steps in order.
        notes: What the user should know of them.
    """

    steps: Mapping[int, tuple[Step, ...]] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def saw_labels(self) -> bool:
        """Whether a step learned from the labels, so that its features flatter every training row."""
        return any(isinstance(first, OwnEncoder) and first.saw_labels for first, *_ in self.steps.values())

    def apply(self, data: Dataset) -> Dataset:
        """`data`, which has the training data's views, with a matrix for each of them."""
        if not self.steps:
            return data
        views: list[Any] = list(data.views)
        for at, (first, *_) in self.steps.items():
            if isinstance(first, Pretrained):
                first.check(views[at])
        for at, steps in self.steps.items():
            for step in steps:
                views[at] = step.apply(views[at])
        names = data.feature_names and tuple(
            () if at in self.steps else own for at, own in enumerate(data.feature_names)
        )
        return dataclasses.replace(data, views=tuple(views), feature_names=names, layout=None)

    def stored(self) -> tuple[list[dict[str, Any]], list[np.ndarray]]:
        """The steps as a JSON value, and the arrays that it refers to by number."""
        names = {kind: name for name, kind in _STORED_STEPS.items()}
        record = []
        arrays: list[np.ndarray] = []
        for at, steps in self.steps.items():
            for step in steps:
                if isinstance(step, OwnEncoder):
                    raise InputError(
                        f"This model cannot be saved, as a saved model holds no code and {step.column!r} has your "
                        "own encoder. Pickle the Classifier instead."
                    )
                texts, numbers = {}, {}
                for name, value in vars(step).items():
                    if isinstance(value, np.ndarray):
                        numbers[name] = len(arrays)
                        arrays.append(value)
                    else:
                        texts[name] = value
                record.append({"view": at, "step": names[type(step)], "values": texts, "arrays": numbers})
        return record, arrays

    @classmethod
    def restored(cls, record: Sequence[Mapping[str, Any]], arrays: Sequence[np.ndarray]) -> "Encoding":
        """The inverse of `stored`. It loads no pretrained model."""
        steps: dict[int, tuple[Step, ...]] = {}
        for entry in record:
            own = {name: arrays[number] for name, number in entry["arrays"].items()}
            step = _STORED_STEPS[entry["step"]](**entry["values"], **own)
            steps[entry["view"]] = (*steps.get(entry["view"], ()), step)
        return cls(steps)


def fit(data: Dataset, split: Split, method: Any) -> Encoding:
    """Fit the views' encoders on the rows that `method` may learn from.

    Unless the method's `takes_sparse` is true, n-grams and very wide sparse views also become a few dense columns.
    """
    steps: dict[int, tuple[Step, ...]] = {}
    notes: list[str] = []
    for at, view in enumerate(data.views):
        rows = split.learnable[split.present[split.learnable, at]]
        own: list[Step] = []
        if isinstance(view, RawView) and view.encoder == NGRAMS:
            own = [Ngrams.fit(view, rows)]
            if not _takes_sparse(method):
                own.append(Projection.fit(own[0].apply(view)[rows]))
        elif _is_pretrained(view):
            own = [Pretrained.named(view.encoder, view.kind)]
        elif isinstance(view, RawView):
            own = [OwnEncoder.fit(view, rows, split)]
            own += _narrowing(own[0].apply(view[rows]), method, data.view_names[at], notes)
        elif _is_narrowed(view, method):
            own = _narrowing(view[rows], method, data.view_names[at], notes)
        if own:
            steps[at] = tuple(own)
    return Encoding(steps, tuple(notes))


def check(data: Dataset) -> None:
    """Raise InputError for a missing extra, an unknown pretrained model or a bad image, before any long work."""
    for view in filter(_is_pretrained, data.views):
        Pretrained.named(view.encoder, view.kind).check(view)


def by_split(data: Dataset, runs: Sequence[Run], method: Any) -> Iterator[tuple[Encoding, list[Run]]]:
    """The encoding for each group of runs: one group for each split, or one in all if nothing is fitted."""
    fitted = any(
        not _is_pretrained(view) if isinstance(view, RawView) else _is_narrowed(view, method) for view in data.views
    )
    groups: dict[Split | None, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.split if fitted else None, []).append(run)
    for group in groups.values():
        yield fit(data, group[0].split, method), group


def _is_pretrained(view: Any) -> bool:
    return isinstance(view, RawView) and isinstance(view.encoder, str) and view.encoder != NGRAMS


def _takes_sparse(method: Any) -> bool:
    return bool(getattr(method, "takes_sparse", False))


def _is_narrowed(view: Any, method: Any) -> bool:
    """A user's own method gets the user's own matrices as they are."""
    return stays_sparse(view) and type(method).__module__.partition(".")[0] == "mvml_jax"


def _narrowing(training: Matrix, method: Any, name: str, notes: list[str]) -> list[Step]:
    """The steps that make a view affordable, given its training rows."""
    if not _is_narrowed(training, method):
        return []
    used = UsedColumns.fit(sp.csr_array(training))
    if _takes_sparse(method) or len(used.columns) <= WIDEST_DENSE:
        return [used]
    training = used.apply(training)
    weights = CountWeights.fit(training)
    projection = Projection.fit(weights.apply(training))
    notes.append(
        f"This method needs dense rows, so the {len(used.columns):,} features of {name} in use were projected on "
        f"their {projection.directions.shape[1]} main directions. The method auto learns from them all."
    )
    return [used, weights, projection]

"""What every expert is given, and what it gives back."""

import dataclasses
import functools
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from mvml_jax.data.batch import Batch
from mvml_jax.data.protocols import fold_numbers
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views, stays_sparse
from mvml_jax.models.columns import Columns
from mvml_jax.noise.annotations import Annotations

Evidence: TypeAlias = dict[str, Any]
"""Named clues about entries. Each broadcasts to (rows, labels)."""

_FOLDS = 5
_ENOUGH_ENTRIES = 2**19
_MOST_ENTRIES = 2**22
_COPY_SHARE, _MOST_COPIES = 0.1, 400
_WIDE, _OFTEN_PRESENT, _MOST_APART = 64, 0.8, 6


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """The rows that a stack learns from. All arrays but the views are in the order of `rows`.

    Attributes:
        views: The data's views, with all of its rows.
        run: The run, for its randomness.
        rows: The row of the views that each of these rows is. Copies that lack some views come last.
        present: Which views each row has.
        given: The labels, as they were given.
        groups: A group number for each row.
        weights: How much each row counts.
        fold: Each row's inner fold. Groups are whole.
        asked: The rows that the combiner learns from, rising.
    """

    views: Views
    run: Run
    rows: Int[np.ndarray, " rows"]
    present: Bool[np.ndarray, "rows views"]
    given: Annotations
    groups: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    fold: Int[np.ndarray, " rows"]
    asked: Int[np.ndarray, " asked"]

    @classmethod
    def of(cls, views: Views, run: Run, prevalence: float, effort: int = 1) -> Self:
        """The task of a run. `effort` multiplies the entries that the combiner asks for."""
        split, generator = run.split, run.generator(0)
        rows = split.learnable
        copied, kept = _copies(split.present[rows], generator)
        at = np.concatenate([np.arange(len(rows)), copied])
        fold, present = fold_numbers(split, rows, run.seed, _FOLDS)[at], np.vstack([split.present[rows], kept])
        rows = rows[at]
        given = Annotations.of(split, prevalence)[rows]
        weights = np.ones(len(rows)) if split.weights is None else np.maximum(split.weights[rows], 1e-4)
        asked = _asked(given, fold, effort * _ENOUGH_ENTRIES, generator)
        return cls(views, run, rows, present, given, split.groups[rows], weights.astype(np.float32), fold, asked)

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, at: Int[np.ndarray, " rows"], labels: Int[np.ndarray, " labels"]) -> Self:
        """A smaller task, on some of the rows and labels."""
        given = self.given[at]
        given = dataclasses.replace(given, labels=given.labels[:, labels], known=given.known[:, labels])
        own = {name: getattr(self, name)[at] for name in ("rows", "present", "groups", "weights", "fold")}
        return dataclasses.replace(self, given=given, asked=np.arange(len(at)), **own)

    def in_data_order(self, values: np.ndarray, at: np.ndarray | None = None) -> Float[np.ndarray, "data labels"]:
        """Values for the rows `at`, or for all, in the rows of the data. Copies are dropped, and other rows are NaN."""
        at = np.arange(len(self)) if at is None else at
        result, original = np.full(self.run.split.labels.shape, np.nan, np.float32), at < len(self.run.split.learnable)
        result[self.rows[at[original]]] = values[original]
        return result

    @functools.cached_property
    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each inner fold, the rows outside it and the rows in it."""
        return [(np.flatnonzero(self.fold != at), np.flatnonzero(self.fold == at)) for at in np.unique(self.fold)]

    @functools.cached_property
    def targets(self) -> Float[np.ndarray, "rows labels"]:
        """The labels less their rates, with 0 where they are unknown."""
        return self.given.filled() - self.given.rates()

    @functools.cached_property
    def bundles(self) -> list[tuple[int, ...]]:
        """The views that can be made dense, with those together that are better seen as one.

        A wide view has a geometry of its own, and one that is often missing would blur the others'. Narrow views
        often say something only together, and so do views that are many.
        """
        usable = [at for at, view in enumerate(self.views) if not stays_sparse(view) and self.present[:, at].any()]
        shares = self.present.mean(axis=0)
        apart = [at for at in usable if self.views[at].shape[1] >= _WIDE or shares[at] < _OFTEN_PRESENT]
        apart = apart if len(apart) <= _MOST_APART else []
        rest = tuple(at for at in usable if at not in apart)
        return sorted([(at,) for at in apart] + [rest] * bool(rest))

    def having(self, views: tuple[int, ...]) -> Int[np.ndarray, " rows"]:
        """The rows that have one of these views."""
        return np.flatnonzero(self.present[:, views].any(axis=1))

    def originals(self, views: tuple[int, ...]) -> Int[np.ndarray, " rows"]:
        """For each row, the first that has the same features in these views: a copy's original, or else itself."""
        _, firsts, places = np.unique(self.rows, return_index=True, return_inverse=True)
        alike = (self.present[firsts[places]] == self.present)[:, views].all(axis=1)
        return np.where(alike, firsts[places], np.arange(len(self)))

    def columns(self, views: tuple[int, ...] | None = None) -> Columns:
        """These views, or all, side by side."""
        chosen = range(len(self.views)) if views is None else views
        return Columns([self.views[at] for at in chosen], self.rows, self.present[:, chosen])


@dataclasses.dataclass(frozen=True, eq=False)
class Opinion:
    """A fitted expert.

    Attributes:
        state: All that its `evidence` needs, as nested dictionaries of arrays.
        scores: For each of the task's rows, the probability that each label is given, from a fit without its group.
        evidence: For the asked rows, what `evidence` would say of them after a fit without their fold.
    """

    state: Any
    scores: Float[np.ndarray, "rows labels"]
    evidence: Evidence


@dataclasses.dataclass(frozen=True)
class Expert:
    """One way to learn the labels. Its fields are its settings.

    Attributes:
        pure: Whether `evidence` can be traced. If not, it is called on the host, before the compiled prediction.
    """

    pure: ClassVar[bool] = True

    def fit(self, task: Task) -> Opinion:
        """Learn from the task's rows."""
        raise NotImplementedError

    def evidence(self, state: Any, batch: Batch) -> Evidence:
        """What the fitted expert says about new rows. One clue must be named "probability"."""
        raise NotImplementedError

    def price(self, task: Task) -> float:
        """What fitting costs, in processor seconds on an ordinary core. A rough figure will do, but no clock.

        An expert that is free is always fitted, and one of infinite price never.
        """
        return 0.0

    def probe(self, task: Task) -> Float[np.ndarray, "rows labels"]:
        """The held-out scores on a small task, as quickly as they can be had."""
        return self.fit(task).scores


def from_logits(logits: Any, xp: Any) -> Evidence:
    """The evidence of an expert with one score. Its logit orders unlikely entries, and its probability likely ones."""
    return {"logit": logits, "probability": 0.5 + 0.5 * xp.tanh(0.5 * logits)}


def bundle_name(views: tuple[int, ...]) -> str:
    """A bundle's key in a state. Keys are fixed when a function is compiled, as a choice of views must be."""
    return "+".join(map(str, views))


def by_bundle(states: dict[str, Any]) -> list[tuple[tuple[int, ...], Any]]:
    """Each bundle's views and state, in the order of `Task.bundles`."""
    return sorted((tuple(map(int, name.split("+"))), state) for name, state in states.items())


def _copies(present: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows to repeat, and the views that they keep, so that a view that is never missing is sometimes."""
    constant = present.mean(axis=0) > 0.98
    count = min(_MOST_COPIES, int(_COPY_SHARE * len(present))) if constant.any() and len(constant) > 1 else 0
    rows = generator.choice(len(present), count, replace=False)
    draws = np.where(constant, generator.random((count, len(constant))), 2)
    # One view goes from every copy, and others at a rate that differs between copies.
    kept = present[rows] & (draws > np.maximum(draws.min(axis=1), generator.random(count) ** 3)[:, None])
    return rows[kept.any(axis=1)], kept[kept.any(axis=1)]


def _asked(given: Annotations, fold: np.ndarray, enough: int, generator: np.random.Generator) -> np.ndarray:
    """The rows of the first folds that hold enough entries. Trusted rows are too valuable to leave any out."""
    useful, labels = given.trusted * 2 + given.known.any(axis=1), given.labels.shape[1]
    last = np.searchsorted(np.bincount(fold, useful > 0).cumsum() * labels, enough)
    rows = generator.permutation(np.flatnonzero((fold <= last) | given.trusted))
    return np.sort(rows[np.argsort(-useful[rows], kind="stable")[: max(1, _MOST_ENTRIES // labels)]])

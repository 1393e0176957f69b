"""Protocols: how a Dataset becomes seeded Splits, and what their test rows are scored against."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Int

from mvml_jax.data import damage
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.partitions import Divider, cut_order
from mvml_jax.data.repeats import joined, repeat_sets
from mvml_jax.data.splits import Split
from mvml_jax.errors import InputError, unknown_name

Parts: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]

_ORDER, _VIEWS, _NOISE, _LABELS, _INNER = range(5)


@dataclasses.dataclass(frozen=True)
class Protocol:
    """How to split and damage a Dataset.

    Attributes:
        split: "kfold", "holdout", or "file" for the Dataset's own `parts`. By default holdouts when views
            or labels are hidden, and k-fold cross-validation otherwise.
        folds: How many splits: by default 10 holdouts, 5 folds, or all that a file holds.
        train_fraction: A holdout's share of training rows, 0.7 by default. Validation and test rows halve
            the rest.
        fold_file: A file in the field's layout that gives the row orders and the masks.
        missing_views: The share of each view's present rows to hide.
        missing_labels: The share of the training rows' known labels to hide.
        noise: False candidates to add to each training and validation row, in percent of its positives.
        split_seed: Seeds the splits and the damage.
        duplicates: "grouped" keeps exact and near repeats on one side of every split, and spreads each label evenly
            over the parts. "independent" draws rows at random, as the field's papers and all fold files do.
        reserve_validation: Keep every method from learning from the validation rows, even if no label is hidden.
    """

    split: str | None = None
    folds: int | None = None
    train_fraction: float | None = None
    fold_file: str | None = None
    missing_views: float = 0.0
    missing_labels: float = 0.0
    noise: float = 0.0
    split_seed: int = 0
    duplicates: str = "grouped"
    reserve_validation: bool = False

    def __post_init__(self) -> None:
        if self.split not in (None, "kfold", "holdout", "file") and not self.kind.startswith("column:"):
            raise unknown_name("split", self.kind, ["kfold", "holdout", "file", "column:NAME"])
        if self.duplicates not in ("grouped", "independent"):
            raise unknown_name("treatment of duplicates", self.duplicates, ["grouped", "independent"])
        for name in ("missing_views", "missing_labels"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}; give a share from 0 to below 1, such as 0.5.")
        if not 0 <= self.noise < math.inf or 0 < self.noise < 1:
            raise InputError(f"noise is {self.noise}; give a percentage of 1 or more, such as 50, 100 or 150.")
        if self.fold_file and (self.split or self.missing_views or self.missing_labels):
            raise InputError("A fold file gives the splits and masks; drop split, missing_views and missing_labels.")
        if self.train_fraction is not None and not (0 < self.train_fraction < 1 and self.kind == "holdout"):
            raise InputError(f"train_fraction is {self.train_fraction}; it needs holdouts and a share in (0, 1).")
        fewest = 2 if self.kind == "kfold" else 1
        if self.folds is not None and self.folds < fewest:
            raise InputError(f"folds is {self.folds}; give {fewest} or more, or use holdouts for a single split.")
        if self.split_seed < 0:
            raise InputError(f"split_seed is {self.split_seed}; give 0 or more.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Protocol":
        """A protocol from keyword options, with a clear error for a name that it does not have."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in set(options) - set(names):
            raise unknown_name("option", name, names)
        path = options.get("fold_file")
        return cls(**{**options, "fold_file": path and str(path)})

    @property
    def kind(self) -> str:
        """The split in force."""
        hides = self.missing_views or self.missing_labels or self.fold_file
        return self.split or ("holdout" if hides or self.train_fraction is not None else "kfold")

    def splits(self, data: Dataset) -> list[Split]:
        """Draw the splits. Split `i` of a holdout or a fold file is the same however many are drawn."""
        if not data.label_names:
            raise InputError("The data has no labels. Name the label columns or variables.")
        if self.fold_file:
            return list(self._from_fold_file(data))
        source, splits = _Source.of(data, self.duplicates), []
        for index, parts in enumerate(self._partitions(source)):
            present = damage.hide_views(data.present, self.missing_views, self._generator(index, _VIEWS))
            splits.append(self._damaged(source.split(index, parts, present)))
        return splits

    def _generator(self, index: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.split_seed, index, purpose])

    def _partitions(self, source: "_Source") -> Iterator[Parts]:
        rows, divider = np.arange(len(source.data)), source.divider
        if self.kind == "holdout":
            for index in range(self.folds or 10):
                yield self._holdout(rows, divider, self._generator(index, _ORDER))
            return
        given = np.empty(0, int)
        if self.kind == "kfold":
            fold = divider.folds(rows, self.folds or 5, self._generator(0, _ORDER))
            tests = [rows[fold == index] for index in range(self.folds or 5)]
        else:
            tests, given = _own_parts(source.data)
        for index, test in enumerate(tests[: self.folds]):
            rest = np.setdiff1d(rows, np.concatenate([test, given]))
            train, validation = (rest, given) if len(given) else divider.hold_out(rest, self._generator(index, _INNER))
            yield train, validation, test

    def _holdout(self, rows: np.ndarray, divider: Divider, generator: np.random.Generator | None = None) -> Parts:
        """Training, validation and test rows. With no generator they follow the order of `rows`."""
        fraction = self.train_fraction or 0.7
        train = damage.ceil(fraction * len(rows))
        seen = train + damage.ceil((1 - fraction) / 2 * len(rows))
        if generator is not None and divider.labels is not None:
            rest, test = divider.cut(rows, seen, generator)
            return *divider.cut(rest, train, generator), test
        rest, test = cut_order(rows if generator is None else divider.shuffled(rows, generator), divider.groups, seen)
        return *cut_order(rest, divider.groups, train), test

    def _from_fold_file(self, data: Dataset) -> Iterator[Split]:
        from mvml_jax.data.fold_file import read_folds

        source = _Source.of(data, "independent")
        for index, fold in enumerate(read_folds(str(self.fold_file), data, self.folds)):
            if fold.order is None:
                parts = self._holdout(np.arange(len(data)), source.divider, self._generator(index, _ORDER))
                yield self._damaged(source.split(index, parts, data.present & fold.present))
                continue
            if data.groups is not None and len(np.unique(data.groups)) < len(data):
                raise InputError("A fold file ignores groups, so they would leak across its splits. Drop one of them.")
            parts = self._holdout(fold.order, source.divider)
            annotated = (np.flatnonzero(fold.known[fold.order].any(axis=1)).max(initial=-1) + 1) / len(data)
            if annotated < 0.98 and abs(annotated - len(parts[0]) / len(data)) > 0.02:
                raise InputError(
                    f"{self.fold_file} has labels for the first {annotated:.0%} of the rows. "
                    f"Set train_fraction={annotated:.2f} to match it."
                )
            yield self._damaged(source.split(index, parts, data.present & fold.present), fold.known)

    def _damaged(self, split: Split, kept: np.ndarray | None = None) -> Split:
        if not len(split.test):
            raise InputError(f"{len(split.labels)} rows leave no test row. Use more rows, or cross-validation.")
        labels, known, train = split.labels, split.known, split.train
        if self.noise:
            rows = np.concatenate([train, split.validation])
            rows = rows[~split.trusted[rows]]
            generator = self._generator(split.index, _NOISE)
            labels[rows] = damage.add_candidates(labels[rows], known[rows], self.noise, generator)
        before = known.sum()
        if kept is not None:
            known[train] &= kept[train]
        if self.missing_labels:
            generator = self._generator(split.index, _LABELS)
            known[train] = damage.hide_labels(labels[train], known[train], self.missing_labels, generator)
        return dataclasses.replace(
            split,
            labels=labels & known,
            candidates=split.candidates or self.noise > 0,
            reserved=self.reserve_validation or bool(known.sum() < before),
        )


def training_split(data: Dataset, seed: int, duplicates: str = "grouped") -> Split:
    """The Split for fitting a model on all of `data`: validation rows are held out, and there is no test row."""
    source = _Source.of(data, Protocol(duplicates=duplicates).duplicates)
    rows = np.flatnonzero(source.usable(data.present))
    train, validation = source.divider.hold_out(rows, np.random.default_rng([seed, _INNER]))
    return source.split(0, (train, validation, np.empty(0, int)), data.present)


def fold_numbers(split: Split, rows: np.ndarray, seed: int, folds: int = 5) -> Int[np.ndarray, " some"]:
    """A fold for each of `rows`, which keeps groups whole. With fewer groups than `folds`, each group is a fold."""
    count = min(folds, len(np.unique(split.groups[rows])))
    return _inner_divider(split).folds(rows, count, np.random.default_rng([seed, split.index, _INNER]))


def out_of_fold_splits(split: Split, seed: int, folds: int = 5) -> list[Split]:
    """Cross-validation inside a split: each training and validation row is a test row once."""
    generator = np.random.default_rng([seed, split.index, _INNER])
    rows = np.concatenate([split.train, split.validation])
    count = max(2, min(folds, len(np.unique(split.groups[rows]))))
    fold = _inner_divider(split).folds(rows, count, generator)
    return [
        dataclasses.replace(inner_split(split, rows[fold == index], generator, rows), index=index)
        for index in range(count)
    ]


def inner_split(
    split: Split, test: np.ndarray, generator: np.random.Generator, rows: np.ndarray | None = None
) -> Split:
    """A split of `rows`, by default the learnable ones, that holds out `test`. It sees no other row's labels."""
    rest = np.setdiff1d(split.learnable if rows is None else rows, test)
    train, validation = _inner_divider(split).hold_out(rest, generator)
    known = np.zeros_like(split.known)
    known[rest] = split.known[rest]
    seen: dict[str, Any] = {"labels": split.labels & known, "known": known, "verdicts": split.verdicts.among(rest)}
    return dataclasses.replace(split, train=train, validation=validation, test=test, **seen)


def _inner_divider(split: Split) -> Divider:
    return Divider(split.groups, split.labels if split.stratified else None)


@dataclasses.dataclass(frozen=True, eq=False)
class _Source:
    """A Dataset with what all its splits share: how its rows divide, and a number for each set of repeats."""

    data: Dataset
    divider: Divider
    repeats: Int[np.ndarray, " rows"]

    @classmethod
    def of(cls, data: Dataset, duplicates: str) -> "_Source":
        groups = np.arange(len(data)) if data.groups is None else data.groups
        if duplicates == "independent":
            return cls(data, Divider(groups), np.arange(len(data)))
        repeats = repeat_sets(data.views, data.present)
        return cls(data, Divider(joined(groups, repeats), data.labels), repeats)

    def usable(self, present: np.ndarray) -> Bool[np.ndarray, " rows"]:
        """The rows that can be learned from: those with a view and some weight."""
        return np.logical_and(present.any(axis=1), True if self.data.weights is None else self.data.weights > 0)

    def split(self, index: int, parts: Parts, present: np.ndarray) -> Split:
        """The undamaged Split. Where the parts divide a set of repeats, only its most held-out rows stay."""
        data, usable, test = self.data, self.usable(present), parts[2]
        train, validation = (rows[usable[rows]] for rows in parts[:2])
        offered = len(train) + len(validation)
        validation = validation[~np.isin(self.repeats[validation], self.repeats[test])]
        train = train[~np.isin(self.repeats[train], self.repeats[np.concatenate([validation, test])])]
        seen = np.concatenate([train, validation])
        if len(seen) < offered and not len(train):
            raise InputError(
                "Every training row repeats a validation or test row, so a score would mean nothing. "
                "Use split kfold or, to keep these parts as they are, --duplicates=independent."
            )
        trusted = np.zeros(len(data), bool) if data.trusted is None else data.trusted
        labels, known = data.labels.copy(), data.known.copy()
        if data.truth is not None:
            known[trusted] = True if data.truth_known is None else data.truth_known[trusted]
            labels[trusted] = data.truth[trusted]
        unseen = np.ones(len(data), bool)
        unseen[seen] = False
        labels[unseen] = known[unseen] = False
        if not known[train].any():
            raise InputError("No training row has both a view and a known label. Check the features and labels.")
        return Split(
            *(index, train, validation, test, present, labels, known, data.candidates, trusted, self.divider.groups),
            weights=None if data.weights is None else (data.weights / data.weights[seen].mean()).astype(np.float32),
            stratified=self.divider.labels is not None,
            purged=offered - len(seen),
        ).reviewed(data.verdicts)


def _own_parts(data: Dataset) -> tuple[list[np.ndarray], np.ndarray]:
    """The test rows of each split that the data itself names, and its validation rows."""
    if data.parts is None:
        raise InputError("This data has no train and test parts of its own. Use split kfold or holdout.")
    parts = np.char.lower(np.char.strip(data.parts))
    names = np.unique(parts).tolist()
    if len(names) < 2:
        raise InputError(f"Every row is in the part {names[0]!r}. Mark rows as train or test, or number the folds.")
    if data.groups is not None and len(set(zip(data.groups, parts, strict=True))) > len(set(data.groups)):
        raise InputError("A group has rows in two of the data's own parts, so it would leak. Use split kfold.")
    if not {"train", "test"} & set(names):
        return [np.flatnonzero(parts == name) for name in names], np.empty(0, int)
    for name in set(names) - {"train", "validation", "test"}:
        raise unknown_name("part", name, ["train", "validation", "test"])
    return [np.flatnonzero(parts == "test")], np.flatnonzero(parts == "validation")

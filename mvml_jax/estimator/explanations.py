"""Reasons: what matters for each label on held-out rows, and for one prediction, with similar training rows."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.hashes import row_hashes
from mvml_jax.data.protocols import out_of_fold_splits
from mvml_jax.data.scaling import fit_scaler, scale
from mvml_jax.data.views import blocks, dense
from mvml_jax.errors import InputError
from mvml_jax.estimator import provenance
from mvml_jax.estimator.fitting import Training
from mvml_jax.estimator.model import Model
from mvml_jax.estimator.storage import Saved
from mvml_jax.models import importance

_SIMILAR_ROWS = 3
_ENOUGH_NEW_ROWS = 50


def training_among(saved: Saved, data: Dataset, given: Dataset | None) -> Training | None:
    """A saved model's Training: from the rows `given` as such, or else from `data` if it holds them all."""
    if given is None and not (saved.training and np.isin(saved.training["hashes"], row_hashes(data)).all()):
        return None
    return provenance.recalled(saved, given or data)


def overall(saved: Saved, data: Dataset, training: Training | None, top: int) -> tuple[dict[str, Any], str]:
    """Each label's importances, and a sentence on the rows that they were measured on.

    These are the rows of `data` that the model has not seen. If there are too few, it
    is fitted again without a fifth of the training rows, and measured on those.
    """
    model, seen = saved.model, saved.training.get("hashes", np.zeros(0, np.uint64))
    state, hashes = model.device_state, row_hashes(data)
    rows = np.flatnonzero(~np.isin(hashes, seen))
    if not len(seen):
        which = "rows. This model cannot tell its training rows, so give it new ones"
    elif len(rows) >= min(_ENOUGH_NEW_ROWS, len(data) / 2):
        which = "rows that the model was not fitted on"
    elif training is None:
        rows, which = np.arange(len(data)), "rows that repeat training rows. With all of those, some are held out"
    else:
        which = "training rows, held out from a second fit"
        run, data = training.fitted.run, training.data
        run = dataclasses.replace(run, split=out_of_fold_splits(run.split, run.seed)[0])
        [fold] = model.method.fit(model.encoded(data).views, [run])
        if fold.failure:
            raise InputError(f"The fit without the held-out rows failed: {fold.failure}")
        state, asked = fold.state, np.isin(seen[run.split.test], hashes)
        rows = run.split.test[asked] if asked.any() else run.split.test
    return _measured(model, state, data, rows, top), f"Measured on {min(len(rows), importance.MOST_ROWS):,} {which}."


def for_each(model: Model, data: Dataset, rows: np.ndarray, training: Training | None, top: int) -> dict[str, Any]:
    """For each row: the score and the importances of its flagged labels, or of its likeliest, and similar rows."""
    asked = provenance.features_of(data, rows)
    encoded, names, tables = model.encoded(asked), np.array(model.label_names, object), []
    similar = _similar(encoded, training) if training else (_lines([], "similar", [], []) for _ in rows)
    for at, (scores, alike) in enumerate(zip(model.scores(encoded), similar, strict=True)):
        flagged = scores > model.thresholds
        shown = np.argsort(-scores, kind="stable")
        shown = shown[flagged[shown]] if flagged.any() else shown[:1]
        reasons = _measured(model, model.device_state, asked, np.array([at]), top)
        parts = []
        for label in shown:
            parts.append(
                _lines([names[label]], "score", ["flagged" if flagged[label] else "not flagged"], [scores[label]])
            )
            parts.append({column: values[reasons["label"] == names[label]] for column, values in reasons.items()})
        table = _joined([*parts, alike])
        own = np.full(len(table["label"]), rows[at])
        tables.append({"row": own + 1, **({} if data.ids is None else {"id": data.ids[own]}), **table})
    return _joined(tables)


def _measured(model: Model, state: Any, data: Dataset, rows: np.ndarray, top: int) -> dict[str, Any]:
    if top < 1:
        raise InputError(f"top is {top}; give 1 or more.")
    score = functools.partial(model.method.scores, state)
    data = dataclasses.replace(data, label_names=model.label_names)
    return importance.measure(data, model.encoding, lambda *batch: model.rules.apply(score(*batch)), rows, top)


def _similar(encoded: Dataset, training: Training) -> Iterator[dict[str, Any]]:
    """Each row's nearest training rows. A view gives 1 if equal, and 0 at the mean squared distance or if absent."""
    known, views = training.model.encoded(training.data), []
    for view, new, has in zip(known.views, encoded.views, known.present.T, strict=True):
        points, asked = _points(view, new, np.flatnonzero(has))
        norms = (points * points).sum(axis=1)
        centre = has @ points / max(has.sum(), 1)
        usual = 2 * (norms @ has / max(has.sum(), 1) - centre @ centre) + 1e-12
        views.append((points, asked, norms, has, usual))
    names = np.array(training.model.label_names, object)
    for row, present in enumerate(encoded.present):
        similarity = np.zeros(len(known))
        for points, asked, norms, has, usual in (views[at] for at in np.flatnonzero(present)):
            point = asked[[row]].toarray()[0] if sp.issparse(asked) else asked[row]
            similarity += has * (1 - (norms + point @ point - 2 * (points @ point)) / usual) / present.sum()
        sharing = np.flatnonzero(known.present[:, present].any(axis=1))
        nearest = sharing[np.argsort(-similarity[sharing], kind="stable")[:_SIMILAR_ROWS]]
        shown = [f"row {at + 1}" if known.ids is None else known.ids[at] for at in nearest]
        labels = ["; ".join(names[own]) for own in training.fitted.run.split.labels[nearest]]
        yield _lines(labels, "similar", shown, similarity[nearest])


def _points(view: Any, new: Any, rows: np.ndarray) -> list[Any]:
    """A view's training rows and new rows, scaled alike: sparse rows to unit length, others as a method sees them."""
    if sp.issparse(view):
        from sklearn.preprocessing import normalize

        matrices = [sp.csr_array(matrix, copy=True) for matrix in (view, new)]
        for matrix in matrices:
            matrix.data = np.arcsinh(np.nan_to_num(matrix.data))
        return [normalize(matrix) for matrix in matrices]
    scaler = fit_scaler(view, rows)
    return [
        np.nan_to_num(np.vstack([scale(scaler, jnp.asarray(dense(matrix, block))) for block in blocks(*matrix.shape)]))
        for matrix in (view, new)
    ]


def _lines(labels: list[str], kind: str, names: list[str], values: Any) -> dict[str, Any]:
    texts = {"label": labels, "kind": [kind] * len(names), "name": names}
    table = {column: np.array(own, object) for column, own in texts.items()}
    return table | {"importance": np.array(values, np.float32), "effect": np.full(len(names), "", object)}


def _joined(tables: list[dict[str, Any]]) -> dict[str, Any]:
    return {column: np.concatenate([table[column] for table in tables]) for column in tables[0]}

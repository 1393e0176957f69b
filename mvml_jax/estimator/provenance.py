"""What a saved model keeps of its training rows, and how those rows are known again. No feature is kept."""

import dataclasses
from typing import Any

import numpy as np

from mvml_jax.data.conform import conform
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.hashes import row_hashes
from mvml_jax.errors import InputError
from mvml_jax.estimator.fitting import Training, training_run
from mvml_jax.estimator.storage import Saved
from mvml_jax.models.base import Fitted
from mvml_jax.noise.verdicts import Verdicts


def kept(training: Training) -> dict[str, np.ndarray]:
    """Each training row's hash, given labels, verdicts, group and weight, and any held-out scores at hand."""
    split = training.whole_run.split
    labels, known = split.verdicts.undone(split.labels, split.known)
    arrays = {name: getattr(split, name) for name in ("trusted", "groups", "weights")}
    arrays |= {
        "labels": labels,
        "known": known,
        "verdicts": split.verdicts.table() if split.verdicts else None,
        "hashes": row_hashes(training.data),
        "held_out": vars(training).get("held_out", training.fitted.held_out),
    }
    return {name: array for name, array in arrays.items() if array is not None}


def recalled(saved: Saved, data: Dataset) -> Training:
    """A saved model's Training, from data that holds all of its training rows, in any order and among others."""
    if not saved.training:
        raise InputError("This model keeps no record of its training rows. Fit it again.")
    data, arrays = conform(data, saved.model.layout), saved.training
    hashes, wanted = row_hashes(data), arrays["hashes"]
    if absent := int((~np.isin(wanted, hashes)).sum()):
        raise InputError(
            f"{data.name} lacks {absent:,} of the model's {len(wanted):,} training rows, or their features changed. "
            "Give the data that it was fitted on."
        )
    if not np.array_equal(hashes, wanted):
        order = np.argsort(hashes, kind="stable")
        data = features_of(data, order[np.searchsorted(hashes[order], wanted)])
    given: dict[str, Any] = {name: arrays.get(name) for name in ("labels", "known", "trusted", "groups", "weights")}
    given |= {"label_names": saved.model.label_names, "candidates": saved.parameters["candidates"]}
    given["verdicts"] = Verdicts.of(arrays.get("verdicts", ()))
    data = dataclasses.replace(data, truth=None, truth_known=None, parts=None, **given)
    # The kept groups already join repeated rows.
    run = training_run(data, saved.parameters["random_state"] or 0, "independent")
    return Training(saved.model, data, Fitted(run, None, held_out=arrays.get("held_out")))


def resumed(saved: Saved, data: Dataset, batches: Any = None) -> Training:
    """A saved model's Training for a review, with the verdicts of `batches`. Its rows are in the order of `data`.

    `data` must be the training rows. If it has labels, they must be the model's but for reviewed entries.
    """
    from mvml_jax.data.readers.verdicts import with_verdicts

    data, model = conform(data, saved.model.layout), saved.model
    hashes, wanted = row_hashes(data), saved.training.get("hashes")
    if wanted is not None and np.isin(wanted, hashes).all() and not np.array_equal(hashes, wanted):
        if len(hashes) != len(wanted) or len(np.unique(wanted)) < len(wanted):
            raise InputError(
                f"{data.name} is not the model's {len(wanted):,} training rows in their order. Give those."
            )
        order = np.argsort(wanted)[np.searchsorted(np.sort(wanted), hashes)]
        arrays = {name: array if name == "verdicts" else array[order] for name, array in saved.training.items()}
        verdicts = Verdicts.of(arrays.get("verdicts", ()))
        arrays["verdicts"] = dataclasses.replace(verdicts, rows=np.argsort(order)[verdicts.rows]).table()
        saved = dataclasses.replace(saved, training=arrays)
    training = recalled(saved, data)
    own = dataclasses.replace(training.data, verdicts=training.data.verdicts + data.verdicts)
    own = own if batches is None else with_verdicts(own, batches)
    if data.label_names:
        if data.label_names != model.label_names:
            raise InputError(f"{data.name} has other labels than the model. Give the same --labels, or none.")
        free = own.verdicts.answered.mask(own.labels.shape) | training.fitted.run.split.trusted[:, None]
        for row, label in np.argwhere((data.labels != own.labels) & ~free)[:1]:
            raise InputError(
                f"The labels of {data.name} have changed since the fit, as {model.label_names[label]!r} in row "
                f"{row + 1:,} has. Give the verdicts that changed them as --reviewed, or fit again."
            )
    return dataclasses.replace(training, data=own)


def features_of(data: Dataset, rows: np.ndarray) -> Dataset:
    """Some rows' views and ids, without labels."""
    views, none = tuple(view[rows] for view in data.views), np.zeros((len(rows), 0), bool)
    ids = None if data.ids is None else data.ids[rows]
    named: dict[str, Any] = {"feature_names": data.feature_names, "layout": data.layout, "name": data.name}
    return Dataset(views, data.present[rows], none, none, (), data.view_names, ids=ids, **named)

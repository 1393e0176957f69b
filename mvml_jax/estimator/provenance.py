"""What a saved model keeps of its training rows, and how those rows are known again. No feature is kept."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp
from jaxtyping import UInt64

from mvml_jax.data.conform import conform
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.raw import RawView
from mvml_jax.data.views import blocks
from mvml_jax.errors import InputError
from mvml_jax.estimator.fitting import Training, training_run
from mvml_jax.estimator.storage import Saved
from mvml_jax.models.base import Fitted

_ODD = np.uint64(0x9E3779B97F4A7C15)


def kept(training: Training) -> dict[str, np.ndarray]:
    """Each training row's hash, labels, group and weight, and its held-out scores if they are at hand."""
    split = training.fitted.run.split
    arrays = {name: getattr(split, name) for name in ("labels", "known", "trusted", "groups", "weights")}
    arrays |= {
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
    data = dataclasses.replace(data, truth=None, truth_known=None, parts=None, **given)
    # The kept groups already join repeated rows.
    run = training_run(data, saved.parameters["random_state"] or 0, "independent")
    return Training(saved.model, data, Fitted(run, None, held_out=arrays.get("held_out")))


def features_of(data: Dataset, rows: np.ndarray) -> Dataset:
    """Some rows' views and ids, without labels."""
    views, none = tuple(view[rows] for view in data.views), np.zeros((len(rows), 0), bool)
    ids = None if data.ids is None else data.ids[rows]
    named: dict[str, Any] = {"feature_names": data.feature_names, "layout": data.layout, "name": data.name}
    return Dataset(views, data.present[rows], none, none, (), data.view_names, ids=ids, **named)


def row_hashes(data: Dataset) -> UInt64[np.ndarray, " rows"]:
    """A hash of each row's features, alike for dense and sparse views. Saved models hold these, so it is a format."""
    hashes = np.zeros(len(data), np.uint64)
    for view, present in zip(data.views, data.present.T, strict=True):
        if isinstance(view, RawView):
            own = np.array([int.from_bytes(digest[:8]) for digest in view.digests], np.uint64)
        else:
            width = view.nnz // len(data) if sp.issparse(view) else view.shape[1]
            own = np.concatenate([_block_hashes(view[block]) for block in blocks(len(data), width, 2**18)])
        hashes = _mixed(hashes + (own + np.uint64(1)) * present)
    return hashes


def _block_hashes(block: Any) -> np.ndarray:
    """Each row's sum of hashed cells, to which zeros add nothing."""
    sparse = sp.issparse(block)
    values, columns = (block.data, block.indices) if sparse else (block, np.arange(block.shape[1]))
    bits = np.where(np.isnan(values), np.nan, values + 0).astype(np.float32).view(np.uint32)
    cells = _mixed(bits * (_mixed(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)))
    return np.diff(np.append(np.uint64(0), cells.cumsum())[block.indptr]) if sparse else cells.sum(axis=1)


def _mixed(values: np.ndarray) -> np.ndarray:
    values = values * _ODD
    return values ^ (values >> np.uint64(32))

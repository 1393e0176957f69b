"""Knowing a row again by its features."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from jaxtyping import UInt64

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.raw import RawView
from mvml_jax.data.views import blocks

_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(data: Dataset) -> UInt64[np.ndarray, " rows"]:
    """A hash of each row's features, alike for dense and sparse views. Models and batches hold it: a format."""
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

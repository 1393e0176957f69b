"""Seeded damage: hiding views, hiding labels and adding false candidates."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from jaxtyping import Bool

from mvml_jax.errors import InputError

# 10 * (1 - 0.7) is just above 3, so counts are rounded with a little slack.
_SLACK = 1e-9


def ceil(value: Any) -> Any:
    """Round a count up, forgiving float error."""
    return np.ceil(np.asarray(value) * (1 - 1e-14) - _SLACK).astype(int)[()]


def hide_views(
    present: Bool[np.ndarray, "rows views"], rate: float, generator: np.random.Generator
) -> Bool[np.ndarray, "rows views"]:
    """Hide `floor(rate x present rows)` rows of each view. A row that had a view keeps at least one."""
    if not rate:
        return present
    keep = ceil((1 - rate) * present.sum(axis=0))
    anchors = _anchors(present, keep, generator)
    if anchors is None:
        highest = math.floor(1000 * (1 - present.any(axis=1).sum() / present.sum()) + _SLACK) / 1000
        raise InputError(
            f"missing_views={rate} would leave rows with no view. "
            f"With {present.shape[1]} view(s) as present as these, the rate can be {highest:g} at most."
        )
    priority = np.where(anchors, -1, generator.random(present.shape))
    return _lowest(priority.T, present.T, keep).T


def hide_labels(
    labels: Bool[np.ndarray, "rows labels"],
    known: Bool[np.ndarray, "rows labels"],
    rate: float,
    generator: np.random.Generator,
) -> Bool[np.ndarray, "rows labels"]:
    """What stays known: the share `1 - rate`, rounded up, of each label's positives and of its negatives."""
    kept = np.zeros_like(known)
    for label, (positive, annotated) in enumerate(zip(labels.T, known.T, strict=True)):
        for side in (positive, ~positive):
            rows = np.flatnonzero(annotated & side)
            kept[generator.choice(rows, ceil((1 - rate) * len(rows)), replace=False), label] = True
    return kept


def add_candidates(
    labels: Bool[np.ndarray, "rows labels"],
    known: Bool[np.ndarray, "rows labels"],
    percent: float,
    generator: np.random.Generator,
) -> Bool[np.ndarray, "rows labels"]:
    """Turn `ceil(percent% of its positives)` of each row's known negatives, or all of them, into positives."""
    counts = ceil(percent / 100 * labels.sum(axis=1))
    return labels | _lowest(generator.random(labels.shape, np.float32), known & ~labels, counts)


def _lowest(priority: np.ndarray, allowed: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """In each row, the `counts` allowed entries of lowest priority."""
    chosen = np.zeros_like(allowed)
    order = np.argsort(np.where(allowed, priority, np.inf), axis=1)
    np.put_along_axis(chosen, order, np.arange(allowed.shape[1]) < counts[:, None], axis=1)
    return chosen & allowed


def _anchors(present: np.ndarray, keep: np.ndarray, generator: np.random.Generator) -> np.ndarray | None:
    """One view for each row to keep, with no view kept by more than `keep` rows; None if there is no way.

    It is a flow from the patterns of present views to the views, which finds a way whenever there is one.
    The views' limits rise from an even share, so that no view carries more anchors than it must.
    """
    from scipy.sparse.csgraph import maximum_flow

    usable = np.flatnonzero(present.any(axis=1))
    _, first, member, sizes = np.unique(
        np.packbits(present[usable], axis=1), axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    patterns, views = present[usable[first]], present.shape[1]
    for share in np.linspace(min(1, len(usable) / keep.sum()), 1, 8):
        limits = ceil(share * keep)
        graph = sp.block_array(
            [
                [sp.csr_array((1, 1)), sizes[None], None, None],
                [None, None, patterns * sizes[:, None], None],
                [None, None, None, limits[:, None]],
                [sp.csr_array((1, 1)), None, None, None],
            ],
            format="csr",
            dtype=np.int32,
        )
        result = maximum_flow(graph, 0, graph.shape[0] - 1)
        if result.flow_value == len(usable):
            flow = result.flow[1 : 1 + len(sizes), -1 - views : -1].toarray()
            rows = usable[np.lexsort((generator.random(len(usable)), member.ravel()))]
            anchors = np.zeros_like(present)
            anchors[rows, np.repeat(np.tile(np.arange(views), len(sizes)), flow.ravel())] = True
            return anchors
    return None

"""The rows that `auto` learns from when the data is too large for its experts, which all work in memory."""

import dataclasses

import numpy as np

from mvml_jax.data.disk import DiskView
from mvml_jax.data.protocols import inner_split
from mvml_jax.data.splits import Run, Split
from mvml_jax.data.views import Views

_MOST_VALUES = 2**28
_SAMPLING = 11


def sample_size(views: Views, split: Split, most_rows: int) -> int | None:
    """How many rows to learn from, or None for all. Of views on disk, a gigabyte at most is read into memory."""
    width = sum(view.shape[1] for view in views if isinstance(view, DiskView))
    readable = max(16, _MOST_VALUES // width) if width else len(split.present)
    return min(most_rows, readable) if len(split.learnable) > most_rows or len(split.present) > readable else None


def in_memory(views: Views) -> Views:
    """The views, with those on disk read in."""
    return [view[:] if isinstance(view, DiskView) else view for view in views]


def sampled(run: Run, count: int) -> tuple[np.ndarray, Run]:
    """At most `count` random training rows, and a run on those alone. Rows that someone checked come first.

    The run's own validation rows stay out of the sample, so they remain fit for comparing settings.
    """
    split, generator = run.split, run.generator(_SAMPLING)
    rows = generator.permutation(split.train)
    checked = np.flatnonzero(split.trusted[rows] | np.isin(rows, split.verdicts.rows))[: count // 2]
    rows = np.sort(np.concatenate([rows[checked], np.delete(rows, checked)])[:count])
    verdicts, none = split.verdicts.among(rows), np.empty(0, int)
    own = dataclasses.replace(
        split,
        **{name: getattr(split, name)[rows] for name in ("present", "labels", "known", "trusted", "groups")},
        train=np.arange(len(rows)),
        validation=none,
        test=none,
        reserved=False,
        weights=None if split.weights is None else split.weights[rows] / split.weights[rows].mean(),
        verdicts=dataclasses.replace(verdicts, rows=np.searchsorted(rows, verdicts.rows)),
    )
    return rows, dataclasses.replace(run, split=inner_split(own, none, generator))

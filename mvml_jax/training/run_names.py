"""The name of a run's checkpoints, from all that can tell it from another run of the same job."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from mvml_jax.metrics import DEFAULT_METRIC
from mvml_jax.training.feed import Feed

_FIRST_FORMAT = re.compile("[0-9a-f]{20}")
# The settings that our networks had at format 1, and how many more a user's network may have gained since.
_FIRST_SETTINGS = """hidden embedding batch_size epochs patience learning_rate weight_decay dropout averaging alpha beta
    gamma temperature fragment view_share max_order sets attention gate gate_temperature boost quorum threshold
    pseudo_weight pseudo_rate additive inside through"""
_MOST_NEW_SETTINGS = 3


def name_of(network: Any, feed: Feed, saved: set[str]) -> str:
    """The run's name, or the one among `saved` that a folder of format 1 gave it.

    Only settings that differ from their defaults enter, so a new setting renames no run.
    """
    run, split = feed.run, feed.split
    settings = dict(sorted(vars(network.replace(**run.setting)).items()))
    usual = [field.name for field in dataclasses.fields(network) if settings[field.name] == field.default]
    rows = split.train.astype(np.int64).tobytes() + b"".join(
        np.packbits(mask).tobytes() for mask in (split.present, split.labels, split.known)
    )

    def digest(left_out: Any, more: bytes = b"") -> str:
        kept = [(name, value) for name, value in settings.items() if name not in left_out]
        about = (type(network).__name__, kept, run.seed, split.index, [view.shape for view in feed.views])
        return hashlib.sha256(repr(about).encode() + rows + more).hexdigest()[:20]

    if network.revision == 1 and run.metric == DEFAULT_METRIC and any(map(_FIRST_FORMAT.fullmatch, saved)):
        for name in filter(saved.__contains__, map(digest, _possibly_new(network, usual))):
            return name
    weights = b"" if split.weights is None else split.weights.tobytes()
    return f"r{network.revision}-{digest(usual, run.metric.encode() + weights)}"


def _possibly_new(network: Any, usual: list[str]) -> Iterator[tuple[str, ...]]:
    """Format 1 hashed every setting, and did not record which there were. Any at its default may be newer."""
    ours = next(kind for kind in type(network).__mro__ if kind.__module__.startswith("mvml_jax."))
    newer = {field.name for field in dataclasses.fields(ours)} & set(usual) - set(_FIRST_SETTINGS.split())
    for count in range(_MOST_NEW_SETTINGS + 1):
        yield from ((*newer, *more) for more in itertools.combinations(sorted(set(usual) - newer), count))

"""Held-out scores for data whose encoders learn from the labels."""

import dataclasses
from collections.abc import Iterator

from mvml_jax import encoders
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.models.base import Fitted, Method, out_of_fold


def held_out_afresh(method: Method, data: Dataset, fitted: Fitted) -> Fitted:
    """`fitted`, with held-out scores for which the encoders of `data` too were fitted without each row's group."""

    def with_views(runs: list[Run]) -> Iterator[tuple[Views, list[Run]]]:
        return ((encoding.apply(data).views, own) for encoding, own in encoders.by_split(data, runs, method))

    return dataclasses.replace(fitted, held_out=out_of_fold(method, fitted.run, with_views))

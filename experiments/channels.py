"""The similarity of DCL's shared and private channels as training goes on."""

from typing import Any

import jax
import numpy as np

from mvml_jax.data.batch import batches
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.splits import Run, Split
from mvml_jax.models.common import scaled_inputs
from mvml_jax.models.networks.dcl import DCL
from mvml_jax.training import loop

SNAPSHOTS = 3


def heat_maps(data: Dataset, split: Split, network: DCL) -> dict[str, Any]:
    """Train one run, and compare the channels on its training rows before training and after each third of it.

    The snapshots are the optimiser's own weights: there is no averaging and no early stopping.
    """
    network = network.sized(data.views).replace(patience=0)
    epochs = {round(network.epochs * at / SNAPSHOTS) for at in range(SNAPSHOTS + 1)}
    of_means, within_rows = {}, {}

    def compare(epoch: int, weights: Any, constants: Any) -> None:
        if epoch in epochs:
            blocks = batches(data.views, split.present, split.train)
            codes = np.concatenate([_channels(network, weights, constants, batch) for _, batch in blocks])
            of_means[f"epoch {epoch}"], within_rows[f"epoch {epoch}"] = (x.tolist() for x in similarities(codes))

    list(loop.train(network, data.views, [Run(split)], compare))
    names = [f"{kind} {view}" for kind in ("shared", "private") for view in data.view_names]
    figures = {"Cosine of the channels' mean features": of_means, "Mean cosine within a row": within_rows}
    return {"heat_maps": {title: {"names": names, "panels": panels} for title, panels in figures.items()}}


def similarities(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For codes of (rows, channels, width), zeros where absent: the cosines of the means, and the mean cosines."""

    def unit(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)

    means, rows, has = unit(codes.sum(axis=0)), unit(codes), np.sign(np.abs(codes).sum(axis=-1))
    return means @ means.T, np.tensordot(rows, rows, ([0, 2], [0, 2])) / np.maximum(has.T @ has, 1)


@jax.jit
def _channels(network: DCL, weights: Any, constants: Any, batch: Any) -> jax.Array:
    inputs = scaled_inputs(constants, batch)
    encoding = network.encode(weights, constants, inputs)
    return jax.numpy.hstack([inputs.unpack(encoding.shared), inputs.unpack(encoding.private)])

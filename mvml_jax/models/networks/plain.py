"""PLAIN (Wang and others, 2023): a network that learns from candidates spread over graphs of rows and of labels."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from scipy.special import comb

from mvml_jax import losses
from mvml_jax.data.batch import gather
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.errors import InputError
from mvml_jax.models.base import static
from mvml_jax.models.common import side_by_side
from mvml_jax.models.networks.layers import dropped
from mvml_jax.models.networks.published import Published, joined, weighed_rows
from mvml_jax.training.inputs import Inputs, Targets

_STEPS, _STEP_SIZE = 200, 0.01
_POWER = 3


class PLAINModule(nn.Module):
    """Two ReLU layers, on a batch or on scaled views side by side."""

    hidden: int
    labels: int

    @nn.compact
    def __call__(self, inputs: Inputs | Array, dropout: ArrayLike | None = None) -> Float[Array, "rows labels"]:
        values = joined(inputs)
        for name in ("first", "second"):
            values = dropped(self, nn.relu(nn.Dense(self.hidden, name=name)(values)), dropout)
        return nn.Dense(self.labels, name="output")(values)


class PLAIN(Published):
    """A baseline for candidate labels. It has no use for `embedding`.

    Before each epoch the targets Z start at the candidates Y, and take 200 gradient steps of 0.01 along
    `alpha (Z - AZ) + beta (Z - ZB) + eta (Z - Y) + (Z - P)`. A is the graph of rows, B that of labels and P the
    network's predictions. Each label's targets are then stretched to run from 0 to 1.

    Attributes:
        neighbours: The rows that each row is linked to.
        alpha: The pull of a row's neighbours.
        beta: The pull of the labels that come with a label.
        eta: The pull of the candidates.
    """

    training_only: ClassVar[tuple[str, ...]] = ("graph",)
    hidden: int = static(64)
    batch_size: int = static(32)
    epochs: int = static(200)
    learning_rate: float = 0.01
    weight_decay: float = 5e-5
    neighbours: int = static(10)
    alpha: float = static(0.1)
    beta: float = static(0.01)
    eta: float = static(1.0)

    def check(self) -> None:
        super().check()
        self.require_positive("neighbours")
        if self.alpha + self.beta + self.eta > 90:
            raise InputError("The settings alpha, beta and eta may sum to 90 at most, or the steps overshoot.")

    def cost(self, rows: int, widths: list[int], labels: int) -> tuple[float, float]:
        return rows * (3 * sum(widths) + (8 + 2 * self.neighbours) * labels) + 2 * labels**2, rows**2 * sum(widths)

    def module(self, constants: Any) -> nn.Module:
        return PLAINModule(self.hidden, len(constants["prior"]))

    def prepare(self, views: Views, run: Run) -> dict[str, Any]:
        """Adds the two graphs. Arrays have every row of the data, with zeros outside the training rows."""
        from sklearn.neighbors import NearestNeighbors

        split, constants = run.split, super().prepare(views, run)
        rows = weighed_rows(split)
        features = np.asarray(side_by_side(constants, gather(views, split.present, rows)))
        nearest, links = np.zeros((len(rows), self.neighbours), np.int32), np.zeros((len(rows), self.neighbours))
        if count := min(self.neighbours, len(rows) - 1):
            distances, found = NearestNeighbors(n_neighbors=count, metric="cosine").fit(features).kneighbors()
            nearest[:, :count], links[:, :count] = found, np.maximum(1 - distances, 0) ** _POWER
        degrees = links.sum(axis=1) + np.bincount(nearest.ravel(), links.ravel(), len(rows))
        links /= np.maximum(np.sqrt(degrees[:, None] * degrees[nearest]), 1e-30)

        labels, known = split.labels[rows].astype(np.float32), split.counted[rows]
        counts = labels.sum(axis=0)
        together = labels.T @ labels / np.maximum(counts + counts[:, None], 1) * (1 - np.eye(len(counts)))
        degrees = np.maximum(np.sqrt(together.sum(axis=1)), 1e-15)

        def placed(values: np.ndarray, kind: type = np.float32) -> np.ndarray:
            whole: np.ndarray = np.zeros((len(split.labels), *values.shape[1:]), kind)
            whole[rows] = values
            return whole

        graph = {
            "features": placed(features),
            "nearest": placed(rows[nearest], np.int32),
            "links": placed(links),
            "label_links": (together / degrees / degrees[:, None]).astype(np.float32),
            "candidates": placed(np.where(known, labels, counts / np.maximum(known.sum(axis=0), 1))),
            "known": placed(known, bool),
        }
        return constants | {"graph": graph}

    def refresh(self, weights: Any, constants: Any, epoch: Array) -> Any:
        graph = constants["graph"]
        logits: Any = self.module(constants).apply({"params": weights}, graph["features"])
        spread = self.propagated(graph, jnp.where(epoch > 0, nn.sigmoid(logits), graph["candidates"]))

        def extent(values: Array) -> tuple[Array, Array]:
            low = jnp.min(values, axis=0, where=graph["known"], initial=2)
            return low, jnp.max(values, axis=0, where=graph["known"], initial=-1) - low

        # Stretching a label that is the same in every row would make targets of its noise.
        (low, span), varies = extent(spread), extent(graph["candidates"])[1] > 0
        stretched = jnp.where(varies, (spread - low) / jnp.maximum(span, 1e-12), graph["candidates"])
        return constants | {"targets": stretched}

    def propagated(self, graph: Any, predictions: Float[Array, "rows labels"]) -> Float[Array, "rows labels"]:
        """The result of the 200 steps. They are linear, so it is a series in the graphs, of which few terms count."""
        pull, own = self.alpha + self.beta, 1 + self.eta
        # Each step keeps a share of Z, passes one through the graphs and replaces the rest.
        kept, passed = 1 - _STEP_SIZE * (pull + own), _STEP_SIZE * pull
        steps, passes = np.ogrid[: _STEPS + 1, : _STEPS + 1]
        paths = comb(steps, passes) * passed**passes * kept ** np.maximum(steps - passes, 0)
        factors = np.column_stack([paths[-1], _STEP_SIZE * paths[:-1].sum(axis=0)])
        factors = factors[: np.flatnonzero(factors.sum(axis=1) > 1e-7)[-1] + 1]
        candidates, nearest, links = graph["candidates"], graph["nearest"], graph["links"][..., None]

        def term(total: Array, factor: Array) -> tuple[Array, None]:
            by_rows = (links * total[nearest]).sum(axis=1).at[nearest].add(links * total[:, None])
            passed_on = (self.alpha * by_rows + self.beta * total @ graph["label_links"]) / (pull or 1)
            return passed_on + factor[0] * candidates + factor[1] * (self.eta * candidates + predictions), None

        return jax.lax.scan(term, jnp.zeros_like(candidates), jnp.asarray(factors, jnp.float32), reverse=True)[0]

    def logits(self, weights: Any, constants: Any, inputs: Inputs) -> Array:
        return self.module(constants).apply({"params": weights}, inputs)  # type: ignore[return-value]

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        logits: Any = self.module(constants).apply({"params": weights}, inputs, self.dropout, rngs={"dropout": key})
        labels = jnp.where(targets.trusted[:, None], targets.labels, constants["targets"][targets.rows])
        return losses.cross_entropy(logits, labels, where=targets.known, batch_rows=inputs.count), {}

"""REHC-PML: self-training on candidates, with votes from the frequent label sets that a gate finds relevant."""

import functools
import math
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from scipy.special import expit

from mvml_jax import gating, losses, mining, voting
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.errors import InputError
from mvml_jax.models.base import static
from mvml_jax.models.networks.layers import JoinedPerceptron
from mvml_jax.models.networks.network import Network
from mvml_jax.products import product
from mvml_jax.training.inputs import Inputs, Targets


class Evidence(NamedTuple):
    """What the pseudo-labels are made from."""

    base_logits: Float[Array, "rows labels"]
    query: Float[Array, "rows embedding"]
    embeddings: Float[Array, "labels embedding"]
    attention: Float[Array, " labels"]


class LabelEmbeddings(nn.Module):
    """An embedding for each label, and its attention score. A bias on the score would cancel in the softmax."""

    drawn_on_host: ClassVar[bool] = True
    labels: int
    width: int

    @nn.compact
    def __call__(self) -> tuple[Float[Array, "labels width"], Float[Array, " labels"]]:
        table = self.param("table", nn.initializers.lecun_uniform(), (self.width, self.labels)).T
        return table, (table @ self.param("attention", nn.initializers.lecun_uniform(), (self.width, 1)))[:, 0]


class REHCModule(nn.Module):
    """The classifier, the auxiliary network, the projection and the label embeddings."""

    hidden: int
    embedding: int
    labels: int

    @nn.compact
    def __call__(self, inputs: Inputs, dropout: ArrayLike | None = None) -> tuple[Array, Evidence]:
        logits, base, query = (
            JoinedPerceptron(self.hidden, width, name=name)(inputs, dropout)
            for name, width in [("classifier", self.labels), ("auxiliary", self.labels), ("projection", self.embedding)]
        )
        return logits, Evidence(base, query, *LabelEmbeddings(self.labels, self.embedding, name="labels")())


class SelfTraining(Network):
    """REHC-PML's settings and pseudo-labels, for any network that can supply the Evidence.

    Attributes:
        max_order: The largest label set. 1 is the paper's ablation without high orders.
        sets: How many sets of each size above 1 are kept. Every single label is.
        attention: Pool a set's members by attention; false takes their mean.
        gate: Let the gate choose a row's sets; false opens them all.
        gate_temperature: The gate's temperature, which shapes only its gradient.
        boost: How far votes raise the odds of a label (the paper's beta).
        quorum: The votes at which half the boost applies (its gamma). Well below it, each vote more than doubles
            the boost.
        threshold: The confidence that makes a candidate a pseudo-label (its theta). 0 takes it from the
            data: the candidates' rate to the power 0.4, so 0.4 where a tenth of all entries are candidates,
            and less if there are very many labels.
        pseudo_weight: The weight of the pseudo-labels' loss (its lambda).
        pseudo_rate: The probability that a step uses that loss (its rho).
        additive: Add the boost to the odds, in place of multiplying by it.
        inside: Let a set vote for a member only if its other members are among the row's candidates.
        through: Let the classifier's gradient too reach the gate, straight through the pseudo-labels.
    """

    revision: ClassVar[int] = 2
    threshold_power: ClassVar[float] = 0.4
    max_order: int = static(3)
    sets: int = static(500)
    attention: bool = True
    gate: bool = True
    gate_temperature: float = 1.0
    boost: float = 200.0
    quorum: float = 6.0
    threshold: float = 0.0
    pseudo_weight: float = 10.0
    pseudo_rate: float = 1.0
    additive: bool = False
    inside: bool = True
    through: bool = static(False)

    def check(self) -> None:
        super().check()
        self.require_positive("max_order", "sets", "gate_temperature")
        if self.pseudo_rate > 1:
            raise InputError(f"The setting pseudo_rate is {self.pseudo_rate}; it must be from 0 to 1.")

    def prepare(self, views: Views, run: Run) -> dict[str, Any]:
        """Adds the mined sets of two or more labels, padded with empty ones, their offsets, and the threshold.

        Single labels are sets too, but listing them would make the membership matrix square in the labels.
        """
        split, constants = run.split, super().prepare(views, run)
        labels = split.labels[split.train]
        keep = [min(self.sets, math.comb(labels.shape[1], size)) for size in range(2, self.max_order + 1)]
        mined = mining.frequent_sets(labels, [0, *keep])
        padding = sum(keep) - len(mined.counts)
        # Gates start so far shut that a candidate expects half the quorum: far above it no vote has a gradient.
        inside = mined.counts @ mined.members / np.maximum(labels.sum(axis=0), 1)
        crowding = np.maximum((mined.members * inside).max(axis=1) / max(self.quorum / 2, 1), 1)
        return constants | {
            "members": np.pad(mined.members, ((0, padding), (0, 0))),
            "offsets": np.pad(-np.log(crowding), (labels.shape[1], padding)).astype(np.float32),
            "threshold": np.float32(self.threshold or self._usual_threshold(constants["prior"])),
        }

    def _usual_threshold(self, prior: np.ndarray) -> float:
        """Among hundreds of labels few are ever confident, and a high threshold would keep only the commonest."""
        rate = float(expit(prior).mean())
        return min(rate**self.threshold_power, max(100 / len(prior), 2 * rate))

    def kept_constants(self, constants: Any) -> list[str]:
        return [name for name in constants if name not in ("members", "offsets", "threshold")]

    def refined(self, base_logits: Array, votes: Array) -> tuple[Array, Array]:
        """The confidence in each label, and the logits to fit to the candidates.

        The votes boost the odds, so the result is a probability. Fitting it teaches the gate, through its
        straight-through estimator, to open the sets that tell of a label what the features do not.
        """
        boosted = functools.partial(voting.refine_confidence, boost=self.boost, quorum=self.quorum)
        odds = boosted(jnp.exp(jnp.clip(base_logits, -30, 30)), votes, additive=self.additive)
        # A label's own vote alone leaves its odds as they are.
        logits = jnp.log(odds / boosted(jnp.ones(()), jnp.ones(())))
        return jax.nn.sigmoid(logits), logits

    def self_train(
        self, evidence: Evidence, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, Array, dict[str, Array]]:
        """The classifier's targets and their weight, and the loss that trains the evidence.

        Cross-entropy is linear in its targets, so the paper's two terms are one term on their weighted mean.
        """
        gate_key, rate_key = jax.random.split(key)
        members, candidates, known = constants["members"], targets.labels, targets.known
        pooled = gating.pool_sets(evidence.embeddings, members, attention=self.attention * evidence.attention)
        relevance = constants["offsets"] + product(evidence.query, jnp.concatenate([evidence.embeddings, pooled]).T)
        gates = jnp.where(self.gate, gating.gumbel_gate(gate_key, relevance, temperature=self.gate_temperature), 1)
        own, of_sets = jnp.split(gates, [known.shape[1]], axis=1)
        from_others = voting.votes_from_others(of_sets, members, labels=candidates)
        votes = own + jnp.where(self.inside, from_others, voting.structural_votes(of_sets, members))

        confidence, fitted_logits = self.refined(constants["prior"] + evidence.base_logits, votes)
        pseudo = voting.pseudo_labels(confidence, candidates, threshold=constants["threshold"])
        pseudo = pseudo if self.through else jax.lax.stop_gradient(pseudo)
        pseudo = jnp.where(targets.trusted[:, None], candidates, pseudo)
        weight = self.pseudo_weight * (jax.random.uniform(rate_key) < self.pseudo_rate)
        parts = {
            "auxiliary": losses.cross_entropy(fitted_logits, candidates, where=known, batch_rows=inputs.count),
            "votes": jax.lax.stop_gradient(votes * candidates).sum() / jnp.maximum(candidates.sum(), 1),
            "pseudo_share": jax.lax.stop_gradient(pseudo).sum() / jnp.maximum(candidates.sum(), 1),
        }
        return (candidates + weight * pseudo) / (1 + weight), 1 + weight, parts


class REHC(SelfTraining):
    """Candidate labels. Several views are joined side by side, and unknown labels enter no loss."""

    embedding: int = static(128)

    def module(self, constants: Any) -> nn.Module:
        return REHCModule(self.hidden, self.embedding, len(constants["prior"]))

    def logits(self, weights: Any, constants: Any, inputs: Inputs) -> Array:
        return constants["prior"] + self.module(constants).apply({"params": weights}, inputs)[0]

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        dropout_key, key = jax.random.split(key)
        outputs: Any = self.module(constants).apply(
            {"params": weights}, inputs, self.dropout, rngs={"dropout": dropout_key}
        )
        logits, evidence = outputs
        labels, weight, parts = self.self_train(evidence, constants, inputs, targets, key)
        parts["classification"] = weight * losses.cross_entropy(
            constants["prior"] + logits, labels, where=targets.known, batch_rows=inputs.count
        )
        return parts["classification"] + parts["auxiliary"], parts

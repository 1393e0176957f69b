"""Losses on labels, and DCL's losses and fragment mask. Each works under `jit`, `vmap` and `grad`.

Masked entries may hold anything, NaN included: they reach neither the value nor the gradient.
`batch_rows` replaces the count of rows as the divisor, for batches that are padded or packed.
`weights` multiply the rows' terms.
"""

from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from mvml_jax.gating import straight_through

# Above this many similarities, the contrastive loss holds only one view's anchors at a time.
_SIMILARITIES_AT_ONCE = 2**24


def _mask(where: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    return jnp.broadcast_to(jnp.asarray(True if where is None else where, bool), shape)


def _counted(logits: Array, labels: ArrayLike, where: ArrayLike | None) -> tuple[Array, Array, Array]:
    """The logits and the labels, with zeros outside the mask, and the mask."""
    chex.assert_equal_shape([logits, labels])
    known = _mask(where, logits.shape)
    return jnp.where(known, logits, 0), jnp.where(known, labels, 0.0), known


def _weighted(values: Array, weights: ArrayLike | None) -> Array:
    return values if weights is None else values * jnp.asarray(weights)[:, None]


def _mean(losses: Array, known: Array, weights: ArrayLike | None, batch_rows: ArrayLike | None) -> Array:
    rows = len(losses) if batch_rows is None else batch_rows
    return jnp.where(known, _weighted(losses, weights), 0).sum() / losses.shape[-1] / rows


def cross_entropy(
    logits: Float[Array, "rows labels"],
    labels: Float[ArrayLike, "rows labels"],
    *,
    where: Bool[ArrayLike, "rows labels"] | None = None,
    weights: Float[ArrayLike, " rows"] | None = None,
    batch_rows: ArrayLike | None = None,
) -> Float[Array, ""]:
    """Binary cross-entropy, summed over the known entries and divided by rows x labels. Labels may be soft."""
    logits, labels, known = _counted(logits, labels, where)
    return _mean(optax.sigmoid_binary_cross_entropy(logits, labels), known, weights, batch_rows)


def asymmetric_loss(
    logits: Float[Array, "rows labels"],
    labels: Float[ArrayLike, "rows labels"],
    *,
    where: Bool[ArrayLike, "rows labels"] | None = None,
    positive_power: ArrayLike = 1.0,
    negative_power: ArrayLike = 4.0,
    margin: ArrayLike = 0.05,
    weights: Float[ArrayLike, " rows"] | None = None,
    batch_rows: ArrayLike | None = None,
) -> Float[Array, ""]:
    """The asymmetric loss (Ridnik and others, 2021), which discounts easy negatives. Divided by rows x labels.

    With `p = sigmoid(logits)` and `u = max(p - margin, 0)`, a positive costs `-(1 - p)^positive_power log p` and
    any other entry `-u^negative_power log(1 - u)`. The two powers pass no gradient.
    """
    logits, labels, known = _counted(logits, labels, where)
    fixed = jax.lax.stop_gradient(logits)
    positive = jax.nn.sigmoid(-fixed) ** positive_power * jax.nn.softplus(-logits)
    log_rest = jnp.minimum(jnp.logaddexp(jax.nn.log_sigmoid(-logits), jnp.log(margin)), 0)
    other = -(jnp.maximum(jax.nn.sigmoid(fixed) - margin, 0) ** negative_power) * log_rest
    return _mean(labels * positive + (1 - labels) * other, known, weights, batch_rows)


def hill_loss(
    logits: Float[Array, "rows labels"],
    labels: Float[ArrayLike, "rows labels"],
    *,
    where: Bool[ArrayLike, "rows labels"] | None = None,
    margin: ArrayLike = 1.0,
    power: ArrayLike = 2.0,
    ceiling: ArrayLike = 1.5,
    weights: Float[ArrayLike, " rows"] | None = None,
    batch_rows: ArrayLike | None = None,
) -> Float[Array, ""]:
    """The Hill loss (Zhang and others, 2021), which forgives confident scores on unlisted labels.

    With `p = sigmoid(logits)` and `s = sigmoid(logits - margin)`, a positive costs `-(1 - s)^power log s` and any
    other entry `(ceiling - p) p^2`. The sum is divided by rows x labels.
    """
    logits, labels, known = _counted(logits, labels, where)
    positive = jnp.exp(power * jax.nn.log_sigmoid(margin - logits)) * jax.nn.softplus(margin - logits)
    scores = jax.nn.sigmoid(logits)
    return _mean(labels * positive + (1 - labels) * (ceiling - scores) * scores**2, known, weights, batch_rows)


def entropy_maximisation_loss(
    logits: Float[Array, "rows labels"],
    labels: Float[ArrayLike, "rows labels"],
    *,
    where: Bool[ArrayLike, "rows labels"] | None = None,
    strength: ArrayLike = 0.1,
    weights: Float[ArrayLike, " rows"] | None = None,
    batch_rows: ArrayLike | None = None,
) -> Float[Array, ""]:
    """Entropy maximisation (Zhou and others, 2022), which keeps unlisted labels undecided.

    With `p = sigmoid(logits)`, a positive costs `-log p` and any other entry
    `strength (p log p + (1 - p) log(1 - p))`. The sum, which may be negative, is divided by rows x labels.
    """
    logits, labels, known = _counted(logits, labels, where)
    entropy = optax.sigmoid_binary_cross_entropy(logits, jax.nn.sigmoid(logits))
    return _mean(labels * jax.nn.softplus(-logits) - (1 - labels) * strength * entropy, known, weights, batch_rows)


def large_loss(
    logits: Float[Array, "rows labels"],
    labels: Bool[ArrayLike, "rows labels"],
    *,
    where: Bool[ArrayLike, "rows labels"] | None = None,
    share: ArrayLike = 0.01,
    correct: ArrayLike = False,
    weights: Float[ArrayLike, " rows"] | None = None,
    batch_rows: ArrayLike | None = None,
) -> Float[Array, ""]:
    """Cross-entropy that doubts the negatives with the largest losses (Kim and others, 2022).

    The `ceil(share x entries in where)` highest-scored negatives, and any that tie with them, are dropped or, if
    `correct`, trained as positives. The authors start `share` at 0 and raise it by 0.001 to 0.005 in each epoch.
    """
    logits, labels, known = _counted(logits, labels, where)
    negative = known & (labels == 0)
    # The slack keeps a product such as 0.07 x 100 from rounding up in float32.
    count = jnp.ceil(known.sum() * share * (1 - 1e-6)).astype(int)
    rising = jnp.sort(jnp.where(negative, jax.lax.stop_gradient(logits), -jnp.inf), axis=None)
    doubted = negative & (count > 0) & (logits >= rising[-jnp.clip(count, 1, rising.size)])
    counted = known & (~doubted | jnp.asarray(correct, bool))
    return cross_entropy(logits, labels + doubted, where=counted, weights=weights, batch_rows=batch_rows)


def nnpu_loss(
    logits: Float[Array, "rows labels"],
    labels: Bool[ArrayLike, "rows labels"],
    *,
    prevalence: Float[ArrayLike, "*labels"],
    where: Bool[ArrayLike, "rows labels"] | None = None,
    slack: ArrayLike = 0.0,
    push: ArrayLike = 1.0,
    weights: Float[ArrayLike, " rows"] | None = None,
) -> Float[Array, ""]:
    """The non-negative risk for positive and unlabelled rows (Kiryo and others, 2017); the mean over labels.

    For a label that is true in the share `prevalence` of rows, `A = prevalence mean_positives sigmoid(-logits)`
    and `B = mean_rows sigmoid(logits) - prevalence mean_positives sigmoid(logits)`. The loss is `A + B` unless
    `B < -slack`. Then its value is `A - slack`, and its gradient that of `-push B`.
    """
    logits, labels, known = _counted(logits, labels, where)

    def mean(values: Array, among: Array) -> Array:
        shares = _weighted(among.astype(logits.dtype), weights)
        return (shares * values).sum(axis=0) / jnp.where(shares.any(axis=0), shares.sum(axis=0), 1)

    scores = jax.nn.sigmoid(logits)
    positive = prevalence * mean(jax.nn.sigmoid(-logits), labels)
    negative = mean(scores, known) - prevalence * mean(scores, labels)
    overfitted = straight_through(jax.lax.stop_gradient(positive - slack), -negative * push)
    return jnp.where(negative + slack < 0, overfitted, positive + negative).mean()


def reconstruction_loss(
    rebuilt: Sequence[Float[Array, "rows _width"]],
    views: Sequence[Float[Array, "rows _width"]],
    *,
    where: Bool[ArrayLike, "rows views"] | None = None,
    batch_rows: ArrayLike | None = None,
) -> Float[Array, ""]:
    """Squared error over each view's present rows, divided by rows x its width; the mean over views."""
    present = _mask(where, (len(views[0]), len(views)))
    total = jnp.zeros(())
    for index, (output, target) in enumerate(zip(rebuilt, views, strict=True)):
        chex.assert_equal_shape([output, target])
        total += jnp.square(jnp.where(present[:, index, None], output - target, 0)).sum() / target.shape[1]
    return total / len(views) / (len(present) if batch_rows is None else batch_rows)


def contrastive_loss(
    features: Float[Array, "rows views width"],
    *,
    where: Bool[ArrayLike, "rows views"] | None = None,
    temperature: ArrayLike = 0.5,
    ids: Int[Array, "rows views"] | None = None,
    batch_rows: ArrayLike | None = None,
) -> Float[Array, ""]:
    """InfoNCE across views, for embeddings and for label probabilities alike.

    The similarity is `(cosine + 1) / 2`. For each ordered pair of views and each row that has both, the
    positive is the row's other view, and the denominator holds every present row of the two views but the
    anchor. The terms are summed, halved and divided by the rows.

    Args:
        features: One vector for each row and view.
        where: Which views each row has.
        temperature: Divides the similarities.
        ids: The row that each entry belongs to, if the views list their rows in different orders.
        batch_rows: The divisor, by default the count of rows.
    """
    rows, views, _ = features.shape
    present = _mask(where, (rows, views)).T
    owners = jnp.broadcast_to(jnp.arange(rows), (views, rows)) if ids is None else ids.T
    vectors = jnp.where(present[..., None], features.swapaxes(0, 1), 0)
    unit = vectors * jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(axis=-1, keepdims=True), 1e-24))

    def anchored_in(view: Any, anchors: Array, has_view: Array, owner: Array) -> Array:
        # The similarity's constant half cancels in the ratio.
        logits = jnp.einsum("iw,kjw->ikj", anchors / (2 * temperature), unit)
        same_row = (owner[:, None, None] == owners) & present
        own_view = (jnp.arange(views) == view)[:, None]
        # A large finite floor stands for "absent": -inf would give NaN gradients where a view has no row.
        others = jnp.where(present & ~(same_row & own_view), logits, -1e30)
        peak = jax.lax.stop_gradient(others.max(axis=-1))
        mass = peak + jnp.log(jnp.exp(others - peak[..., None]).sum(axis=-1))
        own_mass = jnp.where(own_view.T, mass, 0).sum(axis=-1, keepdims=True)
        terms = jnp.logaddexp(mass, own_mass) - jnp.where(same_row, logits, 0).sum(axis=-1)
        return jnp.where(has_view[:, None] & same_row.any(axis=-1) & ~own_view.T, terms, 0).sum()

    each_view = (jnp.arange(views), unit, present, owners)
    if (rows * views) ** 2 <= _SIMILARITIES_AT_ONCE:
        sums = jax.vmap(anchored_in)(*each_view)
    else:
        sums = jax.lax.map(lambda one: jax.checkpoint(anchored_in)(*one), each_view)
    return sums.sum() / 2 / (rows if batch_rows is None else batch_rows)


def fragment_mask(
    key: PRNGKeyArray, views: Sequence[Float[Array, "rows _width"]], *, share: ArrayLike = 0.25
) -> list[Float[Array, "rows _width"]]:
    """Zero one run of `floor(share x width)` features in each row of each view, from a uniform random start."""
    draws = jax.random.uniform(key, (len(views[0]), len(views)))
    masked = []
    for index, view in enumerate(views):
        width = view.shape[1]
        # The slack keeps a product such as 0.29 x 100 from rounding down in float32.
        length = jnp.floor(jnp.asarray(share) * width * (1 + 1e-6))
        offset = jnp.arange(width) - jnp.floor(draws[:, index, None] * (width - length + 1))
        masked.append(jnp.where((offset >= 0) & (offset < length), 0, view))
    return masked

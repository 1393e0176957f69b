"""Evidence from single features. A kernel weighs all features alike, so it misses one that decides a label."""

from typing import Any, TypeAlias

import jax.numpy as jnp
from jaxtyping import Array, Float

from mvml_jax.jobs import runtime
from mvml_jax.models.arrays import product
from mvml_jax.models.auto.experts.kernel.kernels import Basis

Markers: TypeAlias = dict[str, Any]

_SIGNIFICANT = 2.0
_IMAGINED_ROWS = 5


@runtime.sparing_jit
def fit_markers(basis: Basis, targets: Float[Array, "centres labels"]) -> tuple[Markers, Array]:
    """The markers of a basis's rows, and each feature's relevance to the labels. `targets` is zero in padding.

    `slopes` are one-feature regressions, shrunk to zero unless they are significant. `lifts` are how far a
    label's rate rises where a feature is high, to the fourth power, so that the largest leads a sum.
    """
    real = basis["real"][:, None]
    count = jnp.maximum(real.sum(), 1)
    rates = targets.sum(axis=0) / count
    targets = jnp.where(real, targets - rates, 0)
    mean = basis["centres"].sum(axis=0) / count
    features = jnp.where(real, basis["centres"] - mean, 0)
    variance = (features * features).sum(axis=0)[:, None] / count
    variance += 1e-4 * variance.mean() + 1e-20
    covariance = product(targets.T, features).T / count
    explained = covariance**2 / variance
    squared_z = explained * count / ((targets * targets).sum(axis=0) / count + 1e-6)
    slopes = covariance / variance * (1 - _SIGNIFICANT**2 / jnp.maximum(squared_z, _SIGNIFICANT**2))
    deviation = jnp.sqrt((product(features, slopes) ** 2).sum(axis=0) / count)
    above = (features > jnp.sqrt(variance[:, 0])).astype(jnp.float32)
    lifts = jnp.maximum(product(targets.T, above).T / (above.sum(axis=0)[:, None] + _IMAGINED_ROWS), 0) ** 4
    markers = {
        "mean": mean,
        "deviation": jnp.sqrt(variance[:, 0]),
        "slopes": slopes * jnp.sqrt(rates) / jnp.maximum(deviation, 1e-3),
        "lifts": lifts,
    }
    return markers, jnp.sqrt((explained / jnp.sqrt(rates + 1e-5)).sum(axis=1))


@runtime.sparing_jit
def marker_scores(markers: Markers, features: Float[Array, "rows width"]) -> tuple[Array, Array]:
    """The sum of the significant slopes, and the sum of the lifts."""
    features = features - markers["mean"]
    above = (features > markers["deviation"]).astype(jnp.float32)
    return product(features, markers["slopes"]), product(above, markers["lifts"])

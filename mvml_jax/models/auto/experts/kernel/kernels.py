"""The kernel, the scalings of a view that it may be given, and votes from neighbours."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mvml_jax.data.scaling import Kind, choose_kind, fit_scaler, scale
from mvml_jax.data.views import DEVICE_VALUES, View, capacity, padded
from mvml_jax.jobs import runtime
from mvml_jax.models.arrays import in_blocks, product, unit_length
from mvml_jax.models.columns import counts_and_measurements

Scaling: TypeAlias = dict[str, Any]
Basis: TypeAlias = dict[str, Any]

_SCALER_ROWS = 8192
_WIDE = 256


def usual_scaling(view: Any, rows: np.ndarray, labels: np.ndarray) -> Scaling:
    """The scaling that the networks would use."""
    rows = _some(rows, view)
    kind = choose_kind(view, rows)
    return _scaling(fit_scaler(view, rows, kind, labels=labels), np.ones(view.shape[1]), unit=kind != "standard")


def candidate_scalings(view: Any, rows: np.ndarray, labels: np.ndarray) -> Iterator[Scaling]:
    """The scalings worth trying on a view, fitted on `rows`. Counts and measurements are also tried alone."""
    rows = _some(rows, view)
    values, labels = view[rows], labels[rows]
    yield from _scalings(values, labels)
    for columns in counts_and_measurements(values):
        yield from (own | {"columns": columns} for own in _scalings(values[:, columns], labels))


def _scalings(view: np.ndarray, labels: np.ndarray) -> Iterator[Scaling]:
    """Z-scores and plain centring, unless the view is wide counts; and, if no value is negative, square and fourth
    roots, each with and without more weight on rare features.
    """
    rows = np.arange(len(view))
    sample = np.nan_to_num(view)
    signed = (sample < 0).any()
    if signed or view.shape[1] < _WIDE or np.count_nonzero(sample) >= 0.5 * sample.size:
        standard = fit_scaler(view, rows, "standard", labels=labels)
        deviation = np.divide(1, standard["factor"], out=np.zeros(view.shape[1]), where=standard["factor"] > 0)
        yield _scaling(standard, np.ones_like(deviation), unit=False)
        yield _scaling(standard, deviation, unit=view.shape[1] >= 32)
    if signed or view.shape[1] < 3:
        return
    rarity = 1 + np.log((1 + len(rows)) / (1 + np.count_nonzero(sample, axis=0)))
    binary = ((sample == 0) | (sample == 1)).all()
    kinds: list[Kind] = ["square_root"] if binary else ["square_root", "fourth_root"]
    for kind in kinds:
        scaler = fit_scaler(view, rows, kind, labels=labels)
        # A column that is empty in these few rows may be a rare word of the others.
        scaler["factor"] = np.full_like(scaler["factor"], scaler["factor"].max())
        yield _scaling(scaler, np.ones_like(rarity), unit=True)
        if rarity.max() > 1.5 * rarity.min():
            yield _scaling(scaler, rarity, unit=True)


def _some(rows: np.ndarray, view: View) -> np.ndarray:
    """Enough rows to fit a scaler on."""
    return rows[:: 1 + len(rows) // min(_SCALER_ROWS, max(256, DEVICE_VALUES // view.shape[1]))]


def _scaling(scaler: dict[str, Any], weights: np.ndarray, unit: bool) -> Scaling:
    weights = weights / max(weights.max(), 1e-300)
    return {"scaler": scaler, "weights": weights.astype(np.float32), "unit": np.int32(unit)}


@runtime.sparing_jit
def rescale(scaling: Scaling, values: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
    """The features that distances are measured in. Far z-scores are drawn in, so outliers set no scale."""
    values = scale(scaling["scaler"], values[:, scaling["columns"]] if "columns" in scaling else values)
    values = jnp.where(scaling["scaler"]["roots"] > 0, values, values / jnp.sqrt(jnp.sqrt(1 + (values / 3) ** 2)))
    values = values * scaling["weights"]
    return jnp.where(scaling["unit"], unit_length(values), values)


def rescaled(scaling: Scaling, view: View, rows: np.ndarray) -> Float[np.ndarray, "rows width"]:
    """`rescale` for any rows of a view, on the host."""
    scaling = jax.device_put(scaling)
    return in_blocks(lambda values: rescale(scaling, values), len(rows), lambda at: view[rows[at]])


def make_basis(centres: Float[np.ndarray, "centres width"], sharpness: float = 1.0, room: int = 0) -> Basis:
    """The rows that a kernel compares with, padded to `room`. Their mean squared distance becomes `sharpness`."""
    size, count = capacity(max(len(centres), room)), max(len(centres), 1)
    norms = np.einsum("ij,ij->i", centres, centres)
    mean_norm = norms.sum(dtype=np.float64) / count
    spread = 2 * (mean_norm - np.square(centres.sum(axis=0, dtype=np.float64) / count).sum())
    return jax.device_put(
        {
            "centres": padded(centres, size),
            "norms": padded(norms, size),
            "real": padded(np.ones(len(centres), bool), size),
            # Distances below a hundredth of the norms would be mostly rounding error.
            "factor": np.float32(sharpness / max(spread, 0.01 * mean_norm, 1e-12)),
        }
    )


def distances(basis: Basis, features: Float[Array, "rows width"]) -> Float[Array, "rows centres"]:
    """Squared distances to the centres, in the basis's unit."""
    inner = jnp.einsum("rw,cw->rc", features, basis["centres"], precision=jax.lax.Precision.HIGHEST)
    return (
        jnp.maximum((features * features).sum(axis=1, keepdims=True) + basis["norms"] - 2 * inner, 0) * basis["factor"]
    )


def kernel(squared: Float[Array, "rows centres"], real: Bool[Array, " centres"]) -> Float[Array, "rows centres"]:
    """The mean of a Laplacian and a Gaussian kernel. The offset keeps the root from magnifying rounding."""
    return jnp.where(real, jnp.exp(-1.5 * jnp.sqrt(squared + 1e-4)) + jnp.exp(-2 * squared), 0) / 2


def votes(
    squared: Float[Array, "rows centres"],
    real: Bool[Array, " centres"],
    targets: Float[Array, "centres labels"],
    sharpness: float,
) -> Float[Array, "rows labels"]:
    """A mean of the centres' targets, weighted towards each row's nearest. Unlike ridge, it orders the tail."""
    beyond = jnp.where(real, squared - jnp.where(real, squared, jnp.inf).min(axis=1, keepdims=True), 0)
    typical = beyond.sum(axis=1, keepdims=True) / jnp.maximum(real.sum(), 1) + 1e-6
    weights = jnp.where(real, jnp.exp(-sharpness * beyond / typical), 0)
    return product(weights, targets) / jnp.maximum(weights.sum(axis=1, keepdims=True), 1)

"""Kernel ridge regression with held-out scores: exact for few rows, on landmarks for many."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float, Int

from mvml_jax.data.views import DEVICE_VALUES, blocks, padded
from mvml_jax.models.arrays import product
from mvml_jax.models.auto.experts.kernel.kernels import Basis, distances, kernel

_MOST_KEPT_VALUES = 2 * DEVICE_VALUES


@dataclasses.dataclass(frozen=True)
class Solution:
    """`kernel @ coefficients` scores new rows; `held_out` scores each given row without its group."""

    coefficients: Float[np.ndarray, "centres labels"]
    held_out: Float[np.ndarray, "rows labels"]


Solver: TypeAlias = Callable[[Float[np.ndarray, "rows labels"]], Solution]


class ExactRidge:
    """Every row is a centre. One inverse serves any targets, with any fold and any group left out.

    Args:
        basis: The rows.
        groups: A group number for each row.
        fold: A fold number for each row.
        penalties: The penalty over each row's weight.
        matrix: The basis's `gram`, if it is at hand.
    """

    def __init__(
        self,
        basis: Basis,
        groups: Int[np.ndarray, " rows"],
        fold: Int[np.ndarray, " rows"],
        penalties: np.ndarray,
        matrix: Any = None,
    ) -> None:
        self.basis, self.centres, self._groups, self._fold = basis, np.arange(len(groups)), groups, fold
        matrix = gram(basis) if matrix is None else matrix
        self._inverse = _inverse(np.array(np.asarray(matrix)[: len(groups), : len(groups)]), penalties)

    def solver(self, without: int | None = None) -> Solver:
        """What fits centred targets as if the rows of one fold were not there, and scores them too."""
        inverse, out = self._inverse, np.flatnonzero(self._fold == without)
        # Without those rows the inverse is `inverse - lost.T @ lost`.
        lost = inverse[out]
        root = scipy.linalg.cholesky(lost[:, out], lower=True, check_finite=False)
        lost = scipy.linalg.solve_triangular(root, lost, lower=True, check_finite=False)
        groups = list(_group_inverses(inverse, lost, self._groups, np.flatnonzero(self._fold != without)))

        def solve(targets: np.ndarray) -> Solution:
            whitened = lost @ targets
            coefficients = inverse @ targets - lost.T @ whitened
            held_out = targets.copy()
            for rows, inverses in groups:
                held_out[rows] -= inverses @ coefficients[rows]
            held_out[out] -= scipy.linalg.solve_triangular(root, whitened, lower=True, trans=1, check_finite=False)
            return Solution(padded(coefficients, len(self.basis["real"])), held_out)

        return solve


class LandmarkRidge:
    """Some rows are centres (Nystrom's method) and all stream past them, so the cost is linear in the rows.

    Held-out scores leave out a row's whole fold. The folds' normal equations add up to the full ones.

    Args:
        basis: The centres.
        centres: Their row numbers.
        features: Gives the features of some rows.
        fold: A fold number for each row.
        penalties: The penalty over each row's weight.
    """

    def __init__(
        self,
        basis: Basis,
        centres: np.ndarray,
        features: Callable[[np.ndarray], np.ndarray],
        fold: Int[np.ndarray, " rows"],
        penalties: np.ndarray,
    ) -> None:
        self.basis, self.centres, self._features, self._weights = basis, centres, features, 1 / penalties
        self._folds = {int(at): np.flatnonzero(fold == at) for at in np.unique(fold)}
        # Whitening first keeps the normal equations within what float32 can solve.
        self._root = _inverse_root(gram(basis))
        self._moments: dict[int, Any] = {}
        self._kept: dict[int, Array] = {}
        for at, rows in self._folds.items():
            part: Any = np.zeros(self._root.shape, np.float32)
            for block, similarity in self._stream(rows):
                part = _add_moments(part, self._root, similarity, padded(self._weights[block], len(similarity)))
            self._moments[at] = part

    def _stream(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Array]]:
        """A fold's rows in blocks, each with its kernel to the centres, which is computed once if all have room."""
        size = int(np.clip(DEVICE_VALUES // self.basis["centres"].shape[1], 1, min(2048, len(self._root))))
        for block in blocks(len(rows), values=size):
            if (similarity := self._kept.get(first := int(rows[block.start]))) is None:
                similarity = _similarity(self.basis, padded(self._features(rows[block]), size))
                if len(self._weights) * len(self._root) <= _MOST_KEPT_VALUES:
                    self._kept[first] = similarity
            yield rows[block], similarity

    def solver(self, without: int | None = None) -> Solver:
        """What fits centred targets as if the rows of one fold were not there, and scores them too."""
        kept = [at for at in self._folds if at != without]
        total = sum((self._moments[at] for at in kept), np.zeros(self._root.shape, np.float32))
        factors = {at: _factor(total - self._moments[at], 1.0) for at in kept} | {without: _factor(total, 1.0)}

        def solve(targets: np.ndarray) -> Solution:
            sums = {at: np.zeros((len(self._root), targets.shape[1]), np.float32) for at in factors}
            for at in kept:
                for block, similarity in self._stream(self._folds[at]):
                    weighted = padded(targets[block] * self._weights[block, None], len(similarity))
                    sums[at] += np.asarray(_project(similarity, weighted))
            whole, held_out = sum(sums.values()), np.empty_like(targets)
            coefficients = {at: _solve_whitened(factor, self._root, whole - sums[at]) for at, factor in factors.items()}
            for at, rows in self._folds.items():
                for block, similarity in self._stream(rows):
                    held_out[block] = np.asarray(product(similarity, coefficients[at]))[: len(block)]
            return Solution(np.asarray(coefficients[without]), held_out)

        return solve


Ridge: TypeAlias = ExactRidge | LandmarkRidge


def _inverse(matrix: np.ndarray, diagonal: Any) -> np.ndarray:
    """The inverse of a Gram matrix plus a diagonal, in its place. LAPACK needs half the work of a general solve."""
    if not len(matrix):
        return matrix
    matrix.flat[:: len(matrix) + 1] += diagonal
    factor = scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    inverse = scipy.linalg.lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
    for block in blocks(len(inverse), values=128):
        inverse[block, : block.start] = inverse[: block.start, block].T
        inverse[block, block] += np.triu(inverse[block, block], 1).T
    return inverse


def _group_inverses(
    inverse: np.ndarray, lost: np.ndarray, groups: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[Int[np.ndarray, "groups size"], Float[np.ndarray, "groups size size"]]]:
    """The groups of each size among `rows`, with the inverses of their blocks of `inverse - lost.T @ lost`."""
    _, member, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    order = np.argsort(member, kind="stable")
    for size in np.unique(sizes):
        own = rows[order[sizes[member[order]] == size]].reshape(-1, size)
        columns = lost.T[own]
        matrices = inverse[own[..., None], own[:, None]] - columns @ columns.swapaxes(1, 2)
        yield own, np.linalg.inv(matrices) if size < 64 else np.stack([_inverse(one, 0) for one in matrices])


@jax.jit
def _similarity(basis: Basis, features: Float[Array, "rows width"]) -> Float[Array, "rows centres"]:
    return kernel(distances(basis, features), basis["real"])


@jax.jit
def gram(basis: Basis) -> Float[Array, "centres centres"]:
    """The kernel between all pairs of centres."""
    real: Bool[Array, " centres"] = basis["real"]
    return kernel(distances(basis, basis["centres"]), real & real[:, None])


@jax.jit
def _factor(matrix: Array, penalty: float) -> Array:
    return jax.lax.linalg.cholesky(matrix + penalty * jnp.eye(len(matrix)), symmetrize_input=False)


@jax.jit
def _inverse_root(matrix: Array) -> Array:
    return solve_triangular(_factor(matrix, 1e-2), jnp.eye(len(matrix)), lower=True)


@jax.jit
def _add_moments(moments: Array, root: Array, similarity: Array, weights: Array) -> Array:
    whitened = product(root, (similarity * jnp.sqrt(weights)[:, None]).T)
    return moments + product(whitened, whitened.T)


@jax.jit
def _project(similarity: Array, targets: Array) -> Array:
    return product(targets.T, similarity).T


@jax.jit
def _solve_whitened(factor: Array, root: Array, sums: Array) -> Array:
    return product(root.T, cho_solve((factor, True), product(root, sums)))

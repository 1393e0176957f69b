"""The matrix product of the networks, which a CPU with bfloat16 instructions does twice as fast in training.

A GPU or TPU rounds the factors of a float32 product unless asked for the highest precision. XLA for a CPU never does,
so `product` does it by hand.
"""

import contextlib
import functools
import math
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# Below these sizes, rounding the factors takes as long as it saves.
_LEAST_SIDE, _LEAST_WORK = 32, 2**22
# Longer sums are made in pieces, whose rounded factors stay in the cache.
_PIECE, _MOST_PIECES = 1024, 8


def rounding(wanted: bool = True) -> contextlib.AbstractContextManager[None]:
    """Let `product` round while tracing in this block, if this CPU gains by it and the user has set no precision."""
    if wanted and jax.default_matmul_precision.value is None and _has_instructions():
        return jax.default_matmul_precision("bfloat16")
    return contextlib.nullcontext()


def product(
    left: Float[Array, "*copies rows inner"], right: Float[Array, "*copies inner columns"]
) -> Float[Array, "*copies rows columns"]:
    """`left @ right`. Under `rounding`, large factors are rounded to bfloat16; the sums stay float32."""
    sides = (*left.shape[-2:], right.shape[-1])
    large = min(sides) >= _LEAST_SIDE and math.prod(sides) >= _LEAST_WORK
    if large and jax.default_matmul_precision.value == "bfloat16" and jax.default_backend() == "cpu":
        return _rounded(left, right)
    return left @ right


@functools.cache
def _has_instructions() -> bool:
    processor = Path("/proc/cpuinfo")
    return jax.default_backend() == "cpu" and processor.exists() and "avx512_bf16" in processor.read_text()


def _contract(left: Array, right: Array, axis: int) -> Array:
    """The sum over the last axis of `left` and an `axis` of `right`."""
    inner, copies = left.shape[-1], tuple(range(left.ndim - 2))
    axes = ((left.ndim - 1,), (right.ndim + axis,)), (copies, copies)
    length = max(_PIECE, math.ceil(inner / _MOST_PIECES))

    def factor(values: Array, axis: int, start: int) -> Array:
        piece = jax.lax.slice_in_dim(values, start, min(start + length, inner), axis=axis)
        return _by_rows(piece.astype(jnp.bfloat16))

    pieces = (
        jax.lax.dot_general(factor(left, -1, at), factor(right, axis, at), axes, preferred_element_type=jnp.float32)
        for at in range(0, inner, length)
    )
    return functools.reduce(jnp.add, map(_by_rows, pieces))


def _by_rows(values: Array) -> Array:
    """XLA has bfloat16 kernels only for arrays stored by rows, and fails if it folds a transpose into one."""
    return jax.lax.optimization_barrier(values.ravel()).reshape(values.shape)


@jax.custom_vjp
def _rounded(left: Array, right: Array) -> Array:
    return _contract(left, right, -2)


def _gradients(factors: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    left, right = factors
    return _contract(gradient, right, -1), _contract(left.mT, gradient, -2)


_rounded.defvjp(lambda left, right: (_rounded(left, right), (left, right)), _gradients)

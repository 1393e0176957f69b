"""Products with rounded factors, against NumPy in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mvml_jax import products
from mvml_jax.products import product

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator rounds by itself")


def drawn(*shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def rounded(values):
    return values.astype(jnp.bfloat16).astype(float)


@pytest.mark.parametrize("turned", [False, True], ids=["by rows", "all transposed"])
@pytest.mark.parametrize(
    ("copies", "rows", "inner", "columns"), [((), 65, 2051, 33), ((1,), 1100, 40, 97), ((3,), 32, 9000, 32)]
)
def test_the_product_and_its_gradients_are_those_of_the_rounded_factors(copies, rows, inner, columns, turned):
    left, right, weights = drawn((*copies, rows, inner), (*copies, inner, columns), (*copies, rows, columns))

    def turn(*arrays):
        return [array.mT if turned else array for array in arrays]

    def all_three(*arrays):
        left, right, weights = turn(*arrays)
        result, back = jax.vjp(product, left, right)
        return turn(result, *back(weights))

    with jax.default_matmul_precision("bfloat16"):
        found = turn(*jax.jit(all_three)(*turn(left, right, weights)))
    left, right, weights = map(rounded, (left, right, weights))
    for ours, expected in zip(found, [left @ right, weights @ right.mT, left.mT @ weights], strict=True):
        assert ours.dtype == np.float32
        assert_allclose(ours, expected, atol=2e-3)


def test_only_large_products_are_rounded_and_only_on_request(monkeypatch):
    monkeypatch.setattr(products, "_has_instructions", lambda: True)
    left, right = map(jnp.asarray, drawn((128, 256), (256, 128)))
    exact, small = left @ right, left[:64] @ right
    assert_array_equal(product(left, right), exact)
    with jax.default_matmul_precision("highest"), products.rounding():
        assert_array_equal(product(left, right), exact)
    with products.rounding():
        assert_array_equal(product(left[:64], right), small)
        assert 1e-2 < abs(product(left, right) - exact).max() < 0.5

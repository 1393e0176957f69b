"""Predicting from traces on disk gives the method's own scores."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import mvml_jax
from mvml_jax.estimator import storage, traces
from mvml_jax.jobs import compile_cache

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="traces are kept only on a CPU")

_GENERATOR = np.random.default_rng(0)
DENSE = _GENERATOR.standard_normal((90, 5), np.float32)
VIEWS = [DENSE, sp.random_array((90, 5000), density=0.003, dtype=np.float32, rng=_GENERATOR).tocsr()]


@pytest.fixture
def kept(tmp_path):
    """The folder of traces, in a compile cache of the test's own."""
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "cache"))
    with compile_cache.in_use():
        yield tmp_path / "cache" / "traces"
    jax.config.update("jax_compilation_cache_dir", before)


def fitted(folder, method, views, **settings):
    mvml_jax.Classifier(method, settings=settings).fit(views, DENSE[:, :3] > 0).save(folder)
    return storage.load(folder).model


def agrees(model, rows):
    views = VIEWS[: len(model.layout.views)]
    arguments = model.device_state, views, np.ones((90, len(views)), bool), np.arange(rows)
    found = traces.remembered(model.method).scores(*arguments)
    assert_allclose(found, model.method.scores(*arguments), atol=1e-5)
    return found


def test_a_trace_is_reused_and_a_damaged_one_is_replaced(tmp_path, kept, monkeypatch):
    model = fitted(tmp_path / "model", "auto", VIEWS, without="kernel+boosted+forest")
    agrees(model, 1)
    (file,) = kept.iterdir()
    whole = file.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr(jax.export, "export")
        agrees(model, 1)
    file.write_bytes(whole[:-9])
    agrees(model, 1)
    assert len(file.read_bytes()) > len(whole) - 9


def test_models_of_one_shape_share_a_trace_and_keep_their_own_scores(tmp_path, kept):
    first, second = (
        fitted(tmp_path / "model", "mlp", VIEWS[:1], epochs=2, hidden=8),
        storage.load(tmp_path / "model").model,
    )
    second.state["constants"]["prior"] += 1
    assert abs(agrees(first, 20) - agrees(second, 20)).min() > 0.01
    assert len(list(kept.iterdir())) == 1
    agrees(first, 90)
    assert len(list(kept.iterdir())) == 2

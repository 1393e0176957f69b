"""Wild cells, far rows, absent views and weights: each is planted in data whose right answer is known."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from mvml_jax import Dataset
from mvml_jax.data import scaling
from mvml_jax.data.batch import gather
from mvml_jax.data.novelty import familiarity, fit_novelty
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run
from mvml_jax.models import registry

ROWS = np.arange(500)
VIEWS = {
    "normal": lambda g: g.standard_normal((500, 20)),
    "mixed units": lambda g: g.standard_normal((500, 20)) * np.geomspace(1e-4, 1e3, 20),
    "indicators": lambda g: g.random((500, 20)) < np.geomspace(0.01, 0.5, 20),
    "counts": lambda g: g.poisson(0.2, (500, 100)),
    "histogram": lambda g: g.dirichlet(np.ones(40), 500),
}


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def scaled(view, **options):
    view = np.asarray(view, np.float32)
    return np.asarray(scaling.scale(scaling.fit_scaler(view, ROWS, **options), view))


@pytest.mark.parametrize(("share", "value"), [(0.0005, 999999), (0.03, 999999), (0.03, -3e38)])
@pytest.mark.parametrize("name", VIEWS)
def test_wild_cells_leave_the_other_cells_as_they_were(generator, name, share, value):
    clean = VIEWS[name](generator)
    wild, labels = generator.random(clean.shape) < share, generator.random((500, 3)) < 0.3
    expected, found = scaled(clean), scaled(np.where(wild, value, clean), labels=labels)
    assert np.sqrt(np.mean((found - expected)[~wild] ** 2)) < 0.12
    assert np.mean(found[wild] ** 2) * share < 0.1


@pytest.mark.parametrize("name", ["normal", "indicators", "counts"])
@pytest.mark.parametrize("told", [True, False])
def test_an_extreme_value_that_is_a_labels_sign_still_stands_out(generator, name, told):
    view, label = VIEWS[name](generator).astype(float), ROWS % 40 == 0
    view[label, 7] = 999999
    column = scaled(view, labels=label[:, None] if told else None)[:, 7]
    assert column[label].min() > column[~label].max() + 1


def test_a_long_tail_keeps_its_order_and_a_rare_indicator_its_z_score(generator):
    view = np.column_stack([generator.lognormal(0, 2, 500), ROWS == 3])
    found = scaled(view, labels=generator.random((500, 3)) < 0.3)
    assert_array_equal(np.argsort(found[:, 0])[-50:], np.argsort(view[:, 0])[-50:])
    assert_allclose(found[3, 1], np.sqrt(499), rtol=1e-5)


def test_offsets_and_measurements_do_not_pass_for_counts(generator):
    offset = generator.standard_normal((500, 20)) * 1e5 * (ROWS[:20] < 8) + np.where(ROWS[:20] < 8, 1.7e9, 1)
    beside = np.hstack([generator.random((500, 80)) < 0.1, generator.uniform(2e4, 9e4, (500, 6))])
    for view in (offset, beside, generator.standard_normal((500, 20)) + 100):
        assert scaling.choose_kind(view.astype(np.float32), ROWS) == "standard"


def known_to(train, new, sparse=False):
    views = [sp.vstack([train, new], "csr") if sp.issparse(train) else np.vstack([train, new]).astype(np.float32)]
    present = np.ones((views[0].shape[0], 1), bool)
    batch = gather(views, present, np.arange(500, len(present)), sparse=sparse)
    return np.asarray(jax.jit(familiarity)(fit_novelty(views, present, ROWS), batch))


@pytest.mark.parametrize("name", VIEWS)
def test_only_rows_far_in_most_features_are_unfamiliar(generator, name):
    train, new = (VIEWS[name](generator).astype(float) for _ in range(2))
    spike, far = new.copy(), new + 20 * np.maximum(train.std(axis=0), 0.2 * (name == "indicators"))
    train[0], spike[:, 0] = 999999, 999999
    assert_array_equal(known_to(train, np.vstack([new, spike, far])), np.repeat([1, 1, 0], 500))


@pytest.mark.parametrize("sparse", [True, False])
def test_a_wide_sparse_view_has_one_range(generator, sparse):
    view = sp.random_array((520, 10_000), density=0.003, format="csr", dtype=np.float32, rng=generator)
    found = known_to(view[:500], sp.vstack([view[500:], view[500:] * 1000]), sparse)
    assert_array_equal(found, np.repeat([1, 0], 20))


def two_views(**fields):
    generator = np.random.default_rng(1)
    first, second = generator.standard_normal((2, 600, 5))
    labels = 2 * first[:, :3] + second[:, :3] + 0.3 * generator.standard_normal((600, 3)) > [0.7, 1.5, 0]
    return Dataset.from_arrays([first, second], labels, **fields)


def fitted_on(data, name):
    method = registry.create(name, {"hidden": 16, "epochs": 15} if name in ("mlp", "dcl") else {})
    (split,) = Protocol(train_fraction=0.5, folds=1).splits(data)
    (fitted,) = method.fit(data.views, [Run(split)])
    return method, fitted.state, split.test


@pytest.mark.parametrize("name", ["linear", "mlp", "dcl", LogisticRegression()], ids=str)
def test_methods_fall_back_to_the_rates_without_a_view_and_far_from_training(name):
    data = two_views()
    (method, state, test), rates = fitted_on(data, name), data.labels.mean(axis=0)
    bare = {key: state[key] for key in state.keys() - {"fallback", "novelty"}}
    assert_array_equal(*(method.scores(one, data.views, data.present, test) for one in (state, bare)))
    for kept, lowest in [(0, 0.88), (1, 0.66)]:
        scores = method.scores(state, data.views, data.present & (np.arange(2) == kept), test)
        assert_allclose(scores.mean(axis=0), rates, atol=0.06)
        assert roc_auc_score(data.labels[test], scores) > lowest
        assert np.mean((scores - data.labels[test]) ** 2) < np.mean(rates * (1 - rates))
    far = method.scores(state, [view + 50 for view in data.views], data.present, test)
    assert_allclose(far, np.tile(rates, (len(test), 1)), atol=0.01)


@pytest.mark.parametrize("name", ["linear", "lightgbm", LogisticRegression()], ids=str)
def test_a_deciding_column_that_is_empty_for_the_first_time_gives_its_labels_rate(name):
    data = two_views()
    data.labels[:, 0] = data.views[0][:, 3] > 0.5
    (method, state, test), blanked = fitted_on(data, name), [view.copy() for view in data.views]
    blanked[0][:, 3] = np.nan
    scores = method.scores(state, blanked, data.present, test)
    assert_allclose(scores[:, 0], data.labels[:, 0].mean(), atol=0.04)
    assert roc_auc_score(data.labels[test, 1:], scores[:, 1:]) > 0.93


@pytest.mark.parametrize("name", ["linear", "mlp", "particle", LogisticRegression(), KNeighborsClassifier(15)], ids=str)
def test_heavy_rows_outvote_light_rows_that_contradict_them(name):
    data, light = two_views(), np.arange(600) % 3 > 0
    weights = np.where(light, 0.1, 10).astype(np.float32)
    method, state, test = fitted_on(
        dataclasses.replace(data, labels=data.labels ^ light[:, None], weights=weights), name
    )
    assert roc_auc_score(data.labels[test], method.scores(state, data.views, data.present, test)) > 0.8


def test_weights_give_weighted_rates_and_draws_and_weightless_rows_are_left_out(generator):
    data = two_views(weights=np.arange(600) % 4)
    (split,) = Protocol(train_fraction=0.5, folds=1).splits(data)
    assert (split.learnable % 4).all() and split.weights[split.learnable].mean() == pytest.approx(1)
    expected = np.average(data.labels[split.train], axis=0, weights=split.train % 4)
    assert_allclose(fitted_on(data, "prior")[1]["rates"], expected, atol=0.002)
    draws = np.array([np.bincount(split.resampled(split.train, generator), minlength=600) for _ in range(200)])
    due = split.weights[split.train] / split.weights[split.train].mean()
    assert np.abs(draws[:, split.train] - due).max() < 1
    assert_allclose(draws.mean(axis=0)[split.train], due, atol=0.15)


def test_a_view_that_the_method_had_no_need_of_still_ranks_alone(generator):
    first = generator.standard_normal((600, 3))
    data = Dataset.from_arrays([first, first + generator.standard_normal((600, 3))], first > 0.5)
    method, state, test = fitted_on(data, "linear")
    scores = method.scores(state, data.views, data.present & [False, True], test)
    assert roc_auc_score(data.labels[test], scores) > roc_auc_score(data.labels[test], data.views[1][test]) - 0.015

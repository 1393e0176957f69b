"""The baselines, against slow versions written from their definitions and against scikit-learn."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import mvml_jax
from mvml_jax import InputError
from mvml_jax.data.batch import gather
from mvml_jax.data.demo import demo
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run
from mvml_jax.models import registry
from mvml_jax.models.common import fit_constants, side_by_side
from mvml_jax.models.networks import mtd
from mvml_jax.training.feed import Feed
from mvml_jax.training.steps import scalers

DATA = demo(200)
SPLIT = Protocol(folds=2).splits(DATA)[0]


def scores_of_test_rows(name, views=DATA.views, **settings):
    method = registry.create(name, settings)
    (fitted,) = method.fit(views, [Run(SPLIT)])
    return method.scores(fitted.state, views, SPLIT.present, SPLIT.test)


def scaled(rows):
    return np.asarray(side_by_side(fit_constants(DATA.views, SPLIT), gather(DATA.views, SPLIT.present, rows)), float)


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_the_prior_gives_each_label_its_rate_among_known_entries():
    rates = SPLIT.labels[SPLIT.train].sum(axis=0) / SPLIT.known[SPLIT.train].sum(axis=0)
    assert_allclose(scores_of_test_rows("prior"), np.tile(rates, (len(SPLIT.test), 1)), atol=0.005)


def test_linear_equals_logistic_regression_on_the_known_entries():
    scores = scores_of_test_rows("linear", penalty=20, steps=100)
    train, test = scaled(SPLIT.train), scaled(SPLIT.test)
    for label, (known, values) in enumerate(zip(SPLIT.known[SPLIT.train].T, SPLIT.labels[SPLIT.train].T, strict=True)):
        model = LogisticRegression(C=1 / 20, tol=1e-8, max_iter=1000).fit(train[known], values[known])
        assert_allclose(scores[:, label], model.predict_proba(test)[:, 1], atol=3e-3)


def test_linear_gives_probabilities_even_where_every_penalty_ranks_alike():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(500, 10))
    truth = expit(4 * x[:, :4] - 1.5)
    for seed in range(3):
        model = mvml_jax.Classifier("linear", random_state=seed).fit(x, generator.random(truth.shape) < truth)
        assert np.abs(model.predict_proba(x) - truth).mean() < 0.12  # The labels' rates are off by 0.34.


def slow_credible_labels(x, candidates, k=10):
    def stretch(values):
        return np.array([(row - row.min()) / (np.ptp(row) or 1) for row in values])

    def shares(values):
        return np.array([row / (row.sum() or 1) for row in values])

    distances = cdist(x, x) + np.diag(np.full(len(x), np.inf))
    rebuilding, voting = np.zeros((2, len(x), len(x)))
    for row, near in enumerate(np.argsort(distances)[:, :k]):
        rebuilding[row, near] = nnls(x[near].T, x[row])[0]
        voting[row, near] = 1 - distances[row, near] / distances[row, near].sum()
    start = confidence = shares(candidates)
    for _ in range(300):
        confidence = shares(candidates * (0.95 * shares(rebuilding) @ confidence + 0.05 * start))
    support = stretch(voting @ stretch(confidence * candidates.sum(axis=0) / confidence.sum(axis=0)))
    credible = support >= 0.9
    credible[np.arange(len(x)), np.where(candidates, support, -1).argmax(axis=1)] = True
    return credible & candidates


def test_particle_equals_a_slow_version_on_the_features():
    train, test = (x / np.sqrt(x.shape[1]) for x in (scaled(SPLIT.train), scaled(SPLIT.test)))
    candidates = SPLIT.labels[SPLIT.train]
    credible, false = slow_credible_labels(train, candidates), SPLIT.known[SPLIT.train] & ~candidates
    assert_array_equal(
        registry.create("particle", {"credibility": 0.9}).credible_labels(train @ train.T, candidates), credible
    )
    assert 0 < credible.sum() < candidates.sum()
    count = candidates.shape[1]
    votes = np.zeros((len(test), count + 1))
    for first, second in itertools.combinations(range(count + 1), 2):
        virtual = second == count
        wins = credible[:, first] & (True if virtual else false[:, second])
        rows = wins | (false[:, first] & (True if virtual else credible[:, second]))
        if len(set(wins[rows])) == 2:
            model = SVC(kernel="linear").fit(train[rows], wins[rows])
            votes[np.arange(len(test)), np.where(model.predict(test), first, second)] += model.score(
                train[rows], wins[rows]
            )
        elif rows.any():
            votes[:, first if wins.any() else second] += 1
    expected = 0.5 + (votes[:, :-1] - votes[:, -1:]) / (2 * count)
    # A row on a margin may fall to either side in float32.
    assert np.isclose(scores_of_test_rows("particle", credibility=0.9), expected, atol=1e-5).mean() > 0.98


@pytest.mark.parametrize("name", ["linear", "particle"])
def test_hidden_views_have_no_effect(name):
    spoiled = [np.where(has[:, None], view, np.inf) for view, has in zip(DATA.views, SPLIT.present.T, strict=True)]
    assert_array_equal(scores_of_test_rows(name, spoiled), scores_of_test_rows(name))


@pytest.mark.parametrize(("name", "settings"), [("linear", {"penalty": -1}), ("particle", {"spread": 1})])
def test_settings_out_of_range_are_refused(name, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        registry.create(name, settings)


def test_mtds_two_losses_equal_their_definitions():
    generator = np.random.default_rng(0)
    shared, private = generator.standard_normal((2, 9, 3, 5))
    present = generator.random((9, 3)) < 0.6
    present[0], present[1] = False, [True, False, False]
    expected = 0
    for s, p, has in zip(shared, private, present, strict=True):
        if has.sum() > 1:
            codes = [(code, True) for code in s[has]] + [(code, False) for code in p[has]]
            pairs = [(cosine(a, b), x and y) for (a, x), (b, y) in itertools.permutations(codes, 2)]
            apart = np.mean([value**2 for value, together in pairs if not together])
            expected += apart / np.mean([(value + 1) / 2 for value, together in pairs if together]) / 2
    assert_allclose(jax.jit(mtd.channel_contrast)(shared, private, present), expected, rtol=1e-5)

    known = generator.random((9, 30)) < 0.7
    labels = (known & (generator.random((9, 30)) < 0.3)).astype(int)
    overlap = (labels @ labels.T) * (known.astype(int) @ known.T)
    graph, unit = overlap / (overlap + 100), shared[:, 0] / np.linalg.norm(shared[:, 0], axis=1, keepdims=True)
    smoothness = np.trace(unit.T @ (np.diag(graph.sum(axis=1)) - graph) @ unit)
    assert_allclose(jax.jit(mtd.label_graph)(shared[:, 0], labels > 0, known), smoothness, rtol=1e-5)


@pytest.mark.parametrize("name", ["mtd", "dicnet"])
def test_every_parameter_of_a_network_baseline_gets_a_finite_gradient(name):
    network, run = registry.create(name, {"hidden": 8, "embedding": 8, "dropout": 0}), Run(SPLIT)
    constants, feed = network.prepare(DATA.views, run), Feed(DATA.views, run, 64, 1)
    block = jax.tree.map(lambda x: x[0], next(feed.epoch(0, dataclasses.replace(feed.shape, slots=64))))
    weights = network.init(network.layout(constants), np.random.default_rng(0))

    def loss(weights):
        inputs, targets = block.opened(jax.device_put(DATA.views), scalers(constants))
        total, parts = network.loss(weights, constants, inputs, targets, jax.random.key(0))
        return total, (parts, network.module(constants).apply({"params": weights}, inputs).channels[0])

    gradient, (parts, codes) = jax.jit(jax.grad(loss, has_aux=True))(weights)
    assert all(np.isfinite(leaf).all() and np.any(leaf) for leaf in jax.tree.leaves(gradient))
    if name == "dicnet":
        used, expected, tau = np.asarray(block.inputs.used), 0, network.temperature
        unit = np.asarray(codes) / np.linalg.norm(codes, axis=-1, keepdims=True).clip(1e-12)
        for first, second in itertools.permutations(range(3), 2):
            others = np.vstack([unit[first, used[first]], unit[second, used[second]]])
            for row in np.flatnonzero(used[first] & used[second]):
                mass = np.exp(others @ unit[first, row] / tau).sum() - np.exp(1 / tau)
                expected += (np.log(mass) - unit[first, row] @ unit[second, row] / tau) / 2
        assert_allclose(parts["contrast"], expected / used.any(axis=0).sum(), rtol=1e-4)


def test_particle_cleans_real_candidates(public_data):
    data = mvml_jax.load(public_data / "partial/mirflickr5k.mat")
    split = Protocol(train_fraction=0.2, folds=1).splits(data)[0]
    batch = gather(data.views, split.present, split.train)
    features = np.asarray(side_by_side(fit_constants(data.views, split), batch))
    candidates, truth = split.labels[split.train], data.truth[split.train]
    credible = registry.create("particle", {"credibility": 0.9}).credible_labels(features @ features.T, candidates)
    assert truth[credible].mean() > truth[candidates].mean() + 0.1

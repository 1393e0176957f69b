"""The parts of `auto`, each against a slow calculation or a planted answer."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, f1_score

from mvml_jax import Dataset
from mvml_jax.data import damage
from mvml_jax.data.protocols import training_split
from mvml_jax.data.splits import Run
from mvml_jax.models.auto.anchor import anchored, fit_anchor
from mvml_jax.models.auto.combiner import combine_all, fit_combiner, stretched
from mvml_jax.models.auto.decisions import best_threshold, corrected, fit_correction, for_all_rows
from mvml_jax.models.auto.experts.kernel.kernels import make_basis, rescaled
from mvml_jax.models.auto.experts.kernel.ridge import ExactRidge, LandmarkRidge
from mvml_jax.models.auto.experts.kernel.search import best_kernel
from mvml_jax.models.auto.experts.kernel.view_weights import fit_fusion, view_weights
from mvml_jax.models.auto.relations import LabelRelations
from mvml_jax.models.auto.task import Task
from mvml_jax.noise.annotations import Annotations
from mvml_jax.noise.row_noise import RowNoise


@pytest.fixture
def random():
    return np.random.default_rng(0)


def complete(labels, trusted=False, false_rate=0.0, recall=1.0):
    rows = len(labels)
    return Annotations(labels, np.ones_like(labels), np.full(rows, trusted), np.full(rows, false_rate), recall)


def slow_kernel(rows, centres):
    squared = cdist(rows, centres, "sqeuclidean") / (2 * pdist(centres, "sqeuclidean").sum() / len(centres) ** 2)
    return (np.exp(-1.5 * np.sqrt(squared + 1e-4)) + np.exp(-2 * squared)) / 2


@pytest.mark.parametrize("without", [None, 1])
@pytest.mark.parametrize("grouped", [False, True])
def test_exact_ridge_equals_refitting_without_each_group(random, grouped, without):
    features, targets = random.standard_normal((140, 6), np.float32), random.standard_normal((140, 4), np.float32)
    features[1], weights = features[0], random.uniform(0.5, 2, 140).astype(np.float32)
    groups = np.minimum(random.integers(60, size=140), 24) if grouped else np.arange(140)
    solution = ExactRidge(make_basis(features), groups, groups % 3, 0.3 / weights).solver(without)(targets)
    gram, kept = slow_kernel(features, features), groups % 3 != without

    def predictions(rows):
        model = KernelRidge(alpha=0.3, kernel="precomputed").fit(gram[rows][:, rows], targets[rows], weights[rows])
        return model.predict(gram[:, rows])

    np.testing.assert_allclose(gram @ solution.coefficients[:140], predictions(kept), atol=2e-3)
    for group in np.unique(groups)[-30:]:
        own = groups == group
        np.testing.assert_allclose(solution.held_out[own], predictions(kept & ~own)[own], atol=1e-3)


@pytest.mark.parametrize("without", [None, 1])
def test_landmark_ridge_equals_nystrom_regression_without_each_fold(random, without):
    features, targets = random.standard_normal((1500, 6), np.float32), random.standard_normal((1500, 4), np.float32)
    fold, centres, weights = np.arange(1500) % 4, np.arange(0, 1500, 30), random.uniform(0.5, 2, 1500).astype("f")
    ridge = LandmarkRidge(make_basis(features[centres]), centres, features.__getitem__, fold, 0.3 / weights)
    solution, kept = ridge.solver(without)(targets), fold != without
    similarity = slow_kernel(features, features[centres])
    whitened = np.linalg.solve(np.linalg.cholesky(similarity[centres] + 0.01 * np.eye(50)), similarity.T).T

    def predictions(rows):
        return Ridge(alpha=0.3, fit_intercept=False).fit(whitened[rows], targets[rows], weights[rows]).predict(whitened)

    np.testing.assert_allclose(similarity @ solution.coefficients[:50], predictions(kept), atol=1e-3)
    for own in np.arange(4)[:, None] == fold:
        np.testing.assert_allclose(solution.held_out[own], predictions(kept & ~own)[own], atol=1e-3)


@pytest.mark.parametrize("signal_is_small", [False, True])
def test_the_search_finds_the_scaling_that_shows_the_signal(random, signal_is_small):
    features = random.standard_normal((120, 6), np.float32)
    labels = features[:, [0, 0, 1, 1]] > 0
    features[:, :2] *= 1e-3 if signal_is_small else 1e3
    data = Dataset.from_arrays(features, labels)
    kernel = best_kernel(Task.of(data.views, Run(training_split(data, 0)), 0), (0,))
    spread = rescaled(kernel.scaling, features, np.arange(120)).std(axis=0)
    assert spread[:2].min() > (0.5 if signal_is_small else 100) * spread[2:].max()


def test_view_weights_are_those_of_least_squares_on_the_views_present(random):
    targets = random.standard_normal((4000, 3))
    shared = random.standard_normal(targets.shape)
    noise = np.stack([shared, shared, 0 * shared], axis=1) + random.standard_normal((4000, 3, 3))
    scores = 0.3 * (targets[:, None] + noise)
    present = random.random((4000, 3)) < 0.7
    fusion = fit_fusion(scores * present[..., None], present, targets)
    for pattern in np.array([[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 0, 1]], bool):
        expected = np.zeros(3)
        expected[pattern] = np.linalg.lstsq(scores[:, pattern].swapaxes(1, 2).reshape(12000, -1), targets.ravel())[0]
        np.testing.assert_allclose(view_weights(fusion, pattern[None])[0], expected, atol=0.05)


def test_the_other_labels_are_seen_as_if_the_entry_had_never_been_given(random):
    labels = random.random((40, 5)) < 0.4
    known = random.random(labels.shape) < 0.8
    labels &= known
    scores = random.random(labels.shape, np.float32)
    given = Annotations(labels, known, np.zeros(40, bool), np.zeros(40))
    evidence, residuals = (
        LabelRelations(given, scores, np.arange(6, 40)).evidence(np.arange(12)),
        (labels - scores) * known,
    )
    for row, label in np.ndindex(12, 5):
        rest, others = (np.arange(40) != row) & (np.arange(40) >= 6), np.arange(5) != label
        model = Ridge(alpha=20, fit_intercept=False).fit(residuals[rest][:, others], residuals[rest, label])
        beside = labels[rest][:, others & labels[row]]
        rates = (labels[rest, label] @ beside.astype(int) + given[6:].rates()[label]) / (
            known[rest, label] @ beside.astype(int) + 1
        )
        expected = [model.predict(residuals[[row]][:, others])[0], np.linalg.norm(rates)]
        np.testing.assert_allclose(
            [evidence[name][row, label] for name in ("surprise", "votes")], stretched(np.array(expected)), atol=1e-3
        )


@pytest.mark.parametrize("noise", [{}, {"false_rate": 0.2}, {"recall": 0.5}])
def test_the_combiner_recovers_the_true_probability_through_the_noise(random, noise):
    evidence = dict(zip("abcd", random.standard_normal((4, 4000, 10), np.float32), strict=True))
    probabilities = expit(2 * evidence["a"] + evidence["b"] * evidence["c"] - 1)
    rate = probabilities * noise.get("recall", 1) + (1 - probabilities) * noise.get("false_rate", 0)
    given = complete(random.random(rate.shape) < rate, **noise)
    found = combine_all(fit_combiner(evidence, expit(evidence["a"]), given, random), evidence)
    assert np.abs(found - probabilities).mean() < 0.03


def test_the_combiner_trusts_another_clue_for_each_label(random):
    evidence = dict(zip("abcd", random.standard_normal((4, 12000, 10), np.float32), strict=True))
    probabilities = expit(np.where(np.arange(10) < 5, evidence["a"], evidence["b"]) - 1)
    given = complete(random.random(probabilities.shape) < probabilities)
    found = combine_all(fit_combiner(evidence, np.full((12000, 10), 0.3), given, random), evidence)
    alike = expit((evidence["a"] + evidence["b"]) / 2 - 1)
    assert np.abs(found - probabilities).mean() < np.abs(alike - probabilities).mean() * 0.6


def test_rows_that_were_not_asked_get_the_probability_of_their_rough_score(random):
    rough = random.normal(size=(3000, 10)).astype(np.float32)
    probabilities, asked = expit(2 * rough - 3), np.arange(0, 3000, 3)
    assert np.abs(for_all_rows(probabilities[asked], asked, rough) - probabilities).mean() < 0.002


def test_the_posterior_is_the_share_of_true_labels_and_the_floor_is_the_false_rate(random):
    probabilities = random.choice(np.float32([0.001, 0.3]), (5000, 20), p=[0.8, 0.2])
    truth = random.random(probabilities.shape) < probabilities
    given = complete(truth | (random.random(truth.shape) < 0.1), false_rate=0.1)
    np.testing.assert_allclose(given.estimate_false_rates(probabilities), 0.1, atol=0.03)
    likely = given.labels & (probabilities > 0.1)
    np.testing.assert_allclose(given.posterior(probabilities)[likely], truth[likely].mean(), atol=0.01)
    assert not given.posterior(probabilities)[~given.labels].any()


def test_the_false_rate_follows_the_rows_load_where_the_noise_does(random):
    probabilities = (random.random((5000, 20)) < random.uniform(0, 0.4, (5000, 1))) * 0.8
    rates = probabilities.mean(axis=1)
    probabilities += (1 - probabilities) * rates[:, None]
    given = complete(random.random(probabilities.shape) < probabilities)
    assert np.abs(given.estimate_false_rates(probabilities) - rates).mean() < 0.02


@pytest.mark.parametrize("in_step", [False, True])
def test_row_noise_helps_when_false_candidates_follow_the_true_count_and_else_does_no_harm(random, in_step):
    probabilities = expit(random.normal(-4, 2, (3000, 30))).astype(np.float32)
    truth = random.random(probabilities.shape) < probabilities
    independent = truth | (random.random(truth.shape) < 0.1)
    labels = damage.add_candidates(truth, np.ones_like(truth), 150, random) if in_step else independent
    given = complete(labels, false_rate=labels[~truth].mean())
    noise = RowNoise(probabilities, given)
    adjusted = expit(np.log(probabilities / (1 - probabilities)) + noise.shift(probabilities, given))
    before, after = (average_precision_score(~truth[labels], -p[labels]) for p in (probabilities, adjusted))
    assert after - before > (0.01 if in_step else -0.002)
    flipped = complete(labels ^ (np.arange(30) == 0), false_rate=labels[~truth].mean())
    np.testing.assert_allclose(*(noise.shift(probabilities, own)[:, 0] for own in (flipped, given)), atol=1e-3)


def test_the_threshold_is_the_best_for_the_truth_behind_candidates(random):
    probabilities = expit(random.normal(-2, 1.5, (2000, 10))).astype(np.float32)
    truth = random.random(probabilities.shape) < probabilities
    given = complete(truth | (random.random(truth.shape) < 0.3), false_rate=0.3)

    def f1(threshold):
        return f1_score(truth.ravel(), probabilities.ravel() > threshold)

    assert f1(best_threshold(probabilities, given, np.ones(2000))) > max(map(f1, np.linspace(0.1, 0.6, 11))) - 0.005


def test_the_threshold_counts_a_row_as_often_as_its_weight(random):
    probabilities = expit(random.normal(np.repeat([[-3], [1]], 100, axis=0), 1, (200, 5))).astype(np.float32)
    given, weights = complete(random.random(probabilities.shape) < probabilities), np.repeat([20, 1], 100)
    rows = np.repeat(np.arange(200), weights)
    repeated = best_threshold(probabilities[rows], given[rows], np.ones(len(rows)))
    assert best_threshold(probabilities, given, weights) == pytest.approx(repeated, abs=1e-3)
    assert repeated < best_threshold(probabilities, given, np.ones(200)) - 0.1


def test_trusted_rows_correct_only_scores_that_need_it(random):
    probabilities = random.random((200, 4), np.float32)
    wanted = np.array([1, 1, 0.3, 1])
    biased, sound = (complete(random.random((200, 4)) < probabilities * ratio, True) for ratio in (wanted, 1))
    mended, kept = (corrected(fit_correction(probabilities, given), probabilities) for given in (biased, sound))
    np.testing.assert_allclose(mended.mean(axis=0), wanted / 2, atol=0.08)
    np.testing.assert_allclose(kept, probabilities, atol=1e-6)


@pytest.mark.parametrize("false_rate", [0, 0.2])
@pytest.mark.parametrize("right", [0, 1])
def test_the_anchor_follows_whichever_score_is_the_true_probability(right, false_rate):
    random = np.random.default_rng(0)
    logits = 1.5 * random.standard_normal((4000, 5)) - np.linspace(0.5, 2, 5)
    truth, noisy = (1 / (1 + np.exp(-own)) for own in (logits, logits + random.standard_normal(logits.shape)))
    labels = (random.random(truth.shape) < truth) | (random.random(truth.shape) < false_rate)
    given = Annotations(labels, np.ones_like(labels), np.zeros(4000, bool), np.full(4000, false_rate))
    scores = [truth, noisy][:: 1 - 2 * right], given.rates()
    found = anchored(fit_anchor(*scores, given, np.ones(4000)), *scores, np)
    assert np.abs(found - truth).mean() < 0.02 < np.abs(noisy - truth).mean() / 4

"""The papers' baselines against slow versions, closed forms and their own objectives."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
import optax
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from test_network_equations import RUN, first_batch

from mvml_jax.models import registry
from mvml_jax.models.baselines.least_squares import Rows, joined, unit_rows
from mvml_jax.models.networks import lmvcat


def some_rows(unknown=0.0, count=40):
    generator = np.random.default_rng(0)
    views = [generator.standard_normal((count, width)) for width in (3, 5)]
    known = generator.random((count, 4)) >= unknown
    labels = known & (np.hstack(views)[:, 1:5] + generator.standard_normal((count, 4)) > 0.3)
    return Rows(views, np.ones((count, 2), bool), labels, known, np.arange(count) < 5, np.ones(count))


def nuclear(matrix):
    return np.linalg.svd(matrix, compute_uv=False).sum()


def linear_map(name, rows, **settings):
    return registry.create(name, {"penalty": 2} | settings).solve(rows, rows, RUN)["map"]


def masked_ridge(rows, penalty):
    x = joined(rows.views)
    each = zip(rows.labels.T, rows.known.T, strict=True)
    return np.column_stack([np.linalg.solve(x[k].T @ x[k] + penalty * np.eye(9), x[k].T @ y[k]) for y, k in each])


def test_pml_ni_minimises_its_objective_over_the_known_entries():
    rows = some_rows(unknown=0.3)
    x, true = joined(rows.views), linear_map("pml_ni", rows, low_rank=0.6, sparsity=0.3)
    # Proximal gradient descent, a different algorithm for the same convex problem.
    low, sparse, step = np.zeros((9, 4)), np.zeros((9, 4)), 0.01
    for _ in range(5000):
        slope = x.T @ (rows.known * (x @ (low + sparse) - rows.labels)) + 2 * (low + sparse)
        left, values, right = np.linalg.svd(low - step * slope, full_matrices=False)
        low, sparse = left * (values - step * 0.6).clip(0) @ right, sparse - step * slope
        sparse = np.sign(sparse) * (np.abs(sparse) - step * 0.3).clip(0)
    assert np.abs(sparse).max() > 0.02 and np.abs(low).max() > 0.1
    assert_allclose(true, low, atol=5e-3)


def test_schirn_is_ridge_regression_without_its_two_terms_and_in_trusted_rows():
    rows = some_rows(unknown=0.3)
    settings = {"high_rank": 0, "rounds": 400}
    assert_allclose(linear_map("schirn", rows, sparsity=99, **settings), masked_ridge(rows, 2), atol=1e-4)
    trusted = dataclasses.replace(rows, trusted=np.ones(40, bool))
    assert_allclose(linear_map("schirn", trusted, sparsity=0, **settings), masked_ridge(rows, 2), atol=1e-4)


def test_schirn_ends_where_its_objective_is_flat():
    rows = some_rows()
    x, found = joined(rows.views), linear_map("schirn", rows, sparsity=0.1, high_rank=0.3, rounds=400)
    scores = x @ found
    false = rows.labels & ~rows.trusted[:, None] & (scores < 0.45)
    left, _, right = np.linalg.svd(scores, full_matrices=False)
    assert false.any()
    assert_allclose(x.T @ (2 * (scores - (rows.labels & ~false)) - 0.6 * left @ right) + 4 * found, 0, atol=1e-3)


@pytest.mark.parametrize("name", ["pml_ni", "schirn"])
def test_a_weight_of_two_is_a_repeated_row(name):
    rows, twice = some_rows(), np.r_[:40, :10]
    weighted = dataclasses.replace(rows, weights=np.bincount(twice).astype(float))
    repeated = Rows(*jax.tree.map(lambda values: values[twice], dataclasses.astuple(rows)))
    assert_allclose(linear_map(name, weighted), linear_map(name, repeated), atol=1e-6)


def test_naim3l_ends_at_a_minimum_of_its_objective():
    rows, generator = some_rows(unknown=0.3), np.random.default_rng(0)
    x, signs = joined(rows.views), 2.0 * rows.labels - 1

    def objective(maps):
        scores = x @ maps
        ranks = sum(nuclear(scores[holds]) for holds in rows.labels.T) - nuclear(scores)
        return ((scores - signs)[rows.known] ** 2).sum() / 2 + 0.4 * ranks

    start = generator.uniform(-1, 1, (9, 4))
    found = registry.create("naim3l", {"rounds": 2000}).descend(start, sp.csr_array(x), signs, rows.known)
    assert objective(found) < min(objective(found + 0.02 * generator.standard_normal((9, 4))) for _ in range(300))


def test_cdmm_equals_its_closed_form():
    rows, method = some_rows(), registry.create("cdmm", {"diversity": 0.05, "evenness": 20, "agreement": 0.9})
    x, y, centring = [unit_rows(view) for view in rows.views], rows.labels * 1.0, np.eye(40) - 1 / 40
    near = np.mean([1 - cdist(y.T @ v, y.T @ v, "seuclidean", V=(y.T @ v).var(axis=0, ddof=1)) for v in x], axis=0)
    affinity = 0.9 * (1 - cdist(y.T, y.T, "hamming")) + 0.1 * near
    affinity *= affinity >= 0.01
    targets = y @ (affinity / np.sqrt(np.outer(affinity.sum(axis=0), affinity.sum(axis=0))))
    kernels = [np.exp(-cdist(v, v, "sqeuclidean") / 0.5) for v in x]
    others = [centring @ kernels[1] @ centring, centring @ sum(kernels) @ centring]
    pairs = zip(kernels, others, strict=True)
    fits = np.array([k @ np.linalg.solve(k + 0.05 * m @ k + np.eye(40), targets) for k, m in pairs])
    errors = ((fits - targets) ** 2).sum(axis=(1, 2))
    shares = (20 + errors.sum() - 2 * errors) / 40
    solution = method.solve(rows, rows, RUN)
    assert_allclose(method.margins(solution, rows.views, rows.present), np.tensordot(shares, fits, 1), atol=1e-5)
    assert_allclose(method.margins(solution, rows.views, rows.present & [False, True]), fits[1], atol=1e-5)


def test_plains_targets_equal_two_hundred_steps_on_its_graphs():
    method, rows = registry.create("plain", {"alpha": 2, "beta": 0.5, "hidden": 4}), RUN.split.train
    weights, constants, _, _ = first_batch(method)
    features, y, known = constants["graph"]["features"][rows], RUN.split.labels[rows] * 1.0, RUN.split.counted[rows]

    def normalised(links):
        return links / np.sqrt(np.outer(links.sum(axis=0), links.sum(axis=0))).clip(1e-30)

    cosines = 1 - cdist(features, features, "cosine") - 9 * np.eye(len(rows))
    links = np.where(cosines >= np.sort(cosines)[:, [-10]], cosines.clip(0) ** 3, 0)
    together = y.T @ y / np.add.outer(y.sum(axis=0), y.sum(axis=0)) * (1 - np.eye(y.shape[1]))
    a, b = normalised(links + links.T), normalised(together)
    predicted = expit(method.module(constants).apply({"params": weights}, features))
    z = y = np.where(known, y, y.sum(axis=0) / known.sum(axis=0))
    for _ in range(200):
        z = z - 0.01 * (2 * (z - a @ z) + 0.5 * (z - z @ b) + (z - y) + (z - predicted))
    z = np.where(known, z, np.nan)
    expected = (z - np.nanmin(z, axis=0)) / (np.nanmax(z, axis=0) - np.nanmin(z, axis=0))
    assert_allclose(jax.jit(method.refresh)(weights, constants, 1)["targets"][rows][known], expected[known], atol=1e-4)


def test_pml_mds_confidence_is_the_agreement_of_two_gradients():
    method = registry.create("pml_md")
    weights, constants, inputs, targets = first_batch(method)
    clean = {name: constants["clean"][name][:20] for name in ("features", "labels", "known")}
    x, clean_x = (
        np.hstack(views) / np.sqrt(sum(v.shape[1] for v in views)) for views in (inputs.views, [clean["features"]])
    )
    bias, kernel = jax.tree.leaves(weights)

    def unmet(scores, known):
        pairs = itertools.permutations(range(scores.shape[1]), 2)
        return [
            (i, j, k)
            for j, k in pairs
            for i in np.flatnonzero(known[:, j] & known[:, k] & (scores[:, j] < scores[:, k] + 1))
        ]

    wish, gains = np.zeros(clean["labels"].shape), np.zeros(targets.labels.shape)
    for i, j, k in unmet(clean_x @ kernel + bias, clean["known"]):
        wish[i, [j, k]] += np.array([1, -1]) * (clean["labels"][i, j] > clean["labels"][i, k])
    wish = (x @ clean_x.T + 1) @ wish
    for i, j, k in unmet(x @ kernel + bias, np.asarray(targets.known)):
        gains[i, [j, k]] += np.array([1, -1]) * (wish[i, j] - wish[i, k])
    gains = gains.clip(0) * np.asarray(targets.labels)
    expected = gains / gains.max(axis=1, keepdims=True).clip(1e-30)
    assert ((expected > 0) & (expected < 1)).any()
    assert_allclose(jax.jit(method.confidence_in)(weights, constants, inputs, targets, clean), expected, atol=1e-4)


def test_lmvcats_label_guided_loss_equals_its_definition():
    rows, generator = some_rows(unknown=0.3, count=9), np.random.default_rng(1)
    features, present, by_view = generator.standard_normal((9, 2, 5)), generator.random((9, 2)) < 0.7, []
    for view in range(2):
        terms = []
        for i, j in itertools.permutations(np.flatnonzero(present[:, view]), 2):
            common = (rows.labels[i] & rows.labels[j]).sum() / max((rows.known[i] & rows.known[j]).sum(), 1)
            likeness = 1 - cdist(features[[i], view], features[[j], view], "cosine").item() / 2
            terms.append(-common * np.log(likeness) - (1 - common) * np.log(1 - likeness))
        by_view.append(np.mean(terms))
    actual = jax.jit(lmvcat.label_guided_loss)(features, present, rows.labels, rows.known)
    assert_allclose(actual, np.mean(by_view) / 2, rtol=1e-3)


def test_lmvcat_predicts_without_updating_its_label_tokens_as_it_does_with_them():
    method = registry.create("lmvcat", {"hidden": 8, "layers": 1})
    weights, constants, inputs, _ = first_batch(method)
    whole = jax.jit(method.module(constants).apply)({"params": weights}, inputs)
    assert_allclose(jax.jit(method.logits)(weights, constants, inputs), whole.logits, atol=1e-5)


def test_scsd_fuses_by_label_structure_and_its_optimiser_keeps_running_means():
    method = registry.create("scsd", {"hidden": 4, "embedding": 8, "codes": 16, "temperature": 0.1})
    weights, constants, inputs, targets = first_batch(method)

    @functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    def step(weights):
        gradient, _ = jax.grad(method.loss, has_aux=True)(weights, constants, inputs, targets, jax.random.key(0))
        updates, _ = method.optimiser(0).update(gradient, method.optimiser(0).init(weights), weights)
        arguments = {"params": weights}, inputs, 0.1, constants["structure"]
        return optax.apply_updates(weights, updates), *method.module(constants).apply(
            *arguments, capture_intermediates=True
        )

    def structure(scores):
        joint = scores.T @ scores
        given = joint / joint.diagonal()[:, None] - np.eye(len(joint))
        return (given + given.T) / (given + given.T).sum(axis=1, keepdims=True)

    after, outputs, inner = jax.device_get(step(weights))
    used, scores = np.asarray(inputs.used), expit(outputs.view_logits.astype(float))
    wanted = structure(RUN.split.labels[RUN.split.train] * 1.0)
    distances = np.array([np.linalg.norm(structure(scores[v, used[v]]) - wanted) for v in range(3)])
    shares = softmax(np.where(used, -distances[:, None] / 0.1, -np.inf)[:, used.any(axis=0)], axis=0)
    fused = (shares[..., None] * scores[:, used.any(axis=0)]).sum(axis=0)
    assert_allclose(expit(outputs.logits[used.any(axis=0)]), fused, atol=1e-4)
    assert_allclose(after["running_distances"], 0.9 * weights["running_distances"] + 0.1 * distances, atol=1e-5)

    first = np.asarray(inputs.views[0])[used[0]] @ weights["encoder0"]["layer0"]["kernel"]
    for name, moment in [("running_mean", first.mean(axis=0)), ("running_variance", first.var(axis=0, ddof=1))]:
        expected = 0.9 * weights["encoder0"]["norm0"][name] + 0.1 * moment
        assert_allclose(after["encoder0"]["norm0"][name], expected, atol=1e-4)
    encoded = [inner["intermediates"][f"encoder{v}"]["__call__"][0][used[v]] for v in range(3)]
    pieces, codes = unit_rows(np.vstack(encoded).reshape(-1, 4)), unit_rows(weights["running_codes"])
    nearest = cdist(pieces, codes).argmin(axis=1)
    means = unit_rows(np.eye(16)[nearest].T @ pieces)
    assert_allclose(after["running_codes"], unit_rows(0.99 * codes + 0.01 * means), atol=1e-5)
    assert_allclose(outputs.commitment, np.mean((pieces - codes[nearest]) ** 2), rtol=1e-4)

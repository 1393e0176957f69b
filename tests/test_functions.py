"""The losses, the gate and the votes against slow loops written from their definitions."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax

from mvml_jax import fusion, gating, losses, voting

SHAPES = [(1, 2), (5, 1), (6, 3), (7, 4)]


def draw(rows, views, width=5, seed=0):
    generator = np.random.default_rng([seed, rows, views])
    present = generator.random((rows, views)) < 0.65
    present[0] = np.arange(views) == 0
    return generator.standard_normal((rows, views, width)).astype(np.float32), present


def slow_contrast(features, present, temperature):
    def similarity(a, b):
        return (a @ b / np.linalg.norm(a) / np.linalg.norm(b) + 1) / 2 / temperature

    features, total = features.astype(float), 0.0
    for m, k in itertools.permutations(range(features.shape[1]), 2):
        for i in np.flatnonzero(present[:, m] & present[:, k]):
            others = [(j, u) for u in (m, k) for j in np.flatnonzero(present[:, u]) if (j, u) != (i, m)]
            mass = sum(math.exp(similarity(features[i, m], features[at])) for at in others)
            total += math.log(mass) - similarity(features[i, m], features[i, k])
    return total / len(features) / 2


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("temperature", [0.5, 0.005])
def test_contrast_equals_its_definition(shape, temperature):
    features, present = draw(*shape)
    actual = jax.jit(losses.contrastive_loss)(features, where=present, temperature=temperature)
    assert_allclose(actual, slow_contrast(features, present, temperature), rtol=1e-4, atol=1e-5)


def test_contrast_takes_views_in_their_own_row_orders():
    features, present = draw(7, 4)
    ids = np.stack([np.random.default_rng(view).permutation(7) for view in range(4)], axis=1)
    shuffled = features[ids, np.arange(4)], present[ids, np.arange(4)]
    actual = jax.jit(losses.contrastive_loss)(shuffled[0], where=shuffled[1], ids=ids)
    assert_allclose(actual, slow_contrast(features, present, 0.5), rtol=1e-5)


def test_contrast_is_the_same_one_view_at_a_time(monkeypatch):
    features, present = draw(7, 4)
    together = jax.jit(jax.value_and_grad(lambda x: losses.contrastive_loss(x, where=present)))(features)
    monkeypatch.setattr(losses, "_SIMILARITIES_AT_ONCE", 0)
    in_turn = jax.jit(jax.value_and_grad(lambda x: losses.contrastive_loss(x, where=present)))(features)
    for a, b in zip(together, in_turn, strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_reconstruction_cross_entropy_and_fusion_equal_their_definitions(shape):
    (a, present), (b, _) = draw(*shape), draw(*shape, seed=1)
    rows, views = shape
    rebuilt, targets = ([x[:, v, : v + 1] for v in range(views)] for x in (a, b))
    errors = [((rebuilt[v] - targets[v])[present[:, v]] ** 2).sum() / rows / (v + 1) for v in range(views)]
    assert_allclose(jax.jit(losses.reconstruction_loss)(rebuilt, targets, where=present), np.mean(errors), rtol=1e-5)

    p, y = expit(a[..., 0]), b[..., 0] > 0
    entropy = -np.log(np.where(y, p, 1 - p))[present].sum() / p.size
    assert_allclose(jax.jit(losses.cross_entropy)(a[..., 0], y, where=present), entropy, rtol=1e-5)

    fused = jax.jit(fusion.fuse)(a, b, where=present)
    for row, mask in enumerate(present):
        expected = expit(b[row, mask].mean(0)) * a[row, mask].mean(0) if mask.any() else 0
        assert_allclose(fused[row], expected, atol=1e-6)


def label_case():
    generator = np.random.default_rng(0)
    logits = 2 * generator.standard_normal((20, 5)).astype(np.float32)
    return logits, generator.random((20, 5)) < 0.3, generator.random((20, 5)) < 0.8, generator.random(20)


def slope(function, at):
    return (function(at + 1e-6) - function(at - 1e-6)) / 2e-6


# The cost of a positive and of any other entry. `fixed` is the probability as well, but takes no gradient.
FORMULAS = {
    "cross_entropy": lambda p, fixed: (-np.log(p), -np.log(1 - p)),
    "asymmetric_loss": lambda p, fixed: (
        -(1 - fixed) * np.log(p),
        -((fixed - 0.05).clip(0) ** 4) * np.log(1 - (p - 0.05).clip(0)),
    ),
    "hill_loss": lambda p, fixed: (-(expit(1 - logit(p)) ** 2) * np.log(expit(logit(p) - 1)), (1.5 - p) * p**2),
    "entropy_maximisation_loss": lambda p, fixed: (-np.log(p), 0.1 * (p * np.log(p) + (1 - p) * np.log(1 - p))),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_label_losses_and_their_gradients_equal_their_formulas(name):
    logits, labels, known, weights = label_case()
    exact = logits.astype(float)

    def terms(at):
        return np.where(labels, *FORMULAS[name](expit(at), expit(exact))) * known * weights[:, None] / (32 * 5)

    function = jax.jit(jax.value_and_grad(getattr(losses, name)))
    value, gradient = function(logits, labels, where=known, weights=weights, batch_rows=32)
    assert_allclose(value, terms(exact).sum(), rtol=1e-5)
    assert_allclose(gradient, slope(terms, exact), rtol=1e-3, atol=1e-8)
    value, gradient = function(1e4 * logits, labels, where=known, weights=weights, batch_rows=32)
    assert np.isfinite(value) and np.isfinite(gradient).all()


def test_the_asymmetric_loss_without_powers_or_margin_is_cross_entropy():
    logits, labels, _, _ = label_case()
    plain = functools.partial(losses.asymmetric_loss, positive_power=0, negative_power=0, margin=0)
    for a, b in zip(
        *(jax.jit(jax.value_and_grad(f))(logits, labels) for f in (plain, losses.cross_entropy)), strict=True
    ):
        assert_allclose(a, b, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize(("share", "count"), [(0.0, 0), (0.001, 1), (0.07, 7), (0.075, 8), (2.0, 100)])
@pytest.mark.parametrize("correct", [False, True])
def test_large_loss_drops_or_corrects_the_worst_negatives(share, count, correct):
    logits, labels, _, _ = label_case()
    terms = -np.log(expit(np.where(labels, logits, -logits)))
    for at in sorted(map(tuple, np.argwhere(~labels)), key=lambda at: -terms[at])[:count]:
        terms[at] = -np.log(expit(logits[at])) if correct else 0
    assert_allclose(jax.jit(losses.large_loss)(logits, labels, share=share, correct=correct), terms.mean(), rtol=1e-5)


def test_nnpu_descends_the_risk_and_climbs_back_where_its_negative_part_is_too_low():
    logits, labels, known, weights = label_case()
    logits, prevalence = logits + 4 * labels.astype(np.float32), np.array([0.1, 0.3, 0.5, 0.9, 0.95])
    value, gradient = jax.jit(jax.value_and_grad(losses.nnpu_loss))(
        logits, labels, where=known, weights=weights, prevalence=prevalence, slack=0.02, push=0.5
    )
    values, overfitted = [], []
    for at, rate in enumerate(prevalence):
        p = expit(logits[:, at])
        everyone, positives = (w / w.sum() for w in (weights * known[:, at], weights * (known & labels)[:, at]))
        a, b = rate * positives @ (1 - p), (everyone - rate * positives) @ p
        overfitted.append(b < -0.02)
        values.append(a + max(b, -0.02))
        by_score = -0.5 * (everyone - rate * positives) if overfitted[-1] else everyone - 2 * rate * positives
        assert_allclose(gradient[:, at], by_score * p * (1 - p) / 5, atol=1e-7)
    assert any(overfitted) and not all(overfitted)
    assert_allclose(value, np.mean(values), rtol=1e-5)


def on_labels(loss, **settings):
    return lambda x, where: loss(x[..., 0], x[..., 1] > 0, where=where, **settings)


MASKED = {
    "asymmetric": on_labels(losses.asymmetric_loss),
    "hill": on_labels(losses.hill_loss),
    "entropy_maximisation": on_labels(losses.entropy_maximisation_loss),
    "large_loss": on_labels(losses.large_loss, share=0.1),
    "nnpu": on_labels(losses.nnpu_loss, prevalence=0.4),
    "contrast": lambda x, where: losses.contrastive_loss(x, where=where),
    "reconstruction": lambda x, where: losses.reconstruction_loss(
        list(x[..., :2].swapaxes(0, 1)), list(x[..., 2:4].swapaxes(0, 1)), where=where
    ),
    "cross_entropy": lambda x, where: losses.cross_entropy(x[..., 0], jnp.abs(x[..., 1]) / 9, where=where),
    "fusion": lambda x, where: fusion.fuse(x, x + 1, where=where).sum(),
    "votes": lambda x, where: voting.structural_votes(x[..., 0], np.tri(4, 3), where=where).sum(),
    "pseudo_labels": lambda x, where: voting.pseudo_labels(x[..., 0], where).sum(),
}


@pytest.mark.parametrize("name", MASKED)
def test_masked_entries_and_row_order_change_nothing(name):
    features, present = draw(7, 4)
    present[:, 3] = False
    features[1] = 0
    order = np.random.default_rng(0).permutation(7)
    cases = np.stack([features, np.where(present[..., None], features, np.nan), features[order]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(MASKED[name])))(
        cases, np.stack([present, present, present[order]])
    )
    assert np.isfinite(gradients).all() and gradients[0].any() and not gradients[0][~present].any()
    assert_allclose(values[1:], values[0], rtol=1e-5)
    assert_array_equal(gradients[0], gradients[1])


@pytest.mark.parametrize(("width", "share", "length"), [(8, 0.25, 2), (100, 0.29, 29), (3, 0.25, 0), (5, 0.0, 0)])
def test_fragment_is_one_run_from_any_start(width, share, length):
    (masked,) = jax.jit(losses.fragment_mask)(jax.random.key(0), [np.ones((2000, width))], share=share)
    zeros = np.asarray(masked) == 0
    assert (zeros.sum(axis=1) == length).all()
    if length:
        starts = zeros.argmax(axis=1)
        assert zeros[np.arange(2000)[:, None], starts[:, None] + np.arange(length)].all()
        assert set(starts) == set(range(width - length + 1))


def test_sets_are_pooled_by_a_softmax_over_their_members():
    generator = np.random.default_rng(0)
    embeddings, scores = generator.standard_normal((4, 3)), np.array([0.5, -1, 2, 500])
    members = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0]], bool)
    pooled = gating.pool_sets(embeddings, members, attention=scores)
    assert_allclose(pooled[:3], [softmax(scores[m]) @ embeddings[m] for m in members[:3]], rtol=1e-5)
    assert not pooled[3].any()
    assert_allclose(gating.pool_sets(embeddings, members)[0], embeddings[:2].mean(axis=0), rtol=1e-5)


def test_gate_is_binary_opens_at_the_gumbel_rate_and_has_the_sigmoids_gradient():
    relevance, key = np.tile(np.float32([-2, 0, 1]), (40000, 1)), jax.random.key(0)
    gates = gating.gumbel_gate(key, relevance, temperature=0.5)
    assert set(np.unique(gates)) == {0, 1}
    assert_allclose(gates.mean(axis=0), 1 - np.exp(-np.exp(relevance[0])), atol=0.01)
    soft = expit((relevance + jax.random.gumbel(key, relevance.shape)) / 0.5)
    gradient = jax.grad(lambda s: gating.gumbel_gate(key, s, temperature=0.5).sum())(relevance)
    assert_allclose(gradient, soft * (1 - soft) / 0.5, atol=1e-5)


def test_votes_raise_confidence_into_pseudo_labels():
    members = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 0], [0, 0, 0]], bool)
    candidates = np.array([[1, 1, 0]], bool)
    inside = voting.sets_inside(candidates, members)
    assert inside.tolist() == [[True, False, True, False]]
    assert voting.structural_votes(np.array([[1, 1, 0, 1]]), members).tolist() == [[1, 2, 1]]
    votes = voting.structural_votes(np.ones((1, 4)), members, where=inside)
    assert votes.tolist() == [[2, 1, 0]]
    base, lift = np.array([[0.6, 0.6, 0.9]]), 0.5 * expit(np.array([[1, 0, -1]]))
    confidence = voting.refine_confidence(base, votes, boost=0.5, quorum=1)
    assert_allclose(confidence, base * (1 + lift), rtol=1e-6)
    assert_allclose(voting.refine_confidence(base, votes, boost=0.5, quorum=1, additive=True), base + lift, rtol=1e-6)
    assert voting.pseudo_labels(confidence, candidates, threshold=0.8).tolist() == [[1, 0, 0]]


def test_a_label_gets_votes_from_sets_whose_other_members_the_row_has():
    generator = np.random.default_rng(0)
    members, labels, gates = (generator.random(shape) < 0.5 for shape in [(12, 5), (9, 5), (9, 12)])
    expected = np.zeros((9, 5))
    for row, at in np.argwhere(gates):
        for label in np.flatnonzero(members[at]):
            expected[row, label] += np.delete(labels[row] | ~members[at], label).all()
    assert_array_equal(voting.votes_from_others(gates, members, labels=labels), expected)

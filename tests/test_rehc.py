"""REHC-PML's self-training against its equations, and what its gate learns from."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from test_network_equations import cross_entropy, first_batch

from mvml_jax.models import registry

SMALL = {
    "hidden": 8,
    "embedding": 6,
    "dropout": 0,
    "sets": 20,
    "pseudo_rate": 1,
    "boost": 3,
    "quorum": 2,
    "pseudo_weight": 4,
}


@pytest.mark.parametrize(("name", "threshold"), [("rehc", 0.45), ("rehc_paper", 1.9)])
def test_the_loss_equals_its_equations_and_reaches_every_parameter(name, threshold):
    method, key = registry.create(name, SMALL | {"threshold": threshold}), jax.random.key(0)
    weights, constants, inputs, targets = first_batch(method)
    targets, ours = targets.replace(trusted=np.arange(12) < 2), name == "rehc"
    constants["offsets"] += 1  # Opens enough sets for some labels to pass the quorum.
    (loss, _), gradient = jax.jit(jax.value_and_grad(method.loss, has_aux=True))(
        weights, constants, inputs, targets, key
    )
    assert [path for path, leaf in jax.tree.leaves_with_path(gradient) if not np.abs(leaf).max() > 1e-9] == []

    logits, evidence = jax.device_get(jax.jit(method.module(constants).apply)({"params": weights}, inputs))
    candidates, known, prior = np.asarray(targets.labels), np.asarray(targets.known), constants["prior"] * ours
    sets = [np.flatnonzero(row) for row in np.vstack([np.eye(len(prior)), constants["members"]])]
    noise = jax.random.gumbel(jax.random.split(jax.random.split(key)[1])[0], (12, len(sets))) + constants["offsets"]
    votes = np.zeros(candidates.shape)
    for at, members in enumerate(sets):
        pooled = softmax(evidence.attention[members]) @ evidence.embeddings[members]
        is_open = evidence.query @ pooled + np.asarray(noise[:, at]) > 0
        for label in members:
            votes[:, label] += is_open & (candidates[:, members[members != label]].all(axis=1) | (not ours))
    base, boost = prior + evidence.base_logits, 1 + 3 * expit(votes - 2)
    fitted = base + np.log(boost / (1 + 3 * expit(-1))) if ours else base
    confidence = expit(fitted) if ours else expit(base) * boost
    pseudo = candidates & ((confidence > threshold) | targets.trusted[:, None])
    terms = [(prior + logits, candidates), (prior + logits, pseudo), (fitted, candidates)]
    expected = np.dot([1, 4, 1], [cross_entropy(*term, known) for term in terms]) / float(inputs.count)
    assert 0 < pseudo.sum() < candidates.sum() and votes.max() > 2
    assert_allclose(loss, expected, rtol=1e-4)

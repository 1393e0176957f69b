"""DCL's loss against a slow version written from the paper, and first weights against their initialisers."""

import itertools

import flax.linen as nn
import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from mvml_jax import losses
from mvml_jax.data.demo import demo
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run
from mvml_jax.models import registry
from mvml_jax.models.networks.layers import Linear
from mvml_jax.models.networks.mlp import MLP
from mvml_jax.training.feed import Feed
from mvml_jax.training.steps import scalers

DATA = demo(200)
RUN = Run(Protocol().splits(DATA)[0])


def first_batch(method):
    """The method's constants, weights with no zeros or ones among them, and a batch with each row in its own slot."""
    constants, feed = method.prepare(DATA.views, RUN), Feed(DATA.views, RUN, 12, 1)
    generator = np.random.default_rng(0)
    weights = jax.tree.map(lambda leaf: generator.normal(0, 0.3, leaf.shape).astype("f"), method.layout(constants))
    shape = type(feed.shape)(**vars(feed.shape) | {"slots": 12})
    block = jax.tree.map(lambda x: x[0], next(feed.epoch(0, shape)))
    return weights, constants, *block.opened(jax.device_put(DATA.views), scalers(constants))


def dense(layer, values, at=()):
    return values @ layer["kernel"][at] + layer["bias"][at]


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def activation(layer, values, at=()):
    normal = (values - values.mean(axis=1, keepdims=True)) / np.sqrt(values.var(axis=1, keepdims=True) + 1e-5)
    return gelu(normal * layer["scale"][at] + layer["bias"][at])


def cross_entropy(logits, labels, known):
    return -np.log(np.where(labels, expit(logits), expit(-logits)))[known].sum() / logits.shape[1]


def contrast(features, present, temperature):
    def affinity(a, b):
        return np.exp((a @ b / np.linalg.norm(a) / np.linalg.norm(b) + 1) / 2 / temperature)

    total = 0
    for m, k in itertools.permutations(range(len(features)), 2):
        for row in np.flatnonzero(present[:, m] & present[:, k]):
            others = [features[v][j] for v in (m, k) for j in np.flatnonzero(present[:, v]) if (v, j) != (m, row)]
            anchor = features[m][row]
            total -= np.log(affinity(anchor, features[k][row]) / sum(affinity(anchor, other) for other in others))
    return total / 2 / present.any(axis=1).sum()


def test_dcls_loss_equals_its_equations_and_its_gradient_equals_differences():
    settings = {"hidden": 8, "embedding": 6, "dropout": 0, "alpha": 0.3, "beta": 0.7, "gamma": 0.2, "temperature": 0.4}
    method, key = registry.create("dcl", settings | {"impute": False}), jax.random.key(0)
    w, constants, inputs, targets = first_batch(method)
    function = jax.jit(jax.value_and_grad(method.loss, has_aux=True))
    (loss, parts), gradient = function(w, constants, inputs, targets, key)

    masked = [np.asarray(x, float) for x in losses.fragment_mask(jax.random.split(key)[0], inputs.views, share=0.25)]
    present, labels, known = map(np.asarray, (inputs.present, targets.labels, targets.known))
    rows, views, prior, share = present.any(axis=1).sum(), range(3), constants["prior"], constants["view_share"]

    def encoded(name, channel, v):
        hidden = activation(w["encoding"], dense(w[name][f"view{v}"], masked[v]), (channel, v))
        return dense(w["encoders"], hidden, (channel, v))

    def mean(codes):
        return sum(codes[v] * present[:, [v]] for v in views) / np.maximum(present.sum(axis=1, keepdims=True), 1)

    def squared_error(v):
        rebuilt = dense(w[f"decoder{v}"], activation(w["decoding"], dense(w["decoders"], private[v], v), v))
        return ((rebuilt - masked[v]) ** 2)[present[:, v]].sum() / rows / masked[v].shape[1]

    shared, private = ([encoded(name, at, v) for v in views] for at, name in enumerate(["shared", "private"]))
    head = w["projection"]
    projected = [dense(head["output"], activation(head["activation"], dense(head["input"], s))) for s in shared]
    view_logits = [prior + dense(w["label_head"], s) for s in shared]
    fused = cross_entropy(prior + dense(w["classifier"], expit(mean(private)) * mean(shared)), labels, known) / rows
    by_view = sum(cross_entropy(view_logits[v], labels, known & present[:, [v]]) for v in views) / present.sum()
    expected = {
        "classification": (1 - share) * fused + share * by_view,
        "instance_contrast": contrast(projected, present, 0.4),
        "label_contrast": contrast(expit(view_logits), present, 0.4),
        "reconstruction": np.mean([squared_error(v) for v in views]),
    }
    assert 0 < share < 1 and not present.all()
    assert_allclose([parts[name] for name in expected], list(expected.values()), rtol=1e-4)
    assert_allclose(loss, np.dot([1, 0.3, 0.7, 0.2], list(expected.values())), rtol=1e-4)

    def moved(name, step):
        along = jax.tree.map(lambda leaf, slope: leaf + step * np.sign(slope), w[name], gradient[name])
        return function(w | {name: along}, constants, inputs, targets, key)[0][0]

    for name in w:
        slope = sum(np.abs(leaf).sum() for leaf in jax.tree.leaves(gradient[name]))
        assert_allclose((moved(name, 1e-3) - moved(name, -1e-3)) / 2e-3, slope, rtol=0.02, atol=1e-3)


def test_dcls_teacher_fills_the_unknown_labels_and_learns_from_withheld_ones():
    settings = {"hidden": 8, "embedding": 6, "dropout": 0, "fragment": 0, "view_share": 0, "epochs": 30}
    method = registry.create("dcl", settings)
    w, constants, inputs, targets = first_batch(method)
    key, teacher = jax.random.key(0), w["teacher"]
    _, parts = jax.jit(method.loss)(w, method.refresh(w, constants, 2), inputs, targets, key)
    logits = np.asarray(jax.jit(method.logits)(w, constants, inputs), float)
    labels, known, real = np.asarray(targets.labels), np.asarray(targets.known), np.any(inputs.present, axis=1)

    def taught(shown):
        clues = np.hstack([labels * shown, (labels - expit(logits)) * shown])
        return logits + dense(teacher["output"], gelu(dense(teacher["input"], clues)))

    withheld = known & np.asarray(jax.random.bernoulli(jax.random.fold_in(key, 2), 0.25, known.shape))
    filled, unknown = expit(taught(known)), ~known & np.asarray(real)[:, None]
    imputed = -(filled * np.log(expit(logits)) + (1 - filled) * np.log(expit(-logits)))[unknown].sum() / len(known.T)
    assert withheld.any() and unknown.any()
    assert_allclose(parts["teacher"], 4 * cross_entropy(taught(known & ~withheld), labels, withheld) / real.sum(), 1e-4)
    assert_allclose(parts["classification"], (cross_entropy(logits, labels, known) + imputed / 4) / real.sum(), 1e-4)


class Mixed(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        own = nn.Dense(50, kernel_init=nn.initializers.normal(3), bias_init=nn.initializers.constant(-2))
        return Linear(4)(own(inputs.views[0])) * self.param("gain", nn.initializers.constant(7), ())


class OwnNetwork(MLP):
    def module(self, constants):
        return Mixed()


def test_a_modules_own_initialisers_are_honoured_beside_our_layers():
    method = OwnNetwork()
    layout = method.layout(method.prepare(DATA.views, RUN))
    weights, again, other = (method.init(layout, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert weights["gain"] == 7 and (weights["Dense_0"]["bias"] == -2).all()
    assert_allclose(weights["Dense_0"]["kernel"].std(), 3, rtol=0.05)
    assert_allclose(np.abs(weights["Linear_0"]["kernel"]).max(), 50**-0.5, rtol=0.05)
    jax.tree.map(assert_array_equal, weights, again)
    assert not np.array_equal(weights["Dense_0"]["kernel"], other["Dense_0"]["kernel"])

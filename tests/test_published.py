"""What every method must handle, for the papers' own methods and their baselines, and for the MLP's losses."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from test_network_equations import first_batch

import mvml_jax
from mvml_jax import Dataset, InputError, losses, metrics
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run
from mvml_jax.models import registry

ON_HOST = ["naim3l", "cdmm", "pml_ni", "schirn"]
TINY = {"hidden": 8, "embedding": 8, "batch_size": 32, "epochs": 30}
NETWORKS = {
    "lmvcat": TINY | {"layers": 1, "alpha": 0.1, "dropout": 0.05, "learning_rate": 0.03},
    "scsd": TINY | {"codes": 64, "learning_rate": 0.01},
    "plain": TINY | {"learning_rate": 0.1},
    "pml_md": TINY,
}


def damaged(views=2, labels=3, rows=160):
    """Labels that follow the features, with missing views, unknown labels, false candidates and trusted rows."""
    generator = np.random.default_rng(0)
    causes = generator.standard_normal((rows, 3))
    features = [causes + 0.2 * generator.standard_normal((rows, 3)) for _ in range(views)]
    truth, trusted = causes[:, :labels] > 0.3, np.arange(rows) % 4 == 0
    given = np.where(generator.random(truth.shape) < 0.2, np.nan, truth | (generator.random(truth.shape) < 0.1))
    for at, view in enumerate(features[: 2 * (views - 1)]):
        view[at::5] = np.nan
    return Dataset.from_arrays(features, given, truth=truth, candidates=True, trusted=trusted)


@pytest.mark.parametrize("name", [*ON_HOST, *NETWORKS])
def test_it_learns_from_damaged_data_scores_rows_apart_and_is_saved(name, tmp_path):
    data = damaged(rows=640)  # With few validation rows, the epoch that is kept is a matter of luck.
    model = mvml_jax.Classifier(name, settings=NETWORKS.get(name)).fit(data)
    scores = model.predict_proba(data)
    assert metrics.macro_auc(scores, data.truth) > 0.85
    model.save(tmp_path / "model")
    some = [np.where(has[:, None], view, np.nan)[40:] for view, has in zip(data.views, data.present.T, strict=True)]
    assert_allclose(mvml_jax.Classifier.load(tmp_path / "model").predict_proba(some), scores[40:], atol=1e-5)


@pytest.mark.parametrize("name", [*ON_HOST, "pml_md"])
def test_one_view_one_label_and_no_look_at_the_test_rows(name):
    data, method = damaged(views=1, labels=1), registry.create(name, NETWORKS.get(name))
    split = Protocol().splits(data)[0]
    spoiled = np.where(np.isin(np.arange(160), split.test)[:, None], np.float32(1e9), data.views[0])
    clean, dirty = (next(method.fit(views, [Run(split)])) for views in (data.views, [spoiled]))
    jax.tree.map(assert_array_equal, clean.state, dirty.state)
    scores = method.scores(clean.state, data.views, data.present, split.test)
    assert metrics.macro_auc(scores, data.truth[split.test]) > 0.85


def test_pml_md_says_when_it_has_no_clean_rows():
    data, method = damaged(views=1, labels=1), registry.create("pml_md", NETWORKS["pml_md"])
    split = Protocol().splits(data)[0]
    untrusted = dataclasses.replace(split, trusted=np.zeros(160, bool))
    assert method.prepare(data.views, Run(split))["clean"]["count"] == split.trusted[split.train].sum()
    assert not next(method.fit(data.views, [Run(split)])).notes
    assert "stood in" in next(method.fit(data.views, [Run(untrusted)])).notes[0]


@pytest.mark.parametrize("name", [*ON_HOST, *NETWORKS])
def test_data_past_its_size_is_refused_before_any_work(name):
    split = Protocol().splits(damaged())[0]
    labels = np.broadcast_to(split.labels[:, :1], (160, 400_000))
    views = [sp.csr_array((160, 10**8), dtype=np.float32)] * 2
    (fitted,) = registry.create(name).fit(views, [Run(dataclasses.replace(split, labels=labels))])
    assert "Use fewer rows" in fitted.failure


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cdmm", {"width": 0}),
        ("naim3l", {"stiffness": 0}),
        ("schirn", {"penalty": -1}),
        ("lmvcat", {"hidden": 6}),
        ("plain", {"alpha": 500}),
        ("mlp", {"criterion": "hil"}),
        ("mlp", {"listed_share": 0}),
    ],
)
def test_settings_out_of_range_are_refused(name, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        registry.create(name, settings)


@pytest.mark.parametrize("criterion", ["asymmetric", "hill", "entropy_maximisation", "large_loss", "nnpu"])
def test_the_mlp_applies_its_criterion_outside_trusted_rows(criterion):
    method = registry.create("mlp", {"hidden": 4, "dropout": 0, "criterion": criterion, "doubt": 0.02})
    weights, constants, inputs, targets = first_batch(method)
    targets, constants = targets.replace(trusted=np.arange(12) < 3), method.refresh(weights, constants, 5)

    @jax.jit
    def both(labels, known):
        logits, options = method.logits(weights, constants, inputs), {"batch_rows": inputs.count}
        checked = losses.cross_entropy(logits[:3], labels[:3], where=known[:3], **options)
        if criterion == "nnpu":
            options = {"prevalence": (2 * labels[3:].sum(axis=0) / known[3:].sum(axis=0).clip(1)).clip(0, 1)}
        options |= {"share": 0.1} if criterion == "large_loss" else {}
        function = getattr(losses, criterion.removesuffix("_loss") + "_loss")
        expected = checked + function(logits[3:], labels[3:], where=known[3:], **options)
        return method.loss(weights, constants, inputs, targets, jax.random.key(0))[0], expected

    assert_allclose(*both(targets.labels, targets.known), rtol=1e-5)


@pytest.mark.parametrize("name", ["dcl_paper", "rehc_paper"])
def test_a_papers_own_method_has_z_scores_and_no_use_for_the_labels_rates(name):
    method = registry.create(name, {"hidden": 4, "embedding": 4})
    weights, constants, inputs, _ = first_batch(method)
    logits = jax.jit(method.logits)
    assert_array_equal(
        logits(weights, constants, inputs), logits(weights, constants | {"prior": 1 + constants["prior"]}, inputs)
    )
    assert not any(scaler["roots"] for scaler in constants["scalers"].values())
    assert not (method.averaging or method.dropout or method.weight_decay or constants.get("view_share"))
    assert "teacher" not in weights


def test_a_papers_own_method_takes_our_scaling_if_asked():
    data = damaged(views=1)
    counts, run = [np.random.default_rng(0).poisson(0.2, (160, 60)).astype("f")], Run(Protocol().splits(data)[0])
    scalers = (registry.create("dcl_paper", {"roots": on}).prepare(counts, run)["scalers"] for on in (False, True))
    assert [scaler["0"]["roots"] for scaler in scalers] == [0, 2]


def test_cdmm_comes_near_its_published_figure(public_data):
    data = mvml_jax.load(public_data / "multiview/emotions.mat")
    (result,) = mvml_jax.evaluate(data, "cdmm").results
    assert result.metrics["average_precision"].mean == pytest.approx(0.790, abs=0.019)

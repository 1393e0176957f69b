"""The networks and their loop: nothing hidden has an effect, and a run does not depend on how it is executed."""

import dataclasses
import math

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from mvml_jax import Dataset, metrics
from mvml_jax.data.batch import gather
from mvml_jax.data.demo import demo
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run
from mvml_jax.errors import Interrupted
from mvml_jax.jobs.job import Job
from mvml_jax.models import registry
from mvml_jax.training import placement, programs, steps
from mvml_jax.training.feed import Feed
from mvml_jax.training.inputs import Inputs

NETWORKS = ["mlp", "dcl", "rehc", "dcl_rehc"]
SMALL = {"hidden": 16, "embedding": 8, "batch_size": 32, "epochs": 4, "learning_rate": 0.02}
DATA = demo(200)
PROTOCOL = Protocol(duplicates="independent")
SPLITS = PROTOCOL.splits(DATA)


def fit(name, runs, views=DATA.views, **settings):
    method = registry.create(name, SMALL | settings)
    found = {fitted.run: fitted for fitted in method.fit(views, runs)}
    return method, [found[run] for run in runs]


def assert_trees_close(a, b, **tolerance):
    jax.tree.map(lambda x, y: assert_allclose(x, y, **tolerance), a, b)


@pytest.mark.parametrize("name", NETWORKS)
def test_nothing_hidden_has_any_effect(name):
    split = SPLITS[0]
    unseen = np.isin(np.arange(len(DATA)), split.test)[:, None]
    junk = [np.nan, 1e30, -7.0]
    views = [np.where(DATA.present[:, [at]] & ~unseen, x, np.float32(junk[at])) for at, x in enumerate(DATA.views)]
    changed = dataclasses.replace(DATA, views=views, labels=DATA.labels ^ (unseen | ~DATA.known), truth=~DATA.truth)
    _, (clean,) = fit(name, [Run(split)])
    _, (dirty,) = fit(name, [Run(PROTOCOL.splits(changed)[0])], views)
    jax.tree.map(assert_array_equal, clean.state, dirty.state)
    # DCL's total need not fall, as its teacher's targets join it over the first epochs.
    part = "teacher" if "teacher" in clean.curve[0] else "loss"
    assert clean.curve[-1][part] < clean.curve[0][part]


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_gets_a_gradient_and_packing_changes_nothing(name):
    """The packed, padded batch against the same rows alone, in their own order."""
    method, run = registry.create(name, SMALL | {"dropout": 0}), Run(SPLITS[0])
    method = method.replace(fragment=0.0) if "dcl" in name else method
    constants = method.prepare(DATA.views, run)
    weights = method.init(method.layout(constants), run.generator())
    feed = Feed(DATA.views, run, 32, 1)
    block = jax.tree.map(lambda x: x[0], next(feed.epoch(0, feed.shape)))
    packed, targets = block.opened(jax.device_put(DATA.views), steps.scalers(constants))
    rows = int(packed.count)
    assert packed.used.shape[1] < rows < 32
    views = [packed.unpack(np.stack([view] * 3))[:rows, at] for at, view in enumerate(packed.views)]
    plain = Inputs(tuple(views), packed.present[:rows].T, packed.present[:rows])

    function = jax.jit(jax.value_and_grad(method.loss, has_aux=True))
    result = function(weights, constants, packed, targets, jax.random.key(0))
    expected = function(weights, constants, plain, jax.tree.map(lambda x: x[:rows], targets), jax.random.key(0))
    assert_trees_close(result, expected, rtol=1e-3, atol=2e-6)
    assert [path for path, leaf in jax.tree.leaves_with_path(result[1]) if not np.abs(leaf).max() > 1e-9] == []


def test_scores_agree_compiled_and_eager_at_a_real_size():
    data = demo(1499)
    method, run = registry.create("dcl", {"hidden": 256}).sized(data.views), Run(Protocol().splits(data)[0])
    constants = method.prepare(data.views, run)
    weights = method.init(method.layout(constants), run.generator())
    state = {"weights": weights, "constants": constants, "widths": np.array([256, 256])}
    compiled = method.scores(state, data.views, data.present, np.arange(1499))
    with jax.disable_jit():
        assert_allclose(compiled, method.predict(state, gather(data.views, data.present, np.arange(1499))), atol=1e-5)


@pytest.mark.parametrize("name", ["dcl", "rehc"])
def test_a_run_is_the_same_alone_and_among_others_even_one_that_diverges(name, monkeypatch):
    runs = [Run(SPLITS[0]), Run(SPLITS[1], 0, {"learning_rate": 1e30}), Run(SPLITS[2], 1, {"dropout": 0.1})]
    runs += [Run(SPLITS[0], seed) for seed in (1, 2)]
    monkeypatch.setattr(placement, "most_runs_on_a_device", lambda: 1)
    method, alone = fit(name, runs)
    monkeypatch.setattr(placement, "most_runs_on_a_device", lambda: 3)
    compiled = programs._cached.cache_info().misses
    _, together = fit(name, runs)
    assert programs._cached.cache_info().misses == compiled + 1, "the short last group shares the program"
    assert [bool(f.failure) for f in together] == [bool(f.failure) for f in alone] == [False, True, False, False, False]
    for a, b in zip(alone, together, strict=True):
        if not a.failure:
            assert_allclose([e["loss"] for e in a.curve], [e["loss"] for e in b.curve], rtol=1e-3)
            scores = [method.scores(f.state, DATA.views, DATA.present, np.arange(200)) for f in (a, b)]
            assert_allclose(*scores, atol=2e-3)
    assert alone[0].curve != alone[3].curve


def test_runs_are_regrouped_when_the_compiler_says_that_they_do_not_fit(monkeypatch):
    monkeypatch.setattr(placement, "most_runs_on_a_device", lambda: 8)
    sizes, memory = [], programs.Programs.memory
    monkeypatch.setattr(programs.Programs, "memory", lambda self: sizes.append(memory(self)) or sizes[-1])
    runs = [Run(SPLITS[0], seed) for seed in range(8)]
    fit("mlp", runs)
    monkeypatch.setattr(placement, "device_memory", lambda: int(0.7 * sizes[0]))
    assert not any(fitted.failure for fitted in fit("mlp", runs)[1])
    assert len(sizes) > 2 and sizes[-1] < 0.7 * sizes[0]


def test_a_group_resumes_exactly_with_fewer_neighbours(tmp_path, monkeypatch):
    """As on an accelerator, where runs share a program whose sizes the job must remember."""
    monkeypatch.setattr(placement, "most_runs_on_a_device", lambda: 3)
    runs = [Run(split) for split in SPLITS[:3]]
    _, unbroken = fit("dcl", runs)
    with monkeypatch.context() as patch, pytest.raises(Interrupted), Job(tmp_path) as job:
        patch.setattr(Job, "log", lambda job, *given: setattr(job.signals, "stopping", given[-1]["epoch"] == 2))
        fit("dcl", [dataclasses.replace(run, job=job) for run in runs])
    with Job(tmp_path) as job:
        _, (resumed,) = fit("dcl", [dataclasses.replace(runs[2], job=job)])
    assert len((tmp_path / "log.jsonl").read_text().splitlines()) == 2
    jax.tree.map(assert_array_equal, resumed.state, unbroken[2].state)


def test_sparse_features_streamed_from_the_host_train_the_same_weights(monkeypatch):
    _, (resident,) = fit("mlp", [Run(SPLITS[0])])
    monkeypatch.setattr(placement, "_RESIDENT_SHARE", 0)
    monkeypatch.setattr(placement.Placement, "share", None)
    _, (streamed,) = fit("mlp", [Run(SPLITS[0])], [sp.csr_array(view) for view in DATA.views])
    assert_trees_close(resident.state, streamed.state, atol=1e-4)


def test_the_best_weights_are_kept_and_training_stops_after_its_patience():
    method, (fitted,) = fit("mlp", [Run(SPLITS[0])], epochs=200, patience=5, dropout=0, averaging=0)
    scores = [e["validation_average_precision"] - 0.01 * e["validation_loss"] for e in fitted.curve]
    best, split = int(np.argmax(scores)), SPLITS[0]
    assert len(scores) == best + 1 + 5 < 200
    rows = split.validation
    kept = method.scores(fitted.state, DATA.views, split.present, rows)
    precision = metrics.average_precision(kept, split.labels[rows], where=split.known[rows])
    assert_allclose(precision, fitted.curve[best]["validation_average_precision"], atol=1e-5)


@pytest.mark.parametrize(("views", "batch_size"), [(1, 16), (3, 128), (12, 16)])
def test_each_epoch_deals_every_training_row_and_view_once(views, batch_size, monkeypatch):
    monkeypatch.setattr("mvml_jax.training.feed.DEVICE_VALUES", 2000)
    data = Dataset.from_arrays([np.ones((333, 1))] * views, np.ones((333, 1)))
    split = Protocol(missing_views=0.5 if views > 1 else 0).splits(data)[0]
    feed, firsts = Feed(data.views, Run(split), batch_size, 5), set()
    for epoch in range(5):
        chunks = [chunk.inputs for chunk in feed.epoch(epoch, feed.shape)]
        firsts.add(frozenset(chunks[0].views[0][0].tolist()))
        for view in range(views):
            dealt = np.concatenate([chunk.views[view][chunk.used[:, view]] for chunk in chunks])
            assert sorted(dealt) == sorted(split.train[split.present[split.train, view]])
    assert len(firsts) == 5 and feed.shape.chunks * feed.shape.steps >= math.ceil(len(split.train) / batch_size)


def test_one_view_one_label_and_listed_positives_only():
    generator = np.random.default_rng(0)
    features = generator.standard_normal((150, 4))
    data = Dataset.from_arrays(features, np.where(features[:, 0] > 0, 1, np.nan))
    split = Protocol().splits(data)[0]
    method, (fitted,) = fit("dcl_rehc", [Run(split)], data.views, epochs=15)
    scores = method.scores(fitted.state, data.views, data.present, split.test)
    assert metrics.macro_auc(scores, features[split.test, :1] > 0) > 0.9 and "too low" in fitted.notes[0]

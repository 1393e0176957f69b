"""The parts of a job: progress, the compile cache, devices, and checkpoints in awkward places."""

import dataclasses
import errno
import itertools
import json
import os
import shutil
import sys
import time

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mvml_jax import Classifier, InputError
from mvml_jax.data.demo import demo
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run
from mvml_jax.errors import Interrupted
from mvml_jax.jobs import compile_cache, hosts, progress, runtime
from mvml_jax.jobs.job import Job
from mvml_jax.models.networks.mlp import MLP
from mvml_jax.training import loop

DATA = demo(200)
RUN = Run(Protocol(folds=2).splits(DATA)[0])
NETWORK = MLP(hidden=16, epochs=4)


def fit(folder=None, stop_at=None, network=NETWORK):
    with Job(folder, checkpoint_seconds=1e9) as job:
        log = job.log
        job.log = lambda *line: (log(*line), setattr(job.signals, "stopping", line[-1]["epoch"] == stop_at))
        (fitted,) = network.fit(DATA.views, [dataclasses.replace(RUN, job=job)])
    return fitted.state["weights"]


def epochs_logged(folder):
    return [json.loads(line)["epoch"] for line in (folder / "log.jsonl").read_text().splitlines()]


def stopped(folder, at, **options):
    with pytest.raises(Interrupted):
        fit(folder, at, **options)


@pytest.mark.parametrize("name", ["Project [2024] *?\\ é", os.fsdecode(b"caf\xe9")])
def test_any_path_resumes_with_no_folder_renamed(name, tmp_path, monkeypatch):
    def files_only(source, target, rename=os.rename):
        if os.path.isdir(source):
            raise OSError(errno.ENOTSUP, "Operation not supported")
        rename(source, target)

    for function in ("rename", "replace"):
        monkeypatch.setattr(os, function, files_only)
    for at in (1, 2):
        stopped(tmp_path / name, at)
    jax.tree.map(assert_array_equal, fit(tmp_path / name), fit())
    assert epochs_logged(tmp_path / name) == [1, 2, 3, 4] and not any((tmp_path / name / "checkpoints").iterdir())


# TensorStore's other reads end after Orbax has given up and closed its event loop.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("lost", ["commit_success.txt", "manifest.ocdbt"])
def test_half_a_checkpoint_gives_way_to_the_one_before(lost, tmp_path):
    stopped(tmp_path / "job", 1)
    (first,) = tmp_path.glob("job/checkpoints/*/1")
    shutil.copytree(first, tmp_path / "copy")
    stopped(tmp_path / "job", 2)
    shutil.copytree(tmp_path / "copy", first)
    (first.with_name("2") / lost).unlink()
    jax.tree.map(assert_array_equal, fit(tmp_path / "job"), fit())
    assert epochs_logged(tmp_path / "job") == [1, 2, 2, 3, 4]


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_a_mount_without_locks_is_used_even_after_a_kill_on_another_node(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "No locks available")

    (tmp_path / ".lock").write_text("4242\nanother-node\n")
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with Job(tmp_path, {"seed": 1}):
        assert json.loads((tmp_path / "job.json").read_text())["identity"] == {"seed": 1}


class Descent(MLP):
    def optimiser(self, learning_rate):
        return optax.chain(optax.clip_by_global_norm(1e-3), optax.sgd(optax.constant_schedule(1.0), momentum=0.0))


def test_a_network_trains_and_resumes_with_its_own_optimiser(tmp_path):
    network, seen = Descent(hidden=16, epochs=4), []
    list(loop.train(network, DATA.views, [RUN], lambda epoch, weights, constants: seen.append(weights)))
    # One batch is one epoch here, and each step has the clipped length.
    lengths = [optax.tree.norm(optax.tree.sub(after, before)) for before, after in itertools.pairwise(seen)]
    assert_allclose(lengths, [1e-3] * 4, rtol=1e-2)
    stopped(tmp_path, 2, network=network)
    jax.tree.map(assert_array_equal, fit(tmp_path, network=network), fit(network=network))
    assert epochs_logged(tmp_path) == [1, 2, 3, 4]


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_stage_is_shown_by_name_while_it_lasts(terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_TICKS", 0.01)
    with Job() as job:
        job.progress.begin(1, "auto")
        run, shown, deadline = dataclasses.replace(RUN, job=job), "", time.monotonic() + 60
        run.report("kernels", 0.25)
        job.progress.epoch(dataclasses.replace(run, seed=1), 0.5)
        while shown.count("auto: kernels:  25%") < 4 and time.monotonic() < deadline:
            time.sleep(0.01)
            shown += capsys.readouterr().err
    assert shown.count("auto: kernels:  25%") >= 4 and "75%" not in shown


@pytest.fixture
def moved_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_MAX_SIZE", raising=False)
    before = compile_cache._update({"jax_compilation_cache_dir": str(tmp_path), "jax_compilation_cache_max_size": -1})
    yield tmp_path
    compile_cache._update(before)


def compile_one(factor):
    with compile_cache.in_use():
        jax.jit(lambda x: x * factor)(np.float32(1))


def test_a_moved_cache_keeps_its_limit(moved_cache, monkeypatch):
    compile_one(2)
    (entry,) = moved_cache.glob("*-cache")
    monkeypatch.setattr(compile_cache, "_MOST_BYTES", int(2.5 * entry.stat().st_size))
    for factor in range(3, 7):
        compile_one(factor)
    assert len(list(moved_cache.glob("*-cache"))) == 2 and not entry.exists()


def test_what_a_kill_leaves_in_the_cache_does_not_block_it(moved_cache):
    compile_one(2)
    next(moved_cache.glob("*-atime")).unlink()
    (moved_cache / "cut-cache").touch()
    compile_one(3)
    assert [entry.stat().st_size > 0 for entry in moved_cache.glob("*-cache")] == [True, True]


def test_only_jobs_check_the_gpu_and_nothing_leaves_jax_configured(moved_cache, monkeypatch):
    before = dict(jax.config.values)
    monkeypatch.setattr(runtime, "_chosen_cpu", lambda: False)
    monkeypatch.setattr(runtime.jax, "default_backend", lambda: "cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    features = np.random.default_rng(0).random((200, 3))
    assert Classifier("prior").fit(features, DATA.truth).predict_proba(features).shape == DATA.truth.shape
    with pytest.raises(InputError, match=r"jax\[cuda"), Job():
        pass
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with Job(), Job():
        assert jax.config.values["jax_compilation_cache_max_size"] == 2**31
    assert dict(jax.config.values) == before


@pytest.mark.parametrize(
    ("visible", "more", "expected"),
    [
        ("3", {"GPUS_PER_TASK": "1"}, [0]),
        ("2,3", {"GPUS_PER_TASK": "2", "STEP_TASKS_PER_NODE": "2"}, [0, 1]),
        ("2,3", {"GPUS_ON_NODE": "4", "STEP_TASKS_PER_NODE": "2"}, [0, 1]),
        ("0,1,2,3", {"GPUS_ON_NODE": "4", "STEP_TASKS_PER_NODE": "4(x2)"}, [1]),
        ("0,1,2,3", {"STEP_TASKS_PER_NODE": "4(x2),2", "NODEID": "2"}, [1, 3]),
        ("0,1,2,3", {"STEP_TASKS_PER_NODE": "1(x2)", "LOCALID": "0"}, [0, 1, 2, 3]),
        ("0", {}, [0]),
        ("", {}, None),
    ],
)
def test_a_slurm_task_takes_gpus_that_it_has(visible, more, expected):
    environment = {f"SLURM_{name}": value for name, value in ({"LOCALID": "1"} | more).items()}
    environment["CUDA_VISIBLE_DEVICES"] = visible
    assert hosts.slurm_devices(environment) == expected
    assert hosts.slurm_devices(environment | {"JAX_LOCAL_DEVICE_IDS": "0"}) is None

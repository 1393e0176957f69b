"""One run over several devices and hosts, and stops in the middle of an epoch."""

import dataclasses
import json
import os
import socket
import subprocess
import sys

import jax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mvml_jax import Classifier
from mvml_jax.cli.main import main
from mvml_jax.data.demo import demo
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run
from mvml_jax.errors import Interrupted
from mvml_jax.jobs.job import Job
from mvml_jax.models.networks.mlp import MLP
from mvml_jax.training import placement, programs

# The command, with a SIGTERM to itself after some epoch. It reports the shares of a batch that it reads.
COMMAND = """
import os, signal, sys
from mvml_jax.cli.main import main
from mvml_jax.jobs.job import Job
from mvml_jax.training import delivery

log, share = Job.log, delivery._share
def logged(job, method, run, figures):
    log(job, method, run, figures)
    if figures["epoch"] == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGTERM)
def shared(numbers, view, index):
    slots = numbers.shape[-1]
    start, stop, _ = index[numbers.ndim - 1].indices(slots)
    print(f"share {start / slots:.2f} {stop / slots:.2f}")
    return share(numbers, view, index)
Job.log, delivery._share = logged, shared
sys.exit(main(sys.argv[2:]))
"""
SMALL = ["--data=demo", "--epochs=6", "--set=hidden=16", "--set=batch_size=352"]


def run_all(*commands, devices=1, status=0):
    """Run the commands side by side, and return the shares that each read."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    started = [
        subprocess.Popen(
            [sys.executable, "-c", COMMAND, *map(str, own)], env=environment, stdout=-1, stderr=-1, text=True
        )
        for own in commands
    ]
    try:
        outputs = [process.communicate(timeout=300) for process in started]
    finally:
        for process in started:
            process.kill()
    assert [process.returncode for process in started] == [status] * len(started), outputs
    return [sorted({line[6:] for line in out.splitlines() if line.startswith("share ")}) for out, _ in outputs]


def two_hosts():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        flags = ["--distributed", f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
    return [[*flags, f"--process={rank}"] for rank in range(2)]


def curves(out):
    lines = [json.loads(line) for path in out.glob("log*.jsonl") for line in path.read_text().splitlines()]
    lines.sort(key=lambda line: (line["seed"], line["epoch"]))
    return [
        [value for name, value in sorted(line.items()) if name not in ("seconds", "method", "setting")]
        for line in lines
    ]


def test_a_run_passes_from_two_hosts_to_four_devices_to_one_with_the_numbers_of_one(tmp_path):
    """The curves hold both contrasts, which would differ if a device saw only its own rows."""
    study = ["evaluate", *SMALL, "--method=dcl", "--folds=1", "--missing_views=0.5"]
    moved = [*study, f"--out={tmp_path / 'moved'}"]
    first, second = two_hosts()
    assert run_all([0, *moved, *first], [2, *moved, *second], status=75) == [["0.00 0.50"], ["0.50 1.00"]]
    assert run_all([4, *moved], devices=4, status=75) == [["0.00 0.25", "0.25 0.50", "0.50 0.75", "0.75 1.00"]]
    assert main(moved) == main([*study, f"--out={tmp_path / 'alone'}"]) == 0
    assert "instance_contrast" in (tmp_path / "moved/log.jsonl").read_text()
    assert_allclose(curves(tmp_path / "moved"), curves(tmp_path / "alone"), rtol=1e-3)


def test_two_hosts_fit_the_model_of_one(tmp_path):
    fit = ["fit", "--data=demo", "--method=mlp", "--epochs=2", "--set=hidden=16", "--set=batch_size=448"]
    run_all(*([0, *fit, f"--out={tmp_path / 'two'}", *host] for host in two_hosts()))
    assert main([*fit, f"--out={tmp_path / 'one'}"]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]
    assert_allclose(*(Classifier.load(tmp_path / name).predict_proba(demo()) for name in ("two", "one")), atol=1e-4)


def test_two_runs_share_six_devices_whose_count_does_not_divide_the_batch(tmp_path):
    study = ["evaluate", *SMALL, "--method=mlp", "--folds=1", "--missing_views=0.5", "--seeds=2"]
    assert run_all([0, *study, f"--out={tmp_path / 'six'}"], devices=6) == [["0.00 0.33", "0.33 0.67", "0.67 1.00"]]
    assert main([*study, f"--out={tmp_path / 'one'}"]) == 0
    assert_allclose(curves(tmp_path / "six"), curves(tmp_path / "one"), rtol=1e-3)


def test_runs_stopped_at_different_chunks_of_an_epoch_resume_together(tmp_path, monkeypatch):
    monkeypatch.setattr("mvml_jax.training.feed.DEVICE_VALUES", 2000)
    monkeypatch.setattr(placement, "most_runs_on_a_device", lambda: 2)
    data, network = demo(200), MLP(hidden=16, epochs=3, batch_size=32)
    runs = [Run(Protocol(folds=2).splits(data)[0], seed) for seed in range(2)]
    advance, calls = programs.Programs.advance, []

    def fit(folder, runs, stop_after=None):
        def counted(*arguments):
            calls.append(None)
            job.signals.stopping = len(calls) == stop_after
            return advance(*arguments)

        calls.clear()
        monkeypatch.setattr(programs.Programs, "advance", counted)
        with Job(folder) as job:
            return list(network.fit(data.views, [dataclasses.replace(run, job=job) for run in runs]))

    unbroken, chunks = fit(None, runs), len(calls) // 3
    for own, stop_after in [(runs, 1), (runs[1:], chunks + 1)]:
        with pytest.raises(Interrupted):
            fit(tmp_path, own, stop_after)
    assert sorted(path.name for path in tmp_path.glob("checkpoints/*/*")) == ["0.1", "1.2"]
    for resumed, whole in zip(fit(tmp_path, runs), unbroken, strict=True):
        jax.tree.map(assert_array_equal, resumed.state, whole.state)
        assert resumed.curve == whole.curve
    assert len(calls) == 3 * chunks - 1

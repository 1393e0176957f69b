"""Real processes that are signalled, killed, given other devices or joined over loopback."""

import json
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

from mvml_jax.data.demo import demo
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run
from mvml_jax.jobs.job import Job
from mvml_jax.models import registry
from mvml_jax.training import loop, placement, programs
from mvml_jax.training.feed import Feed

EPOCHS, RUNS = 40, 3
STUDY = ["--data=demo", "--method=mlp", f"--folds={RUNS}", f"--epochs={EPOCHS}", "--set=patience=0", "--set=hidden=64"]
KILLS = int(os.environ.get("MVML_TEST_KILLS", 3))


@pytest.fixture
def start():
    processes = []

    def start(out, *flags, devices=1):
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        command = [sys.executable, "-m", "mvml_jax", "evaluate", *STUDY, f"--out={out}", *flags]
        processes.append(subprocess.Popen(command, env=environment, stdout=-1, stderr=-1, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def finish(process, status=0):
    out, err = process.communicate(timeout=300)
    assert process.returncode == status, err
    return out, err


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def epochs_logged(out):
    return sum(path.read_bytes().count(b"\n") for path in out.glob("log*.jsonl"))


def checkpoints(out):
    return [mark.parent for mark in out.glob("checkpoints/*/*/commit_success.txt")]


def results(out):
    return json.loads((out / "results.json").read_text())["results"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    command = [sys.executable, "-m", "mvml_jax", "evaluate", *STUDY, f"--out={out}"]
    subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True, capture_output=True)
    return results(out)


def test_signals_save_and_any_count_of_devices_resumes(start, tmp_path, unbroken):
    for devices, number in [(4, signal.SIGTERM), (1, signal.SIGINT)]:
        before, process = epochs_logged(tmp_path), start(tmp_path, devices=devices)
        wait_until(lambda before=before: epochs_logged(tmp_path) > before + 2, process)
        process.send_signal(number)
        assert "same command" in finish(process, 75)[1] and checkpoints(tmp_path)
    finish(start(tmp_path, devices=4))
    assert results(tmp_path) == unbroken
    assert epochs_logged(tmp_path) == EPOCHS * RUNS and not checkpoints(tmp_path)


@pytest.mark.parametrize("first", range(0, KILLS, 4))
def test_kills_at_random_moments_lose_nothing(start, tmp_path, unbroken, first):
    """Saving never pauses here, and every other kill waits for a save to be under way."""
    for seed in range(first, min(first + 4, KILLS)):
        generator, before = random.Random(seed), epochs_logged(tmp_path)
        process = start(tmp_path, "--checkpoint_seconds=0")
        target = before + generator.randint(2, EPOCHS * RUNS // 6)
        if seed % 2:
            wait_until(lambda target=target: epochs_logged(tmp_path) >= target, process)
        else:
            old = set(tmp_path.glob("checkpoints/*/*"))
            wait_until(lambda old=old: set(tmp_path.glob("checkpoints/*/*")) - old, process)
        time.sleep(generator.uniform(0, 0.03))
        process.kill()
        finish(process, -signal.SIGKILL)
    done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*.npz")}
    finish(start(tmp_path))
    assert results(tmp_path) == unbroken and done == {path: path.stat().st_mtime_ns for path in done}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limits another process, which only Linux can")
def test_a_save_that_cannot_be_written_leaves_the_last_good_one(start, tmp_path, unbroken):
    process = start(tmp_path)
    wait_until(lambda: epochs_logged(tmp_path) > 2, process)
    process.terminate()
    finish(process, 75)
    good, before = checkpoints(tmp_path), epochs_logged(tmp_path)
    process = start(tmp_path)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    wait_until(lambda: epochs_logged(tmp_path) > before, process)
    process.terminate()
    assert "Could not save" in finish(process, 75)[1]
    assert good and checkpoints(tmp_path) == good
    finish(start(tmp_path))
    assert results(tmp_path) == unbroken


def test_two_processes_on_loopback_one_killed_and_the_job_restarted(start, tmp_path, unbroken):
    def both():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            flags = ["--distributed", f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
        return [start(tmp_path, *flags, f"--process={rank}", "--checkpoint_seconds=0") for rank in range(2)]

    first, second = both()
    wait_until(lambda: (tmp_path / "log.1.jsonl").exists() and epochs_logged(tmp_path) > 20, second)
    second.kill()
    wait_until(lambda: len(list(tmp_path.glob("runs/*.npz"))) >= 2, first)
    assert not (tmp_path / "results.json").exists()
    first.kill()
    first.wait()
    tables = ["mlp" in finish(process)[0] for process in both()]
    assert tables == [True, False] and results(tmp_path) == unbroken


@pytest.mark.parametrize("name", ["dcl_rehc", "rehc"])
def test_the_programs_lower_for_a_tpu(name, monkeypatch):
    monkeypatch.setattr(placement, "most_runs_on_a_device", lambda: 2)
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda self: None)
    monkeypatch.setattr(programs, "_cached", programs._cached.__wrapped__)
    monkeypatch.setattr(programs.Programs, "memory", lambda self: 0)
    data = demo(200)
    network = registry.create(name).sized(data.views)
    feeds = [Feed(data.views, Run(Protocol().splits(data)[0], seed), 32, 1) for seed in range(2)]
    with ThreadPoolExecutor() as helpers:
        family = loop.Family(network, data.views, feeds, helpers, Job())
    lowered = [traced.lower(lowering_platforms=("tpu",)).as_text() for traced in family.programs.traced.values()]
    assert "dot_general" in lowered[0] and "stablehlo.while" in lowered[0] and len(lowered) == 3

"""The flags and the resumable job that `fit` and `audit` share."""

import argparse
import contextlib
import dataclasses
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mvml_jax import paths
from mvml_jax.cli import data_flags, method_flags, protocol_flags
from mvml_jax.errors import InputError

if TYPE_CHECKING:
    from mvml_jax.estimator.fitting import Training
    from mvml_jax.estimator.storage import Saved


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags for the data, the method and the seed."""
    data_flags.add_flags(parser)
    parser.add_argument("--method", default="auto", help="one name, such as auto (the default), dcl, rehc or mlp")
    parser.add_argument("--seed", type=int, default=0, help="seeds the choice of validation rows and the training")
    protocol_flags.add_flags(parser, "duplicates")
    add_objective(parser)
    add_reviewed(parser)
    method_flags.add_flags(parser)


def add_objective(parser: argparse.ArgumentParser) -> None:
    """Add --objective, which `evaluate` has too."""
    parser.add_argument(
        "--objective",
        metavar="micro_f1|macro_f1|recall=P|precision=P",
        help="set thresholds for this from held-out scores; a recall or a precision holds for every label",
    )


def add_reviewed(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Add --reviewed, which `evaluate` and `correct` have too."""
    parser.add_argument(
        "--reviewed",
        action="extend",
        nargs="+",
        required=required,
        metavar="FILE",
        help="batches of mvml audit with their verdicts filled in; give all of them, every time",
    )


def resumed(flags: argparse.Namespace) -> tuple["Saved", "Training"]:
    """The model that --model names, and its Training on --data with the verdicts of --reviewed."""
    from mvml_jax.estimator import provenance, storage

    saved = storage.load(flags.model, training=True)
    data = data_flags.load_data(flags, layout=None if flags.labels else saved.model.layout, reviewed=None)
    return saved, provenance.resumed(saved, data, flags.reviewed)


@contextlib.contextmanager
def trained(flags: argparse.Namespace, out: Path | None) -> Iterator["Training"]:
    """Fit as the flags say. Checkpoints go beside `out` until the block ends, so that a stopped job can go on."""
    settings = method_flags.settings(flags)

    import jax

    from mvml_jax.data.leaks import refuse_copies
    from mvml_jax.estimator import fitting
    from mvml_jax.jobs import folder, runtime
    from mvml_jax.jobs.job import Job
    from mvml_jax.models import registry
    from mvml_jax.models.decisions import Objective
    from mvml_jax.models.networks.network import Network

    method, objective = registry.create(flags.method, settings), Objective.parse(flags.objective)
    if jax.process_count() > 1 and not isinstance(method, Network):
        raise InputError(
            f"Only networks train across hosts, and {flags.method} is none. Give one, such as --method=mlp."
        )
    data = data_flags.load_data(flags)
    refuse_copies(data)
    work = None if out is None or paths.is_stream(out) else paths.beside(paths.resolved(out), ".unfinished")
    # A stopped fit keeps its split. One that does not state its rule is from before repeated rows were grouped.
    defaults = {"duplicates": "independent", **registry.settings_of(registry.create(flags.method))}
    if flags.duplicates is None:
        stopped = work and folder.stored_identity(work)
        flags.duplicates = (defaults | stopped)["duplicates"] if stopped else "grouped"
    run = fitting.training_run(data, flags.seed, flags.duplicates)
    identity = {
        "data": data.fingerprint(),
        "method": flags.method,
        "seed": flags.seed,
        "duplicates": flags.duplicates,
        **registry.settings_of(method),
    }
    job = Job(work, identity, flags.checkpoint_seconds, defaults, together=True)
    work = work if job.writes else None
    with contextlib.ExitStack() as cleanup, job:
        job.progress.say(f"Fitting {flags.method} on {len(data):,} rows, on {runtime.describe_devices()}.")
        job.progress.begin(1, flags.method)
        try:
            training = fitting.fit(data, method, dataclasses.replace(run, job=job), objective)
        except InputError:  # The same command would only fail again, and another must not be refused.
            _remove_later(cleanup, work)
            raise
        job.progress.close()
        for note in training.model.notes:
            print(f"note: {note}", file=sys.stderr)
        yield training
        _remove_later(cleanup, work)


def _remove_later(cleanup: contextlib.ExitStack, work: Path | None) -> None:
    if work:
        cleanup.callback(shutil.rmtree, work, ignore_errors=True)

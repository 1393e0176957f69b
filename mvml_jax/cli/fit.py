"""Fit a model on all of the data, and save it for `mvml predict`.

Started again with the same flags, a stopped fit continues.
"""

import argparse
import sys
from pathlib import Path

from mvml_jax.cli import data_flags, fit_flags, job_flags
from mvml_jax.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="MODEL", help="a new folder, or an earlier model to replace")
    parser.add_argument("--model", help="fit nothing: carry the verdicts of --reviewed into this saved model")
    fit_flags.add_flags(parser)
    job_flags.add_flags(parser, shards=False)


def run(flags: argparse.Namespace) -> None:
    if flags.model and flags.distributed:
        raise InputError("With --model nothing is trained, so there is no work for other hosts. Drop --distributed.")
    job_flags.join(flags)

    import jax

    from mvml_jax.estimator import provenance, storage

    folder = storage.check_destination(flags.out, [own for own in data_flags.inputs(flags) if own is not flags.model])
    if flags.model:
        _review(flags, folder)
        return
    with fit_flags.trained(flags, folder) as training:
        if jax.process_index():
            return
        parameters = storage.parameters(training.data, flags.seed, flags.objective, flags.duplicates)
        storage.save(storage.Saved(training.model, parameters, provenance.kept(training)), folder)
    print(f"Saved the model, with {len(training.model.label_names):,} labels, in {flags.out}.", file=sys.stderr)


def _review(flags: argparse.Namespace, folder: Path) -> None:
    from mvml_jax.estimator import provenance, storage
    from mvml_jax.models.decisions import Objective

    if not flags.reviewed:
        raise InputError(
            "--model is for carrying verdicts into a saved model. Give them as --reviewed, or leave it out."
        )
    saved, training = fit_flags.resumed(flags)
    objective = flags.objective or saved.parameters.get("objective")
    training = training.reviewed(Objective.parse(objective))
    parameters = {**saved.parameters, "objective": objective}
    storage.save(storage.Saved(training.model, parameters, provenance.kept(training)), folder)
    print(f"Saved the model, with {len(training.data.verdicts.answered):,} verdicts, in {flags.out}.", file=sys.stderr)

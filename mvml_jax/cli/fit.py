"""Fit a model on all of the data, and save it for `mvml predict`.

Started again with the same flags, a stopped fit continues.
"""

import argparse
import sys

from mvml_jax.cli import data_flags, fit_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="MODEL", help="a new folder, or an earlier model to replace")
    fit_flags.add_flags(parser)


def run(flags: argparse.Namespace) -> None:
    from mvml_jax.estimator import provenance, storage

    folder = storage.check_destination(flags.out, data_flags.inputs(flags))
    with fit_flags.trained(flags, folder) as training:
        parameters = storage.parameters(training.data, flags.seed, flags.objective, flags.duplicates)
        storage.save(storage.Saved(training.model, parameters, provenance.kept(training)), folder)
    print(f"Saved the model, with {len(training.model.label_names):,} labels, in {flags.out}.", file=sys.stderr)

"""Rank the labels most likely to be wrong.

It lists positives that may be false, zeros that may be true, and unknown labels that are likely to be true. Each is
judged by a model that did not learn from it.
"""

import argparse
import sys

from mvml_jax.cli import data_flags, fit_flags
from mvml_jax.errors import InputError

_SHOWN = 5
_OUT_OF_FOLD_FITS = 5


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="where to write the whole list, in the format of its suffix (default: show its head)",
    )
    parser.add_argument("--top", type=int, metavar="N", help="keep only the first N of each kind")
    fit_flags.add_flags(parser)


def run(flags: argparse.Namespace) -> None:
    if flags.top is not None and flags.top < 1:
        raise InputError(f"--top is {flags.top}; give 1 or more.")
    destination = flags.out and data_flags.output_file(flags, flags.out)

    from tabulate import tabulate

    from mvml_jax import outputs
    from mvml_jax.estimator import audit

    outputs.check_format(flags.out)
    with fit_flags.trained(flags, destination) as training:
        progress = training.fitted.run.job.progress
        progress.begin(_OUT_OF_FOLD_FITS)
        table = audit.suspects(training.data, training.confidence, flags.top if destination else flags.top or _SHOWN)
        progress.close()
        if destination:
            outputs.write_table(destination, list(table.items()))
    shown = table["rank"] <= _SHOWN if destination else slice(None)
    head = {name: values[shown].tolist() for name, values in table.items() if name != "rank"}
    head["confidence"] = [f"{value:.3f}" for value in head["confidence"]]
    print(tabulate(head, "keys", disable_numparse=True))
    if destination:
        print(f"Wrote {len(table['rank']):,} entries to {flags.out}.", file=sys.stderr)

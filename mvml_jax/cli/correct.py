"""Write a copy of a table with the verdicts of a review applied.

Only the reviewed cells change, and each change is listed. If the labels have their own file, that file is copied.
"""

import argparse
import sys

from mvml_jax import paths
from mvml_jax.cli import data_flags, fit_flags
from mvml_jax.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="FILE", help="where to write the copy, in the table's format")
    fit_flags.add_reviewed(parser, required=True)
    data_flags.add_flags(parser)


def run(flags: argparse.Namespace) -> None:
    destination = data_flags.output_file(flags, flags.out)

    from mvml_jax.data.readers import sources
    from mvml_jax.data.readers.options import Options
    from mvml_jax.estimator.review.correcting import correct

    if flags.data is None and not sources.is_file(flags.labels):
        raise InputError("There is no table to correct. Give --data=FILE.")
    options = Options.of(data_flags.options(flags))
    changes = correct(
        flags.data, options, flags.reviewed, destination, lambda: data_flags.load_data(flags, reviewed=None)
    )
    for change in changes:
        row = f"row {change.row}" + ("" if change.id is None else f", id {change.id!r}")
        line = f"{row}: {change.label!r} is now {'true' if change.true else 'false'}"
        print(line, file=sys.stderr if paths.is_stream(destination) else sys.stdout)
    print(f"Wrote {flags.out}, with {len(changes):,} labels changed.", file=sys.stderr)

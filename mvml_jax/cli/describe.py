"""Show what was read from the data, and what looks wrong in it."""

import argparse

from mvml_jax.cli import data_flags
from mvml_jax.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    data_flags.add_flags(parser)
    parser.add_argument("--save", metavar="FILE.npz", help="also write the data as read, to load with no other flag")


def run(flags: argparse.Namespace) -> None:
    from mvml_jax.data.describe import describe
    from mvml_jax.data.readers.matrices import npz

    if flags.save and not flags.save.endswith(".npz"):
        raise InputError(f"--save is {flags.save}; give a name that ends in .npz.")
    destination = flags.save and data_flags.output_file(flags, flags.save)
    data = data_flags.load_data(flags)
    print(describe(data))
    if destination:
        npz.save(data, destination)

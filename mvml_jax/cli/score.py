"""Score another program's predictions on exported splits, into the same table as our own runs.

Each split needs a matrix with a column for each label, and a row for each test row or for each row of the data.
"""

import argparse
import dataclasses
import math

from mvml_jax import paths
from mvml_jax.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--splits", required=True, metavar="FILE", help="the file that mvml split wrote")
    parser.add_argument(
        "--scores",
        required=True,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="a .csv, .npy, .npz or .mat file for each split, or one that holds them all",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder, or one of evaluate's")
    parser.add_argument("--name", default="peer", help="the method's name in tables (default: peer)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="tells repeats of one method apart")
    parser.add_argument("--only", metavar="I,J", help="the splits that the scores are for, from 1 (default: all)")
    parser.add_argument("--threshold", type=float, default=0.5, help="F1 predicts the labels scored above it")
    parser.add_argument("--empty_rows", choices=["skip", "count"], default="skip", help="as for evaluate")


def run(flags: argparse.Namespace) -> None:
    if flags.seed < 0 or not math.isfinite(flags.threshold):
        raise InputError("Give a --seed of 0 or more, and a finite --threshold.")

    out = paths.output_folder(flags.out, [flags.splits, *flags.scores])

    from mvml_jax.study import outside_scores, split_file

    exported = split_file.read(paths.local(flags.splits))
    if flags.only:
        by_number, asked = {str(split.index + 1): split for split in exported.splits}, flags.only.split(",")
        if len(set(asked) & set(by_number)) < len(asked):
            raise InputError(f"--only is {flags.only}; list different numbers from 1 to {len(by_number)}.")
        exported = dataclasses.replace(exported, splits=[by_number[number] for number in asked])
    matrices = outside_scores.read_scores(list(map(paths.local, flags.scores)), exported.data["label_names"])
    options = {name: getattr(flags, name) for name in ("name", "seed", "threshold", "empty_rows")}
    print(outside_scores.score(exported, matrices, out, **options))

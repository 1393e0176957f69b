"""Compare methods on seeded splits of a data set.

Started again with the same flags, it continues where it stopped. With more methods, settings or seeds, it adds them.
"""

import argparse

from mvml_jax import paths
from mvml_jax.cli import data_flags, fit_flags, job_flags, method_flags, protocol_flags

ALL_FAILED = 1


def add_flags(parser: argparse.ArgumentParser) -> None:
    data_flags.add_flags(parser)
    parser.add_argument(
        "--method", default="auto", help="names such as auto,dcl,rehc,dcl_rehc,mlp, or your own FILE.py:CLASS"
    )
    parser.add_argument("--out", metavar="DIR", help="the folder for results and checkpoints (default: keep nothing)")
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="how many times to train on each split")
    method_flags.add_flags(parser)
    parser.add_argument(
        "--sweep", action="append", default=[], metavar="NAME=A,B,C", help="values to try; sweeps are crossed"
    )
    parser.add_argument(
        "--metric",
        metavar="A,B",
        help="the columns, such as macro_auc,mean_average_precision; the first selects settings and epochs",
    )
    parser.add_argument(
        "--empty_rows", choices=["skip", "count"], default="skip", help="what metrics do with rows that have no label"
    )
    fit_flags.add_objective(parser)
    fit_flags.add_reviewed(parser)
    protocol_flags.add_flags(parser)
    job_flags.add_flags(parser)


def run(flags: argparse.Namespace) -> int:
    settings = method_flags.settings(flags)
    sweep = {name: values.split(",") for name, values in method_flags.pairs(flags.sweep, "sweep").items()}
    out = flags.out and paths.output_folder(flags.out, data_flags.inputs(flags))
    job_flags.join(flags)
    data = data_flags.load_data(flags)

    import jax

    from mvml_jax.study.evaluate import evaluate

    results = evaluate(
        data,
        [method_flags.method(name.strip()) for name in flags.method.split(",")],
        out=out,
        seeds=flags.seeds,
        settings=settings,
        sweep=sweep,
        metric=flags.metric,
        objective=flags.objective,
        shard=flags.shard,
        empty_rows=flags.empty_rows,
        checkpoint_seconds=flags.checkpoint_seconds,
        flags=flags.given,
        **protocol_flags.options(flags),
    )
    if jax.process_index() == 0:
        print(results)
    return ALL_FAILED if results.results and not any(result.finished for result in results.results) else 0

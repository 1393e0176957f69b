"""Show the views, columns and words that matter for each label, or for single predictions.

Give new rows or the training rows as --data: the model knows which they are. Labels are not needed.
"""

import argparse
import sys
from typing import TYPE_CHECKING

from mvml_jax.cli import data_flags
from mvml_jax.errors import InputError, unknown_name

if TYPE_CHECKING:
    import numpy as np

    from mvml_jax.data.dataset import Dataset


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="the folder that mvml fit wrote")
    parser.add_argument("--out", metavar="FILE", help="where to write, in the format of its suffix (default: show)")
    parser.add_argument(
        "--top", type=int, default=10, metavar="N", help="keep N of each kind for a label (default: 10)"
    )
    parser.add_argument(
        "--rows", metavar="IDS|all", help="explain these rows' own predictions: ids or, with no id, numbers from 1"
    )
    parser.add_argument(
        "--training",
        action="append",
        metavar="[VIEW=]FILE",
        help="the training rows, to find those most like --rows, if --data does not hold them; repeat for views' files",
    )
    data_flags.add_flags(parser)


def run(flags: argparse.Namespace) -> None:
    from tabulate import tabulate

    from mvml_jax import outputs, paths
    from mvml_jax.estimator import explanations, storage
    from mvml_jax.jobs import compile_cache

    outputs.check_format(flags.out)
    saved = storage.load(flags.model, training=True)
    model, given = saved.model, flags.training or []
    views = [word for word in given if word.partition("=")[0] in (view.name for view in model.layout.views)]
    of_training = argparse.Namespace(**vars(flags) | {"view": views, "data": min({*given} - {*views}, default=None)})
    destination = flags.out and paths.output_file(flags.out, data_flags.inputs(flags) + data_flags.inputs(of_training))
    data = data_flags.load_data(flags, layout=model.layout)
    rows_given = data_flags.load_data(of_training, layout=model.layout) if given else None
    training = explanations.training_among(saved, data, rows_given)
    with compile_cache.in_use():
        if flags.rows or len(data) == 1:
            table = explanations.for_each(model, data, _rows(flags.rows or "all", data), training, flags.top)
            if training is None:
                print("note: Give the training rows as --training to see those most like each row.", file=sys.stderr)
        else:
            table, note = explanations.overall(saved, data, training, flags.top)
            print(f"note: {note}", file=sys.stderr)
    if destination:
        outputs.write_table(destination, list(table.items()))
        print(f"Wrote {len(table['label']):,} lines to {flags.out}.", file=sys.stderr)
    else:
        table["importance"] = [f"{value:.4f}" for value in table["importance"]]
        print(tabulate(table, "keys", disable_numparse=True))


def _rows(text: str, data: "Dataset") -> "np.ndarray":
    import numpy as np

    if text == "all":
        return np.arange(len(data))
    names = np.arange(1, len(data) + 1).astype(str) if data.ids is None else data.ids
    wanted = [text] if text in names else [name.strip() for name in text.split(",")]
    for name in set(wanted) - set(names):
        if data.ids is None:
            raise InputError(f"--rows has {name!r}; give numbers from 1 to {len(data):,}, or all.")
        raise unknown_name("id", name, names.tolist())
    return np.flatnonzero(np.isin(names, wanted))

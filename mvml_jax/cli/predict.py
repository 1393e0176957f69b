"""Score new rows with a saved model.

The model knows its columns, views and id, so name only the files. Label columns are not needed, a row may lack
views, and --ignore=VIEW says that every row lacks that one.
"""

import argparse
import dataclasses
import math
import sys
from typing import TYPE_CHECKING, Any

from mvml_jax.cli import data_flags
from mvml_jax.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from mvml_jax.estimator.model import Model


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="the folder that mvml fit wrote")
    parser.add_argument(
        "--out", metavar="FILE", help="where to write, in the format of its suffix (default: CSV on standard output)"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--top_k", type=int, metavar="K", help="write each row's K best labels with their scores")
    form.add_argument(
        "--threshold", nargs="?", const="auto", metavar="auto|P", help="write 0 or 1, by the model's thresholds or by P"
    )
    parser.add_argument(
        "--unfamiliar", action="store_true", help="add a column that is 1 for rows unlike any in training"
    )
    data_flags.add_flags(parser)


def run(flags: argparse.Namespace) -> None:
    if flags.top_k is not None and flags.top_k < 1:
        raise InputError(f"--top_k is {flags.top_k}; give 1 or more.")
    threshold = _threshold(flags.threshold)
    destination = flags.out and data_flags.output_file(flags, flags.out)

    from mvml_jax import outputs
    from mvml_jax.estimator import storage, traces
    from mvml_jax.jobs import compile_cache
    from mvml_jax.models.decisions import Rules

    outputs.check_format(flags.out, needs_names=bool(flags.top_k))
    model = storage.load(flags.model).model
    if str(flags.data).endswith((".csv", ".tsv")) and not flags.view:
        _spare_pandas()
    data = data_flags.load_data(flags, layout=model.layout)
    if empty := int((~data.present.any(axis=1)).sum()):
        print(f"note: {empty:,} rows have no view, so their scores say nothing about them.", file=sys.stderr)
    for note in Rules(unannotated=model.rules.unannotated).notes(model.label_names):
        print(f"note: {note}", file=sys.stderr)
    with compile_cache.in_use():
        encoded = model.encoded(data)
        scores = dataclasses.replace(model, method=traces.remembered(model.method, len(data))).scores(encoded)
        marks = [("unfamiliar", model.unfamiliar(encoded).astype("uint8"))] if flags.unfamiliar else []
    if flags.top_k:
        columns = _best(model, scores, flags.top_k)
    elif flags.threshold:
        above = scores > (model.thresholds if threshold is None else threshold)
        columns = list(zip(model.label_names, above.astype("uint8").T, strict=True))
    else:
        columns = list(zip(model.label_names, scores.T, strict=True))
    ids = [] if data.ids is None else [((data.layout and data.layout.id) or "id", data.ids)]
    outputs.write_table(destination, ids + columns + marks)
    if destination:
        print(f"Wrote {len(data):,} rows to {flags.out}.", file=sys.stderr)


def _spare_pandas() -> None:
    """Arrow imports pandas to see whether a list is a Series, which takes a tenth of this command.

    It looks only once. Text tables hold nothing that it needs pandas for.
    """
    import pyarrow as pa

    class Absent:
        def find_spec(self, name: str, *_: Any) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := Absent())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(finder)


def _threshold(text: str | None) -> float | None:
    if text in (None, "auto"):
        return None
    try:
        value = float(str(text))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise InputError(f"--threshold is {text}; give a probability from 0 to 1, or auto for the model's own.")
    return value


def _best(model: "Model", scores: "np.ndarray", count: int) -> list[tuple[str, Any]]:
    import numpy as np

    names, columns = np.array(model.label_names, object), []
    for rank, labels in enumerate(np.argsort(-scores, kind="stable")[:, :count].T, start=1):
        columns += [(f"label_{rank}", names[labels]), (f"score_{rank}", scores[np.arange(len(scores)), labels])]
    return columns

"""The flags that say what to read and how, shared by every command."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvml_jax import paths
from mvml_jax.data.readers.options import CHOICES, NAMES
from mvml_jax.errors import InputError

if TYPE_CHECKING:
    from mvml_jax.data.dataset import Dataset

_ROLES = (
    ("labels", "COLUMNS", "the label columns, one column of tag lists, a file of labels, or a variable"),
    ("id", "COLUMN", "the rows' ids: files are joined on them, and rows that repeat one form a group"),
    ("groups", "COLUMN", "rows with one value here stay on one side of every split"),
    ("ignore", "COLUMNS", "columns to leave out"),
    ("categorical", "COLUMNS", "columns that hold categories, even if they look like numbers"),
    ("numeric", "COLUMNS", "columns that hold measurements, even if they look like ids"),
    ("text", "COLUMNS", "columns of free text; each becomes a view (default: recognised)"),
    ("image", "COLUMNS", "columns of paths to images, relative to the table; each becomes a view"),
    ("weights", "COLUMN", "how much each row counts in training"),
    ("match_ids", None, "whether ids join only as written, or 01, 1 and 1.0 are one id, as are a1 and A1"),
    ("truth", "COLUMNS", "the true labels, in the order of --labels; they score test rows"),
    ("trusted", "COLUMN", "marks the rows whose labels were checked"),
    ("unlisted", None, "what a label is when a row does not list it"),
    ("minus_one", None, "what a label of -1 is"),
    ("zero_rows", None, "what a view is in a row where it is all zeros (default: present)"),
)
_FORMS = (
    ("format", None, "the format, where the file's name does not tell"),
    ("samples", None, "whether the samples are the rows or the columns of the features"),
    ("transpose", "NAMES", "where only some tables have a column for each sample: their views, data or labels"),
    ("delimiter", "CHARACTER", "what separates the cells of a text table (default: detected)"),
    ("decimal", "MARK", "the decimal mark of a text table, '.' or ','"),
    ("dates", None, "how to read a date such as 01/02/2024, where no other date tells"),
    ("sheet", "NAME", "the sheet of a workbook that has several"),
    ("encoding", "NAME", "the encoding of a text file, such as cp1252 or utf-16 (default: utf-8)"),
    ("tag_separator", "CHARACTER", "what separates the tags in a list (default: any of , ; |)"),
    ("features", "VARIABLE", "MATLAB and NPZ: the matrix or the cell of views; TRAIN,TEST for a file's own parts"),
    ("present", "VARIABLE", "MATLAB and NPZ: a mask, rows x views, that is 0 where a view is missing"),
    ("known", "VARIABLE", "MATLAB and NPZ: a mask, rows x labels, that is 0 where a label is unknown"),
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add --data and the flags that describe it."""
    roles = parser.add_argument_group(
        "data", "COLUMNS is a list with commas of names, patterns such as 'tag_*', and ranges such as first:last."
    )
    roles.add_argument(
        "--data",
        metavar="FILE",
        help="a table (.csv .tsv .xlsx .parquet .feather .jsonl), matrices (.mat .npz .npy .arff .svm), "
        "a public set such as enron, or demo",
    )
    roles.add_argument(
        "--view",
        action="append",
        metavar="NAME=FILE|COLUMNS",
        help="a view: its own file, columns of --data, or a variable; repeat for each view",
    )
    roles.add_argument(
        "--encoder",
        action="append",
        metavar="COLUMN=MODEL",
        help="a pretrained model for a text or image column: a Hugging Face name or a folder; may be repeated",
    )
    roles.add_argument("--allow_copies", action="store_true", help="a feature may be a copy of a label")
    roles.add_argument("--candidates", action="store_true", help="the positive labels may be false")
    forms = parser.add_argument_group("file format")
    for group, flags in [(roles, _ROLES), (forms, _FORMS)]:
        for name, metavar, text in flags:
            group.add_argument(f"--{name}", metavar=metavar, choices=CHOICES.get(name), help=text)
    forms.add_argument("--skip_rows", type=int, metavar="N", help="lines above a table's header (default: detected)")
    forms.add_argument("--headerless", action="store_true", help="a table has no header: use column1, column2, ...")


def options(flags: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `mvml_jax.load` that the flags give."""
    given = {name: getattr(flags, name, None) for name in NAMES}
    split = getattr(flags, "split", None) or ""
    given |= {
        "views": _pairs(flags.view, "view", "NAME=FILE or NAME=COLUMNS, with another NAME for each view"),
        "encoders": _pairs(flags.encoder, "encoder", "COLUMN=MODEL, once for a column"),
        "parts": split.removeprefix("column:") if split.startswith("column:") else None,
    }
    return {name: value for name, value in given.items() if value is not None and value is not False}


def _pairs(items: list[str] | None, flag: str, form: str) -> dict[str, str] | None:
    pairs: dict[str, str] = {}
    for item in items or ():
        name, _, value = item.partition("=")
        if not name or not value or name in pairs:
            raise InputError(f"--{flag}={item} must be {form}.")
        pairs[name] = value
    return pairs or None


def inputs(flags: argparse.Namespace) -> list[Any]:
    """The value of every flag that may name a file or a folder to read."""
    given = options(flags)
    found = [*given.get("views", {}).values(), *given.get("encoders", {}).values()]
    for name in ("data", "labels", "truth", "model", "fold_file", "reviewed", "scores", "flagfiles"):
        value = getattr(flags, name, None)
        found += value if isinstance(value, list) else [value]
    return found


def output_file(flags: argparse.Namespace, name: str) -> Path:
    """The path of a file to write, refused before any work if it is a folder or would destroy an input."""
    return paths.output_file(name, inputs(flags))


def load_data(flags: argparse.Namespace, **more: Any) -> "Dataset":
    """Read the data that the flags name, and print the reader's notes."""
    from mvml_jax.data.readers import load

    data = load(flags.data, **options(flags), **{"reviewed": getattr(flags, "reviewed", None)} | more)
    for note in data.notes:
        print(f"note: {note}", file=sys.stderr)
    return data

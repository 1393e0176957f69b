"""What a user can tell the readers. The command line has one flag for each option."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from mvml_jax.errors import InputError, unknown_name

CHOICES = {
    "unlisted": ("negative", "unknown"),
    "minus_one": ("negative", "unknown"),
    "zero_rows": ("present", "missing"),
    "samples": ("rows", "columns"),
    "decimal": (".", ","),
    "dates": ("day_first", "month_first"),
    "match_ids": ("exact", "loose"),
    "format": ("csv", "parquet", "feather", "excel", "json", "mat", "npz", "npy", "arff", "svmlight"),
}


@dataclasses.dataclass(frozen=True)
class Options:
    """How to read a file. A name is a column of a table, or a variable of a MATLAB or NPZ file.

    Attributes:
        labels: The label columns, one column of tag lists, a variable, or a file of labels.
        views: For each view's name, its columns, its variable, or its file.
        features: The variable that holds the features: a matrix, or a cell of views.
        id: The rows' ids. Files are joined on them, and rows that repeat an id form a group.
        groups: Rows with one value here stay on one side of every split.
        ignore: Columns to leave out.
        categorical: Columns that hold categories, even if they look like numbers.
        numeric: Columns that hold measurements, even if they look like ids.
        candidates: Whether the positives may be false.
        truth: The true labels, in the order of `labels`.
        trusted: Marks the rows whose labels were checked.
        parts: Holds "train", "validation" or "test" for each row, or fold names.
        present: A variable, rows x views, that is 0 where a view is missing.
        known: A variable, rows x labels, that is 0 where a label is unknown.
        unlisted: Whether a label that a row does not list is "negative" or "unknown".
        minus_one: Whether a label of -1 is "negative" or "unknown".
        zero_rows: Whether a view that is all zeros in a row is "present" or "missing".
        samples: Whether the samples are the "rows" or the "columns" of the features.
        transpose: Where only some tables have a column for each sample: their views, "data" or "labels".
        format: The file's format, where its name does not tell.
        delimiter: What separates the cells of a text table, where the reader cannot tell.
        decimal: The decimal mark of a text table, "." or ",".
        skip_rows: Lines above the header of a text table, where the reader cannot tell.
        headerless: Whether a text table has no header. Its columns are then column1, column2 and so on.
        encoding: The encoding of a text file.
        tag_separator: What separates the tags in a list. By default any of comma, semicolon and bar.
        text: Columns of free text. Each becomes a view.
        image: Columns of paths to images, relative to their table. Each becomes a view.
        encoders: For a column's name, a Hugging Face name or folder, a scikit-learn transformer or a function.
        weights: Holds how much each row counts in training.
        allow_copies: Whether a feature may be a copy of a label.
        match_ids: Whether ids join only if "exact", or are "loose": 01, 1 and 1.0 are then one, as are a1 and A1.
        dates: Whether a date such as 01/02/2024 is "day_first" or "month_first".
        sheet: The sheet of a workbook, by its name or its number from 1.
    """

    labels: str | Sequence[str] | None = None
    views: Mapping[str, str | Sequence[str]] | None = None
    features: str | None = None
    id: str | None = None
    groups: str | None = None
    ignore: str | Sequence[str] | None = None
    categorical: str | Sequence[str] | None = None
    numeric: str | Sequence[str] | None = None
    candidates: bool = False
    truth: str | Sequence[str] | None = None
    trusted: str | None = None
    parts: str | None = None
    present: str | None = None
    known: str | None = None
    unlisted: str | None = None
    minus_one: str | None = None
    zero_rows: str | None = None
    samples: str | None = None
    transpose: str | Sequence[str] | None = None
    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    headerless: bool = False
    encoding: str | None = None
    tag_separator: str | None = None
    text: str | Sequence[str] | None = None
    image: str | Sequence[str] | None = None
    encoders: Mapping[str, Any] | None = None
    weights: str | None = None
    allow_copies: bool = False
    match_ids: str | None = None
    dates: str | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise unknown_name(f"value of --{name}:", str(getattr(self, name)), choices)
        if self.delimiter not in (None, "tab", "\\t") and len(str(self.delimiter).encode()) != 1:
            raise InputError(f"--delimiter is {self.delimiter!r}; give one ASCII character, or the word tab.")
        if (self.skip_rows or 0) < 0:
            raise InputError(f"--skip_rows is {self.skip_rows}; give 0 or more.")

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Options":
        """Options from keywords, with a hint for a mistyped one."""
        for name in values:
            if name not in NAMES:
                raise unknown_name("option", name, NAMES)
        return cls(**values)

    def refuse(self, names: Sequence[str], source: str) -> None:
        """Raise InputError if one of these options was given: `source` cannot honour it."""
        for name in names:
            if getattr(self, name) is not None and getattr(self, name) is not False:
                flag = {"views": "view", "encoders": "encoder", "parts": "split=column:"}.get(name, name)
                raise InputError(f"--{flag} does not apply to {source}. Leave it out.")


def terms(value: str | Sequence[str] | None) -> list[str]:
    """The items of an option that is a list, or a text with commas."""
    items = value.split(",") if isinstance(value, str) else () if value is None else value
    return [text for item in items if (text := str(item).strip())]


NAMES = tuple(field.name for field in dataclasses.fields(Options))
VARIABLES_ONLY = ("features", "present", "known")
TABLES_ONLY = (
    *("ignore", "categorical", "numeric", "text", "image", "encoders", "match_ids", "dates", "tag_separator"),
    *("transpose", "decimal", "delimiter", "skip_rows", "headerless", "sheet"),
)

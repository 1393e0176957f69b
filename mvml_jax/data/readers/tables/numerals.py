"""Numbers as people write them: with either decimal mark, with grouped thousands, or as percentages."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvml_jax.data.readers.tables import cells
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.errors import InputError

TRUTH_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_SPACES = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
_LEAD = r"^[-+]?[1-9]\d{0,2}"
_OTHER = {".": ",", ",": "."}
_HEAD_ROWS = 1000


class Numerals:
    """Reads numbers from some columns of a Table, which share one decimal mark.

    Args:
        table: The table.
        names: The columns.
        decimal: The mark, if the user gave it.
        trained_on: The mark of a model's training data.
    """

    def __init__(self, table: Table, names: Sequence[str], decimal: str | None, trained_on: str | None = None) -> None:
        self.table, self._names, self._given, self._trained_on = table, names, decimal, trained_on
        self.decimal = decimal or ("," if self._proves(",") else ".")

    def parse(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The cells as float64, NaN where empty, and the rows whose text is not a number."""
        column = self.table.column(name)
        if not cells.is_text(column):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), np.empty(0, int)
        values, wrong = self._from_text(column)
        if not len(wrong):
            self._refuse_thousands(name, values)
        return values, wrong

    def numbers(self, name: str) -> np.ndarray:
        """A column that must hold numbers, or yes and no."""
        column = self.table.column(name)
        if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
            problem = f"holds {column.type}, where plain numbers are expected"
            raise self.table.unclear(name, problem, "Convert it to numbers; for a model, in the unit it was fitted on.")
        values, wrong = self.parse(name)
        if not len(wrong):
            return values
        texts, places = cells.distinct(column)
        if {value.lower() for value in texts} <= {*TRUTH_WORDS, *cells.EMPTY}:
            return np.array([TRUTH_WORDS.get(value.lower(), np.nan) for value in texts])[places]
        raise self._not_a_number(name, wrong[0], texts[places[wrong[0]]])

    def fractions(self, name: str) -> np.ndarray:
        """A column of percentages: 5% is 0.05. Numbers with no sign are taken if they can only be such fractions."""
        column = cells.filled(self.table.column(name))
        signed = np.asarray(pc.ends_with(column, "%").fill_null(False))
        values, wrong = self._from_text(pc.utf8_rtrim(column, "%"))
        if not cells.is_text(self.table.column(name)):
            values, wrong = self.numbers(name), wrong[:0]
        for row in wrong[:1]:
            raise self._not_a_number(name, row, column[int(row)].as_py().rstrip("% "))
        for row in np.flatnonzero(~signed & (abs(values) > (0 if signed.any() else 1)))[:1]:
            raise self.table.refuse(name, row, "the column holds percentages", "Write each with its % sign.")
        return np.where(signed, values / 100, values)

    def _from_text(self, column: Any) -> tuple[np.ndarray, np.ndarray]:
        try:
            return _floats(self._pointed(column)), np.empty(0, int)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values = pc.replace_substring(cells.filled(column), "\N{MINUS SIGN}", "-")
        values = self._pointed(self._ungrouped(values))
        valid = pc.match_substring_regex(values, _NUMBER, ignore_case=True).fill_null(True)
        return _floats(pc.if_else(valid, values, None)), np.flatnonzero(~np.asarray(valid))

    def _pointed(self, column: Any) -> Any:
        if self.decimal == ".":
            return column
        return pc.replace_substring(pc.replace_substring(cells.text(column), ".", "!"), ",", ".")

    def _ungrouped(self, values: Any) -> Any:
        """Without the marks between thousands. A lone 1,200 may be a decimal, so some cell or a flag must tell."""
        mark, other = re.escape(self.decimal), re.escape(_OTHER[self.decimal])
        proof = rf"{_LEAD}(({other}\d{{3}})+{mark}\d+|({other}\d{{3}}){{2,}})$"
        between = f"({_SPACES}|{other})" if self._given or _any(values, proof) else _SPACES
        grouped = pc.match_substring_regex(values, rf"{_LEAD}({between}\d{{3}})+({mark}\d+)?$")
        if not pc.any(grouped).as_py():
            return values
        return pc.if_else(grouped, pc.replace_substring_regex(values, between, ""), values)

    def _refuse_thousands(self, name: str, values: np.ndarray) -> None:
        """2.208 beside 215 may be 2208, where nothing in the table shows that the point is decimal."""
        if self._given or self.decimal == ",":
            return
        sizes = abs(values[np.isfinite(values)])
        parted = np.floor(sizes) != sizes
        if not parted.any() or sizes.max() >= 1000 or sizes[parted].min() < 1:
            return
        whole = sizes[~parted].max(initial=0)
        likely = whole > (0 if self.table.delimiter == ";" else 10 * np.median(sizes[parted]))
        if (likely or self._trained_on == ",") and not self._has_point:
            column = cells.text(self.table.column(name))
            if not _any(column, _decimal_pattern(".")):
                row = pc.index(pc.match_substring(column, "."), True).as_py()
                advice = "If it groups thousands, {comma} (otherwise {point})"
                raise self.table.refuse(name, row, "its point may group thousands", advice)

    @functools.cached_property
    def _has_point(self) -> bool:
        return self._proves(".")

    def _proves(self, mark: str) -> bool:
        """Whether the first rows hold a number in which this mark can only be decimal."""
        first = self.table.head or self.table.cells
        columns = [first[name] for name in self._names if name in first]
        heads = [column[:_HEAD_ROWS].cast(pa.large_string()) for column in columns if _is_string(column)]
        joined = pa.chunked_array([c for head in heads for c in getattr(head, "chunks", [head])], pa.large_string())
        return _any(joined.filter(pc.match_substring(joined, mark)), _decimal_pattern(mark))

    def _not_a_number(self, name: str, row: int, value: str) -> InputError:
        other = _OTHER[self.decimal]
        if re.fullmatch(r"[-+\d.,eE]+", value) and other in value and not self._given:
            decimal, thousands = ("{comma}", "{point}") if other == "," else ("{point}", "{comma}")
            advice = f"If {other!r} is the decimal mark, {decimal} (if it groups thousands, {thousands})"
        else:
            advice = "Mend or empty the cell; if the column is not numbers, {categorical}, {text}, or {drop}."
        return self.table.refuse(name, row, "that is not a number", advice)


def are_percentages(words: Sequence[str]) -> bool:
    """Whether most of these texts are numbers with a % sign."""
    return 2 * sum(bool(re.fullmatch(r"[-+\N{MINUS SIGN}]?[\d.,\s]+%", word)) for word in words) >= len(words)


def _decimal_pattern(mark: str) -> str:
    """A number in which the mark cannot separate thousands: it lacks one to three digits before, and three after."""
    own, other = re.escape(mark), re.escape(_OTHER[mark])
    forms = [
        rf"(0?|\d{{4,}}){own}\d+",
        rf"\d+{own}(\d{{1,2}}|\d{{4,}})",
        rf"\d+{own}\d+[eE][-+]?\d+",
        rf"\d{{1,3}}(({_SPACES}|{other})\d{{3}})+{own}\d+",
    ]
    return rf"^\s*[-+]?({'|'.join(forms)})\s*%?\s*$"


def _is_string(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _any(column: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _floats(column: Any) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

"""pandas DataFrames as features, read by the rules that tables from files follow."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mvml_jax.data.readers.tables.columns import Table, select
from mvml_jax.data.readers.tables.features import Features
from mvml_jax.data.readers.tables.formats import from_arrow
from mvml_jax.data.schema import Column
from mvml_jax.data.views import Matrix
from mvml_jax.errors import InputError


class Frame:
    """A DataFrame's columns by name. Numeric dtypes are numbers, and the category dtype holds categories."""

    def __init__(self, frame: pd.DataFrame) -> None:
        names = [str(name).strip() for name in frame.columns]
        kinds = list(frame.dtypes)
        numeric = [at for at, kind in enumerate(kinds) if kind.kind in "buif"]
        numbers = frame if len(numeric) == len(names) else frame.iloc[:, numeric]
        if numeric and all(isinstance(kinds[at], pd.SparseDtype) and kinds[at].fill_value == 0 for at in numeric):
            matrix = numbers.sparse.to_coo().tocsc().astype(np.float32)
        else:
            matrix = numbers.to_numpy(np.float32, na_value=np.nan)
        places = {names[at]: place for place, at in enumerate(numeric)}
        others = {name: _arrow(frame.iloc[:, at]) for at, name in enumerate(names) if name not in places}
        typed = from_arrow(pa.table(others), "X") if others else None
        declared = {name: Column(name) for name in places} | dict(typed.declared if typed else {})
        self.table = Table("X", names, typed.cells if typed else {}, declared, matrix, places)

    def positions(self, names: str | Sequence[str]) -> list[int]:
        """Where the columns with these names, patterns or ranges are."""
        return self.table.lookup.require([name for _, name in select([self.table], names, "view")], "X")

    def infer(self, positions: Sequence[int], chosen: bool) -> tuple[Matrix, tuple[Column, ...]]:
        """Some columns as features, with their kinds. Those that the user has `chosen` may look like ids."""
        names = [self.table.names[at] for at in positions]
        features = Features(self.table, names, ".", [])
        with _with_advice():
            numeric = set(self.table.places) if chosen else ()
            columns = tuple(features.infer(name, numeric=numeric) for name in names)
            return features.matrix(columns), columns

    def read(self, columns: Sequence[Column]) -> Matrix:
        """The features of a fitted model's columns."""
        return Features(self.table, [], ".", []).matrix(columns)


def _arrow(series: Any) -> Any:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # Objects of mixed types, which are then judged by their text.
        return pa.array(series.astype("string"), from_pandas=True)


@contextlib.contextmanager
def _with_advice() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        cause = str(error).split(". Give --")[0].split(". Mend")[0].split(". If ")[0]
        raise InputError(
            f"{cause}. Drop the column, make it the index, or give it a numeric or category dtype and name it in views."
        ) from None

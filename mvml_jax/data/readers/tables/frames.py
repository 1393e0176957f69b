"""Data frames as Tables: those of pandas, Polars and Arrow, and NumPy's arrays with named fields."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa

from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.readers.tables.formats import column_of, from_arrow
from mvml_jax.data.schema import Column

_HEAD_ROWS = 20


def as_table(frame: Any, source: str) -> Table:
    """A frame, or a series as its one column. A numeric dtype holds numbers, and the category dtype categories."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame | pandas.Series):
        return _from_pandas(frame.to_frame() if frame.ndim == 1 else frame, source)
    if isinstance(frame, np.ndarray):
        frame = {name: column_of(frame[name].tolist()) for name in frame.dtype.names or ()}
    elif isinstance(frame, pa.Array | pa.ChunkedArray | list):
        frame = {"label1": frame if not isinstance(frame, list) else column_of(frame)}
    elif hasattr(frame, "to_frame"):
        frame = frame.to_frame()
    if (polars := sys.modules.get("polars")) and isinstance(frame, polars.DataFrame):
        # Arrow has no integers of 128 bits, so those are judged by their text.
        frame = frame.cast({name: polars.String for name, kind in frame.schema.items() if "Int128" in str(kind)})
    table = from_arrow(frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame), source)
    measured = [name for name, column in table.cells.items() if pa.types.is_floating(column.type)]
    table.declared, table.objects = {**{name: Column(name) for name in measured}, **table.declared}, {}
    return table


def _from_pandas(frame: Any, source: str) -> Table:
    """The numeric columns stay in one matrix, which is sparse if they all are."""
    import pandas as pd

    names, kinds = [str(name).strip() for name in frame.columns], list(frame.dtypes)
    numeric = [at for at, kind in enumerate(kinds) if kind.kind in "buif"]
    numbers = frame if len(numeric) == len(names) else frame.iloc[:, numeric]
    counters: Any = ()
    if numeric and all(isinstance(kinds[at], pd.SparseDtype) and kinds[at].fill_value == 0 for at in numeric):
        matrix = numbers.sparse.to_coo().tocsc()
    else:
        narrow = all(isinstance(kind, np.dtype) and np.can_cast(kind, np.float32) for kind in set(numbers.dtypes))
        matrix = numbers.to_numpy(np.float32 if narrow else np.float64, na_value=np.nan)
        all_differ: Any = np.diff(np.sort(matrix[:_HEAD_ROWS], axis=0), axis=0).all(axis=0)
        counters = {names[at] for at, own in zip(numeric, all_differ, strict=True) if own and kinds[at].kind in "iu"}
    places = {names[at]: place for place, at in enumerate(numeric)}
    others = {name: frame.iloc[:, at] for at, name in enumerate(names) if name not in places}
    typed = from_arrow(pa.table({name: _column(own) for name, own in others.items()}), source) if others else None
    declared = {name: Column(name) for name in places if name not in counters} | dict(typed.declared if typed else {})
    objects = {name: series for name, series in others.items() if series.dtype == object}
    return Table(source, names, typed.cells if typed else {}, declared, matrix, places, objects=objects)


def _column(series: Any) -> Any:
    import pandas as pd

    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    elif isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype.kind not in "biuf":
        series = series.cat.rename_categories(str)
    elif series.dtype == object:
        series = series.where(series.notna(), None)
    column = column_of(series)
    # A frame's columns keep their names, so a struct is not taken apart.
    return column_of([*map(str, series)]) if pa.types.is_struct(column.type) else column

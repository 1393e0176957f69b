"""ARFF files, dense or sparse, with the labels named by Mulan's XML file or MEKA's `-C`."""

import array
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import arff
import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.streams import open_text, uncompressed
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.schema import Column
from mvml_jax.errors import InputError, listed, unreadable

_BINARY = ["0", "1"]
_BLOCK_ROWS = 4096


def read_arff(path: Path, options: Options) -> tuple[Table, str]:
    """The file as a Table, and its relation's name."""
    with unreadable(path, "an ARFF file"):
        with open_text(path, options.encoding) as file:
            sparse = next((line for line in map(str.strip, file) if line and line[0] not in "%@"), "").startswith("{")
        with open_text(path, options.encoding) as file:
            # liac-arff wants a space after a keyword, where Weka also takes a tab.
            lines = (re.sub(r"^\s*(@\w+)\t", r"\1 ", line) if "@" in line else line for line in file)
            decoder = arff.ArffDecoder()
            content = decoder.decode(lines, encode_nominal=True, return_type=arff.LOD_GEN if sparse else arff.DENSE_GEN)
            attributes = content["attributes"]
            texts: dict[int, list[Any]] = {at: [] for at, (_, kind) in enumerate(attributes) if kind == "STRING"}
            rows = _without_texts(content["data"], texts, sparse)
            try:
                codes = _sparse(rows, len(attributes)) if sparse else _dense(rows, len(attributes))
            except arff.ArffException as error:
                error.line = decoder._current_line
                raise
    return _table(str(path), attributes, codes, texts), content["relation"]


def label_names(path: Path, table: Table, relation: str, given: Any) -> Any:
    """The label columns: those given, or else those of the XML file beside `path`, or else MEKA's."""
    if given and not str(given).lower().endswith(".xml"):
        return given
    stem = uncompressed(path).stem
    beside = [path.with_name(f"{name}.xml") for name in (stem, re.sub(r"[-_](train|test)$", "", stem))]
    for xml in [Path(given)] if given else filter(Path.is_file, beside):
        with xml.open("rb") as file, unreadable(xml, "Mulan's XML file of labels"):
            names = [label.attrib["name"] for label in ElementTree.parse(file).iterfind(".//{*}label")]
        absent = [name for name in names if not table.find(name)]
        if absent or not names:
            raise InputError(f"{xml} does not fit {path}, which lacks the labels {listed(absent)}. Check --labels.")
        table.notes.append(f"The labels are those named in {xml}.")
        return names
    count = int(found[1]) if (found := re.search(r"-C\s+(-?\d+)", relation)) else 0
    if not 0 < abs(count) < len(table.names):
        raise InputError(
            f"{path} does not say which attributes are labels. Give --labels=FILE.xml or --labels=FIRST:LAST."
        )
    names = list(table.names[:count] if count > 0 else table.names[count:])
    table.notes.append(
        f"By -C {count} in the relation's name, the labels are {listed(names, 3)}. Otherwise give --labels."
    )
    return names


def _without_texts(rows: Iterator[Any], texts: dict[int, list[Any]], sparse: bool) -> Iterator[Any]:
    """The rows with only numbers in them. The values of string attributes go to `texts`."""
    for row in rows:
        for at, values in texts.items():
            value, row[at] = row.get(at) if sparse else row[at], 0
            values.append(value)
        yield row


def _dense(rows: Iterator[list[Any]], width: int) -> np.ndarray:
    blocks = [np.empty((0, width))]
    while block := list(itertools.islice(rows, _BLOCK_ROWS)):
        blocks.append(np.array(block, float))
        check_size("The ARFF file", (_BLOCK_ROWS * (len(blocks) - 1), width))
    return np.concatenate(blocks)


def _sparse(rows: Iterator[dict[int, Any]], width: int) -> Any:
    values, indices, starts = array.array("d"), array.array("i"), [0]
    for row in rows:
        values.extend([np.nan if value is None else value for value in row.values()])
        indices.extend(row)
        starts.append(len(values))
    matrix = sp.csr_array((values, indices, starts), shape=(len(starts) - 1, width))
    matrix.check_format()
    return matrix.tocsc()


def _table(source: str, attributes: Sequence[Any], codes: Any, texts: dict[int, list[Any]]) -> Table:
    """Numbers and 0/1 attributes stay in `codes`. Other nominal attributes get their values back."""
    columns, declared, places = {}, {}, {}
    for at, (name, kind) in enumerate(attributes):
        if at in texts:
            columns[name] = pa.array(texts[at], pa.string())
        elif isinstance(kind, str) or kind == _BINARY:
            declared[name], places[name] = Column(name), at
        else:
            own = (codes[:, [at]].toarray() if sp.issparse(codes) else codes[:, at]).ravel()
            columns[name] = pa.array(kind, pa.string()).take(pa.array(own, from_pandas=True).cast(pa.int32()))
            declared[name] = Column(name, () if sorted(map(str, kind)) == _BINARY else tuple(filter(None, kind)))
    return Table(source, [name for name, _ in attributes], columns, declared, codes, places)

"""ARFF files, dense or sparse, with the labels named by Mulan's XML file or MEKA's `-C`."""

import datetime
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from mvml_jax import paths
from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.matrices.arff_syntax import Attribute, Cells, parse
from mvml_jax.data.readers.matrices.words import Words
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.streams import open_text, uncompressed
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.schema import Column
from mvml_jax.errors import InputError, listed, unreadable

WEIGHTS = "{weight}"
"""The name of a last column that holds the rows' weights, where a file has any."""

_BINARY = ("0", "1")
_DEFAULT_DATE = "yyyy-MM-dd'T'HH:mm:ss"
# Java's letters for the parts of a date, and Python's.
_DATE_PARTS = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"} | {
    letter: f"%{code}" for letter, code in zip("yMdHhmsSaEDZXz", "YmdHIMSfpajzzZ", strict=True)
}


def read_arff(path: Path, options: Options) -> tuple[Table, str]:
    """The file as a Table, and its relation's name."""
    with unreadable(path, "an ARFF file"), open_text(path, options.encoding) as file:
        relation, attributes, blocks = parse(file, path)
        codes, texts, weights = _rows(blocks, attributes, path)
    return _table(str(path), attributes, codes, texts, weights), relation


def label_names(path: Path, table: Table, relation: str, given: Any) -> Any:
    """The label columns: those given, or else those of the XML file beside `path`, or else MEKA's."""
    if given and not str(given).lower().endswith(".xml"):
        return given
    stem = uncompressed(path).stem
    beside = [path.with_name(f"{name}.xml") for name in (stem, re.sub(r"[-_](train|test)$", "", stem))]
    for xml in [paths.local(given)] if given else filter(Path.is_file, beside):
        with xml.open("rb") as file, unreadable(xml, "Mulan's XML file of labels"):
            names = [label.attrib["name"] for label in ElementTree.parse(file).iterfind(".//{*}label")]
        absent = [name for name in names if not table.find(name)]
        if absent or not names:
            raise InputError(f"{xml} does not fit {path}, which lacks the labels {listed(absent)}. Check --labels.")
        table.notes.append(f"The labels are those named in {xml}.")
        return names
    # MEKA's options follow the first colon. Weka's filters add their own, such as Remove-C 1, to the name.
    count = int(found[1]) if (found := re.search(r"(?<!\S)-C\s+(-?\d+)", relation.split(":", 1)[-1])) else 0
    attributes = [name for name in table.names if name != WEIGHTS]
    if not 0 < abs(count) < len(attributes):
        raise InputError(
            f"{path} does not say which attributes are labels. Give --labels=FILE.xml or --labels=FIRST:LAST."
        )
    names = attributes[:count] if count > 0 else attributes[count:]
    table.notes.append(
        f"By -C {count} in the relation's name, the labels are {listed(names, 3)}. Otherwise give --labels."
    )
    return names


def _rows(blocks: Iterator[Cells], attributes: Sequence[Attribute], path: Path) -> tuple[Any, pa.Array, np.ndarray]:
    """A matrix, the texts, and the weights. A nominal value is held as its position, and a text as its own plus 1."""
    kinds = np.array(["binary" if attribute.values == _BINARY else attribute.kind for attribute in attributes])
    masks = {kind: kinds == kind for kind in np.unique(kinds)}
    places = [{value: at for at, value in enumerate(attribute.values)} for attribute in attributes]
    parts: list[Any] = []
    texts, weights = [pa.nulls(1, pa.string())], []
    rows = stored = 0
    for cells in blocks:
        shape = (len(cells.weights), len(attributes))
        if not shape[0]:
            continue
        sparse = sp.issparse(parts[0]) if parts else cells.sparse
        rows, stored = rows + shape[0], stored + len(cells.rows)
        check_size(str(path), (rows, shape[1]), stored if sparse else None, itemsize=12 if sparse else 8)
        values = np.empty(len(cells.rows))
        for kind, mask in masks.items():
            chosen = mask[cells.columns]
            words, columns = cells.words[chosen], cells.columns[chosen]
            if kind == "string":
                values[chosen] = sum(map(len, texts)) + np.arange(len(words))
                texts.append(words.texts)
            elif kind in ("nominal", "date"):
                values[chosen] = _looked_up(words, columns, attributes, places)
            else:
                values[chosen] = numbers = words.numbers("Write ? for a missing value")
                if kind == "binary":
                    words.refuse(
                        (numbers != 0) & (numbers != 1) & ~np.isnan(numbers), "its attribute is declared as {0,1}"
                    )
        if sparse:
            parts.append(sp.csr_array((values, (cells.rows.astype(np.int32), cells.columns.astype(np.int32))), shape))
        else:
            parts.append(np.zeros(shape))
            parts[-1][cells.rows, cells.columns] = values
        weights.append(cells.weights)
    if not parts:
        raise InputError(f"{path} has no rows of data. Check the file.")
    codes = sp.vstack(parts, format="csr").tocsc() if sp.issparse(parts[0]) else np.concatenate(parts)
    return codes, pa.concat_arrays(texts), np.concatenate(weights)


def _looked_up(
    words: Words, columns: np.ndarray, attributes: Sequence[Attribute], places: Sequence[dict[str, int]]
) -> np.ndarray:
    """Nominal values as positions and dates as microseconds. Each distinct value of a column is read once."""
    codes = words.texts.dictionary_encode(null_encoding="encode").indices.to_numpy()
    _, firsts, back = np.unique(columns * len(words) + codes, return_index=True, return_inverse=True)
    values = np.full(len(firsts), np.nan)
    for at, (first, text) in enumerate(zip(firsts, words.texts.take(firsts).to_pylist(), strict=True)):
        attribute, own = attributes[columns[first]], places[columns[first]]
        if text is None:
            continue
        if attribute.kind == "date":
            try:
                values[at] = _microseconds(text, attribute.values[0] or _DEFAULT_DATE)
            except (KeyError, ValueError, re.error):
                form = attribute.values[0] or _DEFAULT_DATE
                raise words.error(first, f"it is no date of the form {form}, as {attribute.name!r} needs") from None
        elif text in own:
            values[at] = own[text]
        else:
            raise words.error(first, f"the values declared for {attribute.name!r} are {listed(attribute.values)}")
    return values[back]


def _microseconds(text: str, form: str) -> float:
    def translated(found: re.Match[str]) -> str:
        if not found[2]:
            return found[1] or "'"
        return _DATE_PARTS.get(found[0]) or _DATE_PARTS[found[2]]

    moment = datetime.datetime.strptime(text, re.sub(r"'([^']*)'|([A-Za-z])\2*", translated, form))
    return round(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() * 1e6)


def _table(source: str, attributes: Sequence[Attribute], codes: Any, texts: pa.Array, weights: np.ndarray) -> Table:
    """Numbers and 0/1 attributes stay in `codes`. The others get their values back."""
    columns, declared, places = {}, {}, {}
    others = sum(attribute.kind != "number" and attribute.values != _BINARY for attribute in attributes)
    check_size(f"The nominal and string attributes of {source}", (codes.shape[0], others), itemsize=8)
    for at, attribute in enumerate(attributes):
        name, values = attribute.name, attribute.values
        if attribute.kind == "number" or values == _BINARY:
            declared[name], places[name] = Column(name), at
            continue
        own = (codes[:, [at]].toarray() if sp.issparse(codes) else codes[:, at]).ravel()
        whole = pa.array(own, mask=np.isnan(own)).cast(pa.int64(), safe=False)
        if attribute.kind == "date":
            columns[name] = whole.cast(pa.timestamp("us"))
        elif attribute.kind == "string":
            columns[name] = texts.take(whole)
        else:
            columns[name] = pa.array(values or [None], pa.string()).take(whole)
            declared[name] = Column(
                name, () if sorted(values) == [*_BINARY] else tuple(filter(None, dict.fromkeys(values)))
            )
    names = [attribute.name for attribute in attributes]
    if (weights != 1).any():
        names, columns[WEIGHTS], declared[WEIGHTS] = [*names, WEIGHTS], pa.array(weights), Column(WEIGHTS)
    return Table(source, names, columns, declared, codes, places)

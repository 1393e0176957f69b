"""Multi-label svmlight files: on each line the labels with commas, then `index:value` pairs."""

import re
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp

from mvml_jax.data.readers.contents import Contents
from mvml_jax.data.readers.limits import MAX_SIDE, check_memory, check_size
from mvml_jax.data.readers.matrices.words import Words, blocks_of_lines, repeats
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.streams import open_text
from mvml_jax.data.schema import Layout
from mvml_jax.errors import InputError, unreadable

_FORM = "A line is like 2,5 1:0.5 7:1"
_BYTES_PER_NAME = 250


def read_svmlight(path: Path, options: Options, model: Layout | None) -> Contents:
    """The features, which stay sparse, and a label for each number that the file uses."""
    with unreadable(path, "an svmlight file"), open_text(path, options.encoding) as file:
        declared, parsed, (label_rows, numbers) = _parse(file, path)
    if declared and declared[0] != parsed.shape[0]:
        raise InputError(
            f"{path} has {parsed.shape[0]:,} rows, but its first line says {declared[0]:,}. Check that it is complete."
        )

    notes = []
    lowest = int(parsed.indices.min(initial=1)) if not declared else 0
    first_index = lowest if model is None or model.first_index is None else model.first_index
    if lowest < first_index and 0 in parsed.indices:
        raise InputError(f"{path} has a feature 0, but the model's features were numbered from 1. Number them alike.")
    if first_index and (model is None or model.first_index is None):
        notes.append(f"{path} has no feature 0, so its features were taken to be numbered from 1.")
    width = max(parsed.shape[1] - first_index, declared[1] if declared else 1)
    check_size(f"The features of {path}", (parsed.shape[0], width), parsed.nnz)
    features = sp.csr_array((parsed.data, parsed.indices - first_index, parsed.indptr), shape=(parsed.shape[0], width))
    if model:
        if width > model.total_width:
            notes.append(f"Features beyond the model's {model.total_width:,} were not used.")
        features.resize((parsed.shape[0], model.total_width))
        return Contents({"view1": features}, notes=notes)

    used = np.union1d(numbers, np.arange(declared[2] if declared else 0))
    check_size(f"The labels of {path}", (parsed.shape[0], len(used)))
    labels = np.zeros((parsed.shape[0], len(used)), bool)
    labels[label_rows, np.searchsorted(used, numbers)] = True
    if not options.unlisted:
        notes.append("Labels that a row does not list were read as false. Otherwise give --unlisted=unknown.")
    fields = {"label_names": [str(int(number)) for number in used]}
    return Contents({"view1": features}, labels, fields=fields, layout={"first_index": first_index}, notes=notes)


def _parse(file: IO[str], path: Path) -> tuple[tuple[int, ...], sp.csr_array, np.ndarray]:
    """The counts that the file declares, if any; its features as they are numbered; its labels' rows and numbers."""
    declared: tuple[int, ...] = ()
    parts, labels = [], []
    rows = stored = 0
    for text, line in blocks_of_lines(file, path):
        # The extreme classification sets begin with their counts of rows, features and labels.
        if line == 1 and (counts := re.match(r"(\d+)[ \t]+(\d+)[ \t]+(\d+)[ \t]*(?=\n)", text)):
            declared, text = tuple(map(int, counts.groups())), text[counts.end() :]
            check_size(f"The features of {path}", declared[:2], 0)
            check_size(f"The labels of {path}", declared[::2])
            check_memory(f"Naming the {declared[2]:,} labels of {path}", declared[2] * _BYTES_PER_NAME)
        part, (own_rows, numbers) = _block(text, str(path), line)
        parts.append(part)
        labels.append(np.array([own_rows + rows, numbers], np.int64))
        rows, stored = rows + part.shape[0], stored + part.nnz + len(numbers)
        check_size(f"The features of {path}", (rows, part.shape[1] - 1), stored, itemsize=12)
    if not rows:
        raise InputError(f"{path} has no rows. Check that it is complete.")
    width = max(part.shape[1] for part in parts)
    for part in parts:
        part.resize((part.shape[0], width))
    return declared, sp.vstack(parts, format="csr"), np.hstack(labels)


def _block(text: str, source: str, line: int) -> tuple[sp.csr_array, tuple[np.ndarray, np.ndarray]]:
    # A row with no label and no feature is written as one space.
    text = re.sub(r"(?m)^ $", " qid:0", text) if "\n \n" in f"\n{text}\n" else text
    words = Words.of(re.sub("#.*", "", text), b",:", source, line)
    opens_line = words.opens_line
    rows = np.cumsum(opens_line, dtype=np.int32) - 1
    is_index, is_value = words.after == ord(":"), words.before == ord(":")
    is_label = ~is_index & ~is_value
    unpaired = (is_index != np.append((is_value & ~opens_line)[1:], False)) | (is_value & (is_index | opens_line))
    words.refuse(unpaired | (is_label & ~opens_line & ~np.roll(is_label, 1)), f"it is out of place. {_FORM}")

    is_index &= ~pc.equal(words.texts, "qid").to_numpy(zero_copy_only=False)
    indices, labels = words[is_index], words[is_label]
    columns, numbers = indices.numbers(_FORM), labels.numbers(_FORM)
    labels.refuse(~(abs(numbers) < 2**53) | (numbers != np.round(numbers)), "labels must be whole numbers")
    indices.refuse(~(columns >= 0) | (columns != np.round(columns)), "an index must be a whole number, 0 or more")
    indices.refuse(columns > MAX_SIDE, f"the index is too large. The limits are {MAX_SIDE:,} rows or columns")
    indices.refuse(repeats(rows[is_index], columns), "the line has this index twice")
    entries = words[np.roll(is_index, 1)].numbers(_FORM), (rows[is_index], columns.astype(np.int32))
    features = sp.csr_array(entries, shape=(int(opens_line.sum()), int(columns.max(initial=0)) + 1))
    return features, (rows[is_label], numbers)

"""Multi-label svmlight files: on each line the labels with commas, then `index:value` pairs."""

import io
import re
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.readers.contents import Contents
from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.streams import open_text
from mvml_jax.data.schema import Layout
from mvml_jax.errors import InputError, unreadable


def read_svmlight(path: Path, options: Options, model: Layout | None) -> Contents:
    """The features, which stay sparse, and a label for each number that the file uses."""
    from sklearn.datasets import load_svmlight_file

    declared = None
    with unreadable(path, "an svmlight file"):
        with open_text(path, options.encoding) as file:
            # The extreme classification sets begin with their counts of rows, features and labels.
            if counts := re.fullmatch(r"(\d+) (\d+) (\d+)\s*", first := file.readline()):
                declared, first = tuple(map(int, counts.groups())), ""
                check_size(f"The features of {path}", declared[:2], 0)
                check_size(f"The labels of {path}", declared[::2])
            # A row with no label and no feature is written as one space, which the parser would skip.
            content = re.sub(rb"(?m)^ $", b" qid:0", (first + file.read()).encode())
        parsed, lists = load_svmlight_file(io.BytesIO(content), dtype=np.float32, multilabel=True, zero_based=True)
    if not parsed.shape[0] or (declared and declared[0] != parsed.shape[0]):
        expected = f", but its first line says {declared[0]:,}" if declared else ""
        raise InputError(f"{path} has {parsed.shape[0]:,} rows{expected}. Check that it is complete.")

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

    numbers = np.array([number for own in lists for number in own])
    used = np.union1d(numbers, np.arange(declared[2] if declared else 0))
    if (used % 1).any():
        raise InputError(f"{path} has the label {used[used % 1 != 0][0]}. Labels must be whole numbers, with commas.")
    check_size(f"The labels of {path}", (len(lists), len(used)))
    labels = np.zeros((len(lists), len(used)), bool)
    labels[np.repeat(np.arange(len(lists)), [len(own) for own in lists]), np.searchsorted(used, numbers)] = True
    if not options.unlisted:
        notes.append("Labels that a row does not list were read as false. Otherwise give --unlisted=unknown.")
    fields = {"label_names": [str(int(number)) for number in used]}
    return Contents({"view1": features}, labels, fields=fields, layout={"first_index": first_index}, notes=notes)

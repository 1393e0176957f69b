"""Undoing what scikit-learn's `cross_val_predict` does to labels before it asks for probabilities."""

import inspect
import traceback
from typing import Any

import numpy as np

from mvml_jax.errors import InputError

_SPLITTER = ("sklearn.model_selection._validation", "_fit_and_predict")


def original_labels(labels: Any) -> Any:
    """`labels`, unless `cross_val_predict` has numbered each column's distinct values, and then the user's own.

    Its numbers make NaN a 2 beside zeros and ones, and turn a column of ones and NaN into its opposite. It tells
    the estimator nothing, so the call is looked up on the stack. A worker lacks the outer call. There a 2 is
    undone, and labels that may have been turned over are refused.
    """
    fold = None
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == _SPLITTER:
            fold = fold or frame.f_locals
            if fold["method"] == "predict" or not np.array_equal(labels, fold["y_train"]):
                return labels
        elif fold and frame.f_code.co_name == "wrapper" and "y" in (arguments := frame.f_locals.get("params", {})):
            given = arguments["y"]
            return given.iloc[fold["train"]] if hasattr(given, "iloc") else np.asarray(given)[fold["train"]]
    if not fold:
        return labels
    has_unknown = (fold["y"] == 2).any(axis=0)
    if not has_unknown.all() and (has_unknown.any() or fold["y"].mean() > 0.5):
        raise InputError("cross_val_predict has renumbered the labels, which hides the unknown ones. Leave out n_jobs.")
    return np.where(labels == 2, np.nan, labels)

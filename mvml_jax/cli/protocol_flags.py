"""The flags that choose how data is split and damaged."""

import argparse
from typing import Any

_FLAGS: dict[str, tuple[type, str, str]] = {
    "split": (str, "KIND", "kfold, holdout, file or column:NAME (default: holdout if anything is hidden, else kfold)"),
    "folds": (int, "N", "how many splits (default: 5 folds, 10 holdouts, or all in the fold file)"),
    "train_fraction": (float, "SHARE", "a holdout's share of training rows (default: 0.7)"),
    "fold_file": (str, "FILE", "a .mat file of the field's folds, with their masks"),
    "missing_views": (float, "SHARE", "hide this share of each view"),
    "missing_labels": (float, "SHARE", "hide this share of the training labels"),
    "noise": (float, "PERCENT", "add false candidates, in percent of each row's labels"),
    "duplicates": (
        str,
        "RULE",
        "grouped (the default) keeps repeated rows together; independent does not",
    ),
    "reserve_validation": (bool, "", "let no method learn from the validation rows"),
    "split_seed": (int, "N", "the seed of the splits and the damage (default: 0)"),
}


def add_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    """Add one flag for each field of `Protocol`, or for those named."""
    group = parser.add_argument_group("protocol")
    for name in names or _FLAGS:
        kind, metavar, text = _FLAGS[name]
        how: dict[str, Any] = {"action": "store_true"} if kind is bool else {"type": kind, "metavar": metavar}
        group.add_argument(f"--{name}", default=None, help=text, **how)


def options(flags: argparse.Namespace) -> dict[str, Any]:
    """The fields of `Protocol` that the flags give."""
    return {name: getattr(flags, name) for name in _FLAGS if getattr(flags, name) is not None}

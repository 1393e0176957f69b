"""The flags that set a method's settings."""

import argparse
import importlib
import runpy
from typing import Any

from mvml_jax import paths
from mvml_jax.errors import InputError, unknown_name


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add --set, --epochs and --checkpoint_seconds."""
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a method's setting, such as hidden=256"
    )
    parser.add_argument("--epochs", type=int, help="short for --set=epochs=N")
    parser.add_argument(
        "--checkpoint_seconds", type=float, metavar="S", help="the time between checkpoints (default: 300)"
    )


def pairs(texts: list[str], flag: str) -> dict[str, str]:
    """NAME=VALUE texts as a dictionary. A later value replaces an earlier one."""
    for text in texts:
        if "=" not in text:
            raise InputError(f"--{flag}={text} has no value. Write --{flag}=NAME=VALUE.")
    return {name.strip(): value.strip() for name, value in (text.split("=", 1) for text in texts)}


def settings(flags: argparse.Namespace) -> dict[str, Any]:
    """The settings that the flags give."""
    return pairs(flags.set, "set") | ({} if flags.epochs is None else {"epochs": flags.epochs})


def method(name: str) -> Any:
    """A registered name as it is, or the object that FILE.py:NAME or MODULE:NAME points to."""
    source, colon, attribute = name.rpartition(":")
    if not colon:
        return name
    try:
        names = (
            runpy.run_path(str(paths.local(source)))
            if source.endswith(".py")
            else vars(importlib.import_module(source))
        )
    except ModuleNotFoundError as error:
        raise InputError(f"--method={name}: {error}. Write FILE.py:CLASS, or install the module.") from error
    if attribute not in names:
        raise unknown_name(f"name in {source}:", attribute, (key for key in names if not key.startswith("_")))
    return names[attribute]() if isinstance(names[attribute], type) else names[attribute]

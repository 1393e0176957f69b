"""Methods by name, and their settings from text or Python values."""

import dataclasses
import importlib
import math
import numbers
from collections.abc import Mapping
from typing import Any

from mvml_jax.errors import InputError, unknown_name
from mvml_jax.models.base import Method

METHODS = {
    "auto": "auto.method:Auto",
    "dcl": "networks.dcl:DCL",
    "rehc": "networks.rehc:REHC",
    "dcl_rehc": "networks.dcl_rehc:DCLREHC",
    "dcl_paper": "networks.originals:DCLPaper",
    "rehc_paper": "networks.originals:REHCPaper",
    "mlp": "networks.mlp:MLP",
    "mtd": "networks.mtd:MTD",
    "dicnet": "networks.dicnet:DICNet",
    "lmvcat": "networks.lmvcat:LMVCAT",
    "scsd": "networks.scsd:SCSD",
    "pml_md": "networks.pml_md:PMLMD",
    "plain": "networks.plain:PLAIN",
    "naim3l": "baselines.naim3l:NAIM3L",
    "cdmm": "baselines.cdmm:CDMM",
    "pml_ni": "baselines.pml_ni:PMLNI",
    "schirn": "baselines.schirn:Schirn",
    "particle": "baselines.particle:Particle",
    "lightgbm": "baselines.lightgbm:LightGBM",
    "linear": "baselines.linear:BinaryRelevance",
    "prior": "baselines.prior:Prior",
}

_SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def create(method: Any, settings: Mapping[str, Any] | None = None) -> Method:
    """A checked method, from a name, a Method, or an object with `fit` and `predict_proba`, with some settings changed.

    Text is only ever a registered name: saved models come through here, and must not name code to import.
    `epochs` is accepted for every method, so that one command can cap them all; a closed form has none to cap.
    """
    if isinstance(method, str):
        if method not in METHODS:
            raise unknown_name("method", method, METHODS)
        module, name = METHODS[method].split(":")
        method = getattr(importlib.import_module(f"mvml_jax.models.{module}"), name)()
    if not isinstance(method, Method):
        from mvml_jax.models.baselines.external import wrap

        method = wrap(method)
    settings = {name: value for name, value in (settings or {}).items() if name != "epochs" or hasattr(method, name)}
    method = method.replace(**{name: parse_setting(method, name, value) for name, value in (settings or {}).items()})
    method.check()
    return method


def name_of(method: Method) -> str:
    """The registered name of a method, or the name of its class."""
    kind = type(method)
    path = f"{kind.__module__}:{kind.__name__}".removeprefix("mvml_jax.models.")
    return next((name for name, home in METHODS.items() if home == path), kind.__name__)


def settings_of(method: Method) -> dict[str, Any]:
    """Every setting of a method, by name."""
    return {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}


def parse_setting(method: Method, name: str, value: Any) -> Any:
    """`value`, which may be text, as the type of the setting's default."""
    settings = settings_of(method)
    if name not in settings:
        raise unknown_name(f"setting of {name_of(method)}:", name, settings)
    field = next(field for field in dataclasses.fields(method) if field.name == name)
    if "parse" in field.metadata:
        return field.metadata["parse"](value)
    default = field.default
    try:
        if isinstance(default, bool):
            return _SWITCHES[str(value).lower()]
        if isinstance(default, numbers.Real):
            number = float(value)
            whole = isinstance(default, int)
            if not math.isfinite(number) or (whole and not number.is_integer()):
                raise ValueError
            return int(number) if whole else number
    except (KeyError, TypeError, ValueError):
        wanted = {bool: "true or false", int: "a whole number"}.get(type(default), "a finite number")
        raise InputError(f"The setting {name} is {value!r}; give {wanted}.") from None
    return value

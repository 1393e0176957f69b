"""Multi-label learning with missing views, unknown labels and false labels.

Names load on first use, so importing the package does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mvml_jax import fusion, gating, losses, metrics, mining, voting
    from mvml_jax.data.dataset import Dataset
    from mvml_jax.data.readers import load
    from mvml_jax.data.readers.matrices.npz import save
    from mvml_jax.errors import InputError
    from mvml_jax.estimator.classifier import Classifier
    from mvml_jax.models.base import Fitted, Method
    from mvml_jax.models.networks.network import Network
    from mvml_jax.study.evaluate import evaluate

__version__ = "0.2.0"
__all__ = [
    "Classifier",
    "Dataset",
    "Fitted",
    "InputError",
    "Method",
    "Network",
    "evaluate",
    "fusion",
    "gating",
    "load",
    "losses",
    "metrics",
    "mining",
    "save",
    "voting",
]

_HOMES = {
    "Classifier": "estimator.classifier",
    "Dataset": "data.dataset",
    "Fitted": "models.base",
    "InputError": "errors",
    "Method": "models.base",
    "Network": "models.networks.network",
    "evaluate": "study.evaluate",
    "load": "data.readers",
    "save": "data.readers.matrices.npz",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

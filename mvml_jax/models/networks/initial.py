"""A network's first weights. Flax's initialisers need compiling, so our own layers' draws are made with NumPy."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np


class _Initialised(jax.ShapeDtypeStruct):
    """The shape of a parameter that has an initialiser of its own. `values` gives all such parameters, by path."""

    values: Callable[[Any], dict[str, Any]]


def layout(module: nn.Module, inputs: Any) -> Any:
    """The shapes of a module's parameters, which tell `draw` how to fill each.

    The host draws those of a layer whose class sets `drawn_on_host`.
    """
    on_host = set()

    def note(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        if getattr(context.module, "drawn_on_host", False):
            on_host.add(context.module.path)
        return call(*arguments, **keywords)

    def is_own(path: Any) -> bool:
        return tuple(getattr(step, "key", None) for step in path[:-1]) not in on_host

    @jax.jit
    def values(key: Any) -> dict[str, Any]:
        leaves = jax.tree.leaves_with_path(module.init(key, inputs)["params"])
        return {jax.tree_util.keystr(path): leaf for path, leaf in leaves if is_own(path)}

    def marked(path: Any, leaf: Any) -> Any:
        if is_own(path):
            leaf = _Initialised(leaf.shape, leaf.dtype)
            vars(leaf)["values"] = values
        return leaf

    with nn.intercept_methods(note):
        shapes = jax.eval_shape(lambda x: module.init(jax.random.key(0), x)["params"], inputs)
    return jax.tree.map_with_path(marked, shapes)


def draw(shapes: Any, generator: np.random.Generator) -> Any:
    """Weights for a layout.

    On the host, a parameter named "bias" is 0 and one named "scale" is 1. Others are uniform within
    `1 / sqrt(fan-in)`, the fan-in being the last axis but one.
    """
    own = next((leaf.values for leaf in jax.tree.leaves(shapes) if isinstance(leaf, _Initialised)), None)
    initialised = jax.device_get(own(jax.random.key(generator.integers(2**31)))) if own else {}

    def filled(path: Any, leaf: Any) -> np.ndarray:
        if isinstance(leaf, _Initialised):
            return initialised[jax.tree_util.keystr(path)]
        if path[-1].key in ("bias", "scale"):
            return np.full(leaf.shape, path[-1].key == "scale", np.float32)
        values = generator.random(leaf.shape, np.float32)
        values -= 0.5
        values *= 2 / np.sqrt(np.prod(leaf.shape[-2:-1]))
        return values

    return jax.tree.map_with_path(filled, shapes)

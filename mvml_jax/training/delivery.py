"""Bringing batches to a group's devices. Where a run spans several, each host reads only its own devices' rows."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mvml_jax.data.views import View, Views, dense
from mvml_jax.training.feed import Block
from mvml_jax.training.placement import Placement


def delivered(place: Placement, blocks: Sequence[Block], views: Views | None) -> Block:
    """Each run's Block of row numbers, as one on the devices. Given `views`, it holds those rows instead."""
    numbers = place.stacked([block.inputs.views for block in blocks])
    arrays = []
    for at, view in zip(numbers, views or [None] * len(numbers), strict=True):
        like = _sharded(place, at.shape, None if view is None else view.shape[1])
        even = np.pad(at, [(0, 0)] * (at.ndim - 1) + [(0, -at.shape[-1] % place.span)])
        arrays.append(jax.make_array_from_callback(like.shape, like.sharding, functools.partial(_share, even, view)))
    return _with_views(place.stack([_with_views(block, ()) for block in blocks]), arrays)


def abstract(place: Placement, block: Block, widths: Sequence[int] | None) -> Block:
    """The shapes that `delivered` would give for blocks like this one, and views of these widths."""
    block = place.abstract(block)
    pairs = itertools.zip_longest(block.inputs.views, widths or ())
    return _with_views(block, [_sharded(place, at.shape, width) for at, width in pairs])


def spread(place: Placement, block: Block) -> Block:
    """Within a program, one run's Block with its rows and slots shared out over the run's devices."""
    if place.span == 1:
        return block
    inputs, mesh = block.inputs, place.sharding().mesh
    lead, slots = (slice(None),) * (inputs.used.ndim - 2), inputs.used.shape[-1]

    def along(axis: int, tree: Any) -> Any:
        spec = jax.sharding.PartitionSpec(*[None] * (len(lead) + axis), "rows")
        return jax.lax.with_sharding_constraint(tree, spec if place.devices > 1 else jax.NamedSharding(mesh, spec))

    views = tuple(view[(*lead, slice(slots))] for view in inputs.views)
    inputs = dataclasses.replace(
        inputs,
        **along(0, {"views": views, "present": inputs.present}),
        **along(1, {"used": inputs.used, "rows": inputs.rows, "slots": inputs.slots}),
    )
    return dataclasses.replace(along(0, dataclasses.replace(block, inputs=None)), inputs=inputs)  # type: ignore[arg-type]


def _sharded(place: Placement, shape: tuple[int, ...], width: int | None) -> jax.ShapeDtypeStruct:
    """A view as it travels. Its slots are padded to equal shares, for any count of devices, until `spread`."""
    *lead, slots = shape
    shape = (*lead, slots + -slots % place.span, *([] if width is None else [width]))
    sharding = place.sharding("runs", *[None] * (len(lead) - 1), "rows")
    return jax.ShapeDtypeStruct(shape, np.int32 if width is None else np.float32, sharding=sharding)


def _share(numbers: np.ndarray, view: View | None, index: Any) -> np.ndarray:
    own = numbers[index[: numbers.ndim]]
    return own if view is None else dense(view, own.ravel()).reshape(*own.shape, -1)


def _with_views(block: Block, views: Sequence[Any]) -> Block:
    return dataclasses.replace(block, inputs=dataclasses.replace(block.inputs, views=tuple(views)))

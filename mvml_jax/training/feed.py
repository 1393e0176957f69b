"""A run's batches, drawn on the host from its seed, split and epoch."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct

from mvml_jax.data.scaling import Scaler
from mvml_jax.data.splits import Run
from mvml_jax.data.views import DEVICE_VALUES, MANY_ROWS, Views
from mvml_jax.training.inputs import Inputs, Targets

_BATCHES, _VALIDATION = 10, 11
_VALIDATION_ROWS = 4096
_FEW_BATCHES = 12
_UNKNOWN = -1
# Neighbouring rows with so many values are worth one read from a disk. A chunk holds up to 2,048 such stretches.
_STRETCH_VALUES = 2**14


@struct.dataclass
class Block:
    """Batches on their way to the device. A view is its rows' numbers, or once they are read, its raw rows."""

    inputs: Inputs
    codes: Any
    trusted: Any
    rows: Any

    def opened(self, resident: Sequence[Any] | None, scalers: Sequence[Scaler]) -> tuple[Inputs, Targets]:
        """One batch, gathered and scaled on the device."""
        inputs = self.inputs
        if resident is not None:
            pairs = zip(resident, inputs.views, strict=True)
            inputs = dataclasses.replace(inputs, views=tuple(x.at[at].get(mode="promise_in_bounds") for x, at in pairs))
        targets = Targets(self.codes == 1, self.codes != _UNKNOWN, jnp.asarray(self.trusted), jnp.asarray(self.rows))
        return inputs.scaled(scalers), targets


@dataclasses.dataclass(frozen=True)
class Shape:
    """The sizes that a run needs of the compiled programs. Runs with equal `schedule` can share them."""

    chunks: int
    steps: int
    rows: int
    slots: int
    validation_rows: int
    validation_slots: int

    @property
    def schedule(self) -> tuple[int, int, int]:
        return self.chunks, self.steps, self.rows

    @staticmethod
    def covering(shapes: Sequence["Shape"]) -> "Shape":
        return Shape(*(max(sizes) for sizes in zip(*map(dataclasses.astuple, shapes), strict=True)))


class Feed:
    """Deals a run's training rows into batches.

    Rows are shuffled, ordered by their pattern of present views and dealt round, so every batch has nearly
    the same count of each view and the slots can be few. No row is dropped. Where rows have weights, each epoch
    holds a row as often as its weight asks, so every loss honours them without knowing.

    Many rows are shuffled in short stretches, and each chunk is dealt from its own stretches, so that a disk can
    keep up. A batch takes its rows from all over the chunk. Where the rows are kept does not enter the rule.
    """

    def __init__(self, views: Views, run: Run, batch_size: int, epochs: int) -> None:
        self.views, self.run, self.split = views, run, run.split
        train, width = self.split.train, sum(view.shape[1] for view in views) + self.split.labels.shape[1]
        rows = min(batch_size, _round_up(len(train), 8))
        batches = math.ceil(len(train) / rows)
        chunks = math.ceil(batches / max(1, DEVICE_VALUES // (rows * width)))
        steps = math.ceil(batches / chunks)
        self.grid = chunks, steps, rows
        self.stretch = _STRETCH_VALUES // width if chunks > 1 and len(train) > MANY_ROWS else 0

        present = self.split.present[train]
        # More strata than a quarter of a batch would deal nearly the same batches in every epoch.
        balanced = min(len(views), max(0, int(math.log2(rows)) - 1), 14)
        self.strata = (self.split.present[:, :balanced] @ 2 ** np.arange(balanced)).astype(np.int16)
        slots = rows
        if not present.all(axis=0).any():
            alike = balanced == len(views) and self.split.weights is None and not self.stretch
            dealt = (order for epoch in range(1 if alike else epochs) for order in self._deal(epoch))
            fullest = max(self._present(order).sum(axis=-2).max() for order in dealt)
            # With few batches, spare slots cost less than a program for each split.
            coarse = _round_up(fullest, 32)
            slots = coarse if batches <= _FEW_BATCHES and coarse < rows else min(rows, _round_up(fullest, 8))

        limit = min(_VALIDATION_ROWS, max(256, DEVICE_VALUES // width))
        generator = run.generator(_VALIDATION)
        self.validation_rows = generator.permutation(self.split.resampled(self.split.validation, generator))[:limit]
        fullest = self.split.present[self.validation_rows].sum(axis=0).max()
        self.shape = Shape(*self.grid, slots, _round_up(len(self.validation_rows), 64), _round_up(fullest, 64))

    def epoch(self, epoch: int, shape: Shape) -> Iterator[Block]:
        """An iterator over the epoch's chunks, each a Block of `shape.steps` batches."""
        return (self._block(order, shape.slots) for order in self._deal(epoch))

    def validation(self, shape: Shape) -> Block:
        """The validation rows, or a seeded sample of them if they are many, as one batch."""
        order = np.full(shape.validation_rows, -1)
        order[: len(self.validation_rows)] = self.validation_rows
        return self._block(order, shape.validation_slots)

    def _deal(self, epoch: int) -> Iterator[np.ndarray]:
        """Each chunk's row numbers as (steps, rows), with -1 for padding."""
        chunks, steps, rows = self.grid
        generator, hands = self.run.generator(_BATCHES, epoch), chunks if self.stretch else 1
        for hand in np.array_split(self.split.resampled(self._shuffled(generator), generator), hands):
            order = np.full(chunks // hands * steps * rows, -1)
            order[: len(hand)] = hand[np.argsort(self.strata[hand], kind="stable")]
            yield from generator.permutation(order.reshape(rows, -1).T).reshape(-1, steps, rows)

    def _shuffled(self, generator: np.random.Generator) -> np.ndarray:
        if not self.stretch:
            return generator.permutation(self.split.train)
        rows, before = np.sort(self.split.train), int(generator.integers(self.stretch))
        rows = np.pad(rows, (before, -(before + len(rows)) % self.stretch), constant_values=-1)
        rows = generator.permutation(rows.reshape(-1, self.stretch))
        return rows[rows >= 0]

    def _present(self, order: np.ndarray) -> np.ndarray:
        return self.split.present[order] & (order >= 0)[..., None]

    def _block(self, order: np.ndarray, slots: int) -> Block:
        present = self._present(order)
        used = present.swapaxes(-1, -2)
        sources = np.broadcast_to(order[..., None, :], used.shape)
        routes = {}
        if slots < order.shape[-1]:
            rows = np.argsort(~used, axis=-1, kind="stable")[..., :slots].astype(np.int32)
            routes = {"rows": rows, "slots": np.maximum(used.cumsum(axis=-1, dtype=np.int32) - 1, 0)}
            used, sources = np.take_along_axis(used, rows, -1), np.take_along_axis(sources, rows, -1)
        numbers = np.moveaxis(np.where(used, sources, 0).astype(np.int32), -2, 0)
        codes = self.split.labels[order].view(np.int8) - (~self.split.counted[order]).view(np.int8)
        codes[order < 0] = _UNKNOWN
        inputs = Inputs(tuple(numbers), used, present, **routes)
        return Block(inputs, codes, self.split.trusted[order], np.maximum(order, 0).astype(np.int32))


def _round_up(count: int, step: int) -> int:
    return max(1, math.ceil(count / step)) * step

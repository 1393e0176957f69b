"""Runs that are on the devices together: their epochs, learning curves and checkpoints."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from mvml_jax.data.splits import Run
from mvml_jax.jobs.job import Job
from mvml_jax.training import run_names
from mvml_jax.training.feed import Feed, Shape
from mvml_jax.training.placement import Placement
from mvml_jax.training.programs import Programs
from mvml_jax.training.steps import Context, State, Trainable

Watcher: TypeAlias = Callable[[int, Any, Any], None]
"""Called with a run's count of epochs, its optimiser's weights and its constants: at the start and after each epoch."""


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """What all groups of one shape share. `features` is None if they stream from the host."""

    network: Trainable
    shape: Shape
    place: Placement
    programs: Programs
    features: Any
    job: Job
    watcher: Watcher | None


@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """A finished run: its best weights and constants on the host, its learning curve and its checkpoints' name."""

    run: Run
    weights: Any
    constants: Any
    failed: bool
    curve: list[dict[str, float]]
    name: str


class Group:
    """Each run has its own epoch count, so runs that were saved at different times can resume together."""

    def __init__(self, setup: Setup, feeds: Sequence[Feed], contexts: list[Context], weights: list[Any]) -> None:
        self.setup, self.feeds, self.contexts, self.job = setup, feeds, contexts, setup.job
        self.resident = setup.features is not None
        saved = self.job.checkpoints.names()
        self.names = [run_names.name_of(setup.network, feed, saved) for feed in feeds]
        self.context = setup.place.stack(contexts)
        self.validation = setup.place.stack([feed.validation(setup.shape, self.resident) for feed in feeds])
        self.state: State = setup.programs.start(setup.place.stack(weights), self.context)
        self.curves: list[list[dict[str, float]]] = [[] for _ in feeds]
        self.stopped = np.zeros(len(feeds), bool)
        if saved & set(self.names):
            self._restore()

    def train(self, halted: Callable[[], bool]) -> list[Trained]:
        """Train to the end and return the runs or, once `halted`, save them and return none."""
        saver, upcoming = self.job.checkpoints.saver(self.names), self._chunks(ahead=0)
        self._watch()
        while not (self.stopped.all() or halted()):
            if saver.due():
                saver.save(list(map(_stored, self._on_host())), self.curves)
            upcoming = self._epoch(upcoming)
            self._watch()
        if not self.stopped.all() and saver.active:
            saver.save(list(map(_stored, self._on_host())), self.curves)
        saver.wait()
        if not self.stopped.all():
            return []
        best, failed = jax.device_get((self.state.best, self.state.failed))
        return [
            Trained(feed.run, _pick(best, at), context.constants, bool(failed[at]), curve, name)
            for at, (feed, context, curve, name) in enumerate(
                zip(self.feeds, self.contexts, self.curves, self.names, strict=True)
            )
        ]

    def _epoch(self, chunks: Iterator[Any]) -> Iterator[Any]:
        """Run one epoch, and return the next one's chunks. The first is drawn while the device works."""
        network, programs, features = self.setup.network, self.setup.programs, self.setup.features
        parts: list[Any] = []
        for chunk in chunks:
            # Waiting for the chunk before last keeps streamed features from piling up on the device.
            jax.block_until_ready(parts[-2:-1])
            self.state, part = programs.advance(self.state, self.context, chunk, features)
            parts.append(part)
        self.state, scores = programs.review(self.state, self.context, self.validation, features)
        upcoming = self._chunks(ahead=1)
        parts, scores, stopped = jax.device_get((parts, scores, self.state.stopped))
        figures = jax.tree.map(lambda *values: np.mean(values, axis=0), *parts) | scores
        for at in np.flatnonzero(~self.stopped).tolist():
            curve = self.curves[at]
            finite = {name: float(values[at]) for name, values in figures.items() if math.isfinite(values[at])}
            curve.append({"epoch": len(curve) + 1, **finite})
            self.job.log(type(network).__name__, self.feeds[at].run, curve[-1])
            self.job.progress.epoch(self.feeds[at].run, 1 if stopped[at] else len(curve) / network.epochs)
        self.stopped = stopped[: len(self.feeds)].copy()
        return upcoming

    def _chunks(self, ahead: int) -> Iterator[Any]:
        epochs = (
            feed.epoch(len(curve) + ahead, self.setup.shape, self.resident)
            for feed, curve in zip(self.feeds, self.curves, strict=True)
        )
        chunks = (self.setup.place.stack(list(blocks)) for blocks in zip(*epochs, strict=True))
        return itertools.chain([next(chunks)], chunks)

    def _watch(self) -> None:
        if watcher := self.setup.watcher:
            for state, context in zip(self._on_host(), self.contexts, strict=True):
                watcher(int(state.epoch), state.weights, context.constants)

    def _on_host(self) -> list[State]:
        # On CPU an array from the device may be a view of a buffer that the next chunk overwrites.
        state = jax.tree.map(np.array if jax.default_backend() == "cpu" else np.asarray, self.state)
        return [_pick(state, at) for at in range(len(self.feeds))]

    def _restore(self) -> None:
        states = self._on_host()
        del self.state
        for at, (name, first) in enumerate(zip(self.names, states, strict=True)):
            if saved := self.job.checkpoints.restore(name, _stored(first)):
                states[at] = jax.tree.unflatten(jax.tree.structure(first), jax.tree.leaves(saved[0]))
                self.curves[at], self.stopped[at] = saved[1], states[at].stopped
        self.state = self.setup.place.stack(states)


def _pick(tree: Any, at: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[at, ...], tree)


def _stored(state: State) -> State:
    """The state as a checkpoint holds it. Of a chain in which one link has arrays, as AdamW's, that link is enough."""
    links = state.optimiser if type(state.optimiser) is tuple else ()
    filled = [link for link in links if jax.tree.leaves(link)]
    return dataclasses.replace(state, optimiser=filled[0]) if len(filled) == 1 else state

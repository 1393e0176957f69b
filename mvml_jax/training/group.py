"""Runs that are on the devices together: their epochs, learning curves and checkpoints."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from mvml_jax.data.splits import Run
from mvml_jax.errors import InputError
from mvml_jax.jobs import hosts
from mvml_jax.jobs.checkpoints import History, Saver
from mvml_jax.jobs.job import Job
from mvml_jax.training import delivery, run_names
from mvml_jax.training.feed import Block, Feed, Shape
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
    """Each run has its own count of epochs and chunks, so runs saved at different times can resume together."""

    def __init__(self, setup: Setup, feeds: Sequence[Feed], contexts: list[Context], weights: list[Any]) -> None:
        self.setup, self.feeds, self.contexts, self.job = setup, feeds, contexts, setup.job
        self.streamed = feeds[0].views if setup.features is None else None
        saved = self.job.checkpoints.names()
        self.names = [run_names.name_of(setup.network, feed, saved) for feed in feeds]
        self.context = setup.place.stack(contexts)
        self.validation = self._delivered([feed.validation(setup.shape) for feed in feeds])
        self.state: State = setup.programs.start(setup.place.stack(weights), self.context)
        self.histories = [History([], []) for _ in feeds]
        self.stopped = np.zeros(len(feeds), bool)
        if saved & set(self.names):
            self._restore()
        if self.job.together and not hosts.all_equal([len(part) for own in self.histories for part in own]):
            raise InputError("The hosts found different checkpoints. Give a folder that all share, and start again.")

    def train(self, halted: Callable[[], bool]) -> list[Trained]:
        """Train to the end and return the runs or, once `halted`, save them and return none."""
        saver = self.job.checkpoints.saver(self.names)
        first = min((len(self.histories[at].chunks) for at in self._active()), default=0)
        chunks = self._chunks(first=first)
        pending: dict[int, Any] = {}
        self._watch()
        while not self.stopped.all():
            for index, chunk in chunks:
                if (halting := halted()) or saver.due():
                    self._save(saver, pending)
                if halting:
                    saver.wait()
                    return []
                pending[index] = self._advance(index, chunk)
                # Waiting for the chunk before keeps streamed features from piling up on the device.
                jax.block_until_ready(pending.get(index - 1))
            chunks = self._review(pending)
            self._watch()
        saver.wait()
        best, failed = jax.device_get((self.state.best, self.state.failed))
        return [
            Trained(feed.run, _pick(best, at), context.constants, bool(failed[at]), history.curve, name)
            for at, (feed, context, history, name) in enumerate(
                zip(self.feeds, self.contexts, self.histories, self.names, strict=True)
            )
        ]

    def _advance(self, index: int, chunk: Block) -> Any:
        """Train on a chunk, and return the parts of its loss. A run that was saved beyond it keeps its state."""
        setup = self.setup
        beyond = {at: self._on_host()[at] for at in self._active() if len(self.histories[at].chunks) > index}
        self.state, parts = setup.programs.advance(self.state, self.context, chunk, setup.features)
        if beyond:
            self.state = setup.place.stack([beyond.get(at, state) for at, state in enumerate(self._on_host())])
        for at in self._active() if index else ():
            epochs = len(self.histories[at].curve) + index / setup.shape.chunks
            self.job.progress.epoch(self.feeds[at].run, epochs / setup.network.epochs)
        return parts

    def _review(self, pending: dict[int, Any]) -> Iterator[tuple[int, Block]]:
        """End an epoch, and return the next one's chunks. The first is drawn while the device works."""
        network, programs, features = self.setup.network, self.setup.programs, self.setup.features
        self.state, scores = programs.review(self.state, self.context, self.validation, features)
        upcoming = self._chunks(ahead=1)
        self._record(pending)
        scores, stopped = jax.device_get((scores, self.state.stopped))
        for at in self._active():
            curve, chunks = self.histories[at]
            figures = {name: np.mean([chunk[name] for chunk in chunks], dtype=np.float32) for name in chunks[0]}
            figures |= _pick(scores, at)
            curve.append({"epoch": len(curve) + 1} | {k: float(x) for k, x in figures.items() if math.isfinite(x)})
            chunks.clear()
            self.job.log(type(network).__name__, self.feeds[at].run, curve[-1])
            self.job.progress.epoch(self.feeds[at].run, 1 if stopped[at] else len(curve) / network.epochs)
        self.stopped = stopped[: len(self.feeds)].copy()
        return upcoming

    def _record(self, pending: dict[int, Any]) -> None:
        """Move the chunks' losses from the devices to the histories."""
        for index, parts in jax.device_get(pending).items():
            for at in self._active():
                if len(chunks := self.histories[at].chunks) == index:
                    chunks.append({name: float(values[at]) for name, values in parts.items()})
        pending.clear()

    def _save(self, saver: Saver, pending: dict[int, Any]) -> None:
        if saver.active:
            self._record(pending)
            saver.save(list(map(_stored, self._on_host())), self.histories)

    def _active(self) -> list[int]:
        return [at for at, stopped in enumerate(self.stopped) if not stopped]

    def _chunks(self, ahead: int = 0, first: int = 0) -> Iterator[tuple[int, Block]]:
        """The numbered chunks of each run's current epoch, or of one that is `ahead` of it."""
        epochs = (
            feed.epoch(len(history.curve) + ahead, self.setup.shape)
            for feed, history in zip(self.feeds, self.histories, strict=True)
        )
        chunks = enumerate(map(self._delivered, itertools.islice(zip(*epochs, strict=True), first, None)), first)
        return itertools.chain(iter([next(chunks)]), chunks)

    def _delivered(self, blocks: Sequence[Block]) -> Block:
        return delivery.delivered(self.setup.place, blocks, self.streamed)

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
                self.histories[at], self.stopped[at] = saved[1], states[at].stopped
        self.state = self.setup.place.stack(states)


def _pick(tree: Any, at: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[at, ...], tree)


def _stored(state: State) -> State:
    """The state as a checkpoint holds it. Of a chain in which one link has arrays, as AdamW's, that link is enough."""
    links = state.optimiser if type(state.optimiser) is tuple else ()
    filled = [link for link in links if jax.tree.leaves(link)]
    return dataclasses.replace(state, optimiser=filled[0]) if len(filled) == 1 else state

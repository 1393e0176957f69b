"""The one loop: sort runs by shape, size their groups to the devices, and train the groups."""

import collections
import dataclasses
import hashlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np

from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.jobs import hosts
from mvml_jax.jobs.job import Job
from mvml_jax.training import placement
from mvml_jax.training.feed import Feed, Shape
from mvml_jax.training.group import Group, Setup, Trained, Watcher
from mvml_jax.training.placement import Placement
from mvml_jax.training.programs import Programs, compiled_for
from mvml_jax.training.steps import Context, Trainable

_WEIGHTS, _KEY = 20, 21
# The state holds five copies of the weights. The gradient and the activations come on top.
_COPIES_OF_WEIGHTS = 8


def train(network: Trainable, views: Views, runs: Sequence[Run], watcher: Watcher | None = None) -> Iterator[Trained]:
    """Train the runs, as many at once as the devices hold, and yield them as their groups finish.

    The runs of one call share a job, if they have one. Where there are devices to spare, each run spans several.
    """
    by_shape = _by_shape(network, views, runs)
    job, closed = next((run.job for run in runs if run.job), Job()), threading.Event()
    span = jax.device_count() if job.together else max(1, jax.local_device_count() // max(len(runs), 1))

    def halted() -> bool:
        if job.together and not hosts.all_agree(not job.signals.stopping):
            job.signals.stopping = True
            return True
        return (job.signals.stopping and not job.together) or closed.is_set()

    def start(family: Family, at: int) -> list[Trained]:
        return family.group(at, watcher).train(halted)

    def hand_over(finished: list[Trained]) -> Iterator[Trained]:
        while finished:
            trained = finished.pop(0)
            yield trained
            job.checkpoints.discard(trained.name)

    with ThreadPoolExecutor() as helpers, ThreadPoolExecutor(placement.cores()) as lanes, job.signals.deferred():
        families = (Family(network, views, own, helpers, job, span) for own in by_shape)
        waiting = ((family, at) for family in families for at in range(0, len(family.feeds), family.place.width))
        running: set[Future[list[Trained]]] = set()
        finished: list[Trained] = []
        room = 1
        try:
            while True:
                # Devices that exchange values must all get their programs in one order, and the caller may train too.
                if span > 1:
                    yield from hand_over(finished)
                while len(running) < room and not halted() and (upcoming := next(waiting, None)):
                    running.add(lanes.submit(start, *upcoming))
                    room = upcoming[0].groups_at_once
                yield from hand_over(finished)
                if not running:
                    return
                done, running = wait(running, return_when=FIRST_COMPLETED)
                finished = [trained for group in done for trained in group.result()]
                del done
        finally:
            closed.set()
            wait(running)


def compile_ahead(network: Trainable, views: Views, runs: Sequence[Run]) -> None:
    """Trace the programs that `train` will need first on one device, and leave them compiling."""
    with ThreadPoolExecutor(1) as helpers:
        Family(network, views, _by_shape(network, views, runs)[0], helpers, Job())


def _by_shape(network: Trainable, views: Views, runs: Sequence[Run]) -> list[list[Feed]]:
    """The feeds of the runs that can share programs."""
    # Alone on a device, a run keeps its own sizes, so that its numbers never depend on the other runs.
    alone = placement.most_runs_on_a_device() == 1
    by_shape = collections.defaultdict(list)
    for run in runs:
        feed = Feed(views, run, network.batch_size, network.epochs)
        by_shape[run.metric, feed.shape if alone else feed.shape.schedule].append(feed)
    return list(by_shape.values())


class Family:
    """Runs that share compiled programs, and the size of their groups."""

    def __init__(
        self, network: Trainable, views: Views, feeds: list[Feed], helpers: ThreadPoolExecutor, job: Job, span: int = 1
    ) -> None:
        self.network, self.views, self.feeds, self.helpers, self.job = network, views, feeds, helpers, job
        self.resident_bytes = 0 if job.together else placement.resident_bytes(views)
        self.shape = Shape.covering([feed.shape for feed in feeds])
        first = feeds[0].run
        self.example = self._context(first, network.replace(**first.setting).prepare(views, first))
        self.layout = network.layout(self.example.constants)

        memory = placement.device_memory()
        room = (memory - self.resident_bytes) // (_COPIES_OF_WEIGHTS * placement.size_of(self.layout))
        self.place = self._as_before(Placement.for_runs(len(feeds), room, span))
        self.groups_at_once = self.place.groups_at_once(room)
        # The host makes the first group's constants and weights while XLA compiles.
        self.early = self._begin(feeds[: self.place.width])
        self.programs = self._compile()
        self.features = self.place.share(views) if self.resident_bytes else None
        while self.place.each > 1 and (needed := self.programs.memory()) > 0.9 * memory:
            room = min(self.place.each - 1, int(0.9 * memory / needed * self.place.each))
            self.place = Placement.for_runs(len(feeds), room, self.place.span)
            self.programs = self._compile()

    def group(self, at: int, watcher: Watcher | None) -> Group:
        """The group that starts at run `at`, on the devices."""
        feeds = self.feeds[at : at + self.place.width]
        if at == 0:
            begun, self.early = self.early[: len(feeds)], []
        else:
            begun = self._begin(feeds)
        contexts = [self._context(feed.run, own.result()) for feed, (own, _) in zip(feeds, begun, strict=True)]
        setup = Setup(self.network, self.shape, self.place, self.programs, self.features, self.job, watcher)
        return Group(setup, feeds, contexts, [weights.result() for _, weights in begun])

    def _begin(self, feeds: list[Feed]) -> list[tuple[Future[Any], Future[Any]]]:
        """Start on each run's constants and first weights."""
        return [
            (
                self.helpers.submit(self._constants, feed.run),
                self.helpers.submit(self.network.init, self.layout, feed.run.generator(_WEIGHTS)),
            )
            for feed in feeds
        ]

    def _constants(self, run: Run) -> Any:
        if run is self.feeds[0].run:
            return self.example.constants
        return self.network.replace(**run.setting).prepare(self.views, run)

    def _context(self, run: Run, constants: Any) -> Context:
        network = jax.tree.map(lambda value: np.asarray(value, np.float32), self.network.replace(**run.setting))
        return Context(network, constants, run.generator(_KEY).integers(2**32, size=2, dtype=np.uint32), run.metric)

    def _as_before(self, place: Placement) -> Placement:
        """The sizes with which this job first ran these runs here, so that what is left gets the same numbers."""
        alone = placement.most_runs_on_a_device() == 1
        if place.spans_hosts or (alone and jax.local_device_count() == 1):
            return place
        family = (jax.tree.structure(self.network), self.shape.schedule, placement.device_memory(), jax.device_count())
        sizes = [place.devices, place.each, *dataclasses.astuple(self.shape)]
        name = hashlib.sha256(repr(family).encode()).hexdigest()[:20]
        span = min(place.span, self.job.remember(f"{name}-span", place.span))
        if alone:
            return dataclasses.replace(place, span=span)
        devices, each, *shape = self.job.remember(name, sizes)
        self.shape = Shape.covering([self.shape, Shape(*shape)])
        enough = devices * each >= place.width and devices * span <= jax.local_device_count()
        return Placement(devices, each, span) if enough else place

    def _compile(self) -> Programs:
        feed, resident, views = self.feeds[0], self.resident_bytes > 0, tuple(view.shape for view in self.views)
        chunk, validation = next(feed.epoch(0, self.shape)), feed.validation(self.shape)
        total_steps = self.network.epochs * self.shape.chunks * self.shape.steps
        return compiled_for(self.place, self.layout, self.example, chunk, validation, views, resident, total_steps)

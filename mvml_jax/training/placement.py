"""Placing runs on devices, and the features in their memory."""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mvml_jax.data.disk import DiskView
from mvml_jax.data.readers.limits import free_memory
from mvml_jax.data.views import Views, dense
from mvml_jax.jobs import runtime

# A device is saturated well before this, and a larger group only waits longer for its slowest run.
_MOST_RUNS_ON_A_DEVICE = 32
_RESIDENT_SHARE = 0.25


def cores() -> int:
    """The processors that this process may use, which a scheduler narrows."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def device_memory() -> int:
    """The bytes that one device can give: its allocator's limit, or on CPU a share of the host's memory."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit") or psutil.virtual_memory().total // 4 // jax.local_device_count()


def most_runs_on_a_device() -> int:
    """On CPU, runs side by side gain nothing, and one at a time lets each stop early."""
    return 1 if jax.default_backend() == "cpu" else _MOST_RUNS_ON_A_DEVICE


def resident_bytes(views: Views) -> int:
    """The size of the dense features if they are to stay on the device, or 0 if they are to stream."""
    size = 4 * sum(math.prod(view.shape) for view in views)
    room = _RESIDENT_SHARE * device_memory()
    if any(isinstance(view, DiskView) for view in views):
        # They pass through the host's memory to an accelerator. On CPU they would stay there.
        room = 0 if jax.default_backend() == "cpu" else min(room, free_memory() / 2)
    return size if size <= room else 0


def size_of(tree: Any) -> int:
    """The bytes in a tree of arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@dataclasses.dataclass(frozen=True)
class Placement:
    """A group of `devices x each` runs, sharded along the run axis. Runs exchange nothing.

    With a `span` above 1, a run has that many devices. Each holds all of its state and a share of every batch.
    The programs stay written for the whole batch, and the compiler adds the exchanges that they need.
    """

    devices: int
    each: int
    span: int = 1

    @classmethod
    def for_runs(cls, runs: int, room: int, span: int = 1) -> "Placement":
        """The smallest group that takes `runs` in the fewest turns, with at most `room` runs on a device."""
        if span > jax.local_device_count():
            return cls(1, 1, span)
        devices = min(runs, jax.local_device_count() // span)
        turns = math.ceil(runs / (devices * max(1, min(room, most_runs_on_a_device()))))
        return cls(devices, math.ceil(runs / (devices * turns)), span)

    @property
    def width(self) -> int:
        return self.devices * self.each

    @property
    def spans_hosts(self) -> bool:
        return self.span > jax.local_device_count()

    def groups_at_once(self, room: int) -> int:
        """On CPU a step is too small to keep several cores busy, so each core takes a group, memory allowing."""
        if jax.default_backend() != "cpu" or self.span > 1:
            return 1
        return max(1, min(cores() // self.devices, room // self.each))

    def sharding(self, *axes: str | None) -> NamedSharding:
        """Over the axes "runs" and "rows"."""
        devices = (jax.devices() if self.spans_hosts else jax.local_devices())[: self.devices * self.span]
        return NamedSharding(Mesh(np.reshape(devices, (self.devices, -1)), ("runs", "rows")), PartitionSpec(*axes))

    def stacked(self, trees: Sequence[Any]) -> Any:
        """One tree for each run, as one tree on the host. A short group repeats its last run."""
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees, *[trees[-1]] * (self.width - len(trees)))

    def stack(self, trees: Sequence[Any]) -> Any:
        """One tree for each run, as one tree on the devices."""
        stacked, runs = self.stacked(trees), self.sharding("runs")
        if self.spans_hosts:  # device_put would have the hosts compare their copies.
            return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, runs, x.__getitem__), stacked)
        return jax.device_put(stacked, runs)

    def abstract(self, tree: Any) -> Any:
        """The shapes that `stack` would give for trees like this one."""
        sharding = self.sharding("runs")
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((self.width, *x.shape), x.dtype, sharding=sharding), tree)

    def share(self, views: Views) -> tuple[jax.Array, ...]:
        """One dense copy of the features on each device."""
        return jax.device_put(tuple(dense(view, slice(None)) for view in views), self.sharding())

    def program(self, function: Callable[..., Any], own: int, shared: int, effort: runtime.Effort) -> Any:
        """Compile a function of one run for the group. Its first argument is donated, and its last are shared."""

        def on_device(*arguments: Any) -> Any:
            if self.each > 1:
                return jax.vmap(function, (0,) * own + (None,) * shared)(*arguments)
            alone = function(*jax.tree.map(lambda x: x[0], arguments[:own]), *arguments[own:])
            return jax.tree.map(lambda x: x[None], alone)

        runs = self.sharding("runs")
        specs = (runs.spec,) * own + (PartitionSpec(),) * shared
        by_hand = {"runs"} if self.span > 1 else {"runs", "rows"}
        mapped = jax.shard_map(
            on_device, mesh=runs.mesh, in_specs=specs, out_specs=runs.spec, axis_names=by_hand, check_vma=False
        )
        return runtime.jit(mapped if self.devices > 1 else on_device, effort, donate_argnums=0, out_shardings=runs)

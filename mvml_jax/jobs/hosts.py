"""Joining the other hosts of a job, which happens only when the user asks."""

import os
import re
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from mvml_jax.errors import InputError


def join(coordinator: str | None = None, processes: int | None = None, process: int | None = None) -> None:
    """Join the other hosts of this job. With no arguments, JAX finds a Slurm job or a TPU pod by itself."""
    given = [value is not None for value in (coordinator, processes, process)]
    if any(given) and not all(given):
        raise InputError("Give --coordinator, --processes and --process together, or none of them.")
    # JAX's pre-emption service would swallow the SIGTERM on which the job saves and exits.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        if coordinator:
            jax.distributed.initialize(
                coordinator,
                processes,
                process,
                cluster_detection_method="deactivate",
                coordinator_bind_address=coordinator,
            )
        else:
            jax.distributed.initialize(local_device_ids=slurm_devices(os.environ))
    except ValueError as error:
        raise InputError(f"Could not join the other hosts: {error} See --coordinator.") from error


def slurm_devices(environment: Mapping[str, str]) -> list[int] | None:
    """This Slurm task's share of the GPUs that it can see, by their place among them. None leaves the choice to JAX.

    JAX takes the one GPU numbered SLURM_LOCALID. A task with GPUs of its own numbers them from 0, and may have more.
    """
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    chosen_elsewhere = {"JAX_LOCAL_DEVICE_IDS", "OMPI_COMM_WORLD_RANK"} & set(environment)
    if not listed or chosen_elsewhere or "SLURM_LOCALID" not in environment:
        return None
    visible, task = list(range(len(listed.split(",")))), int(environment["SLURM_LOCALID"])
    if "SLURM_GPUS_PER_TASK" in environment or len(visible) < int(environment.get("SLURM_GPUS_ON_NODE", 0)):
        return visible
    # "2(x3),1" is two tasks on each of three nodes, and one on the fourth.
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    by_node = [int(tasks) for tasks, nodes in counts for _ in range(int(nodes or 1))]
    tasks = by_node[int(environment.get("SLURM_NODEID", 0))] if by_node else len(visible)
    return visible[task % len(visible) :: tasks]


def all_agree(mine: bool = True) -> bool:
    """Wait for every host to come here, and say whether each gave True."""
    return bool(_gathered([mine]).all())


def all_equal(mine: Sequence[int]) -> bool:
    """Wait for every host to come here, and say whether all gave the same numbers."""
    return bool((_gathered(mine) == mine).all())


def _gathered(mine: Sequence[int]) -> np.ndarray:
    if jax.process_count() == 1:
        return np.array([mine])
    from jax.experimental import multihost_utils

    return np.asarray(multihost_utils.process_allgather(np.array(mine, np.int32)))

"""The flags of batch jobs: job arrays and several hosts."""

import argparse

from mvml_jax.errors import InputError


def add_flags(parser: argparse.ArgumentParser, shards: bool = True) -> None:
    """Add --distributed, the flags that join hosts by hand and, for a command with many runs, --shard."""
    group = parser.add_argument_group("batch jobs")
    if shards:
        group.add_argument(
            "--shard", metavar="I/N", help="take one of N shares of the runs, for `mvml report` to merge"
        )
    group.add_argument("--distributed", action="store_true", help="join the other hosts of a Slurm job or TPU pod")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="with --distributed elsewhere: the first host")
    group.add_argument("--processes", type=int, metavar="N", help="with --coordinator: how many processes join")
    group.add_argument("--process", type=int, metavar="I", help="with --coordinator: this process, from 0")


def join(flags: argparse.Namespace) -> None:
    """Join other hosts, only if asked to. Call it before anything else uses JAX."""
    if flags.distributed:
        from mvml_jax.jobs import hosts

        hosts.join(flags.coordinator, flags.processes, flags.process)
    elif (flags.coordinator, flags.processes, flags.process) != (None, None, None):
        raise InputError("--coordinator, --processes and --process need --distributed.")

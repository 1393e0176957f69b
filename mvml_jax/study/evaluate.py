"""`evaluate`: train and score every run that a folder still lacks."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from mvml_jax import encoders, files, paths
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.leaks import refuse_copies
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run, Split
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.jobs import hosts, runtime
from mvml_jax.jobs.folder import stored_identity
from mvml_jax.jobs.job import Job
from mvml_jax.metrics import DEFAULT_METRIC
from mvml_jax.models.decisions import Objective
from mvml_jax.models.networks.network import Network
from mvml_jax.study import columns, description, plan, records, scoring
from mvml_jax.study.plan import Entry
from mvml_jax.study.records import Record
from mvml_jax.study.results import Results
from mvml_jax.study.trainer import Trainer


def evaluate(
    data: Dataset | paths.Name,
    method: Any = "auto",
    *,
    out: paths.Name | None = None,
    seeds: int = 1,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    metric: str | Sequence[str] | None = None,
    objective: str | None = None,
    shard: str | None = None,
    empty_rows: str = "skip",
    checkpoint_seconds: float | None = None,
    flags: Sequence[str] = (),
    **protocol: Any,
) -> Results:
    """Train methods on seeded splits of the data and score their test rows. Progress goes to standard error.

    Args:
        data: A Dataset, or anything that `load` reads.
        method: A name, a `Method`, or an object with `fit` and `predict_proba`; or a list of them, or a
            dictionary that names them.
        out: A folder for results.json, each run's scores and the checkpoints. The same call continues an
            unfinished study there, and a call with more methods, settings or seeds adds to it.
        seeds: How many times to train on each split.
        epochs: Short for `settings={"epochs": ...}`.
        settings: Settings for the methods that have them.
        sweep: Values to try for some settings. All combinations run.
        metric: The table's columns, by their names in `metrics`. The first selects settings and epochs.
        objective: What the thresholds aim at, as for `Classifier`. By default each method sets its own.
        shard: "I/N" takes one of N shares of the runs.
        empty_rows: "skip" or "count" test rows with no true label; see `metrics`.
        checkpoint_seconds: The time between checkpoints.
        flags: The command's flags, kept in `out` as a flag file.
        **protocol: `split`, `folds`, `train_fraction`, `fold_file`, `missing_views`, `missing_labels`, `noise`,
            `duplicates` and `split_seed`; see `Protocol`.

    Returns:
        The runs asked for, followed by any others in `out`. `print` shows the table.
        An error that a method raised is raised again at the end, once the other methods have run.
    """
    began = time.monotonic()
    shown, (share, shares) = columns.parse(metric), plan.parse_shard(shard)
    options = {} if shown[0] == DEFAULT_METRIC else {"metric": shown[0]}
    options |= {} if objective is None else {"objective": str(Objective.parse(objective))}
    settings = dict(settings or {}) | ({} if epochs is None else {"epochs": epochs})
    table = plan.entries(method, settings, sweep or {}, options)
    if seeds < 1:
        raise InputError(f"seeds is {seeds}; give 1 or more.")
    if empty_rows not in ("skip", "count"):
        raise unknown_name("rule for empty rows", empty_rows, ["skip", "count"])
    if out is None and jax.process_count() > 1:
        raise InputError("Several hosts share their runs through a folder. Give one with out.")
    folder = None if out is None else paths.output_folder(out, [data])
    rules = Protocol.of(_as_stored(folder) | protocol)
    if not isinstance(data, Dataset):
        from mvml_jax.data.readers import load

        data = load(data, parts=rules.kind.partition("column:")[2] or None)
    refuse_copies(data)
    encoders.check(data)
    splits, reference, about = rules.splits(data), scoring.Reference.of(data), description.about_data(data)
    config = description.about_protocol(data, rules, splits)
    config |= {"seeds": seeds, "metric": shown, "shard": shard, "flags": list(flags)}

    identity = description.identity(about["hash"], rules, empty_rows)
    # With more hosts than runs, they all train each run together. Only networks can be trained so.
    few = len(range(len(table) * len(splits) * seeds)[share::shares]) < jax.process_count()
    together = few and all(isinstance(entry.method, Network) for entry in table)
    with Job(folder, identity, checkpoint_seconds, description.EARLIER, together) as job:
        stored = records.load_all(folder) if folder else []
        _refuse_other_splits(folder, stored, splits)
        table = plan.among(table, stored)
        every = [(entry, entry.run(split, seed)) for entry in table for split in splits for seed in range(seeds)]
        wanted = every[share::shares]
        mine = _unfinished(job, stored, wanted if together else wanted[jax.process_index() :: jax.process_count()])
        if folder and flags and jax.process_index() == 0:
            with files.replacing(folder / "flags.txt") as file:
                file.write("".join(f"{flag}\n" for flag in flags).encode(errors="surrogateescape"))
        job.progress.say(f"{about['name']}: {config['protocol']}.")
        if about["rows_without_view"]:
            job.progress.say(f"{about['rows_without_view']} rows have no view, and are left out of training.")
        job.progress.say(f"{len(mine)} of {len(wanted)} runs to train, on {runtime.describe_devices()}.")

        trainer, found = Trainer(data, reference, empty_rows, job), {record.name: record for record in stored}
        with contextlib.closing(trainer.outcomes(mine)) as outcomes:
            for record, test in outcomes:
                found[record.name] = record
                if folder and job.writes:
                    records.save(folder, record, test)
        if folder and jax.process_count() > 1:
            found |= _from_all_hosts(folder, [_name(*pair) for pair in wanted])
        results = Results.of(
            _in_order(list(found.values()), table),
            config=config,
            data=about,
            scored_against=reference.name,
            empty_rows=empty_rows,
            versions=description.versions(),
            device=runtime.describe_devices(),
            timings=_timings(time.monotonic() - began, list(found.values())),
        )
        if folder and jax.process_index() == 0:
            results.save(folder)
    if trainer.errors:
        if any(result.finished for result in results.results):
            job.progress.say(str(results))
        raise trainer.errors[0]
    return results


def _as_stored(folder: Path | None) -> dict[str, Any]:
    """A stored study keeps its own rule for repeated rows, and so its splits, unless another is asked for."""
    stored = folder and stored_identity(folder)
    return {"duplicates": (description.EARLIER | stored)["duplicates"]} if stored else {}


def _refuse_other_splits(folder: Path | None, stored: Sequence[Record], splits: Sequence[Split]) -> None:
    hashes = {split.index: scoring.split_hash(split) for split in splits} if stored else {}
    if any(hashes.get(record.split, record.split_hash) != record.split_hash for record in stored):
        raise InputError(f"{folder} holds runs on other splits than these options now give. Give another folder.")


def _name(entry: Entry, run: Run) -> str:
    return records.run_name(entry.key, run.split.index, run.seed)


def _unfinished(job: Job, stored: list[Record], runs: list[tuple[Entry, Run]]) -> list[tuple[Entry, Run]]:
    """The runs to train. One that failed, perhaps for a shortage of memory, is tried again after the others."""
    failed = {record.name: bool(record.failure) for record in stored}
    again = [pair for pair in runs if failed.get(_name(*pair))]
    hosts.all_agree()  # Hosts that train together must all have read the same records.
    if job.folder and job.writes:
        for pair in again:
            records.path_of(job.folder, _name(*pair)).unlink()
    hosts.all_agree()  # No host may take an old failure for another host's new result.
    return [pair for pair in runs if _name(*pair) not in failed] + again


def _from_all_hosts(folder: Path, names: list[str]) -> dict[str, Record]:
    """Wait for every run. If a host dies, JAX's coordinator ends this process too."""
    found = {}
    for name in names:
        while not (record := records.load(records.path_of(folder, name))):
            time.sleep(0.2)
        found[name] = record
    return found


def _in_order(found: list[Record], table: list[Entry]) -> list[Record]:
    """The entries asked for come first, under the settings by which they were asked for this time."""
    places = {entry.key: at for at, entry in enumerate(table)}
    asked: dict[str, Any] = {entry.key: {"setting": entry.setting, "settings": entry.settings} for entry in table}
    renamed = [dataclasses.replace(record, **asked.get(record.entry, {})) for record in found]
    return sorted(renamed, key=lambda record: (places.get(record.entry, len(table)), record.name))


def _timings(seconds: float, found: list[Record]) -> dict[str, Any]:
    by_method: dict[str, float] = collections.defaultdict(float)
    for record in found:
        by_method[record.method] += record.seconds
    return {"seconds": seconds, "seconds_by_method": dict(by_method)}

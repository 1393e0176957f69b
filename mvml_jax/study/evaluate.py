"""`evaluate`: train and score every run that a folder still lacks."""

import collections
import dataclasses
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from mvml_jax import files
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.jobs import runtime
from mvml_jax.jobs.job import Job
from mvml_jax.study import description, plan, records, scoring
from mvml_jax.study.plan import Entry
from mvml_jax.study.records import Record, TestRows
from mvml_jax.study.results import Results, label


def evaluate(
    data: Dataset | str | os.PathLike[str],
    method: Any = "auto",
    *,
    out: str | os.PathLike[str] | None = None,
    seeds: int = 1,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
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
        shard: "I/N" takes one of N shares of the runs.
        empty_rows: "skip" or "count" test rows with no true label; see `metrics`.
        checkpoint_seconds: The time between checkpoints.
        flags: The command's flags, kept in `out` as a flag file.
        **protocol: `split`, `folds`, `train_fraction`, `fold_file`, `missing_views`, `missing_labels`, `noise`
            and `split_seed`; see `Protocol`.

    Returns:
        The runs asked for, followed by any others in `out`. `print` shows the table.
    """
    began = time.monotonic()
    table = plan.entries(method, dict(settings or {}) | ({} if epochs is None else {"epochs": epochs}), sweep or {})
    rules, (share, shares) = Protocol.of(protocol), plan.parse_shard(shard)
    if seeds < 1:
        raise InputError(f"seeds is {seeds}; give 1 or more.")
    if empty_rows not in ("skip", "count"):
        raise unknown_name("rule for empty rows", empty_rows, ["skip", "count"])
    if out is None and jax.process_count() > 1:
        raise InputError("Several hosts share their runs through a folder. Give one with out.")
    if not isinstance(data, Dataset):
        from mvml_jax.data.readers import load

        data = load(data, parts=rules.kind.partition("column:")[2] or None)
    splits, reference, about = rules.splits(data), scoring.Reference.of(data), description.about_data(data)
    config = description.about_protocol(data, rules, splits) | {"seeds": seeds, "shard": shard, "flags": list(flags)}
    everything = [(entry, entry.run(split, seed)) for entry in table for split in splits for seed in range(seeds)]
    wanted = everything[share::shares]

    with Job(out, description.identity(about["hash"], rules, empty_rows), checkpoint_seconds) as job:
        writes = job.folder is not None and jax.process_index() == 0
        if job.folder and writes and flags:
            with files.replacing(job.folder / "flags.txt") as file:
                file.write("".join(f"{flag}\n" for flag in flags).encode())
        mine = _unfinished(job.folder, wanted[jax.process_index() :: jax.process_count()])
        job.progress.say(f"{about['name']}: {config['protocol']}.")
        if about["rows_without_view"]:
            job.progress.say(f"{about['rows_without_view']} rows have no view, and are left out of training.")
        job.progress.say(f"{len(mine)} of {len(wanted)} runs to train, on {runtime.describe_devices()}.")
        finished = []
        for record, test in _train(mine, data, reference, empty_rows, job):
            finished.append(record)
            if job.folder:
                records.save(job.folder, record, test)
        # Other hosts may still be training. If one dies, JAX's coordinator ends this process too.
        while job.folder and _unfinished(job.folder, wanted):
            time.sleep(0.2)
        finished = _in_order(records.load_all(job.folder) if job.folder else finished, table)
        by_method: dict[str, float] = collections.defaultdict(float)
        for record in finished:
            by_method[record.method] += record.seconds
        results = Results.of(
            finished,
            config=config,
            data=about,
            scored_against=reference.name,
            empty_rows=empty_rows,
            versions=description.versions(),
            device=runtime.describe_devices(),
            timings={"seconds": time.monotonic() - began, "seconds_by_method": dict(by_method)},
        )
        if job.folder and writes:
            results.save(job.folder)
    return results


def _unfinished(folder: Path | None, runs: list[tuple[Entry, Run]]) -> list[tuple[Entry, Run]]:
    done = {path.stem for path in (folder / "runs").glob("*.npz")} if folder else set()
    return [(entry, run) for entry, run in runs if records.run_name(entry.key, run.split.index, run.seed) not in done]


def _train(
    runs: list[tuple[Entry, Run]], data: Dataset, reference: scoring.Reference, empty_rows: str, job: Job
) -> Iterator[tuple[Record, TestRows | None]]:
    """One `fit` for each method and set of sizes, so that real-valued settings share its compiled program."""
    by_shape: dict[Any, dict[Run, Entry]] = collections.defaultdict(dict)
    for entry, run in runs:
        sizes = repr({name: value for name, value in entry.settings.items() if name not in run.setting})
        by_shape[entry.name, type(entry.method), sizes][dataclasses.replace(run, job=job)] = entry
    job.progress.begin(len(runs))
    clock, said = time.monotonic(), set()
    for entry_of in by_shape.values():
        first = next(iter(entry_of.values()))
        job.progress.label = first.name
        for fitted in first.method.fit(data.views, list(entry_of)):
            entry, split, seed = entry_of[fitted.run], fitted.run.split, fitted.run.seed
            record = Record(
                entry.key, entry.name, entry.setting, entry.settings, split.index, scoring.split_hash(split), seed
            )
            record, test = scoring.score_fitted(record, entry.method, fitted, data, reference, empty_rows)
            seconds, clock = time.monotonic() - clock, time.monotonic()
            yield dataclasses.replace(record, seconds=seconds), test
            name = label(entry.name, entry.setting)
            if record.failure:
                job.progress.say(f"{name} failed on split {split.index}, seed {seed}. {record.failure}")
            if entry.key not in said:
                said.add(entry.key)
                for note in record.notes:
                    job.progress.say(f"{name}, split {split.index}: {note}")
            job.progress.finish(fitted.run)
    job.progress.close()


def _in_order(finished: list[Record], table: list[Entry]) -> list[Record]:
    """The entries asked for come first, under the settings by which they were asked for this time."""
    asked = {entry.key: (at, entry.setting) for at, entry in enumerate(table)}
    renamed = [dataclasses.replace(r, setting=asked[r.entry][1]) if r.entry in asked else r for r in finished]
    return sorted(renamed, key=lambda record: asked.get(record.entry, (len(table),))[0])

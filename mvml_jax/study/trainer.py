"""Training a study's runs and scoring each, so that one method's failure costs the others nothing."""

import collections
import dataclasses
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import jax

from mvml_jax import encoders
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.splits import Run
from mvml_jax.data.views import is_little
from mvml_jax.errors import InputError
from mvml_jax.jobs import runtime
from mvml_jax.jobs.job import Job
from mvml_jax.models.encoded import held_out_afresh
from mvml_jax.study import scoring
from mvml_jax.study.plan import Entry
from mvml_jax.study.records import Record, TestRows
from mvml_jax.study.results import label

Outcome: TypeAlias = tuple[Record, TestRows | None]

_FITS_AHEAD = 3


@dataclasses.dataclass(eq=False)
class Trainer:
    """Every run gets an outcome. `errors` collects what methods raised, for the caller to raise at the end."""

    data: Dataset
    reference: scoring.Reference
    empty_rows: str
    job: Job
    errors: list[Exception] = dataclasses.field(default_factory=list)

    @property
    def _little(self) -> bool:
        return is_little(self.data.views, len(self.data.label_names))

    def outcomes(self, runs: Sequence[tuple[Entry, Run]]) -> Generator[Outcome, None, None]:
        """One `fit` for each method and set of sizes, so that real-valued settings share its compiled program."""
        by_shape: dict[object, dict[Run, Entry]] = collections.defaultdict(dict)
        for entry, run in runs:
            sizes = repr({name: value for name, value in entry.settings.items() if name not in run.setting})
            by_shape[entry.name, type(entry.method), sizes][dataclasses.replace(run, job=self.job)] = entry
        progress, clock, said = self.job.progress, time.monotonic(), set()
        progress.begin(len(runs))
        for entry_of in self._compiled_ahead(list(by_shape.values())):
            progress.label = next(iter(entry_of.values())).name
            for run, (record, test) in self._fit_or_fail(entry_of):
                seconds, clock = time.monotonic() - clock, time.monotonic()
                yield dataclasses.replace(record, seconds=seconds), test
                name = label(record.method, record.setting)
                if record.failure:
                    progress.say(f"{name} failed on split {record.split}, seed {record.seed}. {record.failure}")
                for note in () if record.entry in said else record.notes:
                    progress.say(f"{name}, split {record.split}: {note}")
                said.add(record.entry)
                progress.finish(run)
        progress.close()

    def _compiled_ahead(self, fits: list[dict[Run, Entry]]) -> Iterator[dict[Run, Entry]]:
        """The fits in turn. On little data compiling takes most of the time, so the next networks' starts early."""
        views, pool = self.data.views, ThreadPoolExecutor(1)
        wanted = self._little and jax.default_backend() == "cpu" and jax.device_count() == 1
        started: dict[int, Future[None]] = {}
        try:
            for at, fit in enumerate(fits):
                if at in started:
                    started[at].exception()  # The fit will meet any error again, and report it.
                for later in range(at + 1, min(at + 1 + _FITS_AHEAD, len(fits))) if wanted else ():
                    method: Any = next(iter(fits[later].values())).method
                    if later not in started and type(method).__module__.startswith("mvml_jax.models.networks."):
                        started[later] = pool.submit(method.compile_ahead, views, list(fits[later]))
                yield fit
        finally:
            pool.shutdown(cancel_futures=True)

    def _fit_or_fail(self, entry_of: dict[Run, Entry]) -> Iterator[tuple[Run, Outcome]]:
        waiting = dict(entry_of)
        try:
            with runtime.sparingly(self._little):
                yield from self._fit(waiting)
            return
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            if _is_shortage(error):
                failure = f"There was too little memory: {cause or 'none is left'}"
            else:
                failure = cause if isinstance(error, InputError) else f"It raised {type(error).__name__}: {cause}"
                self.errors.append(error)
        for run, entry in waiting.items():
            yield run, (dataclasses.replace(entry.record(run), failure=failure), None)

    def _fit(self, waiting: dict[Run, Entry]) -> Iterator[tuple[Run, Outcome]]:
        """Fit and score, taking each run out of `waiting` once it has an outcome."""
        first, asked = next(iter(waiting.values())), len(waiting)
        for encoding, runs in encoders.by_split(self.data, list(waiting), first.method):
            data = encoding.apply(self.data)
            for fitted in first.method.fit(data.views, runs):
                if (entry := waiting.get(fitted.run)) is None:
                    raise InputError(f"{first.name}.fit gave a run twice, or one of its own. Yield each run once.")
                record = dataclasses.replace(entry.record(fitted.run), notes=list(encoding.notes))
                if encoding.saw_labels and not fitted.failure and scoring.needs_held_out(record, fitted.run.split):
                    fitted = held_out_afresh(entry.method, self.data, fitted)
                record, test = scoring.score_fitted(record, entry.method, fitted, data, self.reference, self.empty_rows)
                if test and self.job.folder and record.split == record.seed == 0:
                    with runtime.sparingly(False):
                        record = scoring.with_importances(record, entry.method, fitted, self.data)
                del waiting[fitted.run]
                yield fitted.run, (record, test)
        if waiting:
            raise InputError(
                f"{first.name}.fit left out {len(waiting)} of its {asked} runs. "
                "Yield a Fitted for each, with `failure` for one that has no result."
            )


def _is_shortage(error: Exception) -> bool:
    of_device = isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(error)
    return of_device or isinstance(error, MemoryError)

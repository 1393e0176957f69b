"""Runs a paper's named studies on the data sets that a folder holds. The scripts beside it list the studies."""

import argparse
import dataclasses
import fnmatch
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from mvml_jax import paths
from mvml_jax.cli import job_flags, method_flags
from mvml_jax.cli.main import guarded, new_parser
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.readers import load
from mvml_jax.data.splits import Split
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.jobs.job import Job
from mvml_jax.models import registry
from mvml_jax.models.base import Method
from mvml_jax.study import columns, description, plan, study_file
from mvml_jax.study.evaluate import evaluate
from mvml_jax.study.study_file import StudyFile

QUICK_FOLDS = 2
QUICK_SETTINGS = {"hidden": 32, "embedding": 16, "epochs": 3}
_SUFFIXES = (".mat", ".npz", ".arff")


@dataclasses.dataclass(frozen=True)
class Variant:
    """A row of a table: a registered method, its settings, and a name if it is not the method's."""

    method: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    name: str = ""


@dataclasses.dataclass(frozen=True)
class Study:
    """One named entry.

    Attributes:
        title: Its heading in the report.
        claim: What the paper says that it shows.
        data_sets: The sets that it runs on.
        protocols: The options of `Protocol` for each case, under a word for the case's folder.
        variants: The table's rows. Rows without a name are settings of one method, and form a sweep.
        open: Whether `--method` may add methods.
        published: For each data set, the `published` fields of its StudyFile.
        measure: For a study that is not a table: gives fields of the StudyFile, from the data, the first split
            and the first variant.
    """

    title: str
    claim: str
    data_sets: Sequence[str]
    protocols: Mapping[str, Mapping[str, Any]]
    variants: Sequence[Variant]
    open: bool = False
    published: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    measure: Callable[[Dataset, Split, Any], dict[str, Any]] | None = None


@dataclasses.dataclass(frozen=True)
class Paper:
    """A paper's studies, the first being its main protocol.

    Attributes:
        studies: By name.
        files: For each data set, the names of its file without the suffix, the paper's own first.
        caveats: For some of those names, how the file differs from the paper's.
        empty_rows: The paper's rule for rows with no true label.
    """

    studies: Mapping[str, Study]
    files: Mapping[str, Sequence[str]]
    caveats: Mapping[str, str]
    empty_rows: str


def main(paper: Paper, summary: str | None, argv: Sequence[str]) -> int:
    """Parse a script's flags and run its studies. Returns the exit status."""
    first = next(iter(paper.studies))
    parser = new_parser(summary)
    parser.add_argument("--data_dir", required=True, metavar="DIR", help="searched, with its subfolders, for data")
    parser.add_argument("--out", required=True, metavar="DIR", help="results go to DIR/STUDY/CASE")
    parser.add_argument("--study", default=first, help=f"all, or some of {','.join(paper.studies)} (default: {first})")
    parser.add_argument("--data_sets", metavar="NAMES", help="only these sets or cases; * is a wildcard")
    parser.add_argument("--method", metavar="NAMES", help="only these methods; a comparison takes any others too")
    parser.add_argument("--folds", type=int, metavar="N", help="how many splits (default: the paper's)")
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="how many times to train on each split")
    parser.add_argument("--quick", action="store_true", help="a trial: two splits, tiny networks, three epochs")
    parser.add_argument("--list", action="store_true", help="print the cases and the lacking sets, and run nothing")
    method_flags.add_flags(parser)
    job_flags.add_flags(parser)
    return guarded(lambda: _Session(paper, parser.parse_args(argv)).run())


class _Session:
    def __init__(self, paper: Paper, flags: argparse.Namespace) -> None:
        self.paper, self.flags = paper, flags
        self.names = list(paper.studies) if flags.study == "all" else flags.study.split(",")
        for name in set(self.names) - set(paper.studies):
            raise unknown_name("study", name, paper.studies)
        self.folds = QUICK_FOLDS if flags.quick and flags.folds is None else flags.folds
        self.given = method_flags.settings(flags)
        self.settings = (QUICK_SETTINGS if flags.quick else {}) | self.given
        if not paths.local(flags.data_dir).is_dir():
            raise InputError(f"{flags.data_dir} is not a folder. Give the one that holds the data sets.")
        found = [path for suffix in _SUFFIXES for path in sorted(paths.local(flags.data_dir).rglob(f"*{suffix}"))]
        self.by_stem = {path.stem.lower(): path for path in reversed(found)}
        self.load = functools.lru_cache(maxsize=1)(load)

    def run(self) -> int:
        job_flags.join(self.flags)
        variants = {name: self._variants(self.paper.studies[name]) for name in self.names}
        if not any(variants.values()):
            raise InputError(f"No study of {', '.join(self.names)} has a method of --method. Drop that flag.")
        plan.entries([_method(row.method) for rows in variants.values() for row in rows], self.given, {})
        cases = self._cases([name for name in self.names if variants[name]])
        sources = {data_set: self._find(self.paper.files[data_set]) for _, data_set, _, _ in cases}
        for data_set in (data_set for data_set, path in sources.items() if not path):
            wanted = " or ".join(f"{stem}.mat" for stem in self.paper.files[data_set])
            print(f"Lacking {data_set}: {self.flags.data_dir} has no {wanted}.", file=sys.stderr)
        if not any(sources.values()):
            raise InputError("There is nothing to run. Check --data_dir and --data_sets.")
        finished = []
        for name, data_set, case, options in cases:
            if not (path := sources[data_set]):
                continue
            print(f"\n{name}/{case}: {path}", flush=True)
            if not self.flags.list:
                finished.append(self._run(name, data_set, case, path, options, variants[name]))
        if finished:
            print(f"For tables and figures: mvml report {self.flags.out} --out=report.html", file=sys.stderr)
        return int(not all(finished))

    def _find(self, stems: Sequence[str]) -> Path | None:
        return next((self.by_stem[stem.lower()] for stem in stems if stem.lower() in self.by_stem), None)

    def _cases(self, names: Sequence[str]) -> list[tuple[str, str, str, Mapping[str, Any]]]:
        """The study, data set, folder name and protocol of each case that the flags keep."""
        cases = [
            (name, data_set, f"{data_set}-{word}" if word else data_set, options)
            for name in names
            for data_set in self.paper.studies[name].data_sets
            for word, options in self.paper.studies[name].protocols.items()
        ]
        kept = set()
        for pattern in (self.flags.data_sets or "*").split(","):
            matches = {at for at, case in enumerate(cases) if fnmatch.filter(case[1:3], pattern)}
            if not matches:
                raise unknown_name("data set of these studies:", pattern, dict.fromkeys(case[1] for case in cases))
            kept |= matches
        return [cases[at] for at in sorted(kept)]

    def _variants(self, study: Study) -> list[Variant]:
        if not self.flags.method:
            return list(study.variants)
        asked = self.flags.method.split(",")
        kept = [variant for variant in study.variants if variant.method in asked]
        added = [name for name in asked if all(variant.method != name for variant in kept)]
        return kept + [Variant(name) for name in added if study.open]

    def _create(self, variant: Variant) -> Method:
        """The variant's own settings win over the user's, so that an ablation stays one."""
        method = _method(variant.method)
        shared = {name: value for name, value in self.settings.items() if name in registry.settings_of(method)}
        return registry.create(method, shared | dict(variant.settings))

    def _run(
        self, name: str, data_set: str, case: str, path: Path, options: Mapping[str, Any], variants: list[Variant]
    ) -> bool:
        """Run one case, and say whether every row of its table has a finished run."""
        flags, study, data = self.flags, self.paper.studies[name], self.load(path)
        folder, methods = paths.local(flags.out) / name / case, [self._create(variant) for variant in variants]
        if options.get("missing_views", 0) > 1 - 1 / len(data.views):
            print(f"Skipped: {len(data.views)} view(s) cannot lose that share and leave each row one.", flush=True)
            return True
        # A sweep of rates draws all its splits, so that its cases share their rows.
        options = self._with_fold_file(path, options) if len(study.protocols) == 1 else options
        options = {"duplicates": "independent", **options, "folds": self.folds}
        changes = self.settings | ({"folds": self.folds} if self.folds else {})
        notes = [note for stem, note in self.paper.caveats.items() if stem == path.stem.lower()]
        if changes:
            listed = ", ".join(f"{key}={value}" for key, value in changes.items())
            notes.append(f"Not the full study: it ran with {listed}.")
        order = list(self.paper.studies).index(name)
        about = StudyFile(study.title, study.claim, case, notes, order, **study.published.get(data_set, {}))
        if study.measure:
            if plan.parse_shard(flags.shard)[0] == 0:
                self._measure(study.measure, about, folder, data, Protocol.of(options), methods[0])
            return True
        names = [variant.name or registry.name_of(method) for variant, method in zip(variants, methods, strict=True)]
        results = evaluate(
            data,
            dict(zip(names, methods, strict=True)) if len(set(names)) == len(names) else methods,
            out=folder,
            seeds=flags.seeds,
            metric=columns.PAPERS,
            shard=flags.shard,
            empty_rows=self.paper.empty_rows,
            checkpoint_seconds=flags.checkpoint_seconds,
            **options,
        )
        if jax.process_index() == 0:
            about.save(folder)
            print(results, *notes, sep="\n", flush=True)
        return all(result.finished for result in results.results)

    def _with_fold_file(self, path: Path, options: Mapping[str, Any]) -> dict[str, Any]:
        """The field's own folds take the place of drawn ones, where the folder has them for these rates."""
        views, labels = options.get("missing_views"), options.get("missing_labels")
        stems = [f"{path.stem}_MaskRatios_{views}_LabelMaskRatio_{1 - (labels or 0):g}_TraindataRatio_0.7"]
        found = self._find(stems + [f"{path.stem}_folds"] * (views == labels == 0.5))
        return {"fold_file": found} if found else dict(options)

    def _measure(
        self, measure: Any, about: StudyFile, folder: Path, data: Dataset, protocol: Protocol, method: Method
    ) -> None:
        identity = description.identity(data.fingerprint(), protocol, self.paper.empty_rows)
        usual = registry.settings_of(type(method)())
        with Job(folder, identity | registry.settings_of(method), defaults=description.EARLIER | usual):
            if jax.process_index() == 0:
                if not (folder / study_file.FILE).exists():
                    dataclasses.replace(about, **measure(data, protocol.splits(data)[0], method)).save(folder)
                print(f"The figures are in {folder / study_file.FILE}.", flush=True)


@functools.cache
def _method(name: str) -> Method:
    return registry.create(method_flags.method(name))

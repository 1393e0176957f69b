"""Putting a report together, and writing it."""

import base64
import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import jinja2

import mvml_jax
from mvml_jax import outputs, paths
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.report import breakdown, comparisons, curves, scores, trends
from mvml_jax.report.cases import Case, collect
from mvml_jax.report.figures import Figure
from mvml_jax.report.typesetting import ReportTable
from mvml_jax.study.columns import HEADINGS
from mvml_jax.study.study_file import read_published

Block: TypeAlias = ReportTable | Figure | str

_SIGNATURE = b'<meta name="generator" content="mvml_jax'
_LISTING = ".written"


@dataclasses.dataclass(frozen=True)
class Part:
    """A study or one of its cases: a heading, a sentence, and what follows. `key` is its anchor and names its files."""

    key: str
    title: str
    summary: str
    blocks: list[Block]
    parts: Sequence["Part"] = ()

    def stems(self) -> list[tuple[str, Block]]:
        """Each block with the stem of its files."""
        slugs = [_slug("" if isinstance(block, str) else block.title) for block in self.blocks]
        stems = [f"{self.key}-{slug}{slugs[:at].count(slug) or ''}" for at, slug in enumerate(slugs)]
        return list(zip(stems, self.blocks, strict=True))


def write(
    folders: Sequence[Path],
    out: Path,
    *,
    metric: str | None = None,
    reference: str | None = None,
    published: Path | None = None,
) -> list[str]:
    """Write the page to `out`, and its tables and figures to `files_folder(out)`. Returns its warnings.

    Args:
        folders: Result folders, or folders above them.
        out: The HTML file. An earlier report there is replaced, and anything else is refused.
        metric: The metric of the overviews, t-tests, diagram and sweeps. By default each study's first column.
        reference: The method that the others are tested against. By default each study's first.
        published: A CSV file for `read_published`. A data set's figures go to the cases whose names start with it.
    """
    if metric is not None and metric not in HEADINGS:
        raise unknown_name("metric", metric, HEADINGS)
    _refuse_others(out)
    sections, unfinished = collect(folders)
    left_out = [f"{source} is unfinished, and was left out." for source in unfinished]
    cases = [case for section in sections for case in section]
    names = dict.fromkeys(row.name for case in cases for row in case.contenders)
    if reference is not None and reference not in names:
        raise unknown_name("method", reference, names)
    if published:
        _add_published(cases, published)
    studies = [_study(number, section, metric, reference) for number, section in enumerate(sections, start=1)]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["base64"] = lambda image: base64.b64encode(image).decode()
    page = templates.get_template("page.html").render(studies=studies, notes=left_out, version=mvml_jax.__version__)
    _write_files(files_folder(out), studies)
    with outputs.replacing(out) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return left_out + [f"{c.name}: {note}" for c in cases for note in c.notes if note not in c.study.notes]


def files_folder(out: Path) -> Path:
    """Where a page's tables and figures go."""
    return paths.beside(out.with_name(out.stem), "_files")


def _add_published(cases: Sequence[Case], path: Path) -> None:
    table = read_published(path, f"Published figures from {path.name}; their splits and features may differ from ours.")
    matches = [(case, name) for case in cases for name in table if case.name.lower().startswith(name.lower())]
    if not matches:
        raise InputError(f"No data_set in {path} is the start of a case's name, such as {cases[0].name!r}. Rename it.")
    for case, name in sorted(matches, key=lambda match: len(match[1])):
        case.study = dataclasses.replace(case.study, **table[name])


def _study(number: int, every: Sequence[Case], metric: str | None, asked: str | None) -> Part:
    about, cases = every[0].study, [case for case in every if case.runs]
    title = about.title or "Results"
    key = f"{number}-{_slug(title)}"
    blocks: list[Block] = list(trends.measurements(every))
    parts = []
    if cases:
        metric = metric or scores.shown_metrics(cases[0])[0]
        reference = comparisons.reference_of(cases, asked)
        tests = [*comparisons.win_tie_loss(cases, reference), *comparisons.friedman(cases, metric)]
        # Tests across cases lead the study. With one case, its scores come first.
        if len(cases) > 1:
            blocks += [scores.overview(cases, metric), *trends.protocol_sweeps(cases, metric), *tests]
            tests = []
        for at, case in enumerate(cases, start=1):
            own = list(_case(case, metric, reference, asked, tests))
            parts.append(Part(f"{number}-{at}-{_slug(case.name)}", case.name, _summary(case), own))
    return Part(key, title, about.claim and f"The claim under test: {about.claim}", blocks, parts)


def _case(case: Case, metric: str, reference: str, asked: str | None, tests: Sequence[Block]) -> Iterator[Block]:
    yield from case.notes
    failures = (f"{run.method} failed on split {run.split}: {run.failure}" for run in case.runs.values() if run.failure)
    yield from dict.fromkeys(failures)
    yield from scores.of_case(case)
    yield from scores.beside_published(case)
    yield from comparisons.t_tests(case, reference, metric)
    yield from tests
    yield from curves.of_methods(case)
    yield from trends.sweeps(case, metric)
    yield from trends.learning_curves(case)
    yield from breakdown.details(case, asked)
    yield _provenance(case)


def _summary(case: Case) -> str:
    data, header = case.header["data"], case.header
    shape = f"{data['rows']:,} rows, {len(data['view_names'])} view(s), {len(data['label_names']):,} labels"
    return f"{shape}. {header['config']['protocol']}. Run on {header['device']}."


def _provenance(case: Case) -> ReportTable:
    firsts = [rows[0] for rows in case.settings.values()]
    settings = [", ".join(f"{name}={value}" for name, value in row.runs[0].settings.items()) for row in firsts]
    notes = [" ".join(row.runs[0].notes) for row in firsts]
    versions = ", ".join(f"{name} {version}" for name, version in case.header["versions"].items())
    columns = [("method", [row.name for row in firsts]), ("settings", settings), ("notes of its first run", notes)]
    return ReportTable(
        "Settings and versions", columns, f"Data hash {case.header['data']['hash'][:16]}; {versions}.", True
    )


def _slug(text: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", text.lower()))[:48]


def _refuse_others(out: Path) -> None:
    if out.is_dir() or (out.exists() and _SIGNATURE not in out.read_bytes()[:500]):
        raise InputError(f"{out} exists and is not a report. Name another file.")
    folder = files_folder(out)
    if folder.exists() and not (folder / _LISTING).exists():
        raise InputError(f"{folder} exists and does not belong to a report. Name another file.")


def _write_files(folder: Path, studies: Sequence[Part]) -> None:
    """Replace the files that the last report wrote there, and leave any others."""
    folder.mkdir(parents=True, exist_ok=True)
    (listing := folder / _LISTING).touch()
    earlier = set(listing.read_text().split())
    for path in folder.iterdir():
        if path.stem in earlier and path.suffix in (".tex", ".md", ".csv", ".png", ".pdf"):
            path.unlink()
    parts = (part for study in studies for part in (study, *study.parts))
    blocks = {stem: block for part in parts for stem, block in part.stems() if not isinstance(block, str)}
    listing.write_text("\n".join(blocks))
    for stem, block in blocks.items():
        block.save(folder / stem)

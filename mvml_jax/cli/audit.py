"""Rank the labels most likely to be wrong, or choose a batch of them to review.

It lists positives that may be false, zeros that may be true, and unknown labels that are likely to be true. Each is
judged by a model that did not learn from it, and by the verdicts of earlier batches.
"""

import argparse
import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvml_jax import paths
from mvml_jax.cli import data_flags, fit_flags
from mvml_jax.errors import InputError

if TYPE_CHECKING:
    from mvml_jax.estimator.fitting import Training

_SHOWN = 5
_OUT_OF_FOLD_FITS = 5
_PAGE_ENTRIES = 50
_WIDEST_PRINTED = 60


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="where to write, in the format of its suffix; .html is a page to review a batch on (default: show)",
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--top", type=int, metavar="N", help="keep only the first N of each kind")
    size.add_argument("--batch", type=int, metavar="N", help="one list of the N entries most worth a verdict")
    parser.add_argument("--show", metavar="COLUMNS", help="the columns that a batch shows (default: texts and images)")
    parser.add_argument("--model", help="a model that was fitted on this data, so that none is fitted now")
    fit_flags.add_flags(parser)


def run(flags: argparse.Namespace) -> None:
    for flag in ("top", "batch"):
        if (value := getattr(flags, flag)) is not None and value < 1:
            raise InputError(f"--{flag} is {value}; give 1 or more.")
    destination = flags.out and data_flags.output_file(flags, flags.out)
    is_page = bool(destination) and destination.suffix.lower() in (".html", ".htm")
    size = flags.batch or (flags.top or _PAGE_ENTRIES if is_page else None)
    if flags.show and not size:
        raise InputError("--show is for a batch. Give --batch=50 too.")

    from mvml_jax import outputs
    from mvml_jax.data.readers.options import Options
    from mvml_jax.estimator.review import source

    if not is_page:
        outputs.check_format(flags.out)
        _spare_verdicts(destination)
    options = Options.of(data_flags.options(flags))
    shown = source.ShownColumns.of(flags.data, options, flags.show) if flags.show else None
    with _training(flags, destination) as training:
        if size:
            _batch(training, size, shown and shown.cells(training.data), destination, is_page)
        else:
            _suspects(training, flags.top, destination)


@contextlib.contextmanager
def _training(flags: argparse.Namespace, destination: Path | None) -> Iterator["Training"]:
    """The fit or the saved model, with its held-out scores at hand."""
    from mvml_jax.estimator import provenance, storage

    if not flags.model:
        with fit_flags.trained(flags, destination) as training:
            assert training.fitted.run.job
            progress = training.fitted.run.job.progress
            progress.begin(_OUT_OF_FOLD_FITS if training.fitted.held_out is None else 0)
            training = training.with_data(training.data)
            progress.close()
            yield training
        return
    saved, training = fit_flags.resumed(flags)
    if "held_out" not in saved.training:
        print(
            "note: This model has no held-out scores yet. They take five fits, and are then kept in it.",
            file=sys.stderr,
        )
        in_order = provenance.recalled(saved, training.data)
        saved = dataclasses.replace(saved, training={**saved.training, "held_out": in_order.held_out})
        with contextlib.suppress(InputError, OSError):  # The model may be read-only.
            storage.save(saved, flags.model)
        training = provenance.resumed(saved, training.data)
    yield training


def _spare_verdicts(destination: Path | None) -> None:
    """Refuse to write over a batch that someone has filled in."""
    from mvml_jax.data.readers import verdicts

    filled = False
    if destination and destination.is_file() and not paths.is_stream(destination):
        with contextlib.suppress(InputError):
            filled = any(verdicts.column(verdicts.open_batches(destination)[0], "verdict"))
    if filled:
        raise InputError(f"{destination} holds verdicts. Give it as --reviewed, and name another file to write.")


def _batch(training: "Training", size: int, shown: Any, destination: Path | None, is_page: bool) -> None:
    from mvml_jax import outputs
    from mvml_jax.estimator.review import page
    from mvml_jax.estimator.review.batch import Batch

    batch = Batch.of(training, size, shown)
    if not destination:
        _print({name: values for name, values in batch.columns().items() if name not in ("verdict", "key")})
    elif is_page:
        with outputs.replacing(destination) as scratch:
            scratch.write_text(page.render(batch, f"{destination.stem}.verdicts.csv"), "utf-8")
    else:
        outputs.write_table(destination, list(batch.columns().items()))
    print(batch.summary(), file=sys.stderr if destination and paths.is_stream(destination) else sys.stdout)
    if destination:
        print(f"Wrote {len(batch.rows):,} entries to {destination}.", file=sys.stderr)
    if not batch.shown:
        print("note: The batch shows no content of its rows. Name some columns with --show.", file=sys.stderr)


def _suspects(training: "Training", top: int | None, destination: Path | None) -> None:
    from mvml_jax import outputs
    from mvml_jax.estimator import audit

    table = audit.suspects(training.data, training.confidence, top if destination else top or _SHOWN)
    shown = table["rank"] <= _SHOWN if destination else slice(None)
    if destination:
        outputs.write_table(destination, list(table.items()))
    _print({name: values[shown] for name, values in table.items() if name != "rank"})
    if destination:
        print(f"Wrote {len(table['rank']):,} entries to {destination}.", file=sys.stderr)


def _print(table: Mapping[str, Any]) -> None:
    from tabulate import tabulate

    def short(value: Any) -> str:
        text = f"{value:.3f}" if isinstance(value, float) else "".join(filter(str.isprintable, str(value)))
        return text if len(text) <= _WIDEST_PRINTED else text[: _WIDEST_PRINTED - 3] + "..."

    print(tabulate({name: [*map(short, own.tolist())] for name, own in table.items()}, "keys", disable_numparse=True))

"""Turn result folders into one HTML page, with tables as LaTeX, Markdown and CSV, and figures as PDF and PNG.

Folders on the same splits, such as the shards of a study, become one table. Other splits are never paired with them.
"""

import argparse
import sys

from mvml_jax import paths


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="result folders, or folders above them")
    parser.add_argument("--out", default="report.html", metavar="FILE", help="default: report.html")
    parser.add_argument("--metric", help="the metric of the tests and figures (default: the one that selected)")
    parser.add_argument("--reference", metavar="METHOD", help="the one tested against the others (default: the first)")
    parser.add_argument("--published", metavar="FILE.csv", help="published figures to show beside ours")


def run(flags: argparse.Namespace) -> None:
    from mvml_jax.report import page

    out, published = paths.output_file(flags.out, [flags.published]), flags.published and paths.local(flags.published)
    folders = [paths.local(folder) for folder in flags.folders]
    for note in page.write(folders, out, metric=flags.metric, reference=flags.reference, published=published):
        print(f"note: {note}", file=sys.stderr)
    print(
        f"Wrote {flags.out}, and its tables and figures to {page.files_folder(paths.local(flags.out))}.",
        file=sys.stderr,
    )

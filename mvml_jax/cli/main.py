"""The entry point. Each command is a module with `add_flags(parser)` and `run(flags)`.

Command modules import the library inside `run`, so help and flag errors come without loading JAX.
"""

import argparse
import gc
import importlib
import os
import select
import sys
from collections.abc import Callable, Sequence

from absl import flags
from absl.flags import argparse_flags

import mvml_jax
from mvml_jax.errors import InputError, Interrupted

COMMANDS = ("evaluate", "fit", "predict", "explain", "audit", "correct", "describe", "split", "score", "report")
BAD_INPUT = 2
UNFINISHED = 75  # EX_TEMPFAIL: the job stopped early, and the same command continues it.


def new_parser(description: str | None, prog: str | None = None) -> argparse.ArgumentParser:
    """A parser that reads absl's flag files, for `mvml` and the experiment scripts."""
    return argparse_flags.ArgumentParser(
        prog=prog, description=description, inherited_absl_flags=flags.FlagValues(), allow_abbrev=False
    )


def guarded(job: Callable[[], int | None]) -> int:
    """Run a job and return its exit status, turning the errors that a user can mend into one line."""
    try:
        status = job() or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        return _reader_left()
    except (InputError, OSError, flags.Error) as error:
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        return BAD_INPUT
    except (Interrupted, KeyboardInterrupt):
        print("Stopped before the end. With the same --out, the same command continues.", file=sys.stderr)
        return UNFINISHED


def _reader_left() -> int:
    """A reader of results, such as `head`, has what it wants. If the messages' reader left, work may be undone."""
    messages = select.poll()
    messages.register(2, select.POLLERR)
    status = UNFINISHED if messages.poll(0) else 0
    for stream in (1, 2):  # Python flushes again as it exits, which must not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    return status


def _one_word_each(words: Sequence[str]) -> list[str]:
    """Flags as a flag file holds them: `--name value` becomes `--name=value`."""
    joined: list[str] = []
    for word in words:
        joined.append(word if word.startswith("--") or not joined else f"{joined.pop()}={word}")
    return joined


def main(argv: Sequence[str]) -> int:
    """Run the command that `argv` names, and return its exit status."""
    parser = new_parser((mvml_jax.__doc__ or "").splitlines()[0], "mvml")
    parser.add_argument("--version", action="version", version=mvml_jax.__version__)
    commands = parser.add_subparsers(dest="command", required=True, parser_class=argparse.ArgumentParser)
    for name in COMMANDS:
        module = importlib.import_module(f"mvml_jax.cli.{name}")
        summary = (module.__doc__ or "").splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_flags(command)
        command.set_defaults(run=module.run)

    def job() -> int | None:
        parsed = parser.parse_args(argv)
        parsed.given = _one_word_each(flags.FlagValues().read_flags_from_files(list(argv))[1:])
        parsed.flagfiles = [word.partition("=")[2] for word in _one_word_each(argv) if word.startswith("--flagfile=")]
        return parsed.run(parsed)

    return guarded(job)


def run() -> None:
    """The console script."""
    # Full collections walk every object that the imports made, as they load and at exit: a quarter of a short command.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)

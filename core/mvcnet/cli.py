"""The `mvcnet` command. The other packages add their subcommands through entry points."""

import atexit
import gc
import io
import os
import re
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Protocol

from mvcnet import __version__
from mvcnet.errors import MvcnetError, missing_extra
from mvcnet.printing import printable

_NEGATIVE = re.compile(r"-\.?\d")
_STATUS_OF_SIGPIPE = 141


class Commands(Protocol):
    """What `ArgumentParser.add_subparsers` returns."""

    @property
    def choices(self) -> Mapping[str, ArgumentParser]:
        """The commands so far, by name."""

    def add_parser(self, name: str, *, help: str, description: str) -> ArgumentParser:
        """Add a command."""


def add_command(
    commands: Commands,
    name: str,
    run: Callable[[Namespace], int | None],
    summary: str,
    extra: str = "cpu",
) -> ArgumentParser:
    """Add a command, and return the parser for its arguments.

    `extra` is what to install if the command meets a missing module.
    """
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run, extra=extra)
    return parser


def command_group(commands: Commands, name: str, summary: str) -> Commands:
    """Find or add the subcommands of `name`, to which more than one package may add."""
    if name not in commands.choices:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(group=parser.add_subparsers(required=True, metavar="COMMAND"))
    group: Commands = commands.choices[name].get_default("group")
    return group


def add_overwrite_argument(parser: ArgumentParser) -> None:
    """Add --overwrite, which a command passes to its `mvcnet.saving.Output`."""
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an output that this command did not write"
    )


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let `kill` or a closed terminal remove temporary files, as Ctrl-C does."""

    def unwind(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    in_main_thread = threading.current_thread() is threading.main_thread()
    handled = [n for n in endings if in_main_thread and signal.getsignal(n) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def _join_negatives(arguments: Sequence[str]) -> list[str]:
    """argparse takes the centre -47.2,-29.9,-169.3 for an option, unless = joins it to its flag."""
    joined: list[str] = []
    for argument in arguments:
        follows_flag = joined and re.fullmatch(r"--[\w-]+", joined[-1]) and "--" not in joined
        if follows_flag and _NEGATIVE.match(argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _skip_last_collections() -> None:
    """Save the quarter of a short command that Python spends collecting its modules at the end."""
    if "torch" not in sys.modules:  # its extensions would print all that is left, as leaks
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. A refusal is printed as one line."""
    atexit.register(_skip_last_collections)
    parser = ArgumentParser(prog="mvcnet", description="CT lesion diagnosis, for research.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for entry in entry_points(group="mvcnet.commands"):
        entry.load()(commands)
    args = parser.parse_args(_join_negatives(sys.argv[1:] if arguments is None else arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with _unwinding_on_signals():
                status = args.run(args) or 0
            print(end="", flush=True)  # so that a failure to write is handled below
            return status
        except ModuleNotFoundError as error:
            raise missing_extra(error, args.extra) from error
    except MvcnetError as error:
        print(f"mvcnet: {printable(error.detail)} [{error.code}]", file=sys.stderr)
    except BrokenPipeError:  # a reader such as `head` has all that it wants
        # Python flushes once more as it ends, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _STATUS_OF_SIGPIPE
    except OSError as error:
        print(f"mvcnet: {printable(str(error))}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1

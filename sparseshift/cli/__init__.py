"""The command line: files, flags, progress and exit codes.

A subcommand is one module with ``add_parser(subparsers)``, which returns its parser (or a list of several), and
``run(args)``, which returns an exit code or None. It imports numerics inside ``run`` only, so that ``--help`` answers
at once.
"""

import argparse
import atexit
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from importlib import import_module

import sparseshift
from sparseshift.cli.arguments import Exit, check_files, say

COMMANDS = ("values", "policy", "questions", "count", "solve", "covariance", "check_wishart", "reproduce", "warm_up")

EPILOG = """\
examples:
  sparseshift values log.csv --gamma 0.95 -o values.csv
  sparseshift count logs/*.parquet -o counts.npz
  sparseshift values --help

exit codes:
  0 done, 1 the machine failed (disk, memory, a worker), 2 bad input, 3 no convergence, 4 a check found problems
"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sparseshift",
        description="Solve sparse linear systems whose matrix is only known from noisy data.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"sparseshift {sparseshift.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        command = import_module(f"{__name__}.{name}")
        added = command.add_parser(subparsers)
        for subparser in added if isinstance(added, list) else [added]:
            subparser.formatter_class = argparse.RawDescriptionHelpFormatter
            subparser.allow_abbrev = False  # a later flag must not change what a saved script means
            subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code. Without `argv`, the process is taken to be ours."""
    if argv is None:  # searching the imported modules for garbage, again and again, is a third of a short run
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    parser = build_parser()
    args = parser.parse_args(argv)
    if "run" not in args:
        parser.print_help(sys.stderr)
        return Exit.BAD_INPUT
    signals: list[int] = []
    try:
        if not getattr(args, "split", False):  # ranks check their files together
            check_files(args)
        with _as_a_program(args, signals):
            return int(args.run(args) or Exit.DONE)
    except KeyboardInterrupt:
        if signal.SIGTERM not in signals:  # a scheduler that ends the job needs no telling
            say("sparseshift: interrupted")
        return 128 + (signals or [signal.SIGINT])[0]
    except BrokenPipeError:  # the reader, such as `head`, has what it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.DONE
    except Exception as error:
        code = _exit_code(error)
        if code is None:
            raise
        say(f"sparseshift: error: {_describe(error)}")
        return code


@contextmanager
def _as_a_program(args: argparse.Namespace, signals: list[int]) -> Iterator[None]:
    """Apply the common flags, print warnings as plain lines, and treat SIGTERM like Ctrl-C, noting it in `signals`."""
    from sparseshift.errors import speaking_in_flags
    from sparseshift.runtime.progress import showing_progress
    from sparseshift.runtime.stopping import stop_native_work
    from sparseshift.runtime.threads import using_workers

    def stop(number: int, _: object) -> None:  # so that half-written files are removed
        signals.append(number)
        stop_native_work()
        raise KeyboardInterrupt

    handled = [signal.SIGTERM, *[signal.SIGINT] * (signal.getsignal(signal.SIGINT) is signal.default_int_handler)]
    in_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, stop) for number in handled} if in_main_thread else {}
    try:
        with (
            warnings.catch_warnings(),
            speaking_in_flags(),
            using_workers(getattr(args, "workers", None)),
            showing_progress(not getattr(args, "quiet", False)),
        ):
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_: say(f"warning: {message}")
            yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _exit_code(error: Exception) -> Exit | None:
    """None for a fault of our own, which keeps its traceback."""
    from sparseshift.errors import ConvergenceError

    if isinstance(error, ConvergenceError):
        return Exit.NO_CONVERGENCE
    if isinstance(error, ValueError | TypeError | FileNotFoundError | IsADirectoryError | ModuleNotFoundError):
        return Exit.BAD_INPUT
    return Exit.MACHINE_FAILED if isinstance(error, OSError | MemoryError | BrokenExecutor) else None


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)

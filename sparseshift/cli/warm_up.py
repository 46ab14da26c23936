"""``sparseshift warm-up``: compile every kernel now, so that later jobs find them in the cache."""

import argparse
import os
from typing import Any

from sparseshift.cli.arguments import add_command, add_run_flags, say

EPILOG = """\
Run it once after installing or upgrading, on each kind of processor that jobs will use.

examples:
  sparseshift warm-up
  NUMBA_CACHE_DIR=/scratch/kernels sparseshift warm-up
"""


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser = add_command(subparsers, "warm-up", "", "compile every kernel now, so that no later job has to", EPILOG)
    add_run_flags(parser, seed=False)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift.cli.rehearsal import rehearse
    from sparseshift.runtime.jit import kernels

    rehearse()
    used = [kernel.stats for kernel in kernels() if kernel.signatures]
    folders = [stats.cache_path for stats in used if stats.cache_path]
    if len(folders) < len(used):
        raise OSError(
            f"{len(used) - len(folders)} of {len(used)} kernels could not be saved; "
            "set NUMBA_CACHE_DIR to a folder that can be written and has room"
        )
    if used and not args.quiet:
        compiled = sum(bool(stats.cache_misses) for stats in used)
        say(f"compiled {compiled} kernels and found {len(used) - compiled}, under {os.path.commonpath(folders)}")

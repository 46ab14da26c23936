"""Digests of all that decides a kernel's machine code, the same in every process."""

import ast
import hashlib
import inspect
import sys
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def identity(value: Any) -> object:
    """Tells apart functions of one name: by where they are written, and by the values that they close over."""
    value = inspect.unwrap(value)
    if isinstance(value, tuple):
        return [identity(part) for part in value]
    if isinstance(value, np.ndarray):  # its repr rounds and abridges
        return value.dtype.str, value.shape, digest(value.tobytes())
    if not inspect.isfunction(value):
        return value
    code = value.__code__
    captured = tuple(cell.cell_contents for cell in value.__closure__ or ())
    place = list(code.co_positions()) if code.co_name == "<lambda>" else None
    return value.__module__, code.co_qualname, place, identity(captured), identity(value.__defaults__)


def source_stamp(module: str) -> str:
    """A digest of the compiler, of a module and of all that the module imports from its own package.

    Helpers and constants are compiled into a kernel, so a change in any of these files makes it stale.
    """
    digests: dict[str, str] = {}
    pending = [module, f"{__package__}.jit"]
    while pending:
        name = pending.pop()
        if name not in digests:
            digests[name], imported = _read_module(name)
            pending += imported
    return digest(numba.__version__, llvmlite.__version__, sorted(digests.values()))


@cache
def _read_module(name: str) -> tuple[str, list[str]]:
    module: Any = sys.modules.get(name)
    source = Path(getattr(module, "__file__", None) or "").read_bytes()
    imported = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            imported += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            base = resolve_name("." * statement.level + (statement.module or ""), module.__package__)
            submodules = [f"{base}.{alias.name}" for alias in statement.names]
            imported += [submodule if submodule in sys.modules else base for submodule in submodules]
    package = name.partition(".")[0]
    ours = [other for other in imported if other.partition(".")[0] == package and other in sys.modules]
    return hashlib.sha256(source).hexdigest(), ours

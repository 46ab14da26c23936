"""Compiled kernels on disk, safe to share between jobs that start together.

Numba's own cache keeps one index for all signatures of a function and numbers their data files. Two jobs that save
different signatures at once take the same number, and a later job then runs code compiled for other types. It also
watches only the file that defines a kernel, raises when the disk is full, and ignores a folder that it cannot write.
Here an entry is one self-describing file, put in place by a rename, and any trouble with it only costs a compilation.
"""

import ast
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

_settings: Any = numba.config


class CompileCache:
    """What a Numba dispatcher asks of its cache."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._source = Path(function.__code__.co_filename)
        # Taken now: the files may be replaced between this import and the first call.
        self._stamp = _digest(numba.__version__, llvmlite.__version__, _sources(function.__module__)).encode()

    @property
    def cache_path(self) -> str:
        return str(self._folders()[0])

    def load_overload(self, signature: object, context: Any) -> CompileResult | None:
        context.refresh()
        name = self._file_name(signature, context.codegen())
        for folder in self._folders():
            with suppress(OSError):
                checksum, _, payload = (folder / name).read_bytes().partition(b"\n")
                if checksum == self._checksum(payload):
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: object, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses of this process
            return
        name = self._file_name(signature, compiled.codegen)
        payload = dumps(compiled._reduce())
        for folder in self._folders():
            draft = folder / f"{name}.{os.urandom(8).hex()}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._checksum(payload) + b"\n" + payload)
                draft.replace(folder / name)
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()

    def flush(self) -> None:
        """Nothing to forget: a stale entry fails its checksum and is overwritten."""

    def _checksum(self, payload: bytes) -> bytes:
        """Fails for a damaged file and for one compiled from other sources alike."""
        return hashlib.sha256(self._stamp + payload).hexdigest().encode()

    def _file_name(self, signature: object, codegen: Any) -> str:
        # The processor is part of the name, since the nodes that share a file system may differ.
        target = codegen.magic_tuple(), sys.implementation.cache_tag, _settings.BOUNDSCHECK
        variant = _digest(_identity(self._function), signature, target)
        return f"{self._source.stem}.{self._function.__name__}.{variant}.nbc"

    def _folders(self) -> list[Path]:
        """Where Numba would look: ``NUMBA_CACHE_DIR``, or else beside the source and in the user's cache."""
        private = f"{self._source.parent.name}-{_digest(self._source.parent)}"
        if _settings.CACHE_DIR:
            return [Path(_settings.CACHE_DIR, private)]
        return [self._source.parent / "__pycache__", Path(AppDirs("numba", False).user_cache_dir, private)]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _identity(value: Any) -> object:
    """Tells apart the kernels that one factory makes, by the values that they close over."""
    value = inspect.unwrap(value)
    if not inspect.isfunction(value):
        return value
    return value.__qualname__, [_identity(cell.cell_contents) for cell in value.__closure__ or ()]


def _sources(module: str) -> list[str]:
    """Digests of a module and of all that it imports from its package: their helpers and constants are compiled in."""
    digests: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in digests:
            digests[name], imported = _read_module(name)
            pending += imported
    return sorted(digests.values())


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

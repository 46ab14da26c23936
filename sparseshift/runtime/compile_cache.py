"""Compiled kernels on disk, safe to share between jobs that start together.

Numba's own cache keeps one index for all signatures of a function and numbers their data files. Two jobs that save
different signatures at once take the same number, and a later job then runs code compiled for other types. It also
raises when the disk is full, and ignores a folder that it cannot write. Here an entry is one self-describing file, put
in place by a rename, and any trouble with it only costs a compilation.
"""

import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler import CompileResult
from numba.core.cpu import CPUContext
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

from sparseshift.runtime.fingerprints import digest

_settings: Any = numba.config

_CACHE_METHODS = {"cache_path", "load_overload", "save_overload", "flush", "enable", "disable"}


@cache
def hooks_are_known(numba_cache: Any) -> bool:
    """Whether Numba's private interface, of which `numba_cache` is its own class, is the one written for here."""

    def parameters(owner: type, name: str) -> list[str] | None:
        return list(inspect.signature(getattr(owner, name)).parameters) if hasattr(owner, name) else None

    return (
        {name for name in dir(numba_cache) if not name.startswith("_")} == _CACHE_METHODS
        and len(parameters(numba_cache, "load_overload") or ()) == 3
        and len(parameters(numba_cache, "save_overload") or ()) == 3
        and (parameters(CompileResult, "_rebuild") or [])[:2] == ["target_context", "libdata"]
        and parameters(CompileResult, "_reduce") == ["self"]
        and parameters(JITCPUCodegen, "magic_tuple") == ["self"]
        and parameters(CPUContext, "refresh") == parameters(CPUContext, "codegen") == ["self"]
        and hasattr(JITCodeLibrary, "has_dynamic_globals")
    )


class CompileCache:
    """What a Numba dispatcher asks of its cache. `name` tells the kernel from others, and `stamp` from its past."""

    def __init__(self, function: Callable[..., Any], name: str, stamp: str) -> None:
        self._source = Path(function.__code__.co_filename)
        self._prefix = f"{self._source.stem}.{function.__name__.strip('<>')}"
        self._name, self._stamp = name, stamp.encode()
        self.cache_path: str | None = None  # where the latest entry is; None if it could not be saved

    def load_overload(self, signature: object, context: Any) -> CompileResult | None:
        context.refresh()
        name = self._file_name(signature, context.codegen())
        for folder in self._folders():
            with suppress(OSError):
                checksum, _, payload = (folder / name).read_bytes().partition(b"\n")
                if checksum == self._checksum(payload):
                    self.cache_path = str(folder)
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: object, compiled: Any) -> None:
        self.cache_path = None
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
                self.cache_path = str(folder)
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
        variant = digest(self._name, signature, target)
        return f"{self._prefix}.{variant}.nbc"

    def _folders(self) -> list[Path]:
        """Where Numba would look: ``NUMBA_CACHE_DIR``, or else beside the source and in the user's cache."""
        private = f"{self._source.parent.name}-{digest(self._source.parent)}"
        if _settings.CACHE_DIR:
            return [Path(_settings.CACHE_DIR, private)]
        return [self._source.parent / "__pycache__", Path(AppDirs("numba", False).user_cache_dir, private)]

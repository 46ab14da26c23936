"""The one way in which the package compiles a loop."""

import os
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, TypeVar, cast
from weakref import WeakSet

import numba

from sparseshift.runtime.fingerprints import digest, identity, source_stamp

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}

_kernels: WeakSet[Any] = WeakSet()


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk where a cache folder is writable.

    Kernels run under ordinary threads. Numba's own threading layers are either not fork-safe or not thread-safe.
    """
    compiled = _dispatcher(function)
    _kernels.add(compiled)
    return cast(Function, compiled)


def kernels() -> list[Any]:
    """Numba's dispatchers for the kernels of every module imported so far."""
    return [each for each in _kernels if hasattr(each, "stats")]  # NUMBA_DISABLE_JIT leaves plain functions


def _dispatcher(function: Callable[..., Any]) -> Any:
    try:
        stamp = source_stamp(function.__module__)
    except OSError:  # with no source file to watch, a cached kernel could be stale
        return numba.njit(function, **_OPTIONS)
    name = digest(identity(function))
    # Numba tells functions of one name apart by a counter that restarts in each process. A kernel from the cache and
    # a different one compiled now could then share a symbol, and a caller would be linked to the wrong code.
    unique = _renamed(function, f"{function.__qualname__}_{digest(name, stamp)}")
    with suppress(ImportError, AttributeError):  # our cache stands on Numba's private hooks
        from sparseshift.runtime.compile_cache import CompileCache, hooks_are_known

        compiled: Any = numba.njit(unique, **_OPTIONS)
        if hooks_are_known(compiled._cache.__class__):
            compiled._cache = CompileCache(function, name, stamp)
            return compiled
    try:
        return numba.njit(unique, cache=True, **_OPTIONS)
    except RuntimeError:  # Numba found no folder to write to
        return numba.njit(unique, **_OPTIONS)


def _renamed(function: Any, qualified_name: str) -> Callable[..., Any]:
    """A copy, since the original may also be called as plain Python."""
    copy = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__qualname__, copy.__kwdefaults__ = qualified_name, function.__kwdefaults__
    return copy


# A child that is forked while another thread compiles would inherit the compiler's lock, held for ever.
with suppress(ImportError, AttributeError):
    from numba.core.compiler_lock import global_compiler_lock as _lock

    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

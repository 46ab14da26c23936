"""The one way in which the package compiles a loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

from sparseshift.runtime.compile_cache import CompileCache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk where a cache folder is writable.

    Kernels run under ordinary threads. Numba's own threading layers are either not fork-safe or not thread-safe.
    """
    # Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
    with suppress(OSError):  # with no source file to watch, a cached kernel could be stale
        compiled._cache = CompileCache(function)
    return cast(Function, compiled)

"""Holding BLAS to one thread while a call runs, since the call has threads of its own.

Most builds of OpenBLAS have one limit for the whole process, which the last call to end restores. MKL, and OpenBLAS on
OpenMP, have a limit for each thread, which that thread restores.
"""

import os
import threading
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

Limits = list[tuple[LibController, int]]

_lock = threading.RLock()
_threads_in_calls: set[int] = set()
_shared_limits: dict[LibController, int] = {}


def hold() -> Limits | None:
    """Hold BLAS to one thread, and return what `release` needs: None if this thread is holding it already."""
    thread = threading.get_ident()
    if thread in _threads_in_calls:
        return None
    libraries = _libraries()
    with _lock:
        found = [(library, limit) for library in libraries if (limit := library.get_num_threads()) not in (1, None)]
        _threads_in_calls.add(thread)
        if not found:
            return []
        _set([(library, 1) for library, _ in found])
        found = [pair for pair in found if pair[0].get_num_threads() == 1]  # another thread may be in control
        _shared_limits.update(pair for pair in found if not _is_per_thread(pair[0]))
        return [pair for pair in found if _is_per_thread(pair[0])]


def release(own_limits: Limits | None) -> None:
    if own_limits is None:
        return
    with _lock:
        _threads_in_calls.discard(threading.get_ident())
        if not _threads_in_calls:
            own_limits += _shared_limits.items()
            _shared_limits.clear()
        if own_limits:  # a limit other than 1 is one that the user has set since
            _set([(library, limit) for library, limit in own_limits if library.get_num_threads() == 1])


def hold_in_this_thread() -> None:
    """For the package's own threads, which work only while some call holds the shared limits."""
    for library in filter(_is_per_thread, _libraries()):
        library.set_num_threads(1)


def _set(limits: Limits) -> None:
    # From threadpoolctl 3.8 on, a thread that sets OpenBLAS's limit shuts all others out until its outermost `with`
    # block ends. An empty block lets them in again, unless the user's own block is open around the call.
    with _empty_block():
        for library, limit in limits:
            library.set_num_threads(limit)


def _is_per_thread(library: LibController) -> bool:
    layer = getattr(library, "threading_layer", None)
    return library.internal_api == "mkl" or (library.internal_api, layer) == ("openblas", "openmp")


@cache
def _libraries() -> list[LibController]:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _empty_block() -> AbstractContextManager[object]:
    return ThreadpoolController().select(user_api=[]).limit()


def _forget_other_threads() -> None:
    _threads_in_calls.intersection_update({threading.get_ident()})
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads)

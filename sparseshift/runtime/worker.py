"""What travels to an executor's worker, and what that process does with it."""

import io
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sparseshift.runtime.progress import silenced
from sparseshift.runtime.threads import using_workers

# Pickled states by their keys. A state comes after those that it refers to.
Parcel = dict[bytes, bytes]

# A worker that misses its release, because the caller was killed, still holds no more states than this.
MOST_STATES_HELD = 4


class Errand:
    """A call whose arguments Dask neither searches for tasks of its own nor takes for a repeat of an earlier call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.__name__ = "sparseshift"
        self._function, self._arguments, self._nonce = function, arguments, os.urandom(16)

    def __call__(self) -> Any:
        return self._function(*self._arguments)


def pack(key: bytes, state: object, earlier: Mapping[bytes, object]) -> Parcel:
    """Pickle `state`. Any of the `earlier` states inside it goes apart, so that a worker can keep the one it has."""
    import cloudpickle  # users' models hold lambdas and closures, which pickle refuses

    keys, parcel, file = {id(other): its_key for its_key, other in earlier.items()}, {}, io.BytesIO()

    class Packer(cloudpickle.Pickler):
        def persistent_id(self, part: object) -> bytes | None:
            its_key = keys.get(id(part))
            if its_key is not None and its_key not in parcel:
                parcel.update(pack(its_key, part, {}))
            return its_key

    Packer(file, protocol=5).dump(state)
    return parcel | {key: file.getvalue()}


class _Process:
    """The states that this process holds: its own crews', and those that it was sent as a worker."""

    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        self.name = os.urandom(8).hex()
        self.lock = threading.Lock()
        self.own: dict[bytes, object] = {}
        self.received: dict[bytes, object] = {}


this_process = _Process()
_ABSENT = object()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=this_process.start_afresh)


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, key: bytes) -> object:
        return this_process.received[key]


def work(key: bytes, parcel: Parcel | None, function: Callable[[Any, Any], Any], task: Any) -> tuple[str, bool, Any]:
    """The worker's name, whether it has the state to run the task on, and the result."""
    state, threads, received = this_process.own.get(key, _ABSENT), 1, this_process.received
    if state is _ABSENT:
        threads = int(os.environ.get("SPARSESHIFT_TASK_THREADS") or 1)
        with this_process.lock:
            for its_key, pickled in (parcel or {}).items():
                if its_key not in received:
                    received[its_key] = _Unpacker(io.BytesIO(pickled)).load()
            state = received.get(key, _ABSENT)
            for oldest in list(received)[:-MOST_STATES_HELD]:
                del received[oldest]
    if state is _ABSENT:
        return this_process.name, False, None
    with using_workers(threads), silenced():  # an MPI rank starts inside the command, whose progress is on
        return this_process.name, True, function(state, task)


def forget(keys: Iterable[bytes]) -> str:
    """Drop these states, and give the worker's name."""
    with this_process.lock:
        held = [this_process.received.pop(key) for key in keys if key in this_process.received]
    time.sleep(0.001 if held else 0.01)  # stay busy, so that the next release goes to another worker
    return this_process.name

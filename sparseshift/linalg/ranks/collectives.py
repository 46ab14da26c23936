"""Collective operations that do not hang when one rank fails.

Before each operation the ranks *meet*: one small reduction tells them whether all have come, and for the same
operation. A rank that fails inside `Ranks.together` goes to the next meeting with its error, and all raise it there.
"""

import os
import pickle
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from sparseshift.linalg.petsc import INSIDE_PETSC, load_petsc
from sparseshift.runtime.threads import current_workers

_LONGEST_WAIT = 60  # seconds that a rank which failed inside PETSc waits for the others to come out of it


class Ranks:
    """The processes of an mpi4py or PETSc communicator. Every method is collective."""

    def __init__(self, comm: Any) -> None:
        comm = comm.tompi4py() if hasattr(comm, "tompi4py") else comm
        self.mpi: Any = sys.modules.get("mpi4py.MPI")  # importing it would start MPI, only to refuse the argument
        if self.mpi is None or not isinstance(comm, self.mpi.Intracomm) or not comm:
            raise TypeError(f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD; got {comm!r}")
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        self.petsc = load_petsc(comm)

    def __reduce__(self) -> Any:
        raise TypeError("a result that is split over ranks cannot be pickled; keep its arrays, or what .gather() gives")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Raise on every rank what the block raises on any. Of several errors, the lowest rank's is taken."""
        try:
            yield
        except Exception as error:
            if not hasattr(error, "_raised_on_all"):
                self._meet("", failure=error)
            raise
        except BaseException as stop:
            # A signal can come in the middle of an operation. Leaving in the usual way would wait for the others.
            from mpi4py.run import set_abort_status

            if self.size > 1:
                set_abort_status(stop if isinstance(stop, SystemExit | KeyboardInterrupt) else 1)
            raise
        self.meet("the end of a call")
        self.petsc.garbage_cleanup(self.comm)  # PETSc frees dropped objects only when all ranks ask

    def cores(self) -> int:
        """The threads that this rank may use, where ranks on one node were not given cores of their own."""
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        place = self.mpi.Get_processor_name(), min(allowed), len(allowed)
        return max(min(current_workers(), len(allowed) // self.everyones(place).count(place)), 1)

    def meet(self, purpose: str) -> None:
        """Wait for the others, as before any call into PETSc that communicates."""
        self._meet(purpose)

    def reduce(self, partial: Any, how: str) -> Any:
        """The ``"SUM"``, ``"MAX"`` or ``"MIN"`` over the ranks of a number or an array."""
        given = np.asarray(partial)
        # A sum over no rows may come as an integer.
        real = self._meet(f"{how} of shape {given.shape}", flag=given.dtype.kind == "f")
        total = np.array(given, np.float64 if real else np.int64, order="C")
        self.comm.Allreduce(self.mpi.IN_PLACE, total.reshape(-1), getattr(self.mpi, how))
        return (total.astype(bool) if given.dtype == bool and how != "SUM" else total)[()]

    def everyones(self, value: Any) -> list[Any]:
        """Each rank's small value, in the order of the ranks."""
        self.meet("gathering")
        return self.comm.allgather(value)

    def exchange(self, counts: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Send the first ``counts[0]`` rows of each array to rank 0, the next ``counts[1]`` to rank 1, and so on.

        Returns how many rows came from each rank, and the arrays of those rows in the order of their senders.
        """
        self.meet("exchanging")
        arriving = np.empty(self.size, np.int64)
        self.comm.Alltoall(counts := np.array(counts, np.int64), arriving)
        return arriving, [self._send(counts, arriving, array) for array in arrays]

    def deliver(self, destinations: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        """Send each row of the arrays to its rank."""
        order = self._order(destinations)
        return self.exchange(np.bincount(destinations, minlength=self.size), *(array[order] for array in arrays))[1]

    def ask(
        self, destinations: np.ndarray, questions: np.ndarray, answer: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Have each question answered by its rank, which calls `answer` once, on all that it was asked."""
        order = self._order(destinations)
        counts, (asked,) = self.exchange(np.bincount(destinations, minlength=self.size), questions[order])
        _, (replies,) = self.exchange(counts, answer(asked))
        answers = np.empty_like(replies)
        answers[order] = replies
        return answers

    def _order(self, destinations: np.ndarray) -> np.ndarray | slice:
        if (destinations[:-1] <= destinations[1:]).all():
            return slice(None)
        return np.argsort(destinations.astype(np.min_scalar_type(self.size)), kind="stable")  # a radix sort

    def _send(self, counts: np.ndarray, arriving: np.ndarray, array: np.ndarray) -> np.ndarray:
        if array.dtype == object:
            pieces = [pickle.dumps(piece) for piece in np.split(array, np.cumsum(counts[:-1]))]
            lengths, (octets,) = self.exchange(np.array([*map(len, pieces)]), np.frombuffer(b"".join(pieces), np.uint8))
            return np.concatenate([pickle.loads(piece.data) for piece in np.split(octets, np.cumsum(lengths[:-1]))])
        array, received = np.ascontiguousarray(array), np.empty((arriving.sum(), *array.shape[1:]), array.dtype)
        row_bytes = array.itemsize * int(np.prod(array.shape[1:]))
        self.meet(f"sending rows of {row_bytes} bytes")
        self.comm.Alltoallv([array, counts * row_bytes, self.mpi.BYTE], [received, arriving * row_bytes, self.mpi.BYTE])
        return received

    def _meet(self, purpose: str, *, flag: bool = False, failure: Exception | None = None) -> bool:
        """Whether any rank raised the `flag`."""
        code = zlib.crc32(purpose.encode())
        news = np.array([0 if failure is None else self.size - self.rank, code, -code, flag], np.int64)
        request = self.comm.Iallreduce(self.mpi.IN_PLACE, news, self.mpi.MAX)
        if failure and (isinstance(failure, self.petsc.Error) or INSIDE_PETSC in getattr(failure, "__notes__", ())):
            self._abort_unless_met(request, failure)
        request.Wait()
        if news[0]:
            origin = self.size - int(news[0])
            sent = self.comm.bcast(_portable(failure) if self.rank == origin else None, origin)
            error: Any = failure if self.rank == origin else sent
            error.add_note(f"Raised on rank {origin} of {self.size}.")
        elif news[1] != -news[2]:
            steps = ", ".join(dict.fromkeys(self.comm.allgather(purpose)))
            error = RuntimeError(
                f"the ranks are out of step ({steps}): every rank must make the same calls, .stderr and .value_of "
                "included, in the same order and with the same options"
            )
        else:
            return bool(news[3])
        error._raised_on_all = True
        raise error

    def _abort_unless_met(self, request: Any, failure: Exception) -> None:
        """The others may be waiting for this rank inside PETSc, where no meeting can reach them."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while not request.Test():
            if time.monotonic() > deadline:
                traceback.print_exception(failure)
                time.sleep(1)  # the launcher must pass that on before it ends the job
                self.comm.Abort(1)
            time.sleep(0.001)


def _portable(error: Any) -> Exception:
    """The error, or one with its words if it would not reach the other ranks as it is."""
    with suppress(Exception):
        if str(pickle.loads(pickle.dumps(error))) == str(error):
            return error
    return RuntimeError(f"{type(error).__name__}: {error}")

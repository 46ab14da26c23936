"""BLAS's thread limit belongs to the user, before and after a call."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController

from sparseshift.runtime import blas
from sparseshift.runtime.threads import using_workers

BLAS = ThreadpoolController().select(user_api="blas", internal_api="openblas").select(threading_layer="pthreads")


def limits():
    return {library["num_threads"] for library in BLAS.info()}


def in_a_thread(function):
    with ThreadPoolExecutor(1) as other:
        return other.submit(function).result()


@pytest.fixture
def two_threads():
    """BLAS at two threads, set by a thread that has ended and so controls nothing."""
    if not BLAS.lib_controllers:
        pytest.skip("needs a BLAS with one limit for the whole process")
    limiter = in_a_thread(lambda: BLAS.limit(limits=2))
    assert limits() == {2}
    yield
    in_a_thread(limiter.restore_original_limits)


@pytest.mark.usefixtures("two_threads")
def test_after_a_call_another_thread_can_set_its_limit():
    def limited():
        with BLAS.limit(limits=3):
            return limits()

    with using_workers(2):
        assert limits() == {1}
    assert (in_a_thread(limited), limits()) == ({3}, {2})


@pytest.mark.usefixtures("two_threads")
def test_the_last_of_two_overlapping_calls_restores_the_limit():
    first, second = using_workers(1), using_workers(1)
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        between = limits()
        other.submit(second.__exit__, None, None, None).result()
        assert (between, limits()) == ({1}, {2})


@pytest.mark.usefixtures("two_threads")
def test_a_call_leaves_the_users_own_block_in_force():
    with BLAS.limit(limits=3):
        with using_workers(1), using_workers(1):
            assert limits() == {1}
        assert limits() == {3}
    assert limits() == {2}


def test_a_limit_that_each_thread_has_for_itself_is_restored_by_that_thread(monkeypatch):
    class Mkl(threading.local):
        internal_api, limit = "mkl", 4

        def get_num_threads(self):
            return self.limit

        def set_num_threads(self, limit):
            self.limit = limit

    def call():
        with using_workers(1):
            inside = mkl.limit
        return inside, mkl.limit

    mkl = Mkl()
    monkeypatch.setattr(blas, "_libraries", lambda: [mkl])
    with using_workers(1):
        assert (in_a_thread(call), mkl.limit) == ((1, 4), 1)
    assert mkl.limit == 4

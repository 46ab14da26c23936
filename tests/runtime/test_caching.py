import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from sparseshift.runtime.caching import cached_property


@dataclass(frozen=True)
class Lazy:
    compute: object

    @cached_property
    def value(self):
        """What `compute` gives."""
        return self.compute()


def test_a_value_is_computed_once_for_each_instance():
    numbers = iter(range(9))
    first, second = Lazy(numbers.__next__), Lazy(numbers.__next__)
    assert (first.value, second.value, first.value) == (0, 1, 0)
    assert Lazy.value.__doc__ == "What `compute` gives."


def test_instances_do_not_wait_for_each_other():
    both_inside = threading.Barrier(2, timeout=10)
    with ThreadPoolExecutor(2) as threads:
        assert set(threads.map(lambda _: Lazy(both_inside.wait).value, range(2))) == {0, 1}

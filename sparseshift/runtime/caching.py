"""Attributes that are computed on first use."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """``functools.cached_property`` without a lock, as it is from Python 3.12 on.

        Python 3.11 has one lock for all instances of a class. Unrelated calls queue on it, and a process that is forked
        while another thread holds it waits for ever. Without it, two threads may each compute the same value.
        """

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))


__all__ = ["cached_property"]

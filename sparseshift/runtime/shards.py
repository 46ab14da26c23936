"""One part of a job that a job array splits."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

MAX_SHARDS = 1_000_000
_MOST_NAMED = 20


class Shard(NamedTuple):
    """Part `number` of `total`, counted from 0, so that ``--array=0-7`` goes with ``--shard $ID/8``.

    >>> shard = Shard.parse("1/3")
    >>> str(shard), list(range(8))[shard.share]
    ('1/3', [1, 4, 7])
    """

    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        number, _, total = text.partition("/")
        if not (number.isdecimal() and total.isdecimal() and int(number) < int(total) <= MAX_SHARDS):
            raise ValueError(f"a shard is i/n with i from 0 to n - 1 and n at most {MAX_SHARDS:,}; got {text!r}")
        return cls(int(number), int(total))

    @property
    def share(self) -> slice:
        """The items of a sequence that fall to this shard."""
        return slice(self.number, None, self.total)

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def check_complete(shards: Iterable[tuple[Shard, str]]) -> None:
    """Raise unless the shards, each given with the name of its file, make up one job exactly once."""
    found = sorted(shards)
    totals = {shard.total: name for shard, name in found}
    if len(totals) > 1:
        splits = " and ".join(f"{total} ({name})" for total, name in totals.items())
        raise ValueError(f"these shards come from splits into {splits}; merge the shards of one split")
    times = Counter(shard for shard, _ in found)
    missing = [f"{number}/{total}" for total in totals for number in range(total) if (number, total) not in times]
    repeated = [f"{shard} in {name}" for shard, name in found if times[shard] > 1]
    problems = [
        f"{kind} shards: {', '.join(names[:_MOST_NAMED])}"
        + (f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else "")
        for kind, names in (("missing", missing), ("repeated", repeated))
        if names
    ]
    if problems:
        raise ValueError(f"{'; '.join(problems)}. Give each shard exactly once")

from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("count", [1, 2, 3])
def test_on_so_many_ranks(mpiexec, count):
    files = sorted(HERE.glob("on_each_rank_*.py"))
    done = mpiexec(count, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *files, folder=HERE.parents[1])
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed") == count

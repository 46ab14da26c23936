import pytest

from sparseshift.runtime.shards import Shard, check_complete


@pytest.mark.parametrize("text", ["3/3", "-1/3", "1", "a/b", "0/0", "/4", "0/10000000"])
def test_a_malformed_shard_is_refused(text):
    with pytest.raises(ValueError, match="from 0 to n - 1"):
        Shard.parse(text)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("0/4 2/4", "missing shards: 1/4, 3/4"),
        ("0/2 1/2 1/2", "repeated shards: 1/2 in file1, 1/2 in file2"),
        ("0/2 1/3", r"splits into 2 \(file0\) and 3 \(file1\)"),
        ("0/1000", "20/1000 and 979 more"),
    ],
)
def test_an_incomplete_set_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        check_complete((Shard.parse(text), f"file{k}") for k, text in enumerate(given.split()))

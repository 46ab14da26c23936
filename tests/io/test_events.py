"""`count_events` against a plain loop, and on the logs that people keep."""

import datetime
from collections import Counter
from itertools import groupby

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparseshift import count_episodes, count_events
from sparseshift.counts.ordering import in_order
from sparseshift.io import event_reader, tables
from sparseshift.io.log_format import LogFormat
from sparseshift.io.sources import count_inputs
from sparseshift.runtime.shards import Shard

COLUMNS = {"state": "page", "episode": "user", "time": "at"}


def steps(counts):
    """``"a>b"`` for a step, and ``"a."`` for an ending, with how often each was seen."""
    frame = counts.without_actions().to_frame()
    names = [f"{row.state}." if row.terminated else f"{row.state}>{row.next_state}" for row in frame.itertuples()]
    return dict(zip(names, frame["count"], strict=True))


def starts(counts):
    return {state: times for state, times in zip(counts.states.tolist(), counts.starts, strict=True) if times}


def walk(states, **columns):
    return pd.DataFrame({"state": states.split() if isinstance(states, str) else states, **columns})


def shuffled_log(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    log = {"user": np.char.add("u", rng.integers(rows // 3, size=rows).astype(str))}
    log["at"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(rows) ** 2, "s")
    log |= {"page": rng.choice(["ad", "cart", "home", "paid", "?"], rows), "spent": rng.integers(9, size=rows) / 2}
    return pd.DataFrame(log | {"move": rng.integers(2, size=rows)})


def by_loop(log):
    seen, began = Counter(), Counter()
    for _, rows in groupby(log.sort_values(["user", "at"]).itertuples(), key=lambda row: row.user):
        before, fresh, first = "?", True, True
        for row in rows:
            if before not in ("?", "paid") and row.page != "?":
                seen[f"{before}." if row.page == "paid" else f"{before}>{row.page}"] += 1
            if fresh and row.page != "?" and (row.page != "paid" or before != "paid" or first):
                began[row.page] += 1
            before, fresh, first = row.page, row.page == "paid" or (fresh and row.page == "?"), False
    return dict(seen), dict(began)


def saved(log, folder, name):
    (log.to_parquet if name.endswith("parquet") else log.to_csv)(folder / name, index=False)
    return folder / name


CONTAINERS = {
    "pandas": lambda log, _: log,
    "categories and an index": lambda log, _: log.astype({"page": "category"}).set_index(["user", "at"]),
    "objects": lambda log, _: log.astype({"page": object, "user": object, "at": str}),
    "arrow": lambda log, _: pa.concat_tables([pa.table(log[:9]), pa.table(log[9:].reset_index(drop=True))]),
    "polars": lambda log, _: pytest.importorskip("polars").from_pandas(log),
    "lazy polars": lambda log, _: pytest.importorskip("polars").from_pandas(log).lazy(),
    "csv": lambda log, folder: saved(log, folder, "log.csv"),
    "parquet": lambda log, folder: str(saved(log, folder, "log.parquet")),
    "one file a period": lambda log, folder: [
        saved(log[log["at"].dt.day == day], folder, f"{day}.{'csv' if day % 2 else 'parquet'}")
        for day in (3, 1, 9, 5, 2, 4)
    ],
}


@pytest.mark.filterwarnings("ignore:.*rewards of")
@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_any_container_matches_a_loop_and_groups_its_episodes_alike(container, tmp_path):
    log, options = shuffled_log(), COLUMNS | {"ends_in": "paid", "missing": "?", "reward": "spent", "action": "move"}
    counts = count_events(container(log, tmp_path), **options)
    assert (steps(counts), starts(counts)) == by_loop(log)
    expected = count_events(log, **options)
    assert_allclose(counts.rewards.means, expected.rewards.means)
    assert_array_equal(counts.episodes.group, expected.episodes.group)


@pytest.mark.parametrize("on_disk", [False, True])
def test_shards_and_chunks_are_exact(on_disk, monkeypatch, tmp_path):
    log = shuffled_log()
    if on_disk:
        monkeypatch.setattr(event_reader, "SORTED_IN_MEMORY", 0)
        monkeypatch.setattr(event_reader, "_MARGIN", 9)
        monkeypatch.setattr(tables, "CHUNK_ROWS", 97)
    form, path = LogFormat(COLUMNS, True, missing=["?"], ends_in=["paid"]), str(saved(log, tmp_path, "log.parquet"))
    whole, parts = count_inputs([path], form).counts, [count_inputs([path], form, None, Shard(k, 3)) for k in range(3)]
    total = sum(part.counts for part in parts)
    assert (steps(total), starts(total)) == by_loop(log)
    for name in ("group", "row", "column", "final", "weight", "sizes"):
        assert_array_equal(getattr(total.episodes, name), getattr(whole.episodes, name))


@pytest.mark.parametrize("owners", [1, 50, 20_000])
@pytest.mark.parametrize("kind", [int, float, None])
def test_a_long_log_is_put_in_order_and_ties_stay_as_they_came(owners, kind):
    rng = np.random.default_rng(0)
    owner, time = rng.integers(owners, size=40_000).astype(np.uint64), rng.integers(-99, 99, 40_000)
    time = None if kind is None else time.astype(kind)
    order, found_owner, found_time = in_order(owner, time)
    assert np.count_nonzero(np.diff(found_owner)) == len(set(owner)) - 1
    assert_array_equal(
        order[np.argsort(found_owner, kind="stable")], np.lexsort([owner] if time is None else [time, owner])
    )
    assert time is None or (found_time == time[order]).all()


def test_ids_that_differ_in_few_digits_stay_apart():
    ids = [f"account{a}-serial{b}" for a in map(chr, range(48, 123)) for b in map(chr, range(48, 123))] + ["7", "007"]
    assert count_events(walk(["a"] * len(ids), id=ids), state="state", episode="id").starts.tolist() == [len(ids)]


def test_labels_of_a_frame_keep_their_types():
    assert count_events(walk(["7", "10"]), state="state").states.tolist() == ["10", "7"]
    assert count_events(walk([(0, 1), (1, 0)]), state="state").states.tolist() == [(0, 1), (1, 0)]
    assert count_events(walk([2**60 + 1, 2**60], gear=[0.5, 1]), state=["state", "gear"]).states.tolist() == [
        (2**60, 1),
        (2**60 + 1, 0.5),
    ]


def test_the_last_row_can_end_its_episode():
    log = walk("a b a b ? c", id=[1, 1, 2, 2, 2, 3], truncated=[0, 0, 0, 0, 0, 1])
    assert steps(count_events(log, state="state", episode="id", last_ends=True, missing="?")) == {"a>b": 2, "b.": 2}
    log = walk("a won", paid=[5, None])
    counts = count_events(log, state="state", reward="paid", last_ends=True)
    assert (steps(counts), counts.endings.toarray()[0].tolist()) == ({"a.": 1}, [0, 1])


def test_a_final_state_that_no_row_has_is_named():
    with pytest.warns(UserWarning, match="ends_in= names 'Won'"):
        count_events(walk("a won"), state="state", ends_in="Won")


def test_a_weight_stands_for_that_many_episodes():
    counts = count_events(walk("a b a c", id=[1, 1, 2, 2], n=[3, 3, 2, None]), state="state", episode="id", weight="n")
    assert (steps(counts), starts(counts), counts.episodes.groups) == ({"a>b": 3, "a>c": 2}, {"a": 5}, 5)


@pytest.mark.parametrize("mark", ["NA", "#N/A", "NaN"])
def test_what_may_be_a_missed_wave_must_be_settled(mark):
    log = walk(f"a b {mark} a b")
    with pytest.raises(ValueError, match=f'row 2: column .state. holds .*add missing="{mark}"'):
        count_events(log, state="state")
    assert steps(count_events(log, state="state", missing=mark)) == {"a>b": 2}
    assert steps(count_events(log, state="state", missing=""))[f"b>{mark}"] == 1


def test_empty_cells_and_codes_are_missed_waves(tmp_path):
    with pytest.warns(UserWarning, match="1 rows have no state, the first at row 0"):
        counts = count_events(walk([None, 1, 2]), state="state")
    assert (steps(counts), starts(counts)) == ({"1>2": 1}, {1: 1})
    for name, states, gap in (
        ("a.csv", "10 9 NA 9", "NA"),
        ("b.parquet", [10, 9, 99, 9], 99),
        ("c.csv", [10, 9, -1.0, 9], -1),
    ):
        assert count_events(saved(walk(states), tmp_path, name), state="state", missing=gap).states.tolist() == [9, 10]


MONTHS = pd.to_datetime(["2024-01-31", "2024-02-29", "2024-03-31", "2024-05-31", "2024-06-30"])


@pytest.mark.parametrize(
    ("times", "step", "advice"),
    [
        ([2010, 2011, 2012, 2017, 2018], 1, "1"),
        ([0, 0.1, 0.2, 0.4, 0.5], 0.1, "0.1"),
        (MONTHS, "1 month", "1 month"),
        (MONTHS.to_period("M"), pd.Timedelta(days=30), "1 month"),
        (MONTHS.strftime("%d/%m/%Y"), datetime.timedelta(30), "1 month"),
        (pd.to_datetime([0, 7, 14, 28, 35], unit="D", utc=True).as_unit("ns"), np.timedelta64(1, "W"), "7 days"),
    ],
)
def test_no_step_is_counted_across_a_skipped_period(times, step, advice):
    log = walk("a b c d e", t=times)
    assert steps(count_events(log, state="state", time="t", step=step)) == {"a>b": 1, "b>c": 1, "d>e": 1}
    with pytest.warns(UserWarning, match=f'1 steps skip a period, the first from row 2; add step="{advice}"'):
        count_events(log, state="state", time="t")


@pytest.mark.parametrize("name", ["timeouts", "TimeLimit.truncated", "truncations"])
def test_time_limits_are_not_passed_over(name):
    log = walk("a b a b", id=[1, 1, 2, 2], **{name: [False, True, False, True]})
    with pytest.raises(ValueError, match=f'row 1.*add truncated="{name}"'):
        count_events(log, state="state")
    for settled in ({"truncated": name}, {"episode": "id"}):
        counts = count_events(log, state="state", **settled)
        assert (steps(counts), starts(counts), counts.episodes.groups) == ({"a>b": 2}, {"a": 2}, 2)
    log["done"] = log[name]
    assert steps(count_events(log, state="state", terminated="done")) == {"a>b": 2}


@pytest.mark.parametrize(
    "times",
    [["12.2023", "01.2024"], [12.2023, 1.2024], ["2023.9", "2023.10"], ["31122023", "01012024"], ["31.01", "01.02"]],
)
def test_dates_that_look_like_numbers_need_their_format(times):
    with pytest.raises(ValueError, match="may be a date; give time_format="):
        count_events(walk("a b", t=times), state="state", time="t")


def test_a_time_format_reads_numbers_too():
    log = walk("b a c", t=[202401, 202312, 202403])
    assert steps(count_events(log, state="state", time="t", time_format="%Y%m", step="1 month")) == {"a>b": 1}


def test_ids_are_joined_across_files_only_where_times_or_the_user_say_so(tmp_path):
    def count(first, second, **options):
        files = [saved(walk(s, id=1, t=t), tmp_path, f"{s}.csv") for s, t in (("a b", first), ("c d", second))]
        return "".join(steps(count_events(files, state="state", episode="id", **options)))

    assert count([1, 2], [3, 4], time="t") == count([0, 0], [0, 0], ids="shared") == "a>bb>cc>d"
    assert count([1, 2], [3, 4], time="t", ids="per-file") == "a>bc>d"
    for options in ({"time": "t"}, {}):
        with pytest.warns(UserWarning, match='each file is read by itself.*ids="shared"'):
            assert count([0, 1], [0, 1], **options) == "a>bc>d"
    with pytest.raises(ValueError, match=r"c d\.csv, line 2.*overlaps.*ids="):
        count([1, 3], [2, 4], time="t")
    assert count([1, 3], [2, 4], time="t", ids="shared") == "a>cb>dc>b"


def test_an_empty_log_adds_nothing():
    counts = count_events(shuffled_log()[:0], **COLUMNS, last_ends=True) + count_episodes([["a", "b"]])
    assert (steps(counts), starts(counts)) == ({"a>b": 1}, {"a": 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": "page"}, "no column 'page' among 'state'.*choose one with state="),
        ({"episode": "gappy"}, "row 1: column 'gappy' is empty"),
        ({"time": "gappy"}, "row 1: column 'gappy' is empty"),
        ({"reward": "gappy"}, "row 1: column 'gappy' is empty"),
        ({"action": "gappy"}, "row 1: column 'gappy' is empty"),
        ({"reward": "state"}, "row 0: column 'state' holds 'a', which is not a finite number"),
        ({"terminated": "t"}, "row 2: column 't' holds '2', which is not true or false"),
        ({"step": 1}, "name it with time="),
        ({"time": "t", "step": "1 day"}, "step= must be a positive number"),
        ({"time": "t", "step": 2}, "row 1.*less than one step="),
        ({"time": "day", "step": 1}, "must be a period such as"),
        ({"time": "state", "time_format": "%Y"}, "row 0.*does not fit"),
        ({"ids": "mine"}, "ids must be"),
        ({"episode": [1, 1, 1]}, "episode must be the name of a column"),
        ({"table": [[0, 1]]}, "table must be"),
    ],
)
def test_bad_input_is_named(options, message):
    log = walk("a b c", t=[0, 1, 2], gappy=[1, None, 1], day=MONTHS[:3])
    with pytest.raises((ValueError, TypeError), match=message):
        count_events(**{"table": log, "state": "state"} | options)

"""Spread shares must add up to what one process counts."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparseshift.counts import count_episodes, count_transitions
from sparseshift.counts.spreading import spread_counts

LABELS = {
    "numbered": lambda k: k,
    "scattered ids": lambda k: (k * 2654435761) % 2**40 - 2**39,
    "text": lambda k: f"page/{k}",
    "tuples": lambda k: (k // 6, k % 6),
}


def share_of(number, label, actions):
    rng = np.random.default_rng(number)
    state, entered = ([label(k) for k in rng.integers(0, 30 + 5 * number, 200).tolist()] for _ in range(2))
    extras = {"action": rng.choice(["a", "b", "c"][number % 2 :], 200)} if actions else {}
    return count_transitions(state, entered, reward=rng.random(200), terminated=rng.random(200) < 0.1, **extras)


def assert_part_of(spread, whole):
    partition, local = spread.partition, spread.local
    whole = whole.without_actions()
    mine = slice(partition.first, partition.first + partition.owned)
    assert spread.states.tolist() == whole.states[mine].tolist()
    assert partition.max(partition.owned) - partition.min(partition.owned) <= 1
    pairs = [(local.counts, whole.counts), (local.endings, whole.endings)]
    if whole.rewards is not None:
        paid = [each.counts.copy() for each in (local, whole)]
        paid[0].data, paid[1].data = local.rewards.means, whole.rewards.means
        pairs.append(paid)
        assert_allclose(local.rewards.scatter, whole.rewards.scatter[mine], atol=1e-12)
        assert_allclose(local.rewards.end_means, whole.rewards.end_means[mine])
    for ours, theirs in pairs:
        assert ours.nnz == theirs[mine].nnz
        assert_allclose(ours.toarray(), theirs[mine].toarray()[:, partition.numbers])
    assert_array_equal(local.ends, whole.ends[mine])
    assert_array_equal(local.ended_in, whole.ended_in[mine])
    assert_array_equal(spread.terminal, whole.terminal[mine])
    return mine


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("actions", [False, True])
def test_shares_add_up(ranks, kind, actions):
    shares = [share_of(number, LABELS[kind], actions) for number in range(ranks.size)]
    if ranks.size > 1 and actions:
        shares[0] = count_transitions([], [])
    assert_part_of(spread_counts(ranks, shares[ranks.rank]), reduce(add, shares))


def test_episodes_keep_their_groups(ranks):
    rng = np.random.default_rng(0)
    shares = [count_episodes([rng.integers(0, 12, 6).tolist() for _ in range(9)]) for _ in range(ranks.size)]
    spread, whole = spread_counts(ranks, shares[ranks.rank]), reduce(add, shares)
    mine = assert_part_of(spread, whole)
    assert_array_equal(spread.local.starts, whole.starts[mine])
    values = rng.random(len(whole.states))
    ours = spread.local.episodes.residuals(values[spread.partition.numbers], 0.9).toarray()
    assert_allclose(ours, whole.episodes.residuals(values, 0.9).toarray()[:, mine], atol=1e-12)


def test_labels_of_mixed_kinds_meet_on_one_rank(ranks):
    mine = [ranks.rank, "start", (1, "a")] if ranks.rank else [0, 1, 2]
    states = spread_counts(ranks, count_transitions(mine, mine[::-1])).states
    found = [label for part in ranks.everyones(states.tolist()) for label in part]
    assert sorted(map(str, found)) == sorted(map(str, [0, 1, 2, *["start", (1, "a")] * (ranks.size > 1)]))


@pytest.mark.parametrize(
    ("odd", "message"),
    [({"state": ["1"], "next_state": ["x"]}, "as a number and as text"), ({"reward": [1]}, "rewards")],
)
def test_shares_that_do_not_match_are_refused(ranks, odd, message):
    given = {"state": [1], "next_state": [2]} | (odd if ranks.rank == 1 else {})
    if ranks.size > 1:
        with pytest.raises(ValueError, match=message), ranks.together():
            spread_counts(ranks, count_transitions(**given))

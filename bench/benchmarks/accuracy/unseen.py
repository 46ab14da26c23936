"""Kinds of chain that no constant of the adaptive shift was chosen on. Whoever tunes on one moves it to `models`."""

from itertools import permutations, product

import numpy as np
from scipy import stats

from sparseshift.gallery import Chain


def from_steps(name, states, steps, reward, gamma):
    """`steps` yields a state's (next state, chance) pairs. A step out of the `states` ends the episode."""
    place = {state: k for k, state in enumerate(states)}
    P = np.zeros((len(place), len(place) + 1))
    for state, k in place.items():
        for after, chance in steps(state):
            P[k, place.get(after, -1)] += chance
    return Chain(P[:, :-1], [reward(state) for state in place], gamma, name)


def tennis(point=0.55):
    """A tiebreak to 7, with two points clear. The value is the chance of winning it."""

    def steps(score):
        for after, chance in (((score[0] + 1, score[1]), point), ((score[0], score[1] + 1), 1 - point)):
            yield (5, 5) if after == (6, 6) else after, chance

    scores = [score for score in product(range(7), repeat=2) if score != (6, 6)]
    return from_steps("tennis tiebreak", scores, steps, lambda score: point * (score[0] == 6), 0.999)


def baseball():
    """The outs and runners of a half inning. The value is the runs still to come."""
    hits = {1: 0.24, 2: 0.05, 3: 0.005, 4: 0.03}

    def moved(bases, length):
        return (bases << length) | 1 << length - 1

    def steps(state):
        outs, bases = state
        yield (outs + 1, bases), 1 - sum(hits.values())
        yield from (((outs, moved(bases, length) & 7), chance) for length, chance in hits.items())

    def runs(state):
        return sum(chance * (moved(state[1], length) >> 3).bit_count() for length, chance in hits.items())

    return from_steps("baseball inning", product(range(3), range(8)), steps, runs, 0.999)


def bonus_malus(classes=18):
    """A year without a claim earns one class and each claim costs three. The reward is the premium."""

    def steps(level):
        for claims, chance in enumerate(stats.poisson.pmf(range(12), 0.2)):
            yield min(level + 3 * claims, classes - 1) if claims else max(level - 1, 0), chance

    return from_steps("bonus-malus", range(classes), steps, lambda level: 0.5 * 1.08**level, 0.95)


def move_to_front(items=5):
    """A self-organising list under Zipf's law. The cost is the length of a search."""
    wanted = 1 / np.arange(1, items + 1) / np.sum(1 / np.arange(1, items + 1))

    def steps(order):
        return (((item, *(other for other in order if other != item)), wanted[item]) for item in order)

    def cost(order):
        return -wanted[list(order)] @ np.arange(1, items + 1)

    return from_steps("move-to-front list", permutations(range(items)), steps, cost, 0.95)


def congestion_window(widest=48):
    """A sender adds a packet each round, and halves its window on a loss. The reward is its throughput."""

    def steps(window):
        lost = 1 - 0.995**window
        return (min(window + 1, widest), 1 - lost), (max(window // 2, 1), lost)

    return from_steps("congestion window", range(1, widest + 1), steps, float, 0.98)


def knight(side=8):
    """A knight moves at random, and is paid on the dark squares of the long diagonal."""
    jumps = [(a, b) for a, b in product((-2, -1, 1, 2), repeat=2) if abs(a) != abs(b)]

    def steps(square):
        targets = [(square[0] + a, square[1] + b) for a, b in jumps]
        targets = [target for target in targets if 0 <= min(target) <= max(target) < side]
        return ((target, 1 / len(targets)) for target in targets)

    return from_steps("knight's walk", product(range(side), repeat=2), steps, lambda s: s[0] == s[1], 0.97)


def predators(most=12):
    """Births, kills and deaths in two species, until one dies out. The reward is the number of prey."""

    def steps(state):
        prey, hunters = state
        rates = np.array([prey * (1 - prey / most), 0.1 * prey * hunters, 0.5 * hunters, 0.5])
        more = min(hunters + 1, most)
        afters = (prey + 1, hunters), (prey - 1, more), (prey, hunters - 1), (prey, more)
        return zip(afters, rates / rates.sum(), strict=True)

    return from_steps("predator and prey", product(range(1, most + 1), repeat=2), steps, lambda s: s[0], 0.99)


def windy_grid(rows=7, columns=10):
    """A walker heads for a goal across a gusty upward wind, and errs one time in four. Each step costs 1."""
    wind, goal = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0), (3, 7)

    def steps(cell):
        row, column = cell
        aim = (0, 1) if column < columns - 1 and row <= 3 else (1, 0) if row < 5 else (0, -1)
        for move, gust in product(((0, 1), (1, 0), (0, -1), (-1, 0)), (-1, 0, 1)):
            lift = wind[column] and wind[column] + gust
            after = min(max(row + move[0] - lift, 0), rows - 1), min(max(column + move[1], 0), columns - 1)
            yield after, (0.0625 + 0.75 * (move == aim)) / 3

    cells = [cell for cell in product(range(rows), range(columns)) if cell != goal]
    return from_steps("windy grid", cells, steps, lambda _: -1, 0.98)


def repair_shop(machines=8, spares=4):
    """Machines fail, and are mended from a stock of spares that is slowly refilled. Working machines earn."""

    def steps(state):
        working, stock = state
        fail, mend, refill = 0.04 * working, 0.4 * (stock > 0 and working < machines), 0.25 * (stock < spares)
        yield from (((working - 1, stock), fail), ((working + 1, stock - 1), mend), ((working, stock + 1), refill))
        yield state, 1 - fail - mend - refill

    return from_steps("repair shop", product(range(machines + 1), range(spares + 1)), steps, lambda s: s[0], 0.98)


def job_search(wages=20):
    """A worker draws offers until one is good enough, then earns raises until laid off."""
    offers = stats.betabinom.pmf(range(wages), wages - 1, 3, 4)

    def steps(state):
        employed, wage = state
        if not employed and wage >= wages // 2:
            return [((True, wage), 1)]
        kept = [(state, 0.85), ((True, min(wage + 1, wages - 1)), 0.1)] if employed else []
        return kept + [((False, offer), chance * (0.05 if employed else 1)) for offer, chance in enumerate(offers)]

    return from_steps("job search", product((False, True), range(wages)), steps, lambda s: 5 + s[0] * s[1], 0.97)


def unseen_chains():
    kinds = (tennis, baseball, bonus_malus, move_to_front, congestion_window, knight, predators, windy_grid)
    return (kind() for kind in (*kinds, repair_shop, job_search))

"""Tell tables of shares from tables of counts. Shares taken for counts would mean one sample a state."""

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.multinomial import ROUNDING
from sparseshift.chains.samples import Samples
from sparseshift.errors import IN_FLAGS, option

_EXACT, _ROUNDED = 1e-5, 0.02  # how near to 1 a sum must be: in single precision, and when printed with two digits


def describe_shares(samples: Samples) -> str:
    """What shows that the counts are shares, or nothing if they may be counts."""
    partition, totals = samples.partition, samples.totals
    largest = partition.max(totals.max(initial=0))
    if largest > 100 * (1 + _ROUNDED) or not _has_fractions(samples):
        return ""
    if _all_near(samples, totals, 1, _ROUNDED):
        return "their rows are fractions that sum to 1"
    if largest <= 1 + _ROUNDED:
        return "no row of theirs adds up to more than one sample"
    if _all_near(samples, totals, 100, _ROUNDED) and not _all_near(samples, totals, 100, _EXACT):
        return "their rows are rounded percentages"
    if _all_near(samples, samples.arrivals(np.ones(len(totals))), 1, _ROUNDED):
        return "their columns are fractions that sum to 1"
    return ""


def require_sample_sizes(shares: str) -> None:
    if shares:
        raise ValueError(
            f"counts look like probabilities: {shares}, which would mean about one sample a state and a far too large "
            f"shift. {_remedy()}. For exact probabilities pass {option('shift', 'none')}."
        )


def require_whole_rows(samples: Samples, states: np.ndarray) -> None:
    """Refuse probabilities whose rows lack the chance of an ending, since normalising would drop it."""
    partition, totals = samples.partition, samples.totals
    excess = partition.max(totals.max(initial=0)) - 1
    short = (totals > 0) & (totals < 1 - (_ROUNDED if excess > _EXACT else _EXACT))
    if abs(excess) <= _ROUNDED and (names := partition.name_some(states[samples.of_states(short) > 0])):
        raise ValueError(
            f"counts look like probabilities, but rows {names} sum to less "
            f"than 1, and would be scaled up to it. {_remedy()}, where the missing mass ends the episode."
        )


def missing_mass(P: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """(n,) Each row's sum with its chance of ending, and that chance.

    A row above 1 shows that the table was rounded. Then what any row lacks within that rounding is no ending either.
    """
    sums, slack = P @ np.ones(P.shape[0]), np.full(P.shape[0], ROUNDING)
    if sums.max() > 1 + 1e-6:
        digits = next((d for d in range(2, 7) if np.allclose(P.data.round(d), P.data, rtol=1e-7, atol=0)), 7)
        slack = np.clip(0.5 * 10.0**-digits * np.diff(P.indptr), 1e-6, _ROUNDED) + ROUNDING
        if (over := sums - 1 - slack).max() > 0:
            raise ValueError(
                f"row {over.argmax()} of P sums to {sums[over.argmax()]:g}; probabilities add up to 1 at most"
            )
    missing = (1 - sums) * (1 - sums > slack)
    return sums + missing, missing


def _has_fractions(samples: Samples) -> bool:
    entries = samples.counts.data
    # Shares are fractions nearly everywhere, so a look at some entries spares a large table of counts a whole pass.
    return samples.partition.any(entries[:: len(entries) // 10_000 + 1] % 1)


def _all_near(samples: Samples, sums: np.ndarray, target: float, tolerance: float) -> bool:
    return not samples.partition.any((sums > 0) & (abs(sums - target) > tolerance * target))


def _remedy() -> str:
    other_way = "" if IN_FLAGS.get() else ", or use MarkovSystem.from_probabilities(P, visits, gamma=gamma)"
    return f"Multiply each row or weight by the number of samples behind it{other_way}"

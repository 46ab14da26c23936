"""Priors lend pseudo-samples to rows. Each is one file, and `PRIORS` lists them."""

from sparseshift.chains.priors.actions import other_actions
from sparseshift.chains.priors.loan import Evidence, Loan, Prior
from sparseshift.chains.priors.outcomes import own_outcomes
from sparseshift.chains.priors.pool import pooled_rows

__all__ = ["PRIORS", "Evidence", "Loan", "Prior"]

# Loans are made in this order. The first changes the entries of the samples' own pattern, and the last whole rows.
PRIORS: tuple[Prior, ...] = (own_outcomes, pooled_rows, other_actions)

"""Nearby states make the same moves: each row borrows those of its neighbours, under the same action."""

from sparseshift.chains.priors.positions.prior import Borrowing, Solved, borrow_moves

__all__ = ["Borrowing", "Solved", "borrow_moves"]

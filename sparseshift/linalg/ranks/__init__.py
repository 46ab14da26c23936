"""One matrix split by rows over MPI ranks, on PETSc. Neither MPI nor PETSc is loaded until a communicator is given."""

from sparseshift.linalg.ranks.collectives import Ranks
from sparseshift.linalg.ranks.ownership import Ownership
from sparseshift.linalg.ranks.partition import SplitPartition

__all__ = ["Ownership", "Ranks", "SplitPartition"]

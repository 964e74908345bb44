"""A capacity as a record, for files and pickles."""

from collections.abc import Hashable

from cvxchoquet._capacity.basis import Basis, basis_of_closure
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.formulas import FORMULAS
from cvxchoquet._capacity.reading import stored_basis
from cvxchoquet._input.records import Record, require, require_size
from cvxchoquet._input.types import Floats


class CapacityRecord(Record, frozen=True):
    """A capacity in its own coordinates, so that storing it rounds nothing.

    Attributes
    ----------
    coefficients
        Without the empty set: the values in binary order if k is the number of criteria, and
        otherwise the Möbius masses in cardinality order.
    subsets
        If only chosen subsets carry mass, the maximal ones, as ascending positions of criteria.
    reversed
        The positions of the criteria that are shown as reversed.
    formula
        The name of a `Formula`, whose d parameters the coefficients then are.
    """

    criteria: list[Hashable]
    k: int
    coefficients: Floats
    subsets: list[list[int]] = []  # noqa: RUF012
    reversed: list[int] = []  # noqa: RUF012
    formula: str | None = None

    def __post_init__(self) -> None:
        d = len(self.criteria)
        require(1 <= self.k <= d, f"k must lie between 1 and {d}")
        require(self.formula in (None, *FORMULAS), f"the formula {self.formula!r} is unknown")
        for positions in (*self.subsets, self.reversed):
            is_valid = positions == sorted({i for i in positions if 0 <= i < d})
            require(is_valid, "subsets and reversed must hold ascending positions of criteria")

    def names(self) -> Criteria:
        return Criteria(self.criteria).with_reversed(self.reversed)

    def basis(self) -> Basis:
        d = len(self.criteria)
        basis = basis_of_closure(d, self.subsets) if self.subsets else stored_basis(d, self.k)
        require(basis.k == self.k, "k is not the size of the largest of the subsets")
        require_size(self.coefficients, basis.size, "coefficients")
        return basis

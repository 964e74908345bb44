"""Bands of the common scale, each with a capacity of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.operators import Integrals
from cvxchoquet._cvxpy.atoms import LazyProduct, is_design_times_variable
from cvxchoquet._cvxpy.trees import Node, mentions, substitute, total_of
from cvxchoquet._fitted.integral import clip_to_bands
from cvxchoquet._fitted.ties import tie_groups
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.variable import SymbolicCoordinates
from cvxchoquet._solving.program import Program, Rewrite


@dataclass(frozen=True, eq=False)
class Bands:
    """A partition of the common scale into intervals.

    Attributes
    ----------
    edges
        Ascending, from -inf to inf.
    shares
        Each band's width in ranks of the training inputs, normalized to sum to 1. In the inputs'
        own units, one outlier would give an outer band nearly all the width.
    """

    edges: Floats
    shares: Floats

    @classmethod
    def single(cls) -> "Bands":
        return cls(np.array([-np.inf, np.inf]), np.ones(1))

    @classmethod
    def fit(cls, levels: int, inputs: Floats, weights: Floats | None, are_ranks: bool) -> "Bands":
        """Edges at quantiles of the pooled inputs. Ties can leave fewer bands than `levels`."""
        if levels == 1:
            return cls.single()
        pooled = None if weights is None else np.tile(weights, inputs.shape[1])
        # At a jump of the empirical CDF, the offset picks the lower value regardless of rounding.
        cuts = np.arange(1, levels) / levels - 1e-12
        values = inputs.ravel(order="F")
        inner = np.quantile(values, cuts, method="inverted_cdf", weights=pooled)
        points = np.unique([inputs.min(), *inner, inputs.max()])
        points = points[np.unique(tie_groups(points), return_index=True)[1]]
        if points.size < 3:
            return cls.single()
        ranks = points if are_ranks else _ranks_of(points, values, pooled)
        return cls(np.array([-np.inf, *points[1:-1], np.inf]), np.diff(ranks) / np.ptp(ranks))

    def __len__(self) -> int:
        return self.shares.size

    def clip(self, inputs: Floats) -> Iterator[Floats]:
        """The inputs clipped to each band in turn."""
        return clip_to_bands(inputs, self.edges)


def _ranks_of(points: Floats, values: Floats, weights: Floats | None) -> Floats:
    """Mid-ranks: the weight of the values below each point, plus half of those equal to it."""
    ends = np.column_stack([points, np.nextafter(points, np.inf)]).ravel()
    below = np.cumsum(np.bincount(np.searchsorted(ends, values, "right"), weights))
    return np.asarray(below[: ends.size].reshape(-1, 2).mean(axis=1))


class BandCopies(Rewrite):
    """Replaces the placeholder capacity, in which users write, by the bands' capacities.

    A constraint on the placeholder is copied for every band, and a term is averaged over the bands.
    A constraint that contains integrals of rows is also imposed on the whole model.

    Parameters
    ----------
    unknowns
        Each band's coefficients, as substituted in terms.
    separate
        Each band's coefficients, as substituted in a constraint on that band alone.
    joint
        Each band's coefficients, as substituted in a constraint on the whole model.
    """

    def __init__(
        self,
        placeholder: SymbolicCoordinates,
        bands: Bands,
        unknowns: Sequence[cp.Variable],
        separate: Sequence[cp.Variable],
        joint: Sequence[cp.Variable],
    ) -> None:
        super().__init__()
        self._placeholder, self._basis, self._bands = (
            placeholder.coefficients,
            placeholder.basis,
            bands,
        )
        self._unknowns, self._separate, self._joint = unknowns, separate, joint

    def apply(self, program: Program) -> Program:
        constraints = {
            name: [copy for constraint in group for copy in self._copies_of(constraint)]
            for name, group in program.constraints.items()
        }
        return replace(
            program,
            terms={name: self._averaged(term) for name, term in program.terms.items()},
            constraints=constraints,
            stated=constraints,
            tiebreaks=[self._averaged(term) for term in program.tiebreaks],
        )

    def apply_to_range(
        self, program: Program, expression: cp.Expression
    ) -> tuple[Program, cp.Expression]:
        return self.apply(program), self._for_whole_model(expression)

    def _copies_of(self, constraint: cp.Constraint) -> list[cp.Constraint]:
        if not mentions(constraint, self._placeholder):
            return [constraint]
        copies = [substitute(constraint, {self._placeholder.id: band}) for band in self._separate]
        if len(self._bands) > 1 and self._integrates_rows(constraint):
            copies.append(self._for_whole_model(constraint))
        for copy in copies:
            self._record(constraint, copy)
        return copies

    def _averaged(self, term: cp.Expression) -> cp.Expression:
        if not mentions(term, self._placeholder):
            return term
        copies = [substitute(term, {self._placeholder.id: band}) for band in self._unknowns]
        return cast(
            cp.Expression, copies[0] if len(copies) == 1 else total_of(copies) / len(copies)
        )

    def _integrates_rows(self, part: Any) -> bool:
        return self._is_own_integral(part) or any(
            map(self._integrates_rows, getattr(part, "args", []))
        )

    def _is_own_integral(self, part: Any) -> bool:
        return is_design_times_variable(part) and part.args[0] is self._placeholder

    def _for_whole_model(self, part: Node) -> Node:
        """Rewrite an expression or a constraint to refer to the whole model.

        An integral C(x) becomes ``sum_b C_b(clip_b(x) - clip_b(0))`` over the bands b, which is 0
        at x = 0. Any other use of the placeholder becomes the bands' average, weighted by `shares`.
        """

        def summed(node: Any) -> cp.Expression | None:
            if not self._is_own_integral(node):
                return None
            rows, origins = self._bands.clip(node.operator.columns.T), self._bands.clip(np.zeros(1))
            operators = [
                Integrals(self._basis, x - x0) for x, x0 in zip(rows, origins, strict=True)
            ]
            return total_of(map(LazyProduct, self._joint, operators))

        shares = zip(self._bands.shares, self._joint, strict=True)
        average = total_of(share * band for share, band in shares)
        return substitute(part, {self._placeholder.id: average}, summed)

"""Splitting the objective, and evaluating its smooth part with gradient and Hessian.

For predictions ``M.T @ x + constant`` with the row derivatives l' and l'', the gradient is
``M @ l'`` and the Hessian ``M @ diag(l'') @ M.T``. Both are summed over blocks of rows.

If products with M are far cheaper than the Hessian, the Hessian is *sampled*: it is summed over
some rows only, each divided by the probability with which it was drawn. The value and the gradient
stay exact.
"""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.limits import MAX_HESSIAN_SIDE
from cvxchoquet._cvxpy.trees import Summand, hint_of, summands, total_of, variables_of
from cvxchoquet._cvxpy.values import Layout, has_only_bounds
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import Ridge
from cvxchoquet._modeling.losses.checked import RowLoss
from cvxchoquet._modeling.losses.softmax import SoftmaxLoss
from cvxchoquet._solving.prepare.loss_term import (
    UNIFORM_FRACTION,
    AffineRows,
    RowBlock,
    StackedLoss,
)
from cvxchoquet._solving.prepare.softmax import StackedSoftmax
from cvxchoquet._solving.solvers import Progress

# The fewest rows in a subsample of the data.
_MIN_SAMPLE_ROWS = 40_000
# The fewest rows in a subsample, for each unknown.
_MIN_SAMPLE_ROWS_PER_UNKNOWN = 100
# The rows of a sampled Hessian, for each unknown. Its relative error is about this to the -1/2.
_HESSIAN_ROWS_PER_UNKNOWN = 16
# A Hessian is sampled only if it takes at least this many multiplications.
_MIN_HESSIAN_COST = 4e9
# It must also take this many times the multiplications of a product with the design.
_MIN_HESSIAN_COST_RATIO = 600
# With constraints, the additional steps are costly. So the data must be this many times the sample.
_MIN_ROWS_PER_SAMPLED_ROW = 3


class Expansion(NamedTuple):
    """The second-order Taylor expansion of a function at one point."""

    value: float
    gradient: Floats
    hessian: Floats


class SplitObjective:
    """An objective, split into losses and ridges with known derivatives, and the rest.

    If there is no loss, or the Hessian would be too large, everything is in the rest.

    Attributes
    ----------
    parts
        All summands that are not constant.
    rest
        The summands that go to the solver as CVXPY expressions.
    layout
        The variables of the losses and ridges.
    losses
        The losses that have derivatives.
    nonsmooth
        The other losses. They are in the rest, and are listed here to scale the variables.
    hessian_rows
        The size of each loss's sample for the Hessian, or 0 if the Hessian is exact.
    """

    hessian_rows = 0

    def __init__(self, objective: cp.Expression, progress: Progress) -> None:
        self.parts = parts = list(summands(objective))
        known = [part for part in parts if _is_loss_or_ridge(part)]
        self.layout = Layout(variables_of(part.expression for part in known))
        has_rows = any(isinstance(hint_of(part.expression), RowLoss) for part in known)
        if not has_rows or self.layout.size > MAX_HESSIAN_SIDE:
            known, self.layout = [], Layout([])
        self._progress = progress
        self.rest = [part for part in parts if not any(part is other for other in known)]
        self.losses: list[StackedLoss] = []
        self.nonsmooth: list[StackedLoss] = []
        self._ridges: list[tuple[Matrix, Matrix, Any]] = []
        for part in known:
            hint = hint_of(part.expression)
            if isinstance(hint, Ridge):
                rows = AffineRows(hint.argument, self.layout)
                self._ridges.append((2 * part.weight * hint.matrix, rows.matrix(), rows.constant))
            elif isinstance(hint, RowLoss) and not hint.loss.is_smooth:
                self.rest.append(part)
                self.nonsmooth.append(StackedLoss(part, self.layout))
            elif isinstance(hint, RowLoss):
                kind = StackedSoftmax if isinstance(hint, SoftmaxLoss) else StackedLoss
                self.losses.append(kind(part, self.layout))

    @property
    def all_losses(self) -> list[StackedLoss]:
        return [*self.losses, *self.nonsmooth]

    @property
    def surrogates(self) -> list[StackedLoss]:
        return [loss.surrogate() for loss in self.all_losses]

    @property
    def is_quadratic(self) -> bool:
        return all(loss.profile.is_quadratic for loss in self.losses)

    @property
    def stride(self) -> int:
        """The step between the rows of a subsample that suffices for early Newton steps."""
        sampled = (loss for loss in self.all_losses if not loss.profile.is_barrier)
        rows = min((loss.rows.size for loss in sampled), default=0)
        least = max(_MIN_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_UNKNOWN * self.layout.size)
        is_needless = self.hessian_rows or (self.is_quadratic and not self.nonsmooth)
        return 1 if is_needless else max(1, rows // least)

    def is_unconstrained(self, constraints: list[cp.Constraint]) -> bool:
        """Whether only the losses and ridges determine the variables."""
        return not (constraints or self.rest or any(v.domain for v in self.layout.variables))

    def sampled_if_faster(self, unconstrained: bool) -> "SplitObjective":
        """The objective with a sampled Hessian, if quasi-Newton steps with that should be faster.

        A table that is too short for a sample still gains from forming its Hessian only once.
        """
        size, rows = self.layout.size, sum(loss.rows.size for loss in self.losses)
        if self.nonsmooth or any(loss.loss.kink or loss.rows.is_sparse for loss in self.losses):
            return self
        products = _MIN_HESSIAN_COST_RATIO * sum(loss.rows.cost for loss in self.losses)
        count = _HESSIAN_ROWS_PER_UNKNOWN * size
        is_long = rows >= _MIN_ROWS_PER_SAMPLED_ROW * count
        gains = is_long or (unconstrained and not self.is_quadratic)
        is_costly = rows * size**2 >= max(_MIN_HESSIAN_COST, products)
        return self.with_hessian_rows(count) if gains and is_costly else self

    def with_hessian_rows(self, count: int) -> "SplitObjective":
        other = copy.copy(self)
        other.hessian_rows = count
        return other

    @property
    def hessian_factor(self) -> float:
        """A number c for which c times the true Hessian is at least the sampled one."""
        rows = max((loss.rows.size for loss in self.losses), default=0)
        return rows / (UNIFORM_FRACTION * self.hessian_rows) if 0 < self.hessian_rows < rows else 1

    def without_derivatives(self, loss: StackedLoss) -> "SplitObjective":
        """A copy in which this loss is treated as nonsmooth, and so belongs to the rest."""
        other = copy.copy(self)
        if loss in self.losses:
            other.losses = [own for own in self.losses if own is not loss]
            other.rest, other.nonsmooth = [*self.rest, loss.summand], [*self.nonsmooth, loss]
        return other

    def objective(self) -> cp.Expression:
        """The objective without its constant terms."""
        return total_of(part.weighted() for part in self.parts)

    def expand(
        self,
        x: Floats,
        losses: Iterable[StackedLoss],
        *,
        directions: Floats | None = None,
        curvature: bool = True,
        stride: int = 1,
    ) -> Expansion:
        """The expansion at x of the given losses plus the ridges.

        With `directions`, the derivatives are with respect to u in ``x + directions @ u``. Each row
        is transformed before the Hessian is summed, which avoids squaring the condition number.
        Without `curvature`, no Hessian is computed. A `stride` estimates the sums from a subsample.
        """
        blocks = self._blocks(x, losses, stride, curvature)
        value, gradient, hessian = sum_blocks(blocks, self.layout.size, directions, curvature)
        for form, linear, constant in self._ridges:
            point = linear.T @ x + constant
            if directions is not None:
                linear = (linear.T @ directions).T
            value += float(point @ (form @ point)) / 2
            gradient += linear @ (form @ point)
            if curvature:
                _add_to(hessian, linear @ (form @ linear.T))
        return Expansion(value, gradient, hessian)

    def typical_sizes(self, with_outliers: bool) -> dict[int, float]:
        """By variable id, the size at which its effect has the expected spread of predictions."""
        sizes: dict[int, float] = {}
        for loss in self.all_losses:
            reach = loss.profile.spread if with_outliers else loss.robust_spread
            for key, spread in loss.input_spreads:
                sizes[key] = max(reach / spread, sizes.get(key, 0))
        return sizes

    def _blocks(
        self, x: Floats, losses: Iterable[StackedLoss], stride: int, curvature: bool
    ) -> Iterator[RowBlock]:
        for loss in losses:
            count = 0
            for block in loss.blocks(x, stride, self.hessian_rows, curvature):
                yield block
                count += block.design.shape[1]
                self._progress.tick(f"summed {min(count, loss.rows.size):,} rows")


def sum_blocks(
    blocks: Iterable[RowBlock], size: int, directions: Floats | None, curvature: bool = True
) -> Expansion:
    """Sum the expansions of blocks of rows, in `size` unknowns or along the `directions`."""
    size = size if directions is None else directions.shape[1]
    value, gradient = 0.0, np.zeros(size)
    hessian = np.zeros((size, size) if curvature else (0, 0))
    for design, part, derivatives, curvatures, places in blocks:
        if directions is not None:
            design, places = (
                (design.T @ (directions if places is None else directions[places])).T,
                None,
            )
        value += part
        gradient[slice(None) if places is None else places] += design @ derivatives
        if curvature and places is None:
            _add_gram(hessian, design, curvatures)
        elif curvature and places is not None:
            _add_gram(own := np.zeros((places.size, places.size)), design, curvatures)
            hessian[np.ix_(places, places)] += own
    return Expansion(value, gradient, hessian)


def _is_loss_or_ridge(part: Summand) -> bool:
    hint = hint_of(part.expression)
    return (
        isinstance(hint, RowLoss | Ridge)
        and part.weight > 0
        and hint.argument.is_affine()
        and all(map(has_only_bounds, part.expression.variables()))
    )


def _add_gram(hessian: Floats, block: Matrix, weights: Any) -> None:
    """Add ``block @ diag(weights) @ block.T`` to the Hessian. The weights must share one sign."""
    if not np.any(weights):
        return
    if np.ndim(weights) == 0:
        _add_to(hessian, (block @ block.T) * weights)
    elif sp.issparse(block):
        _add_to(hessian, (block @ sp.diags_array(weights)) @ block.T)
    else:
        curved = np.flatnonzero(weights)  # often few rows, for a robust loss
        if 2 * curved.size < weights.size:
            block, weights = block[:, curved], weights[curved]
        rooted = block * np.sqrt(np.abs(weights))
        (np.add if weights.max() > 0 else np.subtract)(hessian, rooted @ rooted.T, out=hessian)


def _add_to(hessian: Floats, addition: Matrix) -> None:
    hessian += addition.toarray() if sp.issparse(addition) else addition

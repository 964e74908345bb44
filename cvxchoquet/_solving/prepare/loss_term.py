"""Affine expressions and losses as NumPy functions of one stacked vector x of unknowns."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.operators import MAX_DENSE_ENTRIES, Design, reciprocals, row_blocks
from cvxchoquet._cvxpy.reductions import AffineParts
from cvxchoquet._cvxpy.trees import Summand, hint_of
from cvxchoquet._cvxpy.values import Layout
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix
from cvxchoquet._modeling.losses.base import checked
from cvxchoquet._modeling.losses.checked import RowLoss
from cvxchoquet._modeling.losses.profile import cap_extreme_weights, spreads_of
from cvxchoquet._modeling.losses.standard import SquaredLoss
from cvxchoquet._solving.tolerances import MAX_WEIGHT_RATIO

# A sparse map with up to this many coefficients is stored densely. That takes little more memory,
# and is much faster to slice into blocks.
_MAX_DENSE_COEFFICIENTS = 8
# The part of a sample for a Hessian that is drawn uniformly, which bounds each row's weight in it.
UNIFORM_FRACTION = 0.25
# The assumed relative rounding error of a prediction.
_PREDICTION_RTOL = 1e-12
# The assumed relative rounding error of a sum over rows.
_SUM_RTOL = 1e-9
# A loss must have positive curvature this far on both sides of a prediction, as a fraction of the
# spread, to count as strictly convex there.
_CURVATURE_MARGIN = 1e-6


class RowBlock(NamedTuple):
    """A design of shape (unknowns, rows), the summed loss, and each row's two derivatives.

    If the design has only some of the unknowns, `places` has their indices.
    """

    design: Matrix
    value: float
    derivatives: Floats
    curvatures: Any
    places: Ints | None = None


class AffineRows:
    """A vector expression ``constant + M.T @ x``, where M is formed in blocks of rows of data.

    M has the shape (unknowns, rows). A `stride` of s selects every s-th row.
    """

    def __init__(self, expression: cp.Expression, layout: Layout) -> None:
        self.size, self._layout = expression.size, layout
        parts = AffineParts(expression)
        self.constant, self.maps = parts.constant, parts.maps
        self.is_sparse = self.size * layout.size > MAX_DENSE_ENTRIES and all(
            linear.is_sparse for *_, linear in self.maps if isinstance(linear, Design)
        )
        self._maps = [(key, sign, self._as_sliced(linear)) for key, sign, linear in self.maps]

    def blocks(self, stride: int = 1) -> Iterator[tuple[slice, Matrix]]:
        """Slices of the rows, each with its block of M. The caller must not modify a block."""
        count = -(-self.size // stride)
        for block in row_blocks(count, self._layout.size, self.is_sparse):
            rows = slice(block.start * stride, block.stop * stride, stride)
            yield rows, self._block(rows, block.stop - block.start)

    def blocks_of(self, rows: Ints) -> Iterator[tuple[slice, Matrix]]:
        """`blocks` for these ascending row indices. The slices index into `rows`."""
        for block in row_blocks(rows.size, self._layout.size, self.is_sparse):
            yield block, self._block(rows[block], block.stop - block.start)

    def matrix(self) -> Matrix:
        """The whole of M."""
        return self._block(slice(None), self.size)

    def times(self, x: Floats, stride: int = 1) -> Floats:
        """``M.T @ x``."""
        if stride > 1:
            return np.concatenate([block.T @ x for _, block in self.blocks(stride)])
        found = np.zeros(self.size)
        for key, sign, linear in self._maps:
            own = sign * x[self._layout.places[key]]
            found += linear.apply(own) if isinstance(linear, Design) else own @ linear
        return found

    def adjoint(self, values: Floats) -> Floats:
        """``M @ values``."""
        found = np.zeros(self._layout.size)
        for key, sign, linear in self._maps:
            if isinstance(linear, Design):
                part = linear.adjoint(values)
            else:
                part = linear @ (values if linear.shape[1] > 1 else values.sum(keepdims=True))
            found[self._layout.places[key]] += sign * part
        return found

    @property
    def cost(self) -> int:
        """The number of multiplications in one `times` or `adjoint`."""
        return sum(m.cost if isinstance(m, Design) else m.size for *_, m in self.maps)

    def sampling_leverages(self, curvatures: Floats) -> Floats:
        """Rough leverages under these curvatures, added up over the maps."""
        leverages = np.zeros(self.size)
        for *_, linear in self._maps:
            if isinstance(linear, Design):
                leverages += linear.leverages(curvatures)
            elif linear.shape[1] > 1:
                leverages += reciprocals(linear**2 @ curvatures) @ linear**2
        return leverages

    def at(self, x: Floats, stride: int = 1) -> Floats:
        """``constant + M.T @ x``."""
        return np.asarray(self.times(x, stride) + self.constant_at(np.s_[::stride]))

    @cached_property
    def leverages(self) -> Floats:
        """Each row's leverage, approximated with the diagonal of the Gram matrix."""
        squares = sum((block * block).sum(axis=1) for _, block in self.blocks())
        inverses = 1 / np.where(squares, squares, 1)
        return np.concatenate([(block * block).T @ inverses for _, block in self.blocks()])

    def constant_at(self, rows: slice | Ints) -> Any:
        return self.constant[rows] if np.size(self.constant) > 1 else self.constant

    def _as_sliced(self, linear: Any) -> Any:
        is_narrow = sp.issparse(linear) and linear.shape[0] <= _MAX_DENSE_COEFFICIENTS
        return linear.toarray() if is_narrow and not self.is_sparse else linear

    def _block(self, rows: slice | Ints, count: int) -> Matrix:
        found: dict[int, Matrix] = {}
        for key, sign, linear in self._maps:
            part = self._part(linear, rows, count)
            part = part if sign == 1 else sign * part
            found[key] = found[key] + part if key in found else part
        empty = sp.csc_array if self.is_sparse else np.zeros
        parts = [
            found[v.id] if v.id in found else empty((v.size, count)) for v in self._layout.variables
        ]
        if len(parts) == 1:
            return parts[0]
        return sp.vstack(parts, "csc") if self.is_sparse else np.concatenate(parts)

    def _part(self, linear: Any, rows: slice | Ints, count: int) -> Matrix:
        if isinstance(linear, Design):
            part = linear.design(rows)
        elif linear.shape[1] == 1:
            part = np.repeat(linear, count, axis=1)
        else:
            part = linear if count == self.size else linear[:, rows]
        if self.is_sparse:
            return part if sp.issparse(part) else sp.csc_array(part)
        return part.toarray() if sp.issparse(part) else part


class StackedLoss:
    """A weighted loss ``weight * sum(w[i] * loss(prediction[i], y[i]))`` of affine predictions.

    The spread of an input is its standard deviation over the rows.

    Attributes
    ----------
    rows
        The predictions, as a function of x.
    input_spreads
        Pairs of a variable's id and the median spread of its inputs. Variables that add the same to
        all rows, such as an intercept, are left out.
    widest_spreads
        The largest spread of a variable's inputs, by id.
    disparities
        The median spread of a variable's inputs divided by the smallest, by id.
    scale
        An estimate of how much a fit can lower the term, with outlying weights capped.
    robust_spread
        The expected spread of the predictions, if they do not follow outliers.
    resolution
        The relative rounding error of the term.
    weight_ratio
        The total weight of the rows, divided by their total with outlying weights capped.
    rounding
        The absolute rounding error of the term's value.
    """

    def __init__(self, summand: Summand, layout: Layout) -> None:
        weight, hint = summand.weight, cast(RowLoss, hint_of(summand.expression))
        self.summand, self.weight, self.loss = summand, weight, hint.loss
        self._last_values: tuple[Any, Callable[[Floats], Floats]] | None = None
        self.rows = self._rows_of(hint.argument, layout)
        if not np.isfinite(self.rows.constant).all():
            raise ValueError("The offset of a loss holds NaN or infinity.")
        spreads = [
            (key, linear.spreads(spreads_of) if isinstance(linear, Design) else spreads_of(linear))
            for key, _, linear in self.rows.maps
            if isinstance(linear, Design) or linear.shape[1] > 1
        ]
        self.input_spreads = [(key, float(own[own.size // 2])) for key, own in spreads]
        self.widest_spreads = {key: float(own[-1]) for key, own in spreads}
        self.disparities = {key: float(own[own.size // 2] / own[0]) for key, own in spreads}
        least = min((spread for _, spread in self.input_spreads), default=np.inf)
        self.profile = profile = self.loss.profile(self.rows.constant, least)
        self._capped_weights = weights = _capped_weights(self.loss.weights, layout.size)
        mass = self.rows.size if weights is None else float(weights.sum())
        self.scale = weight * mass * profile.size
        self.robust_spread = profile.spread * profile.inlier_fraction**0.5
        largest = float(np.abs(profile.response).max())
        self.resolution = max(_SUM_RTOL, _PREDICTION_RTOL * largest / profile.spread)
        self.weight_ratio = (
            1 if self.loss.weights is None else float(self.loss.weights.sum()) / mass
        )
        self.rounding = self.resolution * self.scale * self.weight_ratio

    @property
    def row_weights(self) -> Floats:
        """Each row's weight, multiplied by the weight of the term."""
        own = 1.0 if self.loss.weights is None else self.loss.weights
        return np.broadcast_to(self.weight * own, self.rows.size)

    def at(self, predictions: Floats, rows: slice) -> tuple[float, Floats, Any]:
        """The weighted sum of these rows' losses, and each row's first and second derivative.

        The sum is infinite if the loss or a derivative is not finite. If the slice has a step, the
        weights are multiplied by it, so that the results estimate those of all rows.
        """
        weights: Any = self.weight * (rows.step or 1)
        if self.loss.weights is not None:
            weights = weights * self.loss.weights[rows]
        y = self.loss.y[rows]
        first, second = self.loss.derivatives(predictions, y)
        with np.errstate(all="ignore"):
            value = float(np.sum(weights * self._values(rows)(predictions)))
            if not np.isfinite(value + first.sum() + second.sum()):
                return np.inf, np.zeros(y.size), 0.0
        return value, weights * first, weights * np.maximum(second, 0)

    def blocks(self, x: Floats, stride: int, sampled: int, curvature: bool) -> Iterator[RowBlock]:
        """The parts of the expansion at x, from every `stride`-th row.

        If the Hessian is to be `sampled` from so many rows, the first block has one row, which
        carries the exact value and gradient.
        """
        if not sampled:
            for rows, block in self.rows.blocks(1 if self.profile.is_barrier else stride):
                yield RowBlock(block, *self.at(block.T @ x + self.rows.constant_at(rows), rows))
            return
        value, first, second = self.at(self.rows.at(x), slice(None))
        yield RowBlock(self.rows.adjoint(first)[:, None], value, np.ones(1), 0.0)
        if curvature:
            second = np.broadcast_to(second, first.shape)
            chosen, probabilities = hessian_sample(second, sampled, self.rows.sampling_leverages)
            weights = second[chosen] / probabilities
            for own, block in self.rows.blocks_of(chosen):
                yield RowBlock(block, 0.0, 0 * weights[own], weights[own])

    def reducible_loss(self, sizes: Mapping[int, float], growth: float) -> float:
        """How much variables of `growth` times these sizes can lower the term.

        This is `scale`, reduced if such variables are too small to fit the outliers.
        """
        reach = max((growth * sizes[key] * spread for key, spread in self.input_spreads), default=0)
        return self.scale * min(max(reach, self.robust_spread) / self.profile.spread, 1) ** 2

    def value_at_center(self) -> float:
        """The term's value if every prediction is the profile's constant `center`."""
        return self.at(np.full(self.rows.size, self.profile.center), slice(None))[0]

    def surrogate(self, fraction: float = 1.0, counted: Bools | None = None) -> "StackedLoss":
        """The quadratic ``curvature / 2 * (prediction - response)^2`` of the loss's profile.

        The response is shrunk towards the center, to this `fraction` of its distance. Rows outside
        the mask `counted` get a weight of 0. A quadratic loss is returned unchanged.
        """
        profile, weights = self.profile, self.loss.weights
        if profile.is_self_concordant or not self.loss.is_smooth:
            weights = self._capped_weights  # for these, a large weight adds no curvature
        if profile.is_quadratic:
            return self
        response = profile.response
        if fraction < 1:
            response = profile.center + fraction * (response - profile.center)
        if counted is not None:
            weights = np.where(counted, 1.0 if weights is None else weights, 0.0)
        other = copy.copy(self)
        other.weight = self.weight * profile.curvature / 2
        other.loss = checked(SquaredLoss(), response, weights)
        return other

    def times(self, factor: float) -> "StackedLoss":
        other = copy.copy(self)
        other.weight = factor * self.weight
        return other

    def curved_rows(self, x: Floats) -> Bools:
        """A mask of the rows whose loss is strictly convex around their prediction at x."""
        if self.profile.is_quadratic or self.profile.is_self_concordant:
            return np.ones(self.rows.size, dtype=bool)
        predictions, near = self.rows.at(x), _CURVATURE_MARGIN * self.profile.spread
        below, above = (
            self.loss.derivatives(predictions + s, self.loss.y)[1] for s in (-near, near)
        )
        return np.broadcast_to(np.minimum(below, above) > 0, predictions.shape)

    def check_derivatives(self, x: Floats) -> None:
        """Check a user's derivatives at x, since they may be wrong only near the solution."""
        if self.loss.needs_checking:
            self.loss.check_at(self.rows.at(x), self.loss.y, self.profile)

    def _rows_of(self, predictions: cp.Expression, layout: Layout) -> AffineRows:
        return AffineRows(predictions, layout)

    def _values(self, rows: slice) -> Callable[[Floats], Floats]:
        """The loss function for these rows. It is cached, for data that fit in one block."""
        key = self.loss, rows.indices(self.rows.size)
        if self._last_values is None or self._last_values[0] != key:
            self._last_values = key, self.loss.values_on(self.loss.y[rows])
        return self._last_values[1]


def hessian_sample(
    curvatures: Floats, count: int, leverages: Callable[[Floats], Floats]
) -> tuple[Ints, Floats]:
    """About `count` ascending rows for estimating a Hessian, and their probabilities.

    Half are drawn in proportion to curvature times leverage, so that the few rows of a rare level
    are among them. A quarter follow the curvature alone, and a quarter are uniform.
    """
    if count >= (size := curvatures.size):
        return np.arange(size), np.ones(size)
    parts = (0.5, curvatures * leverages(curvatures)), (0.25, curvatures)
    shares = sum(fraction * part / (part.sum() or 1) for fraction, part in parts)
    probabilities = np.minimum(count * (shares + UNIFORM_FRACTION / size), 1)
    rows = np.flatnonzero(np.random.default_rng(0).random(size) < probabilities)
    return rows, probabilities[rows]


def _capped_weights(weights: Floats | None, unknowns: int) -> Floats | None:
    """The weights with outlying large ones capped.

    They stay as they are if the large ones outnumber the unknowns, and are so large that the other
    rows are lost to rounding error. The rows of large weight then determine the fit alone.
    """
    capped = cap_extreme_weights(weights)
    if weights is None or capped is None or weights.sum() <= MAX_WEIGHT_RATIO * capped.sum():
        return capped
    return weights if (weights > capped).sum() > unknowns else capped

"""The package's losses and ridges as values, gradients and Hessians, summed in blocks of rows."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.limits import MAX_HESSIAN_SIDE
from cvxchoquet._capacity.operators import Integrals
from cvxchoquet._cvxpy.layout import Layout
from cvxchoquet._cvxpy.summands import Summand, summands
from cvxchoquet._cvxpy.trees import hint_of, total_of, variables_of
from cvxchoquet._cvxpy.values import has_bounds_at_most
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import Ridge, RowLoss
from cvxchoquet._solving.prepare.rows import AffineRows
from cvxchoquet._solving.progress import Progress

_SAMPLE_ROWS = 2_000


class Expansion(NamedTuple):
    value: float
    gradient: Floats
    hessian: Floats


class LossTerm:
    """A loss over rows. One that is neither squared nor logistic is nonsmooth by a squared one."""

    def __init__(self, weight: float, hint: RowLoss, layout: Layout) -> None:
        self.kind, self._target, self._weights = hint.kind, hint.target, hint.weights
        self.rows = AffineRows(hint.argument, layout)
        self.input_spreads = [
            (key, _spread(linear.columns if isinstance(linear, Integrals) else linear))
            for key, _, linear in self.rows.maps
            if isinstance(linear, Integrals) or linear.shape[1] > 1
        ]
        # How far predictions are expected to vary; for logits, a few units.
        self.spread = 2.0
        if self.kind != "logistic":
            least = min((spread for _, spread in self.input_spreads), default=np.inf)
            self.spread = _spread(hint.target - self.rows.constant, least)
        self._weight = weight / self.spread if self.kind == "other" else weight
        mass = self.rows.size if hint.weights is None else float(hint.weights.sum())
        self.scale = self._weight * mass * (1.0 if self.kind == "logistic" else self.spread**2)
        # A change of this share of `scale` is rounding, when predictions keep 12 digits.
        self.resolution = max(1e-9, 1e-12 * float(np.abs(hint.target).max()) / self.spread)

    def at(self, predictions: Floats, rows: slice) -> tuple[float, Floats, Any]:
        """The summed loss of these rows, and each one's first and second derivative."""
        weights: Any = self._weight * (rows.step or 1)
        if self._weights is not None:
            weights = weights * self._weights[rows]
        if self.kind != "logistic":
            residuals = predictions - self._target[rows]
            slopes = 2 * weights * residuals
            return float(slopes @ residuals) / 2, slopes, 2 * weights
        margins = self._target[rows] * predictions
        small = np.exp(-np.abs(margins))
        likelier = 1 / (1 + small)
        wrong = np.where(margins > 0, small * likelier, likelier)
        value = np.sum(weights * (np.log1p(small) - np.minimum(margins, 0)))
        return float(value), -weights * self._target[rows] * wrong, weights * small * likelier**2


class SplitObjective:
    """An objective split into the terms that are understood, and the `rest`.

    `nonsmooth` losses are in the rest. They only tell how the variables should be scaled.
    """

    def __init__(self, objective: cp.Expression, progress: Progress) -> None:
        self.parts = parts = list(summands(objective))
        known = [part for part in parts if _is_understood(part)]
        self.layout = Layout(variables_of(part.expression for part in known))
        has_rows = any(isinstance(hint_of(part.expression), RowLoss) for part in known)
        if not has_rows or self.layout.size > MAX_HESSIAN_SIDE:
            known, self.layout = [], Layout([])
        self._progress = progress
        self.rest = [part for part in parts if not any(part is other for other in known)]
        self.losses: list[LossTerm] = []
        self.nonsmooth: list[tuple[Summand, LossTerm]] = []
        self._ridges: list[tuple[Matrix, Matrix, Any]] = []
        for part in known:
            hint = hint_of(part.expression)
            if isinstance(hint, Ridge):
                rows = AffineRows(hint.argument, self.layout)
                self._ridges.append(
                    (2 * part.weight * hint.basis.ridge_matrix, rows.matrix(), rows.constant)
                )
            elif isinstance(hint, RowLoss) and hint.kind == "other":
                self.rest.append(part)
                self.nonsmooth.append((part, LossTerm(part.weight, hint, self.layout)))
            elif isinstance(hint, RowLoss):
                self.losses.append(LossTerm(part.weight, hint, self.layout))

    @property
    def all_losses(self) -> list[LossTerm]:
        return [*self.losses, *(loss for _, loss in self.nonsmooth)]

    @property
    def is_quadratic(self) -> bool:
        return all(loss.kind != "logistic" for loss in self.losses)

    @property
    def is_bounded(self) -> bool:
        """Whether the objective plainly cannot fall for ever."""
        return all(part.weighted().is_nonneg() for part in self.rest)

    @property
    def stride(self) -> int:
        """Every so many rows suffice for the rough, early steps of a logistic fit."""
        rows = min((loss.rows.size for loss in self.all_losses), default=0)
        return 1 if self.is_quadratic else max(1, rows // max(40_000, 100 * self.layout.size))

    def reweighted(self, factors: list[tuple[Summand, float]]) -> "SplitObjective":
        """A copy in which these parts of the rest are multiplied by their factors."""
        scaled = {id(part): part._replace(weight=part.weight * factor) for part, factor in factors}
        other = copy.copy(self)
        other.parts = [scaled.get(id(part), part) for part in self.parts]
        other.rest = [scaled.get(id(part), part) for part in self.rest]
        return other

    def objective(self) -> cp.Expression:
        """The terms that vary."""
        return total_of(part.weighted() for part in self.parts)

    def expand(
        self,
        x: Floats,
        losses: Iterable[LossTerm],
        *,
        directions: Floats | None = None,
        curvature: bool = True,
        stride: int = 1,
    ) -> Expansion:
        """The given losses plus the ridges, to second order at x.

        With `directions`, derivatives are along its columns, and each row is mapped before
        it is squared: that keeps what a Hessian of ill-conditioned rows would round away.
        A `stride` estimates the sums from every so many rows.
        """
        size = self.layout.size if directions is None else directions.shape[1]
        value, gradient = 0.0, np.zeros(size)
        hessian = np.zeros((size, size) if curvature else (0, 0))
        for loss in losses:
            for rows, block in loss.rows.blocks(stride):
                part, slopes, curvatures = loss.at(block.T @ x + loss.rows.constant_at(rows), rows)
                if directions is not None:
                    block = (block.T @ directions).T
                value += part
                gradient += block @ slopes
                if curvature:
                    _add_gram(hessian, block, curvatures)
                self._progress.tick(f"summed {min(rows.stop, loss.rows.size):,} rows")
        for form, linear, constant in self._ridges:
            point = linear.T @ x + constant
            if directions is not None:
                linear = (linear.T @ directions).T
            value += float(point @ (form @ point)) / 2
            gradient += linear @ (form @ point)
            if curvature:
                _add_to(hessian, linear @ (form @ linear.T))
        return Expansion(value, gradient, hessian)

    def largest_logit_change(self, step: Floats) -> float:
        logistic = [loss for loss in self.losses if loss.kind == "logistic"]
        return max(
            float(np.abs(b.T @ step).max()) for loss in logistic for _, b in loss.rows.blocks()
        )

    def typical_sizes(self) -> dict[int, float]:
        """For each variable whose effect varies over rows, a size at which it explains y."""
        sizes: dict[int, float] = {}
        for loss in self.all_losses:
            for key, spread in loss.input_spreads:
                sizes[key] = max(loss.spread / spread, sizes.get(key, 0))
        return sizes


def _is_understood(part: Summand) -> bool:
    hint = hint_of(part.expression)
    return (
        isinstance(hint, RowLoss | Ridge)
        and part.weight > 0
        and hint.argument.is_affine()
        and all(map(has_bounds_at_most, part.expression.variables()))
    )


def _spread(series: Matrix, most_if_constant: float = np.inf) -> float:
    """The median standard deviation of the series that vary; failing that, their size."""
    series = series[..., :: 1 + series.shape[-1] // _SAMPLE_ROWS] if series.ndim > 1 else series
    series = series.toarray() if sp.issparse(series) else series
    deviations, sizes = np.std(series, axis=-1, keepdims=True), np.abs(series[..., :1])
    varying = np.sort(deviations[deviations > 1e-13 * sizes])
    if varying.size:
        return float(varying[varying.size // 2])
    size = min(sizes.max() or np.inf, most_if_constant)
    return float(size) if size < np.inf else 1.0


def _add_gram(hessian: Floats, block: Matrix, weights: Any) -> None:
    if np.ndim(weights) == 0:
        _add_to(hessian, (block @ block.T) * weights)
    elif sp.issparse(block):
        _add_to(hessian, (block @ sp.diags_array(weights)) @ block.T)
    else:
        rooted = block * np.sqrt(weights)
        hessian += rooted @ rooted.T


def _add_to(hessian: Floats, addition: Matrix) -> None:
    hessian += addition.toarray() if sp.issparse(addition) else addition

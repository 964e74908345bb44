"""Coordinates in which the objective is well scaled, whatever the units of the data.

They are computed from H, the Hessian of the ridges and of the losses' quadratic surrogates. The
transform is either diagonal (Jacobi) scaling, ``diag(H)^(-1/2)``, or whitening, a matrix T with
``T'HT = I`` on the range of H. With constraints, H is damped first, to limit the length of steps.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from cvxchoquet._cvxpy.trees import Summand, is_bounded_below, scaled_sum
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.conic.steps import Step
from cvxchoquet._solving.prepare.loss_term import RowBlock, StackedLoss
from cvxchoquet._solving.prepare.objective import Expansion, SplitObjective, sum_blocks
from cvxchoquet._solving.subproblem import Goal

# A unit step changes a variable by at most this multiple of its typical size. Without this cap, a
# coefficient that the data barely determine would satisfy its constraints only inaccurately.
_MAX_COLUMN_SCALE = 5.0
# If the scales of the losses differ by more than this factor, they are equalized for choosing the
# coordinates.
_MAX_LOSS_RATIO = 1e3
# With a smaller Cholesky pivot after diagonal scaling, the Hessian is ill-conditioned.
_MIN_PIVOT = 1e-6
# With a smaller relative pivot, the Hessian of a subsample is replaced by that of all rows.
_MIN_SAMPLE_PIVOT = 1e-4
# The same for a sampled Hessian, which needs less since its rows are drawn by their leverage.
_MIN_SAMPLED_HESSIAN_PIVOT = 1e-10
# An eigenvalue below this fraction of the largest is rounding error from the sum over rows.
_ZERO_EIGENVALUE = 1e-12
# The relative rounding error of one transformed row.
_ROW_RTOL = 1e-15
# A whitened direction in which the data have less curvature is treated as flat.
_MIN_CURVATURE = 1e-14


@dataclass(frozen=True)
class Preconditioner:
    """A change of variables ``dx = transform @ u``, with the objective divided by `scale`.

    Attributes
    ----------
    transform
        A matrix, or a vector if it is diagonal, which keeps the constraints sparse.
    directions
        For ill-conditioned data, `transform` with zero columns for the null space of the data.
        Otherwise None.
    typical
        The expected size of each variable, by id.
    hessian
        The Hessian of the surrogates and the ridges, in these coordinates and units.
    start
        An approximate minimizer x of that quadratic, ignoring the constraints.
    """

    split: SplitObjective
    scale: float
    transform: Floats
    directions: Floats | None
    typical: dict[int, float]
    hessian: Floats
    start: Floats

    def move(self, u: Floats) -> Floats:
        """The change of x for a step u."""
        return self.transform * u if self.transform.ndim == 1 else self.transform @ u

    def goal(self, parts: list[Summand]) -> Goal:
        """The goal of minimizing these summands, in units of `scale`."""
        objective = scaled_sum(parts, self.scale)
        return Goal(objective, self.split.layout, self.reducible_loss(), is_bounded_below(parts))

    def step(self, origin: Floats, model: Expansion | None = None) -> Step:
        """A `Step` from `origin` in these coordinates, with the model as its quadratic."""
        quadratic = (model.hessian, model.gradient) if model else ()
        return Step(origin, self.transform, *quadratic)

    def reducible_loss(self, growth: float = 1.0) -> float | None:
        """The smallest reducible loss among the losses, in units of `scale`; None without any.

        Outliers count as far as variables of `growth` times the typical size can fit them.
        """
        parts = [
            loss.reducible_loss(self.typical, growth) / self.scale for loss in self.split.all_losses
        ]
        return min(parts, default=None)

    def size_ratio(self) -> float:
        """The largest ratio of a variable's current size to its typical size."""
        layout = self.split.layout
        found = np.abs(layout.read())
        ratios = (found[layout.places[key]].max() / size for key, size in self.typical.items())
        return float(max(ratios, default=1))

    def expand(
        self, x: Floats, losses: Iterable[StackedLoss], *, curvature: bool = True, stride: int = 1
    ) -> Expansion:
        """`SplitObjective.expand` in these coordinates and units."""
        found = self.split.expand(
            x, losses, directions=self.directions, curvature=curvature, stride=stride
        )
        return self._converted(found)

    def sum_blocks(self, blocks: Iterable[RowBlock]) -> Expansion:
        """The expansion of these rows, without the ridges, in these coordinates and units."""
        return self._converted(sum_blocks(blocks, self.split.layout.size, self.directions))

    def _converted(self, expansion: Expansion) -> Expansion:
        value, gradient, hessian = expansion
        with np.errstate(all="ignore"):  # a steep loss may overflow at a rejected trial point
            if self.directions is None:
                gradient = _chain_rule(gradient, self.transform)
                hessian = _chain_rule(hessian, self.transform) if hessian.size else hessian
            hessian /= self.scale
            return Expansion(value / self.scale, gradient / self.scale, hessian)


def precondition(
    split: SplitObjective,
    unconstrained: bool,
    typical: dict[int, float] | None = None,
    max_growth: float = 1.0,
) -> Preconditioner:
    """Choose diagonal scaling, or whitening if H is ill-conditioned or there are no constraints.

    Whitening conditions the problem better, but makes the constraints dense. `typical` overrides
    the expected sizes of the variables. With `max_growth`, single coefficients may be that many
    times their variable's typical size.
    """
    losses = split.surrogates
    scales = [loss.scale for loss in losses]
    if max(scales, default=0) <= _MAX_LOSS_RATIO * min(scales, default=0):
        return _precondition(split, losses, unconstrained, typical, max_growth)
    # Equalize the losses, since a small one may be all that determines some variables.
    equal = [loss.times(max(scales) / loss.scale) for loss in losses]
    found = _precondition(split, equal, False, typical, max_growth)
    return replace(found, hessian=found.expand(found.start, losses).hessian)


def _precondition(
    split: SplitObjective,
    losses: list[StackedLoss],
    unconstrained: bool,
    typical: dict[int, float] | None,
    max_growth: float,
) -> Preconditioner:
    layout = split.layout
    scale = sum(loss.scale for loss in losses) or 1.0
    expected = split.typical_sizes(True)
    typical = split.typical_sizes(unconstrained) if typical is None else typical
    # If the variables are larger than y implies, the losses grow with the square of that ratio.
    scale *= max([1, *(typical[key] / expected[key] for key in expected)]) ** 2
    max_steps = np.full(layout.size, np.inf)
    for key, size in typical.items():
        max_steps[layout.places[key]] = _MAX_COLUMN_SCALE * max_growth * size
    zero = np.zeros(layout.size)
    # Only for a quadratic is this Hessian also the model of the steps.
    rough = split if split.is_quadratic else split.with_hessian_rows(split.hessian_rows // 4)
    _, gradient, hessian = rough.expand(zero, losses, stride=split.stride)
    min_pivot = _MIN_SAMPLED_HESSIAN_PIVOT if split.hessian_rows else _MIN_SAMPLE_PIVOT
    if (split.stride > 1 or split.hessian_rows) and not _has_full_rank(hessian, min_pivot):
        split = split.with_hessian_rows(0)  # the other rows may add to the rank
        _, gradient, hessian = split.expand(zero, losses)
    hessian /= scale

    damping = zero if unconstrained else max_steps**-2.0
    curvatures = np.diagonal(hessian) + damping
    fallback = np.where(np.isfinite(max_steps), max_steps, 1.0)
    columns = np.divide(1, np.sqrt(curvatures), out=fallback.copy(), where=curvatures > 0)
    hessian = _chain_rule(hessian, columns)
    damped = hessian + np.diag(damping * columns**2)
    root = cholesky(damped)
    min_pivot = 0 if split.hessian_rows else _MIN_PIVOT  # exact gradients correct its errors
    if root is not None and np.diagonal(root).min(initial=1) ** 2 > min_pivot:
        start = -columns * scipy.linalg.cho_solve((root, True), columns * gradient / scale)
        # With a sampled Hessian, Newton's method factors its own, and whitening would gain nothing.
        if not unconstrained or not layout.size or split.hessian_rows:
            return Preconditioner(split, scale, columns, None, typical, hessian, start)
        transform = columns[:, None] * scipy.linalg.lapack.dtrtri(root, lower=True)[0].T
        return Preconditioner(split, scale, transform, None, typical, np.eye(layout.size), start)

    transform, directions = _whiten(split, losses, scale, damped, columns, damping, max_steps)
    _, gradient, hessian = split.expand(zero, losses, directions=directions)
    start = -directions @ gradient / scale
    return Preconditioner(split, scale, transform, directions, typical, hessian / scale, start)


def _whiten(
    split: SplitObjective,
    losses: list[StackedLoss],
    scale: float,
    scaled_hessian: Floats,
    columns: Floats,
    damping: Floats,
    max_steps: Floats,
) -> tuple[Floats, Floats]:
    """The transform and directions that whiten an ill-conditioned Hessian.

    Forming a Hessian loses half the digits of its rows. So the eigenvectors of `scaled_hessian`,
    which is scaled by `columns`, give only a first transform. The Hessian is then summed again from
    the transformed rows, and decomposed once more.
    """

    def hessian_along(directions: Floats) -> Floats:
        zero = np.zeros(len(directions))
        return split.expand(zero, losses, directions=directions).hessian / scale

    eigenvalues, eigenvectors = scipy.linalg.eigh(scaled_hessian, driver="evd")
    approximate = (
        columns[:, None]
        * eigenvectors
        / np.sqrt(np.maximum(eigenvalues, _ZERO_EIGENVALUE * max(eigenvalues[-1], 1)))
    )
    eigenvalues, eigenvectors = scipy.linalg.eigh(
        hessian_along(approximate) + (approximate.T * damping) @ approximate, driver="evd"
    )
    nonzero = eigenvalues > _ZERO_EIGENVALUE
    row_space = approximate @ (eigenvectors[:, nonzero] / np.sqrt(eigenvalues[nonzero]))
    # The null space gets a basis of typical lengths, and the row space is made orthogonal to it. An
    # intercept has no typical size, and gets the length that it needs to offset the others.
    capped = np.isfinite(max_steps)
    lengths = np.where(
        capped, max_steps, columns * np.max((max_steps / columns)[capped], initial=1)
    )[:, None]
    null_space = np.linalg.qr(approximate @ eigenvectors[:, ~nonzero] / lengths)[0]
    row_space -= lengths * (null_space @ (null_space.T @ (row_space / lengths)))
    directions = row_space
    if damping.any() and nonzero.any():
        # Where only the damping gives curvature, the data are rounding error, and are not fitted.
        eigenvalues, eigenvectors = scipy.linalg.eigh(hessian_along(row_space), driver="evd")
        row_space = row_space @ eigenvectors
        noise = _ROW_RTOL * np.abs(row_space / columns[:, None]).sum(axis=0)
        directions = row_space * (eigenvalues > np.maximum(noise**2, _MIN_CURVATURE))
    return np.hstack([row_space, lengths * null_space]), np.pad(
        directions, ((0, 0), (0, null_space.shape[1]))
    )


def _has_full_rank(hessian: Floats, min_pivot: float) -> bool:
    root = cholesky(hessian)
    return root is not None and bool((root.diagonal() ** 2 > min_pivot * hessian.diagonal()).all())


def cholesky(matrix: Floats) -> Floats | None:
    """The lower Cholesky factor of a symmetric matrix, or None if it is not positive definite."""
    root, failed = scipy.linalg.lapack.dpotrf(np.asarray_chkfinite(matrix).T, lower=True)
    return None if failed else np.asarray(root)


def _chain_rule(derivative: Floats, transform: Floats) -> Floats:
    """A gradient or Hessian with respect to u, where x = transform @ u."""
    if transform.ndim == 1:
        return derivative * (transform if derivative.ndim == 1 else np.outer(transform, transform))
    pulled = transform.T @ derivative
    return pulled if derivative.ndim == 1 else pulled @ transform

"""Coordinates in which the objective is well scaled, whatever the units of the data."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.objective import Expansion, Loss, SmoothPart

# A unit step moves a variable by at most this many times its typical size. Without the cap,
# a coefficient that the data barely touch would meet its constraints only very roughly.
_REACH = 5.0
_SMALLEST_PIVOT = 1e-6
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Frame:
    """Steps are ``transform @ u``, and the objective is counted in units of `scale`.

    Attributes
    ----------
    transform
        A vector if it is diagonal, which keeps the constraints sparse.
    directions
        For ill-conditioned data: `transform`, with zeros for the directions that no row sees.
    typical
        The expected sizes of the variables, by id.
    hessian
        At zero and in these coordinates, with the imitated losses.
    start
        Near the minimum of that quadratic model, with no regard to the constraints.
        For a logistic loss that is a first Newton step.
    """

    smooth: SmoothPart
    scale: float
    transform: Floats
    directions: Floats | None
    typical: dict[int, float]
    hessian: Floats
    start: Floats

    def move(self, u: Floats) -> Floats:
        return self.transform * u if self.transform.ndim == 1 else self.transform @ u

    def expand(
        self, x: Floats, losses: Iterable[Loss], *, curvature: bool = True, stride: int = 1
    ) -> Expansion:
        """`SmoothPart.expand` in these coordinates and units."""
        value, gradient, hessian = self.smooth.expand(
            x, losses, directions=self.directions, curvature=curvature, stride=stride
        )
        if self.directions is None:
            gradient = _pulled(gradient, self.transform)
            hessian = _pulled(hessian, self.transform) if curvature else hessian
        hessian /= self.scale
        return Expansion(value / self.scale, gradient / self.scale, hessian)


def choose_frame(smooth: SmoothPart, free: bool, typical: dict[int, float] | None = None) -> Frame:
    """Scale the columns, or whiten them if they are ill-conditioned or nothing else binds them."""
    layout, losses = smooth.layout, smooth.all_losses
    scale = sum(loss.scale for loss in losses) or 1.0
    typical = smooth.typical_sizes() if typical is None else typical
    reach = np.full(layout.size, np.inf)
    for key, size in typical.items():
        reach[layout.places[key]] = _REACH * size
    zero = np.zeros(layout.size)
    _, gradient, hessian = smooth.expand(zero, losses, stride=smooth.stride)
    if smooth.stride > 1 and not _has_full_rank(hessian):  # other rows may see what these miss
        _, gradient, hessian = smooth.expand(zero, losses)
    hessian /= scale

    damping = zero if free else reach**-2.0
    curvatures = np.diagonal(hessian) + damping
    fallback = np.where(np.isfinite(reach), reach, 1.0)
    columns = np.divide(1, np.sqrt(curvatures), out=fallback.copy(), where=curvatures > 0)
    hessian = _pulled(hessian, columns)
    damped = hessian + np.diag(damping * columns**2)
    root = cholesky(damped)
    if root is not None and np.diagonal(root).min(initial=1) ** 2 > _SMALLEST_PIVOT:
        start = -columns * scipy.linalg.cho_solve((root, True), columns * gradient / scale)
        if not free or not layout.size:
            return Frame(smooth, scale, columns, None, typical, hessian, start)
        transform = columns[:, None] * scipy.linalg.lapack.dtrtri(root, lower=True)[0].T
        return Frame(smooth, scale, transform, None, typical, np.eye(layout.size), start)

    transform, directions = _whiten(smooth, scale, damped, columns, damping, reach)
    _, gradient, hessian = smooth.expand(zero, losses, directions=directions)
    start = -directions @ gradient / scale
    return Frame(smooth, scale, transform, directions, typical, hessian / scale, start)


def _whiten(
    smooth: SmoothPart, scale: float, first: Floats, columns: Floats, damping: Floats, reach: Floats
) -> tuple[Floats, Floats]:
    """A frame's transform and directions, from the `first`, column-scaled Hessian.

    A Hessian resolves only half the digits of its rows, so each further one is summed
    from rows that the one before has mapped.
    """

    def hessian_along(directions: Floats) -> Floats:
        zero = np.zeros(len(directions))
        return smooth.expand(zero, smooth.all_losses, directions=directions).hessian / scale

    levels, axes = scipy.linalg.eigh(first, driver="evd")
    rough = columns[:, None] * axes / np.sqrt(np.maximum(levels, _ROUNDING * max(levels[-1], 1)))
    levels, axes = scipy.linalg.eigh(
        hessian_along(rough) + (rough.T * damping) @ rough, driver="evd"
    )
    seen = levels > _ROUNDING
    visible = rough @ (axes[:, seen] / np.sqrt(levels[seen]))
    # Unseen directions get a typical length, and the seen ones no part along them.
    # An intercept's length is whatever it takes to cancel the others.
    capped = np.isfinite(reach)
    lengths = np.where(capped, reach, columns * np.max((reach / columns)[capped], initial=1))[
        :, None
    ]
    unseen = np.linalg.qr(rough @ axes[:, ~seen] / lengths)[0]
    visible -= lengths * (unseen @ (unseen.T @ (visible / lengths)))
    directions = visible
    if damping.any() and seen.any():
        # Where only the damping gives curvature, the rows hold nothing but rounding to be fitted.
        levels, axes = scipy.linalg.eigh(hessian_along(visible), driver="evd")
        visible = visible @ axes
        noise = 1e-15 * np.abs(visible / columns[:, None]).sum(axis=0)
        directions = visible * (levels > np.maximum(noise**2, 1e-14))
    return np.hstack([visible, lengths * unseen]), np.pad(
        directions, ((0, 0), (0, unseen.shape[1]))
    )


def _has_full_rank(hessian: Floats) -> bool:
    root = cholesky(hessian)
    return root is not None and bool((np.diagonal(root) ** 2 > 1e-4 * np.diagonal(hessian)).all())


def cholesky(matrix: Floats) -> Floats | None:
    """The lower factor, or None if the matrix is not positive definite."""
    try:
        return np.asarray(scipy.linalg.cholesky(matrix, lower=True))
    except np.linalg.LinAlgError:
        return None


def _pulled(derivative: Floats, transform: Floats) -> Floats:
    """A gradient or Hessian with respect to u, where x = transform @ u."""
    if transform.ndim == 1:
        return derivative * (transform if derivative.ndim == 1 else np.outer(transform, transform))
    pulled = transform.T @ derivative
    return pulled if derivative.ndim == 1 else pulled @ transform

"""The internal losses: squared, logistic, the barrier of ordinal models, and residual functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.losses.base import StandardLoss
from cvxchoquet._modeling.losses.checked import Kink, check_shape
from cvxchoquet._modeling.losses.profile import Profile, residual_profile

# The warning for a logistic fit whose predictions diverge.
_SEPARATION_MESSAGE = (
    "The classes are separable, wholly or in part, so the likelihood has no maximum: "
    "separation makes the precision and the probabilities arbitrarily extreme."
)


@dataclass(frozen=True)
class SquaredLoss(StandardLoss):
    """``(prediction - y)^2``."""

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        return cp.square(prediction - y)

    def value(self, prediction: Floats, y: Floats) -> Floats:
        return (prediction - y) ** 2

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Any]:
        return 2 * (prediction - y), 2.0

    def profile(self, y: Floats, offset: Any, input_spread: float) -> Profile:
        return replace(residual_profile(y, offset, input_spread, np.square), is_quadratic=True)

    def total(self, prediction: cp.Expression, y: Floats, weights: Floats | None) -> cp.Expression:
        """A single sum of squares, which needs one second-order cone and not one for each row."""
        residuals = prediction - y
        return cp.sum_squares(
            residuals if weights is None else cp.multiply(np.sqrt(weights), residuals)
        )


@dataclass(frozen=True)
class LogisticLoss(StandardLoss):
    """``log(1 + exp(-y * prediction))``, for labels y of -1 and 1."""

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        return cp.logistic(cp.multiply(-y, prediction))

    def value(self, prediction: Floats, y: Floats) -> Floats:
        margins = y * prediction
        return np.asarray(np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0))

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        error_probability = 1 / (1 + np.exp(y * prediction))
        return -y * error_probability, error_probability * (1 - error_probability)

    def profile(self, y: Floats, offset: Any, input_spread: float) -> Profile:
        """The second-order Taylor expansion at 0. Logits are expected to vary by a few units."""
        return Profile(
            center=0.0,
            response=2 * y,
            spread=2.0,
            curvature=0.25,
            size=1.0,
            divergence=_SEPARATION_MESSAGE,
            is_self_concordant=True,
        )


@dataclass(frozen=True)
class WidthBarrier(StandardLoss):
    """The term ``-log(1 - exp(-width))`` in the negative log-likelihood of a cumulative logit.

    With the logistic function s, a grade between the logits a > b has the probability
    ``s(a) - s(b) = s(a) s(-b) (1 - exp(-(a - b)))``. The first two factors give logistic losses,
    and the third gives this term, where ``width = a - b`` is the distance between two cutpoints.

    The width is ``y * prediction``, where y is an estimate of it, so that the prediction is near 1.
    `size` becomes `Profile.size`.
    """

    size: float

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        return -cp.log(1 - cp.exp(cp.multiply(-y, prediction)))

    def value(self, prediction: Floats, y: Floats) -> Floats:
        return np.asarray(-np.log(-np.expm1(-y * prediction)))

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        slope = y / np.expm1(y * prediction)
        return -slope, slope * (y + slope)

    def profile(self, y: Floats, offset: Any, input_spread: float) -> Profile:
        return Profile(
            center=1.0,
            response=np.ones(y.size),
            spread=1.0,
            curvature=1.0,
            size=self.size,
            is_self_concordant=True,
            is_barrier=True,
        )


@dataclass(frozen=True)
class ResidualLoss(StandardLoss):
    """``function(y - prediction)``, for a function that acts elementwise on CVXPY expressions."""

    function: Callable[[cp.Expression], cp.Expression]

    @property
    def _kink(self) -> Kink | None:
        return Kink(-1.0, 1.0) if self.function is cp.abs else None

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        try:
            losses = self.function(y - prediction)
        except TypeError as error:
            error.add_note("A function as loss gets the residuals alone. To see y, subclass Loss.")
            raise
        check_shape(losses, y.size, "loss")
        return losses

    def profile(self, y: Floats, offset: Any, input_spread: float) -> Profile:
        def rise(size: float) -> float:
            """``(f(-size) + f(size)) / 2 - f(0)``, for the loss f of the residual.

            If that is not a positive number, the loss is assumed to grow like ``|r|``.
            """
            zero = cp.Constant(np.zeros(y.size))
            losses = [self.expression(zero, np.full(y.size, r)) for r in (-size, 0.0, size)]
            if any(part.variables() or part.value is None for part in losses):
                return size
            below, middle, above = (float(value_of(part).mean()) for part in losses)
            increase = (below + above) / 2 - middle
            return increase if 0 < increase < np.inf else size

        with np.errstate(all="ignore"):
            return residual_profile(y, offset, input_spread, rise)

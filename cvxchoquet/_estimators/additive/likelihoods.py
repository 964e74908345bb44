"""Losses read as negative log-likelihoods, up to a dispersion, so that priors can be fitted."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from cvxchoquet._estimators.blocks.cutpoints import FittedCutpoints
from cvxchoquet._estimators.observations import Observations
from cvxchoquet._input.types import Floats, Ints, Matrix
from cvxchoquet._modeling.losses.base import Loss, checked
from cvxchoquet._modeling.losses.checked import spread_and_curvature
from cvxchoquet._modeling.losses.profile import row_minima

# A loss is smoothed over the noise's standard deviation, but over at least this share of the unit.
_LEAST_SMOOTHING = 1e-3
# The noise counts as at least this share of the unit, which keeps exact fits well conditioned.
_LEAST_NOISE = 1e-4


class Derivatives(NamedTuple):
    """Of each row's loss in its effect; and of the weighted sum in the offsets.

    `second` may be one number for all rows. `cross` is rows by offsets, and weighted.
    """

    first: Floats
    second: Floats
    gradient: Floats
    hessian: Floats
    cross: Matrix


class Likelihood(ABC):
    """A function of each row's `effects`, the sum of the terms, and of unpenalized `offsets`.

    Attributes
    ----------
    unit, loss_unit
        Effects and losses are counted in these, so that both are about 1.
    start
        The offsets that go with no effects.
    typical_curvature
        That by which the solver's preconditioner will judge a row.
    """

    observations: Observations
    start: Floats
    unit = loss_unit = 1.0
    typical_curvature: float

    @cached_property
    def weights(self) -> Floats:
        """They sum to the number of observations."""
        return self.observations.factor * self.observations.weights

    @abstractmethod
    def losses(self, effects: Floats, offsets: Floats) -> Floats:
        """Each row's, above the least that it can have."""

    @abstractmethod
    def derivatives(self, effects: Floats, offsets: Floats, noise: float) -> Derivatives:
        """`noise` is the standard deviation with which a row tells its effect."""

    @abstractmethod
    def dispersion(self, derivatives: Derivatives, freedom: float) -> float:
        """The divisor of independent losses, where a fit has used so many degrees of freedom."""

    @abstractmethod
    def intercept_and_cutpoints(self, offsets: Floats) -> tuple[float, Floats]:
        """In the units of the prediction."""


class QuasiLikelihood(Likelihood):
    """Any loss of a regressor. Its only offset is the intercept.

    An M-estimate behaves as least squares with the noise variance ``E[first^2] / E[second]^2``.
    Without a link all rows have that mean curvature, which for a loss with kinks is a secant's.
    """

    def __init__(self, loss: Loss, y: Floats, observations: Observations) -> None:
        self.observations = observations
        weights = self.weights
        self._loss = checked(loss, y, weights)
        profile = self._loss.profile()
        self._center, (self.unit, curvature) = profile.center, spread_and_curvature(self._loss)
        self.loss_unit = curvature * self.unit**2 / 2
        self._is_exact = profile.is_quadratic or (self._loss.is_smooth and self._loss.has_link)
        if profile.is_quadratic:  # weights must count exactly as repeated rows do
            self._center = float(np.average(y, weights=weights))
            variance = np.average(((y - self._center) / self.unit) ** 2, weights=weights)
            self.unit *= float(np.sqrt(variance)) if variance > _LEAST_NOISE**2 else 1.0
            self.loss_unit = self.unit**2
        self._values = self._loss.values_on(y)
        self._minima = 0.0 if profile.is_quadratic else row_minima(self._loss.values, y, profile)
        self.start, self.typical_curvature = np.zeros(1), 2.0

    def losses(self, effects: Floats, offsets: Floats) -> Floats:
        values = self._values(self._center + self.unit * (effects + offsets))
        return np.asarray((values - self._minima) / self.loss_unit)

    def derivatives(self, effects: Floats, offsets: Floats, noise: float) -> Derivatives:
        if self._is_exact:
            prediction = self._center + self.unit * (effects + offsets)
            first, second = self._loss.derivatives(prediction, self._loss.y)
            factor = self.unit / self.loss_unit
            first, second = first * factor, np.maximum(second, 0) * factor * self.unit
        else:
            first, second = self._secants(effects, offsets, noise)
        cross = (self.weights * second)[:, None]
        gradient = np.array([np.sum(self.weights * first)])
        return Derivatives(first, second, gradient, cross.sum(0)[None], sp.csr_array(cross))

    def dispersion(self, derivatives: Derivatives, freedom: float) -> float:
        count, curvature = self.weights.sum(), derivatives.hessian.item()
        found = self.weights @ derivatives.first**2 / curvature * count / max(count - freedom, 1)
        found *= max(self.observations.design_effect(derivatives.first), 1)
        return float(max(found, _LEAST_NOISE**2 * curvature / count))

    def intercept_and_cutpoints(self, offsets: Floats) -> tuple[float, Floats]:
        return self._center + self.unit * offsets.item(), np.zeros(0)

    def _secants(self, effects: Floats, offsets: Floats, width: float) -> tuple[Floats, Floats]:
        here, width = self.losses(effects, offsets), max(width, _LEAST_SMOOTHING)
        for factor in (1, 2, 4, 8, 32, 256, *0.25 ** np.arange(1, 20)):
            step = factor * width  # longer to reach a kink; shorter to stay in the domain
            below, above = (self.losses(effects + s, offsets) for s in (-step, step))
            second = np.average(below + above - 2 * here, weights=self.weights) / step**2
            if _LEAST_NOISE**2 < second < np.inf:
                return (above - below) / (2 * step), np.asarray(second)
        raise ValueError(
            "The loss has no curvature near these predictions, so no penalty can be chosen for it."
        )


class CumulativeLogit(Likelihood):
    """Grades, two classes among them. The offsets are all cutpoints."""

    typical_curvature = 0.5

    def __init__(self, grades: Ints, observations: Observations) -> None:
        self.observations, self._grades = observations, grades
        masses = np.bincount(grades, self.weights)
        self.start = np.log(np.cumsum(masses)[:-1] / np.cumsum(masses[::-1])[-2::-1])
        self._lower, self._upper = (
            sp.eye_array(masses.size, masses.size - 1, k=k, format="csr")[grades] for k in (-1, 0)
        )

    def losses(self, effects: Floats, offsets: Floats) -> Floats:
        if (np.diff(offsets) <= 0).any():
            return np.full(effects.size, np.inf)
        cutpoints = FittedCutpoints(offsets[1:] - offsets[0])
        return -cutpoints.log_likelihoods(effects - offsets[0], self._grades)

    def derivatives(self, effects: Floats, offsets: Floats, noise: float) -> Derivatives:
        bounds, weights = np.concatenate([[-np.inf], offsets, [np.inf]]), self.weights
        lower, upper = bounds[self._grades], bounds[self._grades + 1]
        below, above = expit(lower - effects), expit(effects - upper)
        curvatures = [below * expit(effects - lower), above * expit(upper - effects)]
        barrier = np.exp(lower - upper) / -np.expm1(lower - upper)
        widths, sides = self._upper - self._lower, (self._lower, self._upper)
        gradient = (weights * below) @ self._lower - (weights * above) @ self._upper
        parts = [
            sp.diags_array(weights * c) @ side for c, side in zip(curvatures, sides, strict=True)
        ]
        hessian = self._lower.T @ parts[0] + self._upper.T @ parts[1]
        hessian += widths.T @ sp.diags_array(weights * barrier * (1 + barrier)) @ widths
        return Derivatives(
            above - below,
            curvatures[0] + curvatures[1],
            gradient - (weights * barrier) @ widths,
            hessian.toarray(),
            -(parts[0] + parts[1]),
        )

    def dispersion(self, derivatives: Derivatives, freedom: float) -> float:
        return max(self.observations.design_effect(derivatives.first), _LEAST_NOISE)

    def intercept_and_cutpoints(self, offsets: Floats) -> tuple[float, Floats]:
        return -float(offsets[0]), offsets[1:] - offsets[0]

"""The family of a regressor, for any `Loss`."""

import copy
from functools import cached_property
from typing import cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._fitted.links import Identity, Log, UserLink
from cvxchoquet._fitted.model import AnyLink
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import (
    MIN_NOISE,
    Derivatives,
    Likelihood,
    LossTerm,
    ScalarFamily,
    TrainingPredictor,
)
from cvxchoquet._modeling.losses.base import (
    Loss,
    StandardLoss,
    checked,
    kink_of,
    loss_term,
    overrides,
)
from cvxchoquet._modeling.losses.built_in import LogLinkLoss
from cvxchoquet._modeling.losses.checked import CheckedLoss, spread_and_curvature
from cvxchoquet._modeling.losses.profile import row_minima

# A target is an outlier from this many robust standard deviations on.
_OUTLIER_DISTANCE = 5.0
# The smallest initial step of the central differences, in the likelihood's `unit`.
_MIN_SMOOTHING = 1e-3
# The multiples of that step that are tried: longer to reach a kink, shorter to stay in the domain.
_SMOOTHING_FACTORS = (1, 2, 4, 8, 32, 256, *0.25 ** np.arange(1, 20))


class RegressionFamily(ScalarFamily):
    y: Floats

    def __init__(
        self, loss: Loss, y: Floats, weights: Floats | None, offsets: Floats | None = None
    ) -> None:
        self.loss, self.y, self.weights, self.offsets = loss, y, weights, offsets
        self.variables = {}
        self.is_smooth, self.has_kink = overrides(loss, "derivatives"), kink_of(loss) is not None
        self._link = link_of(loss)
        if isinstance(self._link, Log) and self._link.power > 1:
            self.balance = cp.Parameter(value=0.0, name="balance")
        # A loss of the residuals takes its scales from y less the offsets.
        self._targets, self._shifts = y, offsets
        if offsets is not None and (self.has_kink or isinstance(loss, StandardLoss)):
            self._targets, self._shifts = y - offsets, None

    def term(self, predictor: TrainingPredictor) -> LossTerm:
        [linear] = predictor(None)
        linear = linear if self.balance is None else linear - self.balance
        return LossTerm(loss_term(self.loss, linear, self.y, self.weights))

    def link(self) -> AnyLink:
        return self._link

    def likelihood(self, rows: Ints, weights: Floats) -> Likelihood:
        loss = checked(self.loss, self._targets[rows], weights)
        return QuasiLikelihood(loss, weights).shifted(self._shifts, rows)

    def losses(self, link: AnyLink, linear: Floats, y: Floats) -> Floats:
        return self._checked.values(linear[:, 0], y)

    def least_losses(self, y: Floats) -> Floats:
        """Each row's minimum loss. Under a robust loss, the prediction for an outlier is capped."""
        loss, profile = self._checked, self._checked.profile()
        if loss.kink and self.offsets is None:
            reach = _OUTLIER_DISTANCE * self._spread_and_curvature[0]
            return loss.values(y.clip(profile.center - reach, profile.center + reach), y)
        return 0 * y if loss.known_profile or loss.kink else row_minima(loss.values, y, profile)

    def relative_curvature(self) -> float:
        return self._spread_and_curvature[1] / 2

    @cached_property
    def _checked(self) -> CheckedLoss:
        return checked(self.loss, self._targets, self.weights)

    @cached_property
    def _spread_and_curvature(self) -> tuple[float, float]:
        return spread_and_curvature(self._checked)


def link_of(loss: Loss) -> AnyLink:
    if not overrides(loss, "inverse_link"):
        return Identity()
    if getattr(loss.inverse_link, "__func__", None) is LogLinkLoss.inverse_link:
        return Log(float(cast(LogLinkLoss, loss).power))
    return UserLink(copy.deepcopy(loss))  # later changes to the loss must not reach the fit


class QuasiLikelihood(Likelihood):
    """A regression loss as a likelihood. The only offset is the intercept.

    An M-estimator behaves as least squares with the noise variance ``E[first^2] / E[second]^2``,
    which is the sandwich formula. Exact derivatives are used for a quadratic loss, and for a smooth
    one with a link. Otherwise they are central differences, which also exist at a kink, and every
    row gets the mean second derivative.
    """

    typical_curvature = 2.0

    def __init__(self, loss: CheckedLoss, weights: Floats) -> None:
        self._loss, self.weights, self.start = loss, weights, np.zeros(1)
        profile, y = loss.profile(), loss.y
        self._center, (self.unit, curvature) = profile.center, spread_and_curvature(loss)
        self.loss_unit = curvature * self.unit**2 / 2
        self._has_exact_derivatives = profile.is_quadratic or (loss.is_smooth and loss.has_link)
        if profile.is_quadratic:  # weights must count exactly as repeated rows do
            self._center = float(np.average(y, weights=weights))
            variance = np.average(((y - self._center) / self.unit) ** 2, weights=weights)
            self.unit *= float(np.sqrt(variance)) if variance > MIN_NOISE**2 else 1.0
            self.loss_unit = self.unit**2
        self._values = loss.values_on(y)
        self._minima = 0.0 if profile.is_quadratic else row_minima(loss.values, y, profile)

    def losses(self, effects: Floats, offsets: Floats) -> Floats:
        values = self._values(self._center + self.unit * (effects + offsets))
        return np.asarray((values - self._minima) / self.loss_unit)

    def derivatives(self, effects: Floats, offsets: Floats, noise: float) -> Derivatives:
        if self._has_exact_derivatives:
            prediction = self._center + self.unit * (effects + offsets)
            first, second = self._loss.derivatives(prediction, self._loss.y)
            factor = self.unit / self.loss_unit
            first, second = first * factor, np.maximum(second, 0) * factor * self.unit
        else:
            first, second = self._central_differences(effects, offsets, noise)
        cross = (self.weights * second)[:, None]
        gradient = np.array([np.sum(self.weights * first)])
        return Derivatives(first, second, gradient, cross.sum(0)[None], sp.csr_array(cross))

    def dispersion(self, derivatives: Derivatives, dof: float, design_effect: float) -> float:
        """The design effect is underestimated if the fit passes through the heaviest rows.

        So it is at least 1, or its value for weights that are precisions if that is less. It is
        less if the heavy rows have little curvature, as long exposures with low rates do.
        """
        count, curvature = self.weights.sum(), derivatives.hessian.item()
        least = min(curvature / count / np.mean(derivatives.second), 1)
        found = self.weights @ derivatives.first**2 / curvature * count / max(count - dof, 1)
        return float(max(found * max(design_effect, least), MIN_NOISE**2 * curvature / count))

    def intercept_and_cutpoints(self, offsets: Floats) -> tuple[float, Floats]:
        return self._center + self.unit * offsets.item(), np.zeros(0)

    def _central_differences(
        self, effects: Floats, offsets: Floats, width: float
    ) -> tuple[Floats, Floats]:
        here, width = self.losses(effects, offsets), max(width, _MIN_SMOOTHING)
        for factor in _SMOOTHING_FACTORS:
            step = factor * width
            below, above = (self.losses(effects + s, offsets) for s in (-step, step))
            second = np.average(below + above - 2 * here, weights=self.weights) / step**2
            if MIN_NOISE**2 < second < np.inf:
                return (above - below) / (2 * step), np.asarray(second)
        raise ValueError(
            "The loss has no curvature near these predictions, so no penalty can be chosen for it."
        )

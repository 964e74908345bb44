"""The public loss classes, and the interpretation of an estimator's `loss` parameter.

A loss in `BUILT_IN` must be a frozen dataclass, because a saved model stores its fields.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import cvxpy as cp
import numpy as np

from cvxchoquet._input.arguments import check_between, listing
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.losses.base import Loss
from cvxchoquet._modeling.losses.checked import Kink, residual_spread
from cvxchoquet._modeling.losses.standard import ResidualLoss, SquaredLoss
from cvxchoquet._modeling.parameters import Data

# Huber's default delta, in standard deviations of the residuals. Under normal noise, it makes the
# fit 95% as efficient as least squares.
_HUBER_TUNING = 1.345


@dataclass(frozen=True)
class HuberLoss(Loss):
    """Squared near 0 and linear beyond, so that outliers count for less.

    With r = y - prediction, a row costs ``r^2`` if ``|r| <= delta``, and otherwise
    ``2 delta |r| - delta^2``. That is ``cvxpy.huber(r, delta)``.

    Parameters
    ----------
    delta : float, optional
        Positive, and in the units of y. By default a fit or a term takes 1.345 robust standard
        deviations of the residuals of a linear fit. A direct call of `expression`, `value` or
        `derivatives` then uses 1.
    """

    delta: float | None = None

    def __post_init__(self) -> None:
        check_between(self._effective_delta, "delta", 0, np.inf)

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        return cast(cp.Expression, cp.huber(y - prediction, self._effective_delta))

    def value(self, prediction: Floats, y: Floats) -> Floats:
        distance = np.abs(prediction - y)
        inner = np.minimum(distance, self._effective_delta)
        return np.asarray(inner * (2 * distance - inner))

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        residuals, delta = prediction - y, self._effective_delta
        inside = np.abs(residuals) <= delta
        return 2 * np.clip(residuals, -delta, delta), np.where(inside, 2.0, 0.0)

    @property
    def _kink(self) -> Kink:
        delta = float(self._effective_delta)
        return Kink(-2 * delta, 2 * delta, delta)

    @property
    def _effective_delta(self) -> float:
        return 1.0 if self.delta is None else self.delta

    def _for_rows(self, design: Callable[[], Floats], y: Data, weights: Data | None) -> Loss:
        if self.delta is not None:
            return self
        if isinstance(y, cp.Expression) or isinstance(weights, cp.Expression):
            raise ValueError(
                "HuberLoss() takes its delta from the data, so y and sample_weight cannot be "
                "Parameters. Give it a delta."
            )
        return replace(self, delta=_HUBER_TUNING * residual_spread(design(), y, weights))


@dataclass(frozen=True)
class QuantileLoss(Loss):
    """The pinball loss, whose fit is a quantile of y.

    With r = y - prediction, a row costs ``quantile * max(r, 0) + (1 - quantile) * max(-r, 0)``.

    Parameters
    ----------
    quantile : float, default=0.5
        Strictly between 0 and 1.
    """

    quantile: float = 0.5

    def __post_init__(self) -> None:
        check_between(self.quantile, "quantile", 0, 1)

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        over, under = cp.pos(prediction - y), cp.pos(y - prediction)
        return cast(cp.Expression, self.quantile * under + (1 - self.quantile) * over)

    def value(self, prediction: Floats, y: Floats) -> Floats:
        return np.maximum(self.quantile * (y - prediction), (1 - self.quantile) * (prediction - y))

    @property
    def _kink(self) -> Kink:
        return Kink(-float(self.quantile), 1 - float(self.quantile))


class LogLinkLoss(Loss):
    """The loss of a Tweedie distribution with the mean ``exp(prediction)``.

    Its variance is proportional to the mean to this `power`.
    """

    power: float

    def inverse_link(self, prediction: Floats) -> Floats:
        return np.asarray(np.exp(prediction))

    def _check_targets(self, y: Floats, name: str) -> None:
        if not isinstance(y, cp.Expression) and (y <= 0 if self.power == 2 else y < 0).any():
            if y.min() < 0:
                raise ValueError(f"The {name} loss takes no negative y, but y holds {y.min():g}.")
            raise ValueError(
                f"The {name} loss needs positive targets, but y holds a zero. Drop such rows, or "
                "use TweedieLoss."
            )


@dataclass(frozen=True)
class PoissonLoss(LogLinkLoss):
    """The negative log-likelihood of counts, up to a constant, with a log link.

    A row costs ``exp(prediction) - y * prediction``, and an estimator's `predict` gives the
    mean ``exp(prediction)``. y must not be negative, but need not be whole.
    """

    power = 1.0

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        self._check_targets(y, "Poisson")
        return cast(cp.Expression, cp.exp(prediction) - cp.multiply(y, prediction))

    def value(self, prediction: Floats, y: Floats) -> Floats:
        return np.asarray(np.exp(prediction) - y * prediction)

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(prediction)
        return mean - y, mean


@dataclass(frozen=True)
class GammaLoss(LogLinkLoss):
    """The loss for positive amounts whose spread is proportional to their mean, with a log link.

    A row costs ``y * exp(-prediction) + prediction``, and an estimator's `predict` gives the mean
    ``exp(prediction)``. The estimator then moves its intercept until the predicted total equals the
    actual one on the training rows, unless constraints prevent that.
    """

    power = 2.0

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        self._check_targets(y, "gamma")
        return cast(cp.Expression, cp.multiply(y, cp.exp(-prediction)) + prediction)

    def value(self, prediction: Floats, y: Floats) -> Floats:
        return np.asarray(y * np.exp(-prediction) + prediction)

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        ratio = y * np.exp(-prediction)
        return 1 - ratio, ratio


@dataclass(frozen=True)
class TweedieLoss(LogLinkLoss):
    """The loss for amounts that are often 0, such as a policy's total claims, with a log link.

    With the mean ``m = exp(prediction)`` and p = `power`, a row costs
    ``y m^(1 - p) / (p - 1) + m^(2 - p) / (2 - p)``. An estimator balances its predictions as for
    `GammaLoss`.

    Parameters
    ----------
    power : float, default=1.5
        Strictly between 1 (Poisson) and 2 (gamma). The variance is proportional to ``m^power``.
    """

    power: float = 1.5

    def __post_init__(self) -> None:
        check_between(self.power, "power", 1, 2)

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        self._check_targets(y, "Tweedie")
        a, b = self.power - 1, 2 - self.power
        falling = cp.multiply(y / a, cp.exp(-a * prediction))
        return cast(cp.Expression, falling + cp.exp(b * prediction) / b)

    def value(self, prediction: Floats, y: Floats) -> Floats:
        a, b = self.power - 1, 2 - self.power
        falling = y * np.exp(-a * np.where(y > 0, prediction, 0))
        return np.asarray(falling / a + np.exp(b * prediction) / b)

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        a, b = self.power - 1, 2 - self.power
        falling, rising = y * np.exp(-a * np.where(y > 0, prediction, 0)), np.exp(b * prediction)
        return rising - falling, a * falling + b * rising


# The losses that can be saved, by class name.
BUILT_IN: dict[str, type[Loss]] = {
    loss.__name__: loss for loss in (HuberLoss, QuantileLoss, PoissonLoss, GammaLoss, TweedieLoss)
}
# The strings that the `loss` parameter accepts.
_BY_NAME = {
    "squared": SquaredLoss(),
    "absolute": ResidualLoss(cp.abs),
    "poisson": PoissonLoss(),
    "gamma": GammaLoss(),
}

LossLike: TypeAlias = str | Loss | Callable[[cp.Expression], cp.Expression]


def as_loss(loss: Any) -> Loss:
    """The `Loss` for a `loss` parameter: a name, an instance or a function of the residuals."""
    if isinstance(loss, type) and issubclass(loss, Loss):
        raise TypeError(
            f"loss is the class {loss.__name__}. Pass an instance: {loss.__name__}(...)."
        )
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return ResidualLoss(loss)
    if not isinstance(loss, str) or loss not in _BY_NAME:
        raise ValueError(
            f"loss must be {listing(_BY_NAME)}, a Loss such as TweedieLoss(1.5), or a function of "
            f"the residuals; got {loss!r}."
        )
    return _BY_NAME[loss]

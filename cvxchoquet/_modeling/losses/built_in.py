"""The public loss classes, and the interpretation of an estimator's `loss` parameter.

Each direct subclass of `Loss` in this module is registered in `BUILT_IN`. It must be a frozen
dataclass, because a saved model stores its fields.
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


@dataclass(frozen=True)
class PoissonLoss(Loss):
    """The negative log-likelihood of counts, up to a constant, with a log link.

    A row costs ``exp(prediction) - y * prediction``, and an estimator's `predict` gives the
    mean ``exp(prediction)``. y must not be negative, but need not be whole: for rates, pass the
    exposures as sample weights.
    """

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        if not isinstance(y, cp.Expression) and (y < 0).any():
            raise ValueError(
                f"The Poisson loss needs non-negative counts, but y holds the negative {y.min():g}."
            )
        return cast(cp.Expression, cp.exp(prediction) - cp.multiply(y, prediction))

    def value(self, prediction: Floats, y: Floats) -> Floats:
        return np.asarray(np.exp(prediction) - y * prediction)

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(prediction)
        return mean - y, mean

    def inverse_link(self, prediction: Floats) -> Floats:
        return np.asarray(np.exp(prediction))


# The losses that can be saved, by class name.
BUILT_IN: dict[str, type[Loss]] = {
    loss.__name__: loss for loss in Loss.__subclasses__() if loss.__module__ == __name__
}
# The strings that the `loss` parameter accepts.
_BY_NAME = {"squared": SquaredLoss(), "absolute": ResidualLoss(cp.abs), "poisson": PoissonLoss()}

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
            f"loss must be {listing(_BY_NAME)}, a Loss or a function of the residuals; "
            f"got {loss!r}."
        )
    return _BY_NAME[loss]

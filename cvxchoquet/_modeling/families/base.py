"""The interface of a family, and of its loss as a likelihood."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize_scalar

from cvxchoquet._cvxpy.trees import hint_of, summands
from cvxchoquet._fitted.model import AnyLink
from cvxchoquet._input.types import Floats, Ints, Matrix
from cvxchoquet._modeling.losses.checked import RowLoss

# A floor on the noise, in a `Likelihood`'s units, which keeps exact fits well conditioned.
MIN_NOISE = 1e-4

# Each output of the linear predictor at a selection of the training rows; at all of them for None.
TrainingPredictor: TypeAlias = Callable[[Ints | None], list[cp.Expression]]


@dataclass(frozen=True, eq=False)
class LossTerm:
    """A family's loss, summed over the training rows.

    An ordinal loss uses some rows twice. `rows` then has the training row of each prediction.
    """

    expression: cp.Expression
    rows: Ints | None = None

    @property
    def row_loss(self) -> RowLoss:
        """The hint of the first summand, which is the loss of the predictions."""
        return row_losses(self.expression)[0]

    def is_part_of(self, term: cp.Expression) -> bool:
        return any(loss is self.row_loss for loss in row_losses(term))


def row_losses(term: cp.Expression) -> list[RowLoss]:
    hints = (hint_of(part.expression) for part in summands(term))
    return [hint for hint in hints if isinstance(hint, RowLoss)]


class Derivatives(NamedTuple):
    """The derivatives of a `Likelihood` with n rows and m offsets.

    Attributes
    ----------
    first, second : shape (n,)
        Of each row's loss, with respect to its effect. `second` may be one number for all rows.
    gradient, hessian : shapes (m,) and (m, m)
        Of the weighted sum of the losses, with respect to the offsets.
    cross : sparse, shape (n, m)
        Of that sum, with respect to a row's effect and an offset.
    """

    first: Floats
    second: Floats
    gradient: Floats
    hessian: Floats
    cross: Matrix


class Likelihood(ABC):
    """A loss read as a negative log-likelihood times a dispersion, so that a prior can be fitted.

    It is a function of each row's *effect*, the penalized part of the linear predictor, and of
    unpenalized *offsets*, such as the intercept.

    Attributes
    ----------
    weights
        They sum to the number of independent observations.
    unit, loss_unit
        Effects and losses are measured in these, so that both are about 1.
    start
        The best offsets when all effects are 0.
    typical_curvature
        The second derivative that the solver's preconditioner will assume for a row.
    """

    weights: Floats
    start: Floats
    typical_curvature: float
    unit = loss_unit = 1.0

    @abstractmethod
    def losses(self, effects: Floats, offsets: Floats) -> Floats:
        """Half of each row's deviance: its loss, less the minimum of that loss."""

    @abstractmethod
    def derivatives(self, effects: Floats, offsets: Floats, noise: float) -> Derivatives:
        """Finite differences, if needed, start from the step `noise`, in units of the effects."""

    @abstractmethod
    def dispersion(self, derivatives: Derivatives, dof: float, design_effect: float) -> float:
        """The estimated dispersion, after a fit with `dof` degrees of freedom.

        `design_effect` is the factor by which unequal weights raise the variance of a sum.
        """

    @abstractmethod
    def intercept_and_cutpoints(self, offsets: Floats) -> tuple[float, Floats]:
        """The offsets on the scale of the linear predictor. The first cutpoint, 0, is left out."""

    def with_weights(self, weights: Floats) -> Self:
        other = copy.copy(self)
        other.weights = weights
        return other

    def shifted(self, amounts: Floats | None, rows: Ints) -> "Likelihood":
        """With ``amounts[rows]``, which are on the scale of the linear predictor, added to it."""
        return self if amounts is None else ShiftedLikelihood(self, amounts[rows] / self.unit)


class ShiftedLikelihood(Likelihood):
    """A likelihood in which a known amount is added to each row's effect."""

    def __init__(self, inner: Likelihood, shifts: Floats) -> None:
        self.weights, self.start, self.unit = inner.weights, inner.start, inner.unit
        self.loss_unit, self.typical_curvature = inner.loss_unit, inner.typical_curvature

        def loss(constant: float) -> float:
            return float(inner.weights @ inner.losses(shifts + constant, inner.start))

        # A constant joins the shifts, so that `start` stays the best offsets.
        with np.errstate(all="ignore"):
            self._constant = minimize_scalar(loss, bounds=(-shifts.max(), -shifts.min())).x
        self._inner, self._shifts = inner, shifts + self._constant

    def with_weights(self, weights: Floats) -> Self:
        other = super().with_weights(weights)
        vars(other)["_inner"] = self._inner.with_weights(weights)
        return other

    def losses(self, effects: Floats, offsets: Floats) -> Floats:
        return self._inner.losses(effects + self._shifts, offsets)

    def derivatives(self, effects: Floats, offsets: Floats, noise: float) -> Derivatives:
        return self._inner.derivatives(effects + self._shifts, offsets, noise)

    def dispersion(self, derivatives: Derivatives, dof: float, design_effect: float) -> float:
        return self._inner.dispersion(derivatives, dof, design_effect)

    def intercept_and_cutpoints(self, offsets: Floats) -> tuple[float, Floats]:
        intercept, cutpoints = self._inner.intercept_and_cutpoints(offsets)
        return intercept + self.unit * self._constant, cutpoints


class Family(ABC):
    """A loss and its link, for the targets `y` of training rows with positive `weights`.

    Attributes
    ----------
    offsets
        The known part of each row's linear predictor, or None.
    variables
        The link's own variables, such as the cutpoints.
    balance
        If the predicted total must be made to match the actual one, the amount by which the linear
        predictor exceeds what the loss sees. Otherwise None.
    is_smooth, has_kink
        Whether the loss has derivatives, and whether it is the absolute, quantile or Huber loss.
    """

    y: Floats | Ints
    weights: Floats | None
    offsets: Floats | None = None
    balance: cp.Parameter | None = None
    variables: dict[str, cp.Variable]
    is_smooth: bool
    has_kink: bool

    @abstractmethod
    def term(self, predictor: TrainingPredictor) -> LossTerm:
        """The objective's term ``"loss"``."""

    @abstractmethod
    def link(self) -> AnyLink:
        """The link at the current values of the `variables`."""

    def outline(self) -> AnyLink:
        """The link before the solve, with arbitrary values for the `variables`."""
        return self.link()

    @abstractmethod
    def by_output(self) -> list["ScalarFamily"]:
        """For each output, the family from which its prior is estimated."""

    def relative_curvature(self) -> float:
        """The factor on a ridge that makes it as strong as under the squared loss."""
        return 1.0

    def start_from(self, link: AnyLink) -> None:  # noqa: B027
        """Set the `variables` to those of an earlier fit to the same rows."""


class ScalarFamily(Family):
    """A family with one output."""

    def by_output(self) -> list["ScalarFamily"]:
        return [self]

    @abstractmethod
    def likelihood(self, rows: Ints, weights: Floats) -> Likelihood:
        """The likelihood of the training rows with these indices and weights, given the offsets."""

    @abstractmethod
    def losses(self, link: AnyLink, linear: Floats, y: Floats) -> Floats:
        """The loss of each held-out row, under a fit with this link and linear predictor."""

    def least_losses(self, y: Floats) -> Floats:
        """The losses of the best predictions that a fit could make for these targets."""
        return 0 * y

"""The interface of a family, and of its loss as a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import cvxpy as cp

from cvxchoquet._cvxpy.trees import hint_of, summands
from cvxchoquet._fitted.model import AnyLink
from cvxchoquet._input.types import Floats, Ints, Matrix
from cvxchoquet._modeling.losses.checked import RowLoss

# The noise counts as at least this share of the unit, which keeps exact fits well conditioned.
MIN_NOISE = 1e-4

# The linear predictor at a selection of the training rows; at all of them for None.
TrainingPredictor: TypeAlias = Callable[[Ints | None], cp.Expression]


@dataclass(frozen=True, eq=False)
class LossTerm:
    """A family's loss, summed over the training rows.

    If a row enters it more than once, `rows` has the training row of each of its predictions.
    """

    expression: cp.Expression
    rows: Ints | None = None

    @property
    def row_loss(self) -> RowLoss:
        """The summand that has the predictions."""
        return row_losses(self.expression)[0]

    def is_part_of(self, term: cp.Expression) -> bool:
        return any(loss is self.row_loss for loss in row_losses(term))


def row_losses(term: cp.Expression) -> list[RowLoss]:
    hints = (hint_of(part.expression) for part in summands(term))
    return [hint for hint in hints if isinstance(hint, RowLoss)]


class Derivatives(NamedTuple):
    """Those of a `Likelihood` with n rows and m offsets.

    Attributes
    ----------
    first, second : shape (n,)
        Of each row's loss in its effect. The second may be one number for all rows.
    gradient, hessian : shapes (m,) and (m, m)
        Of the weighted sum of the losses in the offsets.
    cross : sparse, shape (n, m)
        Of that sum in a row's effect and an offset.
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
        """Each row's loss, less the least that it can have: half its deviance."""

    @abstractmethod
    def derivatives(self, effects: Floats, offsets: Floats, noise: float) -> Derivatives:
        """A loss with a kink is smoothed over `noise`, the standard error of a row's effect."""

    @abstractmethod
    def dispersion(self, derivatives: Derivatives, freedom: float, design_effect: float) -> float:
        """The estimate after a fit with so many degrees of freedom.

        `design_effect` is the factor by which unequal weights raise the variance of a sum.
        """

    @abstractmethod
    def intercept_and_cutpoints(self, offsets: Floats) -> tuple[float, Floats]:
        """The offsets on the scale of the linear predictor. The first cutpoint, 0, is left out."""


class Family(ABC):
    """A loss and its link, for the targets `y` of training rows with positive `weights`.

    Attributes
    ----------
    variables
        Those of the link, which a fit solves for beside the linear predictor's.
    is_smooth, has_kink
        Whether the loss has derivatives, and whether it is linear on both sides of one point.
    """

    y: Floats | Ints
    weights: Floats | None
    variables: dict[str, cp.Variable]
    is_smooth: bool
    has_kink: bool

    @abstractmethod
    def term(self, predictor: TrainingPredictor) -> LossTerm:
        """What a fit minimizes."""

    @abstractmethod
    def link(self) -> AnyLink:
        """The link at the current values of the `variables`."""

    @abstractmethod
    def likelihood(self, rows: Ints, weights: Floats) -> Likelihood:
        """That of some of the training rows, with these weights."""

    @abstractmethod
    def losses(self, link: AnyLink, linear: Floats, y: Floats) -> Floats:
        """The loss of each held-out row, under a fit with this link and linear predictor."""

    def least_losses(self, y: Floats) -> Floats:
        """The losses of the best predictions that a fit could make for these targets."""
        return 0 * y

    def relative_curvature(self) -> float:
        """The factor on a ridge that makes it as strong as under the squared loss."""
        return 1.0

    def start_from(self, link: AnyLink) -> None:  # noqa: B027
        """Set the `variables` to those of an earlier fit to the same rows."""

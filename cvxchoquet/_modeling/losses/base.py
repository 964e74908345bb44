"""The `Loss` interface, and the functions that turn a loss and data into an objective term."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import Hint, hinted
from cvxchoquet._cvxpy.values import entrywise, value_of
from cvxchoquet._errors import NotConvexError
from cvxchoquet._input.names import check_same_rows
from cvxchoquet._input.tables import read_rows, read_vector, read_weights
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.losses.checked import CheckedLoss, Kink, RowLoss, check_shape
from cvxchoquet._modeling.losses.profile import Profile, residual_profile
from cvxchoquet._modeling.parameters import (
    Data,
    checked_parameter,
    read_non_negative,
)
from cvxchoquet._modeling.variable import CapacityVariable, symbolic_coordinates


class Loss(ABC):
    """The loss of one row, a convex function of its prediction. Subclass it to add a loss.

    Only `expression` is required. With `derivatives`, a fit can take Newton steps, whose
    subproblems do not grow with the number of rows. Pass an instance as the `loss` of a regressor,
    or call it to get a term for an objective.

    Methods get y as a NumPy vector, and may get any selection of the rows: a row's loss must
    depend on its own prediction and y alone. Sample weights are applied for you. If a term's
    y is a `cvxpy.Parameter`, then `expression` also gets that once.

    Examples
    --------
    >>> class Cubic(Loss):
    ...     def expression(self, prediction, y):
    ...         return cp.abs(y - prediction) ** 3
    >>> Cubic().value(np.array([1.0, 4.0]), np.array([2.0, 2.0]))
    array([1., 8.])
    """

    @abstractmethod
    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression:
        """The loss of each row.

        Parameters
        ----------
        prediction : cvxpy.Expression of shape (n,)
            Affine. With a link, it is on the link's scale.
        y : ndarray of shape (n,)

        Returns
        -------
        cvxpy.Expression of shape (n,)
            Convex by CVXPY's rules.
        """

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Optional: each row's derivatives in its prediction. They are checked numerically.

        The first must be continuous; the second may jump.

        Parameters
        ----------
        prediction, y : ndarray of shape (n,)

        Returns
        -------
        first, second : ndarray of shape (n,)
        """
        raise NotImplementedError(f"{type(self).__name__} has no derivatives.")

    def value(self, prediction: Floats, y: Floats) -> Floats:
        """The loss of each row, in numbers. By default CVXPY evaluates `expression`.

        Parameters
        ----------
        prediction, y : ndarray of shape (n,)

        Returns
        -------
        ndarray of shape (n,)
        """
        y = np.asarray(y, dtype=np.float64)
        return entrywise(lambda free: self.expression(free, y), np.shape(prediction))(prediction)

    def inverse_link(self, prediction: Floats) -> Floats:
        """The map from the prediction to the result of `predict`. By default the identity.

        Parameters
        ----------
        prediction : ndarray of shape (n,)

        Returns
        -------
        ndarray of shape (n,)
        """
        return prediction

    def start(self, y: Floats) -> Floats | float | None:
        """Optional: rough predictions to start from. By default they are found numerically.

        Parameters
        ----------
        y : ndarray of shape (n,)

        Returns
        -------
        float, ndarray of shape (n,) or None
            On the link's scale, and inside the loss's domain.
        """
        return None

    def __call__(
        self,
        mu: CapacityVariable,
        X: Table,
        y: Table,
        *,
        offset: Any = 0,
        sample_weight: Table = None,
    ) -> cp.Expression:
        """The term ``sum_i w_i loss(p_i, y_i)``, with ``p = mu.integral(X) + offset``.

        Parameters
        ----------
        mu, X, y, offset, sample_weight
            As in `squared_error`.

        Returns
        -------
        cvxpy.Expression
        """
        prediction, targets, weights = read_arguments(mu, X, y, offset, sample_weight)
        loss = self._for_rows(lambda: np.atleast_2d(read_rows(X, mu.criteria)), targets, weights)
        return loss_term(loss, prediction, targets, weights)

    def _for_rows(self, design: Callable[[], Floats], y: Data, weights: Data | None) -> "Loss":
        """The loss with its data-dependent defaults set, such as the `delta` of `HuberLoss`.

        `design` is called only if needed, and returns the features, of shape (n_rows, n_features).
        """
        return self

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in vars(self).items() if not k.startswith("_"))
        return f"{type(self).__name__}({', '.join(shown)})"


class StandardLoss(Loss):
    """A loss that supplies its own `Profile`, and whose infimum is taken to be 0."""

    @abstractmethod
    def profile(self, y: Floats, offset: Any, input_spread: float) -> Profile:
        """The profile for the targets y.

        `offset` is the constant part of the predictions. `input_spread` is the spread of the
        inputs, which caps that of the predictions if ``y - offset`` is constant.
        """

    def total(self, prediction: cp.Expression, y: Floats, weights: Floats | None) -> cp.Expression:
        """The weighted sum of the rows' losses."""
        return weighted_sum(self.expression(prediction, y), weights)


@dataclass(frozen=True, eq=False)
class ParametrizedLoss(Hint):
    """Marks a loss of the predictions `argument` whose targets or weights are Parameters."""

    loss: Loss
    y: Data
    weights: Data | None

    def current(self) -> RowLoss:
        """The hint for the Parameters' current values, which are validated as any data are."""
        y, weights = (
            value_of(part) if isinstance(part, cp.Expression) else part
            for part in (self.y, self.weights)
        )
        targets = read_vector(y, "y")
        loss = checked(self.loss, targets, read_weights(weights, targets.size))
        return RowLoss(self.argument, loss)


def loss_term(
    loss: Loss, prediction: cp.Expression, y: Data, weights: Data | None
) -> cp.Expression:
    """The weighted sum of the rows' losses, with a hint that `_solving` reads."""
    if isinstance(y, cp.Expression) or isinstance(weights, cp.Expression):
        total = _parametrized_total(loss, prediction, y, weights)
        return hinted(total, ParametrizedLoss(prediction, loss, y, weights))
    hint = RowLoss(prediction, checked(loss, y, weights))
    if isinstance(loss, StandardLoss):
        return hinted(loss.total(prediction, y, weights), hint)
    return hinted(weighted_sum(loss.expression(prediction, y), weights), hint)


def _parametrized_total(
    loss: Loss, prediction: cp.Expression, y: Any, weights: Any
) -> cp.Expression:
    if isinstance(loss, StandardLoss) and not isinstance(weights, cp.Expression):
        return loss.total(prediction, y, weights)
    name = f"{type(loss).__name__}.expression"
    try:
        losses = loss.expression(prediction, y)
    except Exception as error:
        if not isinstance(y, cp.Expression):
            raise
        raise TypeError(
            f"y cannot be a Parameter, as {name} fails on one: {error} Apply only CVXPY's "
            "functions to y there, or pass numbers."
        ) from error
    check_shape(losses, y.size, name)
    return weighted_sum(losses, weights)


def checked(loss: Loss, y: Floats, weights: Floats | None) -> CheckedLoss:
    """Validate the loss on these targets, and bind it to them.

    Unless it is a `StandardLoss`, its expression must be convex by the DCP rules. The NumPy methods
    of a user's loss must also agree with the expression.
    """
    is_smooth, kink = overrides(loss, "derivatives"), kink_of(loss)
    if isinstance(loss, StandardLoss):
        return CheckedLoss(loss, y, weights, is_smooth, known_profile=loss.profile, kink=kink)
    name, prediction = type(loss).__name__, cp.Variable(y.size)
    with np.errstate(all="ignore"):  # a target outside the domain gets its own error later
        expression = loss.expression(prediction, y)
    check_shape(expression, y.size, f"{name}.expression")
    if not expression.is_convex():
        raise NotConvexError(
            f"{name}.expression is not convex in the prediction by CVXPY's rules (DCP): its "
            f"curvature is {expression.curvature.lower()}, for y from {y.min():g} to {y.max():g}."
        )
    if any(variable is not prediction for variable in expression.variables()):
        # Each value of such an expression takes a solve, so assume the absolute loss's profile.
        profile = partial(residual_profile, rise=abs)
        return CheckedLoss(loss, y, weights, False, known_profile=profile, has_variables=True)
    has_domain, has_own_value = bool(expression.domain), overrides(loss, "value")
    result = CheckedLoss(
        loss,
        y,
        weights,
        is_smooth,
        has_domain,
        has_own_value,
        not _is_built_in(loss),
        kink=kink,
        has_link=overrides(loss, "inverse_link"),
    )
    result.check_at_random()
    return result


def weighted_sum(losses: cp.Expression, weights: Data | None) -> cp.Expression:
    """``sum_i w_i losses_i``, with all weights 1 if `weights` is None."""
    return cp.sum(losses if weights is None else cp.multiply(weights, losses))


def read_arguments(
    mu: CapacityVariable, X: Table, y: Table, offset: Any, sample_weight: Table
) -> tuple[cp.Expression, Data, Data | None]:
    """Validate a term's arguments, and return the predictions, the targets and the weights."""
    integrals = read_integrals(mu, X, "X")
    rows = integrals.size
    check_same_rows({"X": X, "y": y, "offset": offset, "sample_weight": sample_weight})
    if not isinstance(offset, cp.Expression):
        is_number = np.isscalar(offset) or getattr(offset, "shape", None) == ()
        offset = cp.Constant(read_vector([offset] if is_number else offset, "offset"))
    if offset.size != 1 and offset.shape != (rows,):
        raise ValueError(f"offset must be a scalar or have shape ({rows},), got {offset.shape}.")
    if offset.size == 1 and offset.shape:
        offset = cp.reshape(offset, (), order="C")
    if isinstance(y, cp.Expression):
        targets: Data = checked_parameter(y, "y", rows, "rows")
    else:
        targets = read_vector(y, "y", rows, grades=True)
    return integrals + offset, targets, read_row_weights(sample_weight, rows)


def read_row_weights(sample_weight: Table, rows: int) -> Data | None:
    if isinstance(sample_weight, cp.Expression):
        return read_non_negative(sample_weight, "sample_weight", rows, "rows")
    return read_weights(sample_weight, rows)


def read_integrals(mu: CapacityVariable, X: Table, what: str) -> cp.Expression:
    """The integrals of the rows of X, of shape (n_rows,). `what` names X in error messages."""
    unknown = symbolic_coordinates(mu)
    inputs = np.array(read_rows(X, unknown.criteria.names, what), order="F", ndmin=2)
    if inputs.ndim != 2:
        raise ValueError(f"{what} must be two-dimensional, got shape {inputs.shape}.")
    integrals: cp.Expression = unknown.integral(inputs)
    return integrals


def overrides(loss: Loss, method: str) -> bool:
    """Whether the loss replaces this method of `Loss` by something other than None."""
    bound = getattr(loss, method)
    return bound is not None and getattr(bound, "__func__", bound) is not getattr(Loss, method)


def kink_of(loss: Loss) -> Kink | None:
    """The `Kink` of a built-in absolute, quantile or Huber loss; None for any other loss."""
    return getattr(loss, "_kink", None) if _is_built_in(loss) else None


def _is_built_in(loss: Loss) -> bool:
    """Whether the class is this package's. A user's subclass of one may define a different loss."""
    return type(loss).__module__.partition(".")[0] == "cvxchoquet"

"""Criteria that monotonicity holds at no importance, while the data pull the other way."""

from collections.abc import Iterable

import cvxpy as cp
import numpy as np
from scipy.special import stdtrit

from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import warn
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.integral_predictor import IntegralPredictor
from cvxchoquet._estimators.linear_fit import partial_residuals
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Bools, Floats, Matrix
from cvxchoquet._modeling.hints import Monotonicity

# Below this share of the average importance, a criterion has next to none.
_UNIMPORTANT = 0.25
# A pull is clear if its chance is below this, as at 4 standard errors, and matters from this
# correlation.
_CHANCE, _LEAST_CORRELATION = 3e-5, 0.02
# Less than this share of the predictions' usual spread is the solvers' inaccuracy.
_NEGLIGIBLE = 1e-3
# So many rows show the least correlation clearly.
_SAMPLE_ROWS = 50_000


def warn_of_opposed_criteria(
    constraints: Iterable[cp.Constraint],
    term: DataTerm[ScaledRows],
    predictor: IntegralPredictor,
    has_directions: bool,
) -> None:
    """Tests at the optimum whether each such criterion asks for a negative slope."""
    integral, loss = predictor.integral, term.row_loss.loss
    held = np.zeros(term.rows.inputs.shape[1], dtype=bool)
    for hint in map(hint_of, constraints):
        if isinstance(hint, Monotonicity) and hint.argument is integral.stated.coefficients:
            held[hint.positions] = True
    if not held.any() or len(term.expression.variables()) > len(predictor.unknowns):
        return  # the values of a loss with variables of its own take solves
    fitted, profile = integral.fitted(), loss.profile()
    importances = np.abs(fitted.factor * fitted.capacity.shapley())
    is_idle = importances <= _UNIMPORTANT * importances.mean()
    is_idle |= importances * np.ptp(term.rows.inputs, axis=0) < _NEGLIGIBLE * profile.spread
    if not (held & is_idle).any():
        return
    predictions = value_of(term.row_loss.argument)
    residuals = -_slopes(term, predictions, _NEGLIGIBLE * profile.spread) / profile.curvature
    if not residuals.std() > _NEGLIGIBLE * profile.spread:
        return
    sample = np.arange(0, residuals.size, 1 + residuals.size // _SAMPLE_ROWS)
    rows, weights = term.rows.take(sample), None if term.weights is None else term.weights[sample]
    # The residuals may only undo what a ridge has credited to a criterion, and the working
    # response may only borrow from another's curve. Neither holds for both.
    responses = [residuals[sample], residuals[sample] + predictor.fitted().at(rows)]
    others = [b.design(rows.raw) for b in predictor.linear_blocks if rows.raw is not None]
    opposed = _fall_with(responses, rows.inputs, held & is_idle, others, weights)
    advice = (
        "Reverse such a feature's direction, make it a covariate, or leave it out of "
        "cvxchoquet.monotone(mu, criteria=[...])."
    )
    if not has_directions and opposed.any():
        # Among scores of y itself, it is ordinary that better ones crowd a weak one out.
        opposed = _fall_with(responses[1:], rows.inputs * opposed, opposed, [], weights)
        advice = "If such an input falls as y rises, reverse it or drop it."
    if opposed.any():
        names = [
            name for name, found in zip(fitted.capacity.criteria, opposed, strict=True) if found
        ]
        warn(
            f"Monotonicity holds {listing(names)} at next to no importance, while the data pull "
            f"clearly the other way. {advice}"
        )


def _slopes(term: DataTerm[ScaledRows], predictions: Floats, step: float) -> Floats:
    """The derivative of each row's loss in its prediction."""
    loss = term.row_loss.loss
    if loss.is_smooth:
        slopes = loss.derivatives(predictions, loss.y)[0]
    else:
        values = loss.values_on(loss.y)
        slopes = (values(predictions + step) - values(predictions - step)) / (2 * step)
    slopes = np.where(np.isfinite(slopes), slopes, 0)
    return np.asarray(slopes if term.owners is None else np.bincount(term.owners, slopes))


def _fall_with(
    responses: list[Floats],
    inputs: Floats,
    idle: Bools,
    others: list[Matrix],
    weights: Floats | None,
) -> Bools:
    """The idle criteria with which all responses clearly fall, given the model's other columns."""
    shares = np.full(len(inputs), 1 / len(inputs)) if weights is None else weights / weights.sum()
    columns = np.column_stack([*responses, inputs[:, idle]])
    left = partial_residuals(columns, inputs[:, ~idle], others, shares)
    falls, own = idle.copy(), left[:, len(responses) :]
    variances = shares @ own**2
    spare_rows = len(inputs) - 2 - np.count_nonzero(~idle) - sum(m.shape[1] for m in others)
    # For the standard errors: few rows make them too small, and their tails heavy.
    factor = (
        -stdtrit(spare_rows, _CHANCE) * (len(inputs) / spare_rows) ** 0.5
        if spare_rows > 0
        else np.inf
    )
    for response in left.T[: len(responses)]:
        covariances = (shares * response) @ own
        slopes = covariances / np.where(variances > 0, variances, 1)
        errors = np.linalg.norm(shares[:, None] * own * (response[:, None] - slopes * own), axis=0)
        least = _LEAST_CORRELATION * np.sqrt((shares @ response**2) * variances)
        falls[idle] &= (-covariances > least) & (-covariances / factor > errors)
    return falls

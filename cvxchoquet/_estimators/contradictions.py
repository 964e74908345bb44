"""Warnings that what the user has stated contradicts the data.

Each statement keeps the fit from something that a free linear model finds: a slope against a
monotone feature, another order of the grades, or another scale of the target. It is reported if
chance does not explain it, and it is large enough to matter.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.optimize import isotonic_regression
from scipy.special import chdtri, stdtrit

from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import warn
from cvxchoquet._estimators.linear_fit import linear_design, partial_residuals
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix
from cvxchoquet._modeling.families.base import LossTerm

# Below this share of the average importance, a feature has next to none.
_UNIMPORTANT = 0.25
# A finding is clear if its chance is below this, as at 4 standard errors.
_CHANCE = 3e-5
# It matters from this correlation of a feature; this share of the explained variance that the
# order of grades loses; and this share of the error that another scale of the target removes.
_LEAST_CORRELATION, _LEAST_LOST, _LEAST_REMOVED = 0.02, 0.05, 0.75
# Less than this share of the predictions' usual spread is the solvers' inaccuracy.
_NEGLIGIBLE = 1e-3
# So many rows show the least correlation clearly.
_SAMPLE_ROWS = 50_000


class Idle(NamedTuple):
    """Features that are held monotone, and have next to no effect.

    Attributes
    ----------
    names, inputs
        Of all features with an order. Those that are held are oriented to rise.
    mask
        Which of them are idle.
    others
        The designs of the model's other columns.
    are_scores
        Whether the inputs are scores of y itself.
    """

    names: Sequence[Hashable]
    inputs: Floats
    mask: Bools
    others: list[Matrix]
    advice: str
    are_scores: bool = False


def sampled_rows(count: int) -> Ints:
    return np.arange(0, count, 1 + count // _SAMPLE_ROWS)


def has_no_effect(importances: Floats, moves: Floats, spread: float) -> Bools:
    """`moves` tell how far each feature moves the predictions, whose usual spread is given."""
    is_least = importances <= _UNIMPORTANT * importances.mean()
    return np.asarray(is_least | (moves < _NEGLIGIBLE * spread))


def warn_of_contradictions(
    data: TrainingData, term: LossTerm, model: FittedModel, idle: Idle | None, is_fixed: bool
) -> None:
    """`idle` speaks of the `sampled_rows`. `is_fixed` says that predictions cannot be rescaled."""
    sample = sampled_rows(data.y.size)
    if data.classes is not None and data.classes.order.size > 2:
        _check_grades(data.take(sample))
    if idle is None and not is_fixed:
        return
    profile, predictions = term.row_loss.loss.profile(), value_of(term.row_loss.argument)
    residuals = (
        -_slopes(term, predictions, _NEGLIGIBLE * profile.spread)[sample] / profile.curvature
    )
    if not np.sqrt(np.mean(residuals**2)) > _NEGLIGIBLE * profile.spread:
        return
    data = data.take(sample)
    fitted = model.linear_predictor(data.rows)[:, 0]
    if is_fixed and _is_out_of_reach(residuals, fitted, data):
        warn(
            f"No fuzzy measure reaches y, which runs from {data.y.min():.3g} to {data.y.max():.3g} "
            f"while the predictions run from {fitted.min():.3g} to {fitted.max():.3g}. Put y on "
            "the scale of the inputs, or use ChoquetRegressor(constraints=[cvxchoquet.monotone])."
        )
    elif idle is not None:
        _check_signs(residuals, fitted, idle, data.weights)


def _slopes(term: LossTerm, predictions: Floats, step: float) -> Floats:
    """The derivative of each row's loss in its prediction."""
    loss = term.row_loss.loss
    if loss.is_smooth:
        slopes = loss.derivatives(predictions, loss.y)[0]
    else:
        values = loss.values_on(loss.y)
        slopes = (values(predictions + step) - values(predictions - step)) / (2 * step)
    slopes = np.where(np.isfinite(slopes), slopes, 0)
    return np.asarray(slopes if term.rows is None else np.bincount(term.rows, slopes))


def _check_signs(residuals: Floats, fitted: Floats, idle: Idle, weights: Floats | None) -> None:
    """Tests at the optimum whether each idle feature asks for a negative slope."""
    # The residuals may only undo what a ridge has credited to a feature, and the working
    # response may only borrow from another's curve. Neither holds for both.
    responses = [residuals, residuals + fitted]
    opposed = _fall_with(responses, idle.inputs, idle.mask, idle.others, weights)
    if idle.are_scores and opposed.any():  # it is ordinary that better ones crowd a weak one out
        opposed = _fall_with(responses[1:], idle.inputs * opposed, opposed, [], weights)
    if opposed.any():
        names = [name for name, found in zip(idle.names, opposed, strict=True) if found]
        warn(
            f"Monotonicity holds {listing(names)} at next to no importance, while the data pull "
            f"clearly the other way. {idle.advice}"
        )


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


def _is_out_of_reach(residuals: Floats, fitted: Floats, data: TrainingData) -> bool:
    """Whether a shift and a factor on the predictions would remove most of the error."""
    shares, count = _shares_and_count(data)
    rest = _left_by(fitted[:, None], residuals[:, None], shares)[:, 0]
    left = float(shares @ rest**2 / (shares @ residuals**2))
    return bool(left < 1 - _LEAST_REMOVED and _is_clear(left, count, 2))


def _check_grades(data: TrainingData) -> None:
    """Compares Fisher's optimal scores of the grades with the best scores that keep their order."""
    assert data.classes is not None
    (shares, count), design = _shares_and_count(data), linear_design(data)
    places, grades = np.unique(data.y.astype(np.intp), return_inverse=True)
    masses, indicators = np.bincount(grades, shares), np.eye(places.size)[grades]
    left = _left_by(design, indicators, shares)
    total = np.diag(masses) - np.outer(masses, masses)
    explained = total - (left.T * shares) @ left
    best, vectors = scipy.linalg.eigh(explained, np.diag(masses))
    free, ordered = vectors[:, -1], [np.arange(places.size, dtype=np.float64)]
    ordered += [isotonic_regression(sign * free, weights=masses).x for sign in (1, -1)]
    kept = max(s @ explained @ s / max(float(s @ total @ s), 1e-9) for s in ordered)
    unexplained = (1 - best[-1]) / max(1 - kept, 1e-12)
    freedom = design.shape[1] + places.size
    if kept < (1 - _LEAST_LOST) * best[-1] and _is_clear(unexplained, count, freedom):
        stated = data.classes.labels[data.classes.order[places]]
        found = stated[np.argsort(free if free[0] < free[-1] else -free)]
        warn(
            f"The grades are taken in the order {listing(stated.tolist())}, but the data clearly "
            f"put them in the order {listing(found.tolist())}, or its reverse. Tools such as "
            "VotingClassifier sort text, so give them each grade's place in the order as y."
        )


def _left_by(design: Floats, targets: Floats, shares: Floats) -> Floats:
    """The residuals of weighted least squares on these columns and a constant."""
    design, targets, roots = design - shares @ design, targets - shares @ targets, np.sqrt(shares)
    design /= np.maximum(np.abs(design).max(axis=0), np.finfo(float).tiny)
    slopes = scipy.linalg.lstsq(design * roots[:, None], targets * roots[:, None], 1e-8)[0]
    return np.asarray(targets - design @ slopes)


def _shares_and_count(data: TrainingData) -> tuple[Floats, float]:
    """Each row's share of the weight, and Kish's effective number of rows."""
    weights = np.ones(data.y.size) if data.weights is None else data.weights
    return (shares := weights / weights.sum()), float(1 / (shares @ shares))


def _is_clear(unexplained: float, count: float, freedom: int) -> bool:
    """The likelihood-ratio test, with Bartlett's correction, for a ratio of residual variances."""
    return bool(-(count - 1 - freedom) * np.log(max(unexplained, 1e-16)) > chdtri(freedom, _CHANCE))

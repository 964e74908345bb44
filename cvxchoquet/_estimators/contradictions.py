"""Warnings that an assumption of the user's contradicts the data.

Three assumptions are tested against a linear model without constraints: the direction of a monotone
feature, the order of the grades, and the scale of the target. A contradiction is reported only if
it is both statistically significant and large enough to matter.

The test of a direction is a test of a partial correlation. The correlation is weighted, but each
row counts as one observation whatever its weight. The other two tests use Kish's effective sample
size. In all three, the copies of a row count as one observation.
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
from cvxchoquet._input.types import Bools, Floats, Matrix
from cvxchoquet._modeling.families.base import LossTerm
from cvxchoquet._modeling.losses.profile import Profile

# A feature is weak if its importance is at most this fraction of the mean importance.
_MAX_WEAK_IMPORTANCE = 0.25
# It is also weak if its effect is below this fraction of the predictions' spread.
_EFFECT_RTOL = 1e-3
# Residuals below this fraction of the predictions' spread may be solver error, and are not tested.
_RESIDUAL_RTOL = 1e-3
# The step of a loss's central differences, as a fraction of the predictions' spread.
_DIFFERENCE_STEP = 1e-3
# A test is significant below this p-value, which is that of about 4 standard errors.
_MAX_P_VALUE = 3e-5
# A wrong sign is reported only if the partial correlation is below minus this.
_MIN_CORRELATION = 0.02
# An order of the grades is reported only if it loses over this fraction of the explained variance.
_MIN_LOST_VARIANCE = 0.05
# A scale of y is reported only if rescaling removes over this fraction of the squared residuals.
_MIN_REMOVED_ERROR = 0.75
# The most rows that are tested. This many suffice to make `_MIN_CORRELATION` significant.
_MAX_SAMPLE_ROWS = 50_000


class WeakFeatures(NamedTuple):
    """The monotone features that have almost no effect in the fit, with the data to test them.

    Attributes
    ----------
    names
        Of all ordered features.
    inputs : shape (n_sampled_rows, n_ordered_features)
        Their values at the `sampled_rows`, oriented so that monotone features are increasing.
    mask : shape (n_ordered_features,)
        Which of them are monotone and have almost no effect.
    others
        The design matrices of the model's other columns, at the same rows.
    advice
        The last sentence of the warning.
    are_scores
        Whether each input is itself a prediction of y.
    """

    names: Sequence[Hashable]
    inputs: Floats
    mask: Bools
    others: list[Matrix]
    advice: str
    are_scores: bool = False


def sampled_rows(count: int) -> slice:
    """The evenly spaced rows on which the tests are run."""
    return slice(None, None, 1 + count // _MAX_SAMPLE_ROWS)


def has_no_effect(importances: Floats, effect_sizes: Floats, spread: float) -> Bools:
    """Which features have almost no effect. `effect_sizes` and `spread` are in prediction units."""
    is_unimportant = importances <= _MAX_WEAK_IMPORTANCE * importances.mean()
    return np.asarray(is_unimportant | (effect_sizes < _EFFECT_RTOL * spread))


def warn_of_contradictions(
    data: TrainingData,
    term: LossTerm,
    profile: Profile,
    model: FittedModel,
    weak: WeakFeatures | None,
    is_fixed: bool,
) -> None:
    """Run the tests that apply. `is_fixed` says that the model cannot rescale its predictions."""
    sample = sampled_rows(data.y.size)
    if data.classes is not None and data.classes.order.size > 2:
        _check_grades(data.take(sample))
    if weak is None and not is_fixed:
        return
    predictions = value_of(term.row_loss.argument)
    slopes = _loss_derivatives(term, predictions, _DIFFERENCE_STEP * profile.spread)
    residuals = -slopes[sample] / profile.curvature
    if not np.sqrt(np.mean(residuals**2)) > _RESIDUAL_RTOL * profile.spread:
        return
    data = data.take(sample)
    # With cutpoints, the loss has other predictions than the linear predictor.
    fitted = predictions[sample] if term.rows is None else model.linear_predictor(data.rows)[:, 0]
    if is_fixed and _needs_rescaling(residuals, fitted, data):
        warn(
            f"No fuzzy measure reaches y, which runs from {data.y.min():.3g} to {data.y.max():.3g} "
            f"while the predictions run from {fitted.min():.3g} to {fitted.max():.3g}. Put y on "
            "the scale of the inputs, or use ChoquetRegressor(constraints=[cvxchoquet.monotone])."
        )
    elif weak is not None:
        _check_signs(residuals, fitted, weak, data)


def _loss_derivatives(term: LossTerm, predictions: Floats, step: float) -> Floats:
    """The derivative of each row's loss in its prediction."""
    loss = term.row_loss.loss
    if loss.is_smooth:
        slopes = loss.derivatives(predictions, loss.y)[0]
    else:
        values = loss.values_on(loss.y)
        slopes = (values(predictions + step) - values(predictions - step)) / (2 * step)
    slopes = np.where(np.isfinite(slopes), slopes, 0)
    return np.asarray(slopes if term.rows is None else np.bincount(term.rows, slopes))


def _check_signs(residuals: Floats, fitted: Floats, weak: WeakFeatures, data: TrainingData) -> None:
    """Warn of the weak features for which the data favor a negative slope.

    `residuals` are the working residuals, and ``residuals + fitted`` is the working response.
    """
    # Either response alone can mislead. The residuals may only offset an effect that the ridge
    # gave to the feature. The working response may only reflect another feature's nonlinear effect.
    responses = [residuals, residuals + fitted]
    opposed = _have_negative_correlation(responses, weak.inputs, weak.mask, weak.others, data)
    if weak.are_scores and opposed.any():
        # A poor score often has a negative partial correlation given better scores. So its marginal
        # correlation must be negative too.
        opposed = _have_negative_correlation(
            responses[1:], weak.inputs * opposed, opposed, [], data
        )
    if opposed.any():
        names = [name for name, found in zip(weak.names, opposed, strict=True) if found]
        warn(
            f"Monotonicity holds {listing(names)} at next to no importance, while the data "
            f"clearly show an effect in the opposite direction. {weak.advice}"
        )


def _have_negative_correlation(
    responses: list[Floats],
    inputs: Floats,
    tested: Bools,
    others: list[Matrix],
    data: TrainingData,
) -> Bools:
    """Which `tested` inputs have a significantly negative partial correlation with every response.

    The correlation is given the untested inputs and the `others`, but not the other tested inputs.
    Its t-test uses a sandwich standard error, with degrees of freedom from the number of rows.
    """
    shares = _shares(data)
    columns = np.column_stack([*responses, inputs[:, tested]])
    residuals = partial_residuals(columns, inputs[:, ~tested], others, shares)
    is_negative, own = tested.copy(), residuals[:, len(responses) :]
    variances = shares @ own**2
    dof = len(inputs) - 2 - np.count_nonzero(~tested) - sum(m.shape[1] for m in others)
    # Student's t quantile, times the small-sample correction (HC1) of the standard errors.
    critical_value = -stdtrit(dof, _MAX_P_VALUE) * (len(inputs) / dof) ** 0.5 if dof > 0 else np.inf
    for response in residuals.T[: len(responses)]:
        covariances = (shares * response) @ own
        slopes = covariances / np.where(variances > 0, variances, 1)
        errors = np.linalg.norm(shares[:, None] * own * (response[:, None] - slopes * own), axis=0)
        threshold = _MIN_CORRELATION * np.sqrt((shares @ response**2) * variances)
        is_negative[tested] &= -covariances > threshold
        if not is_negative.any():
            break
        errors *= np.sqrt(data.copies_per_row)
        is_negative[tested] &= -covariances / critical_value > errors
    return is_negative


def _needs_rescaling(residuals: Floats, fitted: Floats, data: TrainingData) -> bool:
    """Whether shifting and scaling the predictions would remove most of the squared residuals."""
    shares = _shares(data)
    rest = _least_squares_residuals(fitted[:, None], residuals[:, None], shares)[:, 0]
    unexplained = float(shares @ rest**2 / (shares @ residuals**2))
    return bool(unexplained < 1 - _MIN_REMOVED_ERROR and _is_significant(unexplained, data, 2))


def _check_grades(data: TrainingData) -> None:
    """Warn if the stated order of the grades fits a linear model much worse than another order.

    Fisher's optimal scoring finds the scores of the grades that maximize the R^2 of a regression on
    the features, by a generalized eigenproblem. That R^2 is compared with the best among scores in
    the stated order: equally spaced ones, and isotonic regressions of the optimal scores.
    """
    assert data.classes is not None
    shares, design = _shares(data), linear_design(data)
    present, grades = np.unique(data.y.astype(np.intp), return_inverse=True)
    masses, indicators = np.bincount(grades, shares), np.eye(present.size)[grades]
    residuals = _least_squares_residuals(design, indicators, shares)
    total = np.diag(masses) - np.outer(masses, masses)
    explained = total - (residuals.T * shares) @ residuals
    best, vectors = scipy.linalg.eigh(explained, np.diag(masses))
    free, ordered = vectors[:, -1], [np.arange(present.size, dtype=np.float64)]
    ordered += [isotonic_regression(sign * free, weights=masses).x for sign in (1, -1)]
    best_ordered = max(s @ explained @ s / max(float(s @ total @ s), 1e-9) for s in ordered)
    unexplained = (1 - best[-1]) / max(1 - best_ordered, 1e-12)
    dof = design.shape[1] + present.size
    if best_ordered < (1 - _MIN_LOST_VARIANCE) * best[-1] and _is_significant(
        unexplained, data, dof
    ):
        stated = data.classes.labels[data.classes.order[present]]
        found = stated[np.argsort(free if free[0] < free[-1] else -free)]
        warn(
            f"The grades are taken in the order {listing(stated.tolist())}, but the data clearly "
            f"put them in the order {listing(found.tolist())}, or its reverse. Tools such as "
            "VotingClassifier sort text, so give them each grade's position in the order as y."
        )


def _least_squares_residuals(design: Floats, targets: Floats, shares: Floats) -> Floats:
    """The residuals of weighted least squares on these columns and a constant."""
    design, targets, roots = design - shares @ design, targets - shares @ targets, np.sqrt(shares)
    design /= np.maximum(np.abs(design).max(axis=0), np.finfo(float).tiny)
    slopes = scipy.linalg.lstsq(design * roots[:, None], targets * roots[:, None], 1e-8)[0]
    return np.asarray(targets - design @ slopes)


def _shares(data: TrainingData) -> Floats:
    """Each row's share of the weight."""
    weights = data.row_weights
    return np.asarray(weights / weights.sum())


def _is_significant(unexplained: float, data: TrainingData, dof: int) -> bool:
    """A likelihood-ratio test for the ratio `unexplained` of two residual variances.

    With a Bartlett-type correction, ``-(count - 1 - dof) log(unexplained)`` is compared with the
    chi-squared distribution with `dof` degrees of freedom.
    """
    count = 1 / np.sum(_shares(data) ** 2) / data.copies_per_row
    return bool(-(count - 1 - dof) * np.log(max(unexplained, 1e-16)) > chdtri(dof, _MAX_P_VALUE))

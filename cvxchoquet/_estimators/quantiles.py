"""The margin by which a fitted quantile covers new rows as often as its level says.

A fit passes through about as many rows as it has degrees of freedom, so new rows lie beyond it more
often than training rows do. The margin is added to y in the loss, and not to the predictions
afterwards, so that all constraints hold for the model that is returned.
"""

from collections.abc import Callable

import numpy as np

from cvxchoquet._errors import without_fit_warnings
from cvxchoquet._estimators.base import Model, fitted_predictor, solve_for
from cvxchoquet._estimators.model_problem import ModelProblem, Origin
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._modeling.losses.base import Loss
from cvxchoquet._modeling.losses.built_in import QuantileLoss
from cvxchoquet._modeling.losses.checked import quantile_of

_FOLDS, _FEWEST_UNITS = 3, 12
# The coverage falls short by up to |level - 1/2| * unknowns / rows. Below this, that is let be.
_NEGLIGIBLE = 0.015


def quantile_margin(
    model: Model,
    loss: Loss,
    unknowns: int,
    data: TrainingData,
    declare: Callable[[TrainingData, Origin], ModelProblem],
) -> float:
    """The quantile of the cross-validated residuals. `declare` gives a fold's problem."""
    if not isinstance(loss, QuantileLoss):
        return 0.0
    sizes = np.bincount(data.units, data.weights)
    count = sizes.sum() ** 2 / (sizes @ sizes)
    if sizes.size < _FEWEST_UNITS or abs(loss.quantile - 0.5) * unknowns < _NEGLIGIBLE * count:
        return 0.0
    folds = (np.random.default_rng(0).permutation(sizes.size) % _FOLDS)[data.units]
    residuals = data.y.copy()
    for fold in range(_FOLDS):
        with without_fit_warnings():  # the fit to all rows gives its own
            problem = declare(data.take(np.flatnonzero(folds != fold)), Origin(model, rough=True))
            solve_for(model, problem)
            fitted = fitted_predictor(problem.to_estimator())
        residuals[folds == fold] -= fitted.at_raw(data.rows[folds == fold])
    return quantile_of(residuals, loss.quantile, data.weights)

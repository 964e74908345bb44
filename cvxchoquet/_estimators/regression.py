"""What the regressors share: their predictions, their family, and the correction of quantiles."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from cvxchoquet._errors import without_fit_warnings
from cvxchoquet._estimators.base import Estimator, fitted_model, solve_for
from cvxchoquet._estimators.linear_fit import linear_design
from cvxchoquet._estimators.problem import FitContext, ModelProblem
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.links import Log
from cvxchoquet._input.names import check_same_rows
from cvxchoquet._input.tables import read_vector, read_weights
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.families.base import Family
from cvxchoquet._modeling.families.regression import RegressionFamily
from cvxchoquet._modeling.losses.built_in import LossLike, QuantileLoss, as_loss
from cvxchoquet._modeling.losses.checked import quantile_of

# The folds in which a quantile's correction is estimated.
_FOLDS = 3
# With fewer independent rows than this, no correction is made.
_MIN_UNITS = 12
# Nor is one made if the coverage can fall short by less than this.
_TOLERATED_SHORTFALL = 0.015
# Under a log link, offsets that differ by more make one prediction 5e21 times another.
_MAX_LOG_OFFSET_RANGE = 50.0


class Regression(RegressorMixin, Estimator):  # type: ignore[misc]
    """Prediction for the regressors."""

    loss: LossLike

    def predict(self, X: Table) -> Floats:
        """Each row's `linear_predictor`, through the loss's inverse link if it has one.

        With `exposure`, that is a rate, and the result is the rate times the row's exposure.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            Raw rows. DataFrames are matched by column name.

        Returns
        -------
        ndarray of shape (n,)
        """
        model = fitted_model(self)
        rates = np.asarray(model.link.predict(self._linear_predictor(X)))
        return rates if (exposures := model.schema.exposures(X)) is None else rates * exposures

    def score(self, X: Table, y: Table, sample_weight: Table = None) -> float:
        """The coefficient of determination, R².

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        targets = read_vector(y, "y", predicted.size, grades=True)
        weights = read_weights(sample_weight, predicted.size)
        check_same_rows({"X": X, "y": y, "sample_weight": sample_weight})
        return float(r2_score(targets, predicted, sample_weight=weights))

    def _family(self, data: TrainingData) -> RegressionFamily:
        design = partial(linear_design, data)
        loss = as_loss(self.loss)._for_rows(design, data.y, data.weights)  # noqa: SLF001
        family = RegressionFamily(loss, data.y, data.weights, data.offsets)
        if isinstance(family.link(), Log):
            _check_log_offset(data)
        return family


def _check_log_offset(data: TrainingData) -> None:
    if (offsets := data.offsets) is not None and np.ptp(offsets) > _MAX_LOG_OFFSET_RANGE:
        name = data.schema.names[data.schema.positions("offset")[0]]
        raise ValueError(
            f"The offset {name!r} runs from {offsets.min():g} to {offsets.max():g}, but is added "
            "to the logarithm of the prediction. Take its logarithm, or name it as the exposure."
        )


def calibrated(
    estimator: Estimator,
    family: Family,
    unknowns: int,
    data: TrainingData,
    declare: Callable[[TrainingData, FitContext, Family], ModelProblem],
) -> Family:
    """For a `QuantileLoss`, the family with y shifted to give the nominal coverage on new rows.

    A quantile fit passes through about as many rows as it has `unknowns`. So its coverage of new
    rows is biased towards 1/2, by up to ``|quantile - 1/2| * unknowns / rows``. The shift is the
    quantile of the cross-validated residuals, where `declare` gives each fold's problem. It is
    added to y and not to the predictions, so that all constraints hold for the final model.
    """
    if not (isinstance(family, RegressionFamily) and isinstance(family.loss, QuantileLoss)):
        return family
    loss, sizes = family.loss, np.bincount(data.units, data.weights)
    count = sizes.sum() ** 2 / (sizes @ sizes)  # Kish's effective sample size
    shortfall = abs(loss.quantile - 0.5) * unknowns / count
    if sizes.size < _MIN_UNITS or shortfall < _TOLERATED_SHORTFALL:
        return family
    folds = (np.random.default_rng(0).permutation(sizes.size) % _FOLDS)[data.units]
    residuals = data.y.copy()
    for is_held_out in (folds == fold for fold in range(_FOLDS)):
        part = data.take(np.flatnonzero(~is_held_out))
        with without_fit_warnings():  # the fit to all rows gives its own
            context = FitContext(estimator, is_for_scoring=True)
            own = RegressionFamily(loss, part.y, part.weights, part.offsets)
            problem = declare(part, context, own)
            solve_for(estimator, problem)
            model = fitted_model(problem.to_estimator())
        residuals[is_held_out] -= model.linear_predictor(data.rows[is_held_out])[:, 0]
    shift = quantile_of(residuals, loss.quantile, data.weights)
    return RegressionFamily(loss, data.y + shift, data.weights, data.offsets)

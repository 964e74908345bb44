"""What the regressors share: their predictions and their loss."""

from functools import partial

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from cvxchoquet._estimators.base import Model
from cvxchoquet._estimators.linear_fit import linear_design
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.names import check_same_rows
from cvxchoquet._input.tables import read_vector, read_weights
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.losses.base import Loss
from cvxchoquet._modeling.losses.built_in import LossLike, as_loss
from cvxchoquet._modeling.losses.checked import as_row_numbers


class Regression(RegressorMixin, Model):  # type: ignore[misc]
    """Prediction for the regressors."""

    loss: LossLike

    def predict(self, X: Table) -> Floats:
        """The bias plus the integral of each row, through the loss's inverse link if it has one.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            Raw rows. DataFrames are matched by column name.

        Returns
        -------
        ndarray of shape (n,)
        """
        linear = self.linear_predictor(X)
        if self._link_ is None:
            return linear
        what = f"{type(self._link_).__name__}.inverse_link"
        return as_row_numbers(self._link_.inverse_link(linear), linear.size, what)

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

    def _loss(self, data: TrainingData) -> Loss:
        design = partial(linear_design, data)
        return as_loss(self.loss)._for_rows(design, data.y, data.weights)  # noqa: SLF001

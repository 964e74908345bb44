"""What the two additive models share."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.limits import check_entries
from cvxchoquet._estimators.additive.arguments import (
    check_columns,
    check_table,
    listed_groups,
    monotone_signs,
    trends,
)
from cvxchoquet._estimators.additive.features import features_of
from cvxchoquet._estimators.additive.likelihoods import Likelihood
from cvxchoquet._estimators.additive.prior import Prior, choose_prior
from cvxchoquet._estimators.additive.problem import two_rows
from cvxchoquet._estimators.additive.stages import Scope
from cvxchoquet._estimators.additive.tables import FittedTables
from cvxchoquet._estimators.additive.terms import MOST_KNOTS, Key
from cvxchoquet._estimators.base import Model, fitted_predictor
from cvxchoquet._estimators.model_problem import ModelProblem, Origin
from cvxchoquet._estimators.observations import Observations
from cvxchoquet._estimators.predictor import FittedPredictor
from cvxchoquet._estimators.training import TrainingData, read_training
from cvxchoquet._input.arguments import check_count, check_flag
from cvxchoquet._input.raw_schema import RawSchema
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.losses.base import Loss, kink_of, overrides

# The tables share at most so many columns, and on few rows only so many a row, beyond the fewest.
_MOST_COLUMNS, _COLUMNS_PER_ROW, _FEWEST_COLUMNS = 1_400, 3, 60
# Where the solver must see every row, the tables get about so many entries of its matrix.
_MOST_ENTRIES = 400_000
# Under a loss with a kink it sees two rows a column, so a long table can have more of them.
_ROWS_PER_KINK_COLUMN, _MOST_KINK_COLUMNS = 100, 240


class AdditiveModel(Model):
    """A sum of tables, whose terms and penalties are chosen before its problem is declared."""

    k: int | None
    monotone: Any
    interactions: Any

    extrapolate: Any = None  # for the pickles that lack it

    _schema_: RawSchema

    def fit(self, X: Table, y: Table, sample_weight: Table = None, groups: Table = None) -> Self:
        """Choose the terms and penalties, and solve. After an error the model is unfitted.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), optional
            Non-negative. They say how much each row matters, and their scale does not.
        groups : array-like of shape (n,), optional
            A label for each row, such as its subject. In choosing the terms and penalties, a
            group is one observation as far as its rows' errors are alike.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight=sample_weight, groups=groups)

    def problem(
        self, X: Table, y: Table, sample_weight: Table = None, groups: Table = None
    ) -> ModelProblem:
        """The problem that `fit` would solve, open for editing. The estimator is not changed.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `fit`.

        Returns
        -------
        Problem
            With `variables`, `prediction`, `capacity_between` and `to_estimator`, and the terms
            ``"loss"`` and ``"ridge"``.
        """
        origin = self._origin()
        return self._problem(self._read(X, y, sample_weight).with_groups(groups), origin)

    def capacity_between(self, low: Table, high: Table) -> Capacity:
        """The set function ``A -> f(high on A, low elsewhere) - f(low)``.

        f is the prediction before any link: for a classifier, the logit. So `total` is the
        difference between the two rows, and `shapley` shares it out among the features.

        Parameters
        ----------
        low, high : one raw row each
            A vector, a Series, a dict, or a DataFrame with one row.

        Returns
        -------
        Capacity
            On all columns of X. Its k is the size of the largest table.
        """
        rows = two_rows(fitted_predictor(self).schema, low, high)
        return FittedTables.from_attributes(self).capacity_between(*rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _declare(self, data: TrainingData, origin: Origin) -> ModelProblem:
        """The problem for rows of positive weight."""

    def _problem(self, data: TrainingData, origin: Origin) -> ModelProblem:
        return self._edited(self._declare, data, origin)

    def _read(self, X: Table, y: Table, sample_weight: Table) -> TrainingData:
        return read_training(X, y, sample_weight, RawSchema.of_table, self._ordering())

    def _predictor(self) -> FittedPredictor:
        return FittedPredictor(self._schema_, self._blocks(), self._link_)

    def _prior(
        self,
        data: TrainingData,
        y: Floats | Ints,
        likelihood_of: Callable[..., Likelihood],
        loss: Loss | None = None,
    ) -> tuple[Prior, dict[int, int]]:
        """With the signs of the monotone features, by position."""
        schema, weights = data.schema, np.ones(y.size) if data.weights is None else data.weights
        k = None if self.k is None else check_count(self.k, "k")
        signs, verbose = monotone_signs(self.monotone, schema), check_flag(self.verbose, "verbose")
        groups = listed_groups(self.interactions, k, schema)
        check_columns(schema)
        is_smooth = loss is None or overrides(loss, "derivatives")
        has_kink = loss is not None and kink_of(loss) is not None
        columns = partial(_columns, y.size, is_smooth, has_kink)
        if not (is_smooth or has_kink):
            linear = len(schema.numeric) + sum(map(len, schema.levels.values()))
            purpose = f"Giving the solver all {y.size:,} rows, as a loss without derivatives must,"
            check_entries(
                y.size * (columns(y.size) + linear), purpose, "Use fewer rows, or HuberLoss."
            )
        observations = Observations.of(data.rows.T, y, weights, data.kept_groups)
        continued, count = trends(self.extrapolate, schema), observations.counts.sum()
        features = features_of(schema, data.rows, weights, continued, count)
        listed = None if groups is None else [Key(len(group), group) for group in groups]
        for key in listed or ():
            check_table(key, features, schema)
        largest = min(k or len(features), len(features), max(MOST_KNOTS))
        scope = Scope(1 if listed == [] else largest, columns, listed)
        prior = choose_prior(features, data.rows, y, observations, likelihood_of, scope, verbose)
        return prior, signs


def _columns(rows: int, is_smooth: bool, has_kink: bool, observations: int) -> int:
    if is_smooth:
        return min(_FEWEST_COLUMNS + _COLUMNS_PER_ROW * observations, _MOST_COLUMNS)
    near_kink = min(rows // _ROWS_PER_KINK_COLUMN, _MOST_KINK_COLUMNS) * has_kink
    return _FEWEST_COLUMNS + min(observations, max(_MOST_ENTRIES // rows, near_kink))

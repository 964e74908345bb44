"""The public additive estimators, for regression and for classification."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from cvxchoquet._capacity.k_ary import MAX_AXES
from cvxchoquet._capacity.limits import MAX_ADDITIVE_CLASSES, check_entries
from cvxchoquet._estimators.additive.arguments import (
    check_columns,
    check_listed,
    check_table,
    extrapolated_positions,
    listed_interactions,
    many_levels,
    monotone_signs,
    named_positions,
)
from cvxchoquet._estimators.additive.features import features_of
from cvxchoquet._estimators.additive.levels import priors_with_levels
from cvxchoquet._estimators.additive.problem import AdditiveProblem, two_rows
from cvxchoquet._estimators.additive.stages import Prior, Scope, choose_priors
from cvxchoquet._estimators.additive.terms import Key
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._estimators.base import DeclaredEstimator, fitted_model
from cvxchoquet._estimators.classification import Classification
from cvxchoquet._estimators.parameters import Check, optional
from cvxchoquet._estimators.problem import Edit, FitContext, ModelProblem
from cvxchoquet._estimators.regression import Regression, calibrated
from cvxchoquet._estimators.training import TrainingData, read_training
from cvxchoquet._fitted.audit import FittedFunction, combinations_of
from cvxchoquet._fitted.blocks import Intercept
from cvxchoquet._fitted.tables import Tables, terms_of
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.names import Names
from cvxchoquet._input.table_schema import Schema, roles_of
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._inspection.rate_tables import rate_tables
from cvxchoquet._modeling.families.base import Family
from cvxchoquet._modeling.losses.built_in import LossLike


class AdditiveEstimator(DeclaredEstimator):
    """A sum of tables, whose terms and penalties are chosen before its problem is declared."""

    k: int | None
    monotone: Any
    interactions: Any
    max_interactions: int | None
    no_interactions: Any
    extrapolate: Any
    offset: Any
    exposure: Any = None

    _checks: ClassVar[dict[str, Check]] = {
        "k": optional(check_count),
        "max_interactions": optional(partial(check_count, minimum=0)),
    }

    @property
    def terms_(self) -> list[Names]:
        model = fitted_model(self)
        return terms_of(model.blocks_of(Tables), model.schema.names)

    @property
    def intercept_(self) -> Any:
        model = fitted_model(self)
        values = np.array([block.value for block in model.blocks_of(Intercept)])
        return values.item() if values.size == 1 else model.link.reported(values[None])[0]

    @property
    def function_(self) -> Any:
        model = fitted_model(self)
        return model.link.by_class(
            [*map(FittedFunction, combinations_of(model, model.link.contrasts))]
        )

    def fit(self, X: Table, y: Table, sample_weight: Table = None, groups: Table = None) -> Self:
        """Choose the terms and penalties, and solve. After an error the model is unfitted.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), optional
            Non-negative. They give the rows' relative importance, so their scale does not matter.
        groups : array-like of shape (n,), optional
            A label for each row, such as its subject. In choosing the terms and penalties, a
            group counts as fewer observations the more its rows' errors are correlated.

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
        context = self._new_context()
        return self._problem(self._read(X, y, sample_weight).with_groups(groups), context)

    def capacity_between(self, low: Table, high: Table) -> Any:
        """The set function ``A -> f(high on A, low elsewhere) - f(low)``.

        f is the prediction before any link: for a classifier, the logit of a grade above
        ``grades_[0]``. So `total` is f(high) - f(low), and `shapley` divides it among the features.

        Parameters
        ----------
        low, high : one raw row each
            A vector, a Series, a dict, or a DataFrame with one row.

        Returns
        -------
        Capacity, or a dict of them by unordered class
            On all features. Its k is the size of the largest table. An offset has no effect in it.
        """
        model = fitted_model(self)
        rows = two_rows(model.schema, low, high)
        parts = [own.capacity_between(model.schema.names, *rows) for own in model.blocks_of(Tables)]
        return model.link.combined(parts) if parts[1:] else parts[0]

    def tables(
        self, grid: Mapping[Hashable, Any] | None = None, base: Table = None
    ) -> dict[Names, Any]:
        """The model as rate tables, one for each set of features in a term. It needs pandas.

        For a row on the grid, `linear_predictor` is that of the base row, plus the ``"effect"``
        that each frame lists for it, plus any change of the offset.

        Parameters
        ----------
        grid : mapping from names to lists of raw values, optional
            The values to list for a column. By default its levels, or about 12 of its knots, the
            base row's value, and a missing value if training had one.
        base : one raw row, or a dict of some of its values, optional
            By default the typical row: the medians and modes of the training data.

        Returns
        -------
        dict from tuples of names to pandas.DataFrame
            A frame has a column for each of its features, and ``"effect"``, which is 0 wherever one
            of them is at the base row. With a log link it also has ``"relativity"``, the effect's
            exponential, and with unordered classes ``"class"``. The base row is in each ``attrs``.
        """
        return rate_tables(fitted_model(self), grid, base)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read(self, X: Table, y: Table, sample_weight: Table) -> TrainingData:
        def schema_of(table: Table, names: Names) -> Schema:
            roles = roles_of(names, "feature", offset=self.offset, exposure=self.exposure)
            return Schema.of(table, roles, missing="learn")

        return read_training(X, y, sample_weight, schema_of, self._ordering(), self._max_classes)

    def _declare(self, data: TrainingData, context: FitContext) -> AdditiveProblem:
        family = self._family(data)
        signs, priors = (
            monotone_signs(self.monotone, data.schema, family.outline()),
            self._priors(data, family),
        )

        def declare(part: TrainingData, context: FitContext, own: Family) -> AdditiveProblem:
            return AdditiveProblem(part, context, own, priors, signs)

        return declare(data, context, calibrated(self, family, priors[0].means.size, data, declare))

    def _priors(self, data: TrainingData, family: Family) -> list[Prior]:
        """The prior of each output."""
        schema, y, k, families = data.schema, family.y, self.k, family.by_output()
        weights, outputs = data.weights_without_exposures, len(families)
        subsets, is_searched = listed_interactions(self.interactions, k, schema)
        excluded = named_positions(self.no_interactions, schema, "no_interactions")
        check_listed(subsets, excluded, self.max_interactions, schema)
        check_columns(schema, outputs)
        is_smooth, has_kink = family.is_smooth, family.has_kink
        budget = partial(_column_budget, y.size, outputs, is_smooth, has_kink)
        if not (is_smooth or has_kink):
            linear = len(schema.numeric) + sum(map(len, schema.levels.values()))
            purpose = f"Giving the solver all {y.size:,} rows, for a loss without derivatives,"
            check_entries(
                y.size * (budget(y.size) + linear), purpose, "Use fewer rows, or HuberLoss."
            )
        observations = data.observations()
        extrapolated, count = (
            extrapolated_positions(self.extrapolate, schema),
            observations.counts.sum(),
        )
        sizes = many_levels(schema, outputs)
        omitted = [*sizes, *schema.positions("offset")]
        features = features_of(schema, data.rows, weights, extrapolated, count, omitted)
        listed = [Key(len(subset), subset) for subset in subsets]
        for key in listed:
            check_table(key, features, schema, outputs)
        largest = min(k or len(features), len(features), MAX_AXES)
        is_searched &= largest > 1 and len(listed) != self.max_interactions
        searched = set(range(len(features))) - excluded if is_searched else set()
        signal = TUNING.min_column_signal if outputs == 1 else TUNING.min_class_column_signal
        scope = Scope(largest, budget, listed, searched, self.max_interactions, signal)

        def choose(known: list[Floats | None]) -> list[Prior]:
            is_rough, verbose = sizes and known[0] is None, bool(self.verbose)
            own = scope._replace(k=1, listed=[], searched=()) if is_rough else scope
            return choose_priors(features, data.rows, families, observations, own, verbose, known)

        if sizes:
            return priors_with_levels(choose, sizes, data.rows, families, observations)
        return choose([None] * outputs)


def _column_budget(
    rows: int, outputs: int, is_smooth: bool, has_kink: bool, observations: int
) -> int:
    """The number of columns that the tables of one output share. `Tuning` explains the rules."""
    if is_smooth:
        wanted = TUNING.base_columns + TUNING.columns_per_observation * observations
        return min(wanted, TUNING.max_columns, TUNING.max_class_columns // outputs)
    kink_columns = min(rows // TUNING.rows_per_kink_column, TUNING.max_kink_columns) * has_kink
    return TUNING.base_columns + min(
        observations, max(TUNING.max_solver_entries // rows, kink_columns)
    )


class ChoquetGAMRegressor(Regression, AdditiveEstimator):
    """A sum of tables of a few features each, interpolated by the Choquet integral.

    It takes raw tables: numbers in any units, dates, booleans, categories, text and missing values.
    Its tables and their smoothness are chosen by marginal likelihood, so nothing needs tuning.

    Parameters
    ----------
    k : int or None, default=3
        The most features in one table. With 1 the model is a sum of curves. None allows 5.
    monotone : 1, -1, mapping from names to them, or sequence, optional
        The prediction never falls (1) or never rises (-1) with these features, at any input.
        A single sign applies to all ordered features, and 0 leaves a feature free.
    interactions : "auto" or list of tuples of names, default="auto"
        A list gives the only interactions. Their subsets are included too, and none is pruned.
        With "auto" as one of its entries, further interactions are sought.
    max_interactions : int, optional
        The most tables of two or more features. The listed ones count, and then those with the
        largest effects are kept.
    no_interactions : list of names, optional
        Columns that get no interaction.
    extrapolate : list of names, optional
        Columns whose linear effect continues beyond the training rows, as a trend in time does.
        All other effects are flat there.
    exposure : name, optional
        A column of X, such as the days insured, that is then no feature. The model fits y divided
        by it, with it as a weight, and `predict` gives that rate times the exposure.
    offset : name, optional
        A column of X that is added to `linear_predictor` as it is.
    loss : {"squared", "absolute", "poisson", "gamma"}, Loss or callable, default="squared"
        A `Loss`, such as ``TweedieLoss(1.5)`` or your own, or a function that maps the
        residuals, y less the prediction, to one loss a row.
    edit : callable, optional
        A function ``(problem, X, y)`` that changes the declared problem in place before the
        solve. X and y are the rows of positive weight, in the types that were given.
    solver : str, default="CLARABEL"
    solver_options : dict, optional
        Keyword arguments of `Problem.solve`.
    verbose : bool, default=False
        Print progress.

    Attributes
    ----------
    terms_ : list of tuples of names
        The features of each table: every column that varies, and then the interactions.
    intercept_ : float
        The mean prediction over the training rows, before any link.
    function_ : Function
        `linear_predictor` as a function of the raw inputs, to audit it at every input.
    report_ : Report
    """

    def __init__(
        self,
        *,
        k: int | None = 3,
        monotone: Any = None,
        interactions: str | Iterable[str | Iterable[Hashable]] = "auto",
        max_interactions: int | None = None,
        no_interactions: Iterable[Hashable] | None = None,
        extrapolate: Iterable[Hashable] | None = None,
        exposure: Hashable = None,
        offset: Hashable = None,
        loss: LossLike = "squared",
        edit: Edit | None = None,
        solver: str = "CLARABEL",
        solver_options: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.k = k
        self.monotone = monotone
        self.interactions = interactions
        self.max_interactions = max_interactions
        self.no_interactions = no_interactions
        self.extrapolate = extrapolate
        self.exposure = exposure
        self.offset = offset
        self.loss = loss
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose


class ChoquetGAMClassifier(Classification, AdditiveEstimator):
    """The logit is a sum of tables of a few features each, interpolated by the Choquet integral.

    It takes raw tables: numbers in any units, dates, booleans, categories, text and missing values.
    Its tables and their smoothness are chosen by marginal likelihood, so nothing needs tuning.
    With three or more unordered classes, each has such a sum, and their softmax is the probability.

    Parameters
    ----------
    k : int or None, default=3
        The most features in one table. With 1 the model is a sum of curves. None allows 5.
    monotone : 1, -1, mapping from names to them, or sequence, optional
        The logit never falls (1) or never rises (-1) with these features, at any input.
        A single sign applies to all ordered features, and 0 leaves a feature free. For unordered
        classes, say whose probability is meant, as in ``{"debt": {"default": 1}}``.
    interactions : "auto" or list of tuples of names, default="auto"
        A list gives the only interactions. Their subsets are included too, and none is pruned.
        With "auto" as one of its entries, further interactions are sought.
    max_interactions : int, optional
        The most tables of two or more features. The listed ones count, and then those with the
        largest effects are kept.
    no_interactions : list of names, optional
        Columns that get no interaction.
    extrapolate : list of names, optional
        Columns whose linear effect continues beyond the training rows, as a trend in time does.
        All other effects are flat there.
    offset : name, optional
        A column of X that is added to `linear_predictor` as it is. y must have two classes.
    ordered : bool or list, default=False
        Whether y holds grades. True takes the order of numbers or of an ordered categorical.
        A list gives it, from worst to best. The logit is then that of the better grades, and
        otherwise that of ``classes_[1]``.
    class_weight : "balanced" or mapping from classes to weights, optional
        Multiplies the sample weights.
    edit : callable, optional
        A function ``(problem, X, y)`` that changes the declared problem in place before the
        solve. X and y are the rows of positive weight, in the types that were given.
    solver : str, default="CLARABEL"
    solver_options : dict, optional
        Keyword arguments of `Problem.solve`.
    verbose : bool, default=False
        Print progress.

    Attributes
    ----------
    terms_ : list of tuples of names
        The features of each table: every column that varies, and then the interactions.
    intercept_ : float, or ndarray for unordered classes
        The mean logit over the training rows.
    function_ : Function, or a dict of them by unordered class
        `linear_predictor` as a function of the raw inputs, to audit it at every input.
    classes_ : ndarray
        Sorted.
    grades_ : ndarray
        The classes from worst to best, if they have an order.
    report_ : Report
    """

    _max_classes = MAX_ADDITIVE_CLASSES

    def __init__(
        self,
        *,
        k: int | None = 3,
        monotone: Any = None,
        interactions: str | Iterable[str | Iterable[Hashable]] = "auto",
        max_interactions: int | None = None,
        no_interactions: Iterable[Hashable] | None = None,
        extrapolate: Iterable[Hashable] | None = None,
        offset: Hashable = None,
        ordered: bool | Iterable[Hashable] = False,
        class_weight: str | Mapping[Any, float] | None = None,
        edit: Edit | None = None,
        solver: str = "CLARABEL",
        solver_options: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.k = k
        self.monotone = monotone
        self.interactions = interactions
        self.max_interactions = max_interactions
        self.no_interactions = no_interactions
        self.extrapolate = extrapolate
        self.offset = offset
        self.ordered = ordered
        self.class_weight = class_weight
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose

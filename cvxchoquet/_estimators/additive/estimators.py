"""The additive model of k-ary capacities, for numbers and for classes."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

from cvxchoquet._estimators.additive.base import AdditiveModel
from cvxchoquet._estimators.additive.likelihoods import CumulativeLogit, QuasiLikelihood
from cvxchoquet._estimators.additive.problem import AdditiveProblem
from cvxchoquet._estimators.additive.tables import FittedTables, Tables
from cvxchoquet._estimators.blocks.cutpoints import FittedCutpoints
from cvxchoquet._estimators.blocks.intercept import FittedIntercept, Intercept
from cvxchoquet._estimators.classification import Classification
from cvxchoquet._estimators.composition import Edit
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.likelihood import likelihood_term
from cvxchoquet._estimators.model_problem import Origin
from cvxchoquet._estimators.predictor import Predictor
from cvxchoquet._estimators.quantiles import quantile_margin
from cvxchoquet._estimators.regression import Regression
from cvxchoquet._estimators.scaled_rows import RawRows
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._modeling.losses.base import link_of, loss_term
from cvxchoquet._modeling.losses.built_in import LossLike


class ChoquetGAMRegressor(Regression, AdditiveModel):
    """A sum of tables of a few features each, interpolated by the Choquet integral.

    It takes raw tables: numbers in any units, dates, booleans, categories, text and gaps. Its
    tables and their smoothness are chosen by marginal likelihood, so nothing needs tuning.

    Parameters
    ----------
    k : int or None, default=3
        The most features in one table. With 1 the model is a sum of curves. None allows 5.
    monotone : 1, -1, mapping from names to them, or sequence, optional
        The prediction never falls (1) or never rises (-1) with these features, at any input.
        One sign holds all features that have an order, and 0 leaves a feature free.
    interactions : "auto" or list of tuples of names, default="auto"
        A list gives the only interactions, to which the parts of each are added.
    extrapolate : list of names, optional
        Columns whose linear effect goes on beyond the training rows, as a trend in time does.
        All other effects are flat there.
    loss : {"squared", "absolute", "poisson"}, Loss or callable, default="squared"
        A `Loss`, such as ``HuberLoss(delta)`` or your own, or a function that maps the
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
        The features of each table, single ones first.
    intercept_ : float
        The mean prediction over the training rows, before any link.
    report_ : Report
    """

    _fitted_blocks = (FittedTables, FittedIntercept)

    def __init__(
        self,
        *,
        k: int | None = 3,
        monotone: Any = None,
        interactions: str | Iterable[Iterable[Hashable]] = "auto",
        extrapolate: Iterable[Hashable] | None = None,
        loss: LossLike = "squared",
        edit: Edit | None = None,
        solver: str = "CLARABEL",
        solver_options: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.k = k
        self.monotone = monotone
        self.interactions = interactions
        self.extrapolate = extrapolate
        self.loss = loss
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose

    def _declare(self, data: TrainingData, origin: Origin) -> AdditiveProblem:
        loss = self._loss(data)
        prior, signs = self._prior(data, data.y, partial(QuasiLikelihood, loss), loss)

        def declare(part: TrainingData, origin: Origin, margin: float = 0.0) -> AdditiveProblem:
            tables, rows = Tables(data.schema.names, prior, signs), RawRows(part.rows)
            predictor = Predictor(data.schema, [tables, Intercept()], link_of(loss))
            total = loss_term(loss, predictor.at(rows), part.y + margin, part.weights)
            term = DataTerm(total, rows, part.weights)
            return AdditiveProblem(predictor, tables, term, prior, origin)

        return declare(data, origin, quantile_margin(self, loss, prior.means.size, data, declare))


class ChoquetGAMClassifier(Classification, AdditiveModel):
    """The logit is a sum of tables of a few features each, interpolated by the Choquet integral.

    It takes raw tables: numbers in any units, dates, booleans, categories, text and gaps. Its
    tables and their smoothness are chosen by marginal likelihood, so nothing needs tuning.

    Parameters
    ----------
    k : int or None, default=3
        The most features in one table. With 1 the model is a sum of curves. None allows 5.
    monotone : 1, -1, mapping from names to them, or sequence, optional
        The logit never falls (1) or never rises (-1) with these features, at any input.
        One sign holds all features that have an order, and 0 leaves a feature free.
    interactions : "auto" or list of tuples of names, default="auto"
        A list gives the only interactions, to which the parts of each are added.
    extrapolate : list of names, optional
        Columns whose linear effect goes on beyond the training rows, as a trend in time does.
        All other effects are flat there.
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
        The features of each table, single ones first.
    intercept_ : float
        The mean logit over the training rows.
    classes_ : ndarray
        Sorted.
    grades_ : ndarray
        The classes from worst to best.
    report_ : Report
    """

    _fitted_blocks = (FittedTables, FittedIntercept, FittedCutpoints)

    def __init__(
        self,
        *,
        k: int | None = 3,
        monotone: Any = None,
        interactions: str | Iterable[Iterable[Hashable]] = "auto",
        extrapolate: Iterable[Hashable] | None = None,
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
        self.extrapolate = extrapolate
        self.ordered = ordered
        self.class_weight = class_weight
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose

    def _declare(self, data: TrainingData, origin: Origin) -> AdditiveProblem:
        grades, cutpoints = self._grades(data, origin)
        prior, signs = self._prior(data, grades, CumulativeLogit)
        tables = Tables(data.schema.names, prior, signs)
        predictor = Predictor(data.schema, [tables, Intercept(), cutpoints], None)
        term = likelihood_term(predictor, cutpoints, RawRows(data.rows), grades, data.weights)
        return AdditiveProblem(predictor, tables, term, prior, origin)

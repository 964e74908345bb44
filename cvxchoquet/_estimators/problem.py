"""An estimator's `Problem`, which also gives predictions as expressions, and the fitted model."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import Snapshot
from cvxchoquet._errors import are_warnings_shown, warn
from cvxchoquet._estimators.contradictions import WeakFeatures, warn_of_contradictions
from cvxchoquet._estimators.parameters import Unsaved
from cvxchoquet._estimators.predictor import Predictor
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.model import FittedModel, SearchResults
from cvxchoquet._fitted.report import Report
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.families.base import row_losses
from cvxchoquet._solving.named import NotAConstraintError, as_constraints
from cvxchoquet._solving.problem import Contents, Problem
from cvxchoquet._solving.program import Program, Rewrite

Edit: TypeAlias = Callable[[Any, Table, Table], object]


@dataclass
class FitContext:
    """What a fit needs beside its data. The steps of the fit fill it in.

    Attributes
    ----------
    estimator
        `to_estimator` returns a copy of it that holds the fitted model.
    start
        A similar fit, for a warm start.
    is_for_scoring
        Whether the fit only scores held-out rows. It then has a looser tolerance and no typical
        row, and its quantile is not calibrated.
    has_default_alphas
        Whether a search has chosen alpha from its default grid.
    search, typical_row
        As in `FittedModel`.
    contents
        The terms and constraints as the estimator declared them, its `edit` included.
    """

    estimator: Any
    start: FittedModel | None = None
    is_for_scoring: bool = False
    has_default_alphas: bool = False
    search: SearchResults | None = None
    typical_row: Floats | None = None
    contents: Contents | None = None


class ModelProblem(Problem):
    """The problem that an estimator solves, open for editing."""

    def __init__(self, predictor: Predictor, data: TrainingData, context: FitContext) -> None:
        self._predictor, self._data, self._context = predictor, data, context
        self._loss = predictor.loss(data.rows)
        super().__init__({"loss": self._loss.expression})
        self.variables = predictor.variables
        self._prediction_parts: list[cp.Expression] = []
        self._last_solve: tuple[Report, Contents, Snapshot, list[Any]] | None = None
        if context.start is not None:
            predictor.start_from(context.start)

    def prediction(self, X: Table) -> cp.Expression:
        """The model's output for raw rows, before any link: the logit, or the log of a count.

        A classifier's is the logit of a grade above ``grades_[0]``. If `ordered` reverses the
        sorted order of two classes, that is minus `linear_predictor`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d) or (d,)

        Returns
        -------
        cvxpy.Expression
            Affine, of shape (n,), or a scalar for one row.
        """
        rows = self._predictor.schema.read(X)
        if not rows.size:
            raise ValueError("prediction got no rows. Is a group of rows empty in this fit?")
        parts = self._predictor.expressions(rows.reshape(-1, rows.shape[-1]))
        self._prediction_parts += parts
        total = total_of(parts)
        return total if rows.ndim == 2 else cp.reshape(total, rows.shape[:-1], order="C")

    def to_estimator(self) -> Any:
        """The solved problem as a fitted model, which predicts, explains and saves.

        If the problem was edited by hand, the model refuses a refit, which would drop the edits.
        To keep them, write them as the estimator's `edit`.

        If it was solved through `to_cvxpy`, it is solved again to check your values. They are kept
        if they are optimal, replaced if they are slightly off, and otherwise refused.

        Returns
        -------
        estimator
            A new one, of the class and with the parameters of the one that declared the problem.

        Raises
        ------
        ValueError
            If the problem has not been solved as it now stands, or the values are no optimum.
        """
        report, predictor, context = self._current_report(), self._predictor, self._context
        model = FittedModel(
            predictor.schema,
            predictor.fitted_blocks(),
            predictor.family.link(),
            report,
            context.typical_row,
            self._held_signs(),
            context.search,
        )
        if are_warnings_shown():
            self._check_fit(model)
        estimator = copy.copy(context.estimator)
        if Contents.of(self) != context.contents:
            estimator.edit = Unsaved("the edits that were made to its problem")
        vars(estimator)["_model_"] = model
        return estimator

    def _held_signs(self) -> dict[str, Ints]:
        """For each constraint that holds columns monotone, a sign for each column, or 0."""
        found: dict[str, Ints] = {}
        for name, item in self.constraints.items():
            for constraint in as_constraints(item, name):
                if (signs := self._signs_held_by(constraint)).any():
                    found[name] = np.sign(found.get(name, 0) + signs)
        return found

    @abstractmethod
    def _signs_held_by(self, constraint: cp.Constraint) -> Ints: ...

    @abstractmethod
    def _weak_features(self, model: FittedModel, spread: float) -> WeakFeatures | None:
        """Monotone features with almost no effect, or None. `spread` is in prediction units."""

    def _check_fit(self, model: FittedModel) -> None:
        """Warn if a replaced loss may not match the model, or the data contradict a constraint."""
        own, term = self._loss, self.objective.get("loss", cp.Constant(0.0))
        if not own.is_part_of(term):
            has_link = any(part.loss.has_link for part in [own.row_loss, *row_losses(term)])
            if has_link or not _is_function_of(term, set(map(id, self._prediction_parts))):
                warn(
                    "The term 'loss' was replaced, so it may fit other predictions than the model "
                    "makes with its own scaling, variables and link. Pass the loss to the "
                    "estimator, or, without a link, write it in terms of problem.prediction(X)."
                )
        # Evaluating a loss that has variables of its own would take further solves.
        elif len(own.expression.variables()) <= len(self._predictor.unknowns):
            profile = own.row_loss.loss.profile()
            weak = self._weak_features(model, profile.spread)
            is_fixed = "normalized" in self.constraints and "intercept" not in self.variables
            warn_of_contradictions(self._data, own, profile, model, weak, is_fixed)

    def _current_report(self) -> Report:
        if not self._is_solved():
            self._adopt_exported()
        if self._last_solve is None:
            raise ValueError("The problem is not solved. Call its solve() before to_estimator().")
        missing = [v.name() for v in self._predictor.unknowns if v.value is None]
        if not self._is_solved():
            raise ValueError(
                "The problem or its variables have changed since it was solved. "
                "Call its solve() again before to_estimator()."
            )
        if missing:
            raise ValueError(
                f"The solve gave {listing(missing)} no value, as no term or constraint has it."
            )
        return self._last_solve[0]

    def _is_solved(self) -> bool:
        last = self._last_solve
        if last is None or last[1] != Contents.of(self) or not last[2].is_current():
            return False
        return all(map(np.array_equal, last[3], last[1].parameter_values()))

    def _declared(self) -> Program:
        program, blocks = super()._declared(), self._predictor.blocks
        tiebreaks = [*program.tiebreaks, *(term for block in blocks for term in block.tiebreaks())]
        return replace(
            program, tiebreaks=tiebreaks, has_loose_tolerance=self._context.is_for_scoring
        )

    def _rewrites(self) -> list[Rewrite]:
        own = [rewrite for block in self._predictor.blocks for rewrite in block.rewrites()]
        return [*own, *super()._rewrites()]  # each band needs its own integers

    def _variables(self) -> list[cp.Variable]:
        return [*super()._variables(), *self._predictor.unknowns]

    def _note_solve(self, report: Report | None) -> None:
        self._last_solve = None
        if report is not None:
            contents, values = Contents.of(self), Snapshot(self._predictor.unknowns)
            self._last_solve = report, contents, values, contents.parameter_values()


def apply_edit(problem: ModelProblem, edit: Edit, X: Table, y: Table) -> None:
    before = Contents.of(problem)
    try:
        returned = edit(problem, X, y)
    except Exception as error:
        error.add_note("This happened in edit(problem, X, y).")
        raise
    if returned is not None and returned is not problem and Contents.of(problem) == before:
        raise NotAConstraintError(
            f"edit returned a {type(returned).__name__}, and left the problem as it was. It must "
            "change the problem in place, as in problem.constraints['floor'] = ..."
        )


def _is_function_of(expression: Any, parts: set[int]) -> bool:
    """Whether all its variables lie within the subexpressions that have these ids."""
    if id(expression) in parts:
        return True
    is_variable = isinstance(expression, cp.Variable)
    return not is_variable and all(_is_function_of(arg, parts) for arg in expression.args)

"""An estimator's `Problem`, which also gives predictions as expressions, and the fitted model."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp

from cvxchoquet._cvxpy.trees import hint_of, mentions, nodes_of, total_of
from cvxchoquet._cvxpy.values import Snapshot, number_of, store, value_of
from cvxchoquet._errors import NotConvexError, are_warnings_shown, warn
from cvxchoquet._estimators.contradictions import WeakFeatures, warn_of_contradictions
from cvxchoquet._estimators.parameters import Unsaved
from cvxchoquet._estimators.predictor import Predictor
from cvxchoquet._estimators.tangents import Expected, Tangents, expected_in, settle
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.links import Identity
from cvxchoquet._fitted.model import FittedModel, SearchResults
from cvxchoquet._fitted.report import Report
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.families.base import row_losses
from cvxchoquet._modeling.hints import Everywhere
from cvxchoquet._solving.named import NotAConstraintError, as_constraints
from cvxchoquet._solving.optimize import Certificate
from cvxchoquet._solving.problem import Contents, Problem
from cvxchoquet._solving.program import Program, Rewrite
from cvxchoquet._solving.solvers import Solver

# The mean relative difference at which `expected` agrees with its tangent; and in a search's folds.
_TANGENT_TOLERANCE = 1e-10
_LOOSE_TANGENT_TOLERANCE = 1e-4
# The relative error of the predicted total at which balancing stops.
_BALANCE_TOLERANCE = 1e-8
# A smaller relative error may be due to the solver.
_BALANCE_NOISE = 1e-5
# The most solves in balancing.
_MAX_BALANCE_STEPS = 10
# Balancing is given up if the logarithm of the total moves by less than this times the shift.
_MIN_BALANCE_RESPONSE = 0.25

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
    """The problem that an estimator solves, open for editing.

    Attributes
    ----------
    sample_weight : ndarray
        The sample weights of the rows that an edit gets, or ones. They include neither class
        weights nor an exposure.
    """

    def __init__(self, predictor: Predictor, data: TrainingData, context: FitContext) -> None:
        self._predictor, self._data, self._context = predictor, data, context
        self._loss = predictor.loss(data.rows)
        super().__init__({"loss": self._loss.expression})
        self.variables = predictor.variables
        given = data.sample_weights
        self.sample_weight = np.ones(data.y.size) if given is None else given.copy()
        self._is_adopting = self._has_expected = False
        self._tangents: dict[Expected, cp.Expression] = {}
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
            Affine, of shape (n,), or a scalar for one row. With three or more unordered classes
            it has a last axis, in the order of `classes_`.
        """
        rows, outputs = self._outputs_at(X, "prediction")
        total = outputs[0]
        if len(outputs) > 1:
            contrasts = self._predictor.family.outline().contrasts
            stacked = cp.vstack(outputs)
            total = stacked.T @ (contrasts[:, 0] if contrasts.shape[1] == 1 else contrasts)
        return _shaped_like(total, rows)

    def expected(self, X: Table) -> cp.Expression:
        """The model's prediction for raw rows after the link, for rules on means and totals.

        That is a regressor's `predict`, which includes any exposure. For two classes it is the
        probability of ``classes_[1]``, and for more it is `predict_proba`.

        Use it as if it were affine. `solve` replaces it by its tangent at the last answer, and
        repeats until the rules hold without the tangent. The optimum is then a local one.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d) or (d,)

        Returns
        -------
        cvxpy.Expression
            Of shape (n,), or (n, number of classes) for more than two.
        """
        (rows, outputs), family = self._outputs_at(X, "expected"), self._predictor.family
        exposures, link = self._predictor.schema.exposures(X), family.outline()
        if isinstance(link, Identity):
            total = outputs[0] if exposures is None else cp.multiply(exposures, outputs[0])
        else:
            self._has_expected = True
            total = Expected(
                *outputs, *family.variables.values(), link, 1.0 if exposures is None else exposures
            )
        return _shaped_like(total, rows)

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
            self._rule_names(),
        )
        model = self._finished(model)
        if are_warnings_shown():
            self._check_fit(model)
        estimator = copy.copy(context.estimator)
        if Contents.of(self) != context.contents:
            estimator.edit = Unsaved("the edits that were made to its problem")
        vars(estimator)["_model_"] = model
        return estimator

    def _outputs_at(self, X: Table, what: str) -> tuple[Floats, list[cp.Expression]]:
        """The rows, and each output of the linear predictor as a vector."""
        rows = self._predictor.schema.read(X)
        if not rows.size:
            raise ValueError(f"{what} got no rows. Is a group of rows empty in this fit?")
        outputs = self._predictor.expressions(rows.reshape(-1, rows.shape[-1]))
        self._prediction_parts += [part for parts in outputs for part in parts]
        return rows, list(map(total_of, outputs))

    def _solved(self, solver: Solver, shortcuts: bool, warm: bool) -> tuple[Program, Certificate]:
        nodes = expected_in(Contents.of(self).parts)

        def once(warm: bool = True) -> tuple[Program, Certificate]:
            return Problem._solved(self, solver, shortcuts, warm)  # noqa: SLF001

        def solve(warm: bool = True) -> tuple[Program, Certificate]:
            if not nodes:
                return once(warm)
            if not self._tangents:
                once(warm)
            tolerance = (
                _LOOSE_TANGENT_TOLERANCE if self._context.is_for_scoring else _TANGENT_TOLERANCE
            )
            return settle(nodes, self._tangents, once, tolerance)

        if self._is_adopting:
            return once(warm)
        self._tangents.clear()
        if (balance := self._predictor.family.balance) is not None:
            balance.value = 0.0
        found = solve(warm)
        program, certificate = self._balanced(found, solve) if self._needs_balance() else found
        if nodes:
            program = replace(
                program, stated={**program.stated, **self._stated_with_expected()}, is_local=True
            )
        return program, certificate

    def to_cvxpy(self) -> cp.Problem:
        """The complete problem, on the same variables, without the tie-break.

        Terms of weight 0 are left out. `expected` is its tangent at the last answer, so a problem
        that uses it is solved first if need be.

        Returns
        -------
        cvxpy.Problem
        """
        if not self._tangents.keys() >= set(expected_in(Contents.of(self).parts)):
            self.solve()
        return super().to_cvxpy()

    def _stated_with_expected(self) -> dict[str, list[cp.Constraint]]:
        """The constraints whose violations must be measured without the tangents."""
        return {
            name: group for name, group in self._declared().stated.items() if expected_in(group)
        }

    def _over_constraints(self, expression: cp.Expression) -> tuple[Program, cp.Expression]:
        if expected_in([expression, *Contents.of(self).parts]):
            raise NotConvexError("expected(X) is not convex, so only solve can take it.")
        return super()._over_constraints(expression)

    def _needs_balance(self) -> bool:
        has_own_loss = self._loss.is_part_of(self.objective.get("loss", cp.Constant(0.0)))
        is_possible = has_own_loss and "intercept" in self.variables
        is_wanted = self._predictor.family.balance is not None and not self._context.is_for_scoring
        return is_wanted and is_possible

    def _balanced(
        self, found: tuple[Program, Certificate], solve: Callable[[], tuple[Program, Certificate]]
    ) -> tuple[Program, Certificate]:
        """Find the `Family.balance` s at which the predicted total is the actual one.

        The constraints apply to the balanced predictions. So if any involve the intercept, the
        problem is solved for each s, which the secant method updates. If they keep the total from
        following s, they are taken to set it on purpose, and s stays 0.
        """
        balance, data = cast(cp.Parameter, self._predictor.family.balance), self._data
        intercept, weights = self.variables["intercept"], data.row_weights

        def shortfall() -> float:
            linear = value_of(self._loss.row_loss.argument) + number_of(balance)
            return float(np.log(weights @ data.y) - logsumexp(linear, b=weights))

        if not data.y.any():
            return found
        others = [part for part in Contents.of(self).parts if part is not self._loss.expression]
        step = error = shortfall()
        if not any(mentions(part, intercept) for part in others if hasattr(part, "variables")):
            balance.value = step
            store(intercept, value_of(intercept) + step)
            return found
        for _ in range(_MAX_BALANCE_STEPS):
            if abs(error) <= _BALANCE_TOLERANCE:
                return found
            balance.value = number_of(balance) + step
            found, previous, error = solve(), error, shortfall()
            response = (previous - error) / step
            if response < _MIN_BALANCE_RESPONSE and abs(error) > _BALANCE_NOISE:
                break
            step = error / np.clip(response, _MIN_BALANCE_RESPONSE, 1)
        if abs(error) <= _BALANCE_NOISE:
            return found
        balance.value = 0.0
        return solve()

    def _adopt_exported(self) -> None:
        """The user's values are checked against the exported problem, and then balanced."""
        self._is_adopting = True
        try:
            super()._adopt_exported()
        finally:
            self._is_adopting = False
        if self._is_solved() and self._needs_balance():
            self.solve(warm_start=True)

    def _held_signs(self) -> dict[str, Ints]:
        """For each constraint that holds columns monotone, its `FittedModel.held_monotone`."""
        found: dict[str, Ints] = {}
        for name, item in self.constraints.items():
            for constraint in as_constraints(item, name):
                if (signs := self._signs_held_by(constraint)).any():
                    found[name] = np.sign(found.get(name, 0) + signs)
        return found

    def _rule_names(self) -> list[str]:
        """The constraints that bound the model's function at every input."""

        def is_rule(constraint: cp.Constraint) -> bool:
            return any(isinstance(hint_of(node), Everywhere) for node in nodes_of([constraint]))

        groups = {name: as_constraints(item, name) for name, item in self.constraints.items()}
        return [name for name, group in groups.items() if group and all(map(is_rule, group))]

    def _redeclared(self) -> "ModelProblem | None":
        """A new problem without the edits, if those turned out to need more unknowns."""
        return None

    def _finished(self, model: FittedModel) -> FittedModel:
        """A hook for last changes, such as corrections that the variables cannot express."""
        return model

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
        elif (
            len(own.expression.variables()) <= len(self._predictor.unknowns) and model.outputs == 1
        ):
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
        own = [Tangents(self._tangents), *own] if self._has_expected else own
        return [*own, *super()._rewrites()]  # each band needs its own integers

    def _variables(self) -> list[cp.Variable]:
        return [*super()._variables(), *self._predictor.unknowns]

    def _note_solve(self, report: Report | None) -> None:
        self._last_solve = None
        if report is not None:
            contents, values = Contents.of(self), Snapshot(self._predictor.unknowns)
            self._last_solve = report, contents, values, contents.parameter_values()


def edited(problem: ModelProblem, edit: Edit, X: Table, y: Table) -> ModelProblem:
    """The problem after the edit. If it has to be declared again, the edit runs a second time."""
    _apply(problem, edit, X, y)
    if (larger := problem._redeclared()) is None:  # noqa: SLF001
        return problem
    _apply(larger, edit, X, y)
    return larger


def _apply(problem: ModelProblem, edit: Edit, X: Table, y: Table) -> None:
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


def _shaped_like(values: cp.Expression, rows: Floats) -> cp.Expression:
    """The values, whose first axis is reshaped to the leading axes of the rows."""
    shape = (*rows.shape[:-1], *values.shape[1:])
    return values if rows.ndim == 2 else cp.reshape(values, shape, order="C")


def _is_function_of(expression: Any, parts: set[int]) -> bool:
    """Whether all its variables lie within the subexpressions that have these ids."""
    if id(expression) in parts:
        return True
    is_variable = isinstance(expression, cp.Variable)
    return not is_variable and all(_is_function_of(arg, parts) for arg in expression.args)

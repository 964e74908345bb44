"""An estimator's problem: a `Problem` that knows its predictions, and becomes a fitted model."""

import copy
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.values import Snapshot
from cvxchoquet._errors import are_warnings_shown
from cvxchoquet._estimators.contradictions import Idle, warn_of_contradictions
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.predictor import FittedPredictor, Predictor
from cvxchoquet._estimators.swapped_loss import warn_of_swapped_loss
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._estimators.unsaved import Unsaved
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Ints, Table
from cvxchoquet._solving.named import as_constraints
from cvxchoquet._solving.problem import Contents, Problem
from cvxchoquet._solving.program import Program, Rewrite
from cvxchoquet._solving.report import Report


@dataclass
class Origin:
    """What a problem is declared for.

    Attributes
    ----------
    estimator
        Unfitted. A copy of it becomes the fitted model.
    attributes
        Its fitted attributes that are known before the solve.
    start
        A similar fit, from which a warm start sets out.
    rough
        Whether the fit is only to be scored.
    is_searched
        Whether a search has taken the parameters from its default grid.
    data
        The rows of its loss.
    contents
        The problem as the estimator left it, its `edit` included.
    """

    estimator: Any
    attributes: dict[str, Any] = field(default_factory=dict)
    start: FittedPredictor | None = None
    rough: bool = False
    is_searched: bool = False
    data: TrainingData | None = None
    contents: Contents | None = None


class ModelProblem(Problem):
    """The problem that an estimator solves, open for editing."""

    def __init__(self, predictor: Predictor, loss: DataTerm[Any], origin: Origin) -> None:
        super().__init__({"loss": loss.expression})
        self._predictor, self._loss, self._origin = predictor, loss, origin
        self.variables = predictor.variables
        self._last_solve: tuple[Report, Contents, Snapshot] | None = None

    def prediction(self, X: Table) -> cp.Expression:
        """The model's output for raw rows, before any link: the logit, or the log of a count.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d) or (d,)

        Returns
        -------
        cvxpy.Expression
            Affine, of shape (n,), or a scalar for one row.
        """
        raw = self._predictor.schema.read(X)
        if not raw.size:
            raise ValueError("prediction got no rows. Is a group of rows empty in this fit?")
        rows = self._predictor.at(self._predictor.rows(raw.reshape(-1, raw.shape[-1])))
        return rows if raw.ndim == 2 else cp.reshape(rows, raw.shape[:-1], order="C")

    def to_estimator(self) -> Any:
        """The solved problem as a fitted model, which predicts, explains and saves.

        If the problem was edited by hand, the model refuses a refit, which would drop the edits.
        To keep them, write them as the estimator's `edit`.

        The problem may also have been solved through `to_cvxpy`. Those values are measured
        against a solve of its own, which replaces them only if they fall just short of it.

        Returns
        -------
        estimator
            A new one, of the class and with the parameters of the one that declared the problem.

        Raises
        ------
        ValueError
            If the problem has not been solved as it now stands, or the values are no optimum.
        """
        report = self._current_report()
        if are_warnings_shown():
            warn_of_swapped_loss(self.objective.get("loss"), self._loss, self._predictor)
            self._warn_of_contradictions()
        model = copy.copy(self._origin.estimator)
        if Contents.of(self) != self._origin.contents:
            model.edit = Unsaved("the edits that were made to its problem")
        attributes = self._predictor.fitted().attributes() | self._origin.attributes
        vars(model).update(attributes, report_=report, _held_signs_=self._held_signs())
        return model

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
    def _idle_columns(self, spread: float) -> Idle | None:
        """None if there are none. `spread` is the usual one of the predictions."""

    def _warn_of_contradictions(self) -> None:
        data, term, loss = self._origin.data, self._loss, self.objective.get("loss")
        if data is None or loss is None or not term.is_part_of(loss):
            return
        if len(term.expression.variables()) > len(self._predictor.unknowns):
            return  # the values of a loss with variables of its own take solves
        idle = self._idle_columns(term.row_loss.loss.profile().spread)
        is_fixed = "normalized" in self.constraints and "intercept" not in self.variables
        warn_of_contradictions(data, term, self._predictor, idle, is_fixed)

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
        return last is not None and last[1] == Contents.of(self) and last[2].is_current()

    def _declared(self) -> Program:
        program, blocks = super()._declared(), self._predictor.blocks
        tiebreaks = [*program.tiebreaks, *(term for block in blocks for term in block.tiebreaks())]
        return replace(program, tiebreaks=tiebreaks, rough=self._origin.rough)

    def _rewrites(self) -> list[Rewrite]:
        own = [rewrite for block in self._predictor.blocks for rewrite in block.rewrites()]
        return [*own, *super()._rewrites()]  # each band needs its own integers

    def _variables(self) -> list[cp.Variable]:
        return [*super()._variables(), *self._predictor.unknowns]

    def _note_solve(self, report: Report | None) -> None:
        values = Snapshot(self._predictor.unknowns)
        self._last_solve = None if report is None else (report, Contents.of(self), values)

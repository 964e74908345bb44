"""An estimator's problem: a `Problem` that knows its capacity and its predictions."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp

from cvxchoquet._cvxpy.values import Snapshot
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.opposed_criteria import warn_of_opposed_criteria
from cvxchoquet._estimators.predictor import FittedPredictor, Predictor
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._estimators.swapped_loss import warn_of_swapped_loss
from cvxchoquet._estimators.unsaved import Unsaved
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.symbolic import SymbolicCoordinates
from cvxchoquet._modeling.variable import CapacityVariable
from cvxchoquet._solving.problem import Contents, Problem
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.report import Report
from cvxchoquet._solving.rewrites import Rewrite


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
    contents
        The problem as the estimator left it, its `edit` included.
    """

    estimator: Any
    attributes: dict[str, Any] = field(default_factory=dict)
    start: FittedPredictor | None = None
    rough: bool = False
    contents: Contents | None = None


class ModelCapacity(CapacityVariable):
    """The capacity of an estimator's problem, which knows the estimator's scaling."""

    def __init__(self, coordinates: SymbolicCoordinates, scaler: Scaler) -> None:
        self._coordinates, self._scaler = coordinates, scaler

    def scale(self, rows: Table) -> Floats:
        """The integral's inputs for raw rows, after the estimator's directions and scaling."""
        return self._scaler.transform(rows)


class ModelProblem(Problem):
    """The problem that an estimator solves, open for editing.

    Attributes
    ----------
    capacity : CapacityVariable
        With several levels it stands for each of them: a constraint on it holds in every band,
        a term is averaged over the bands, and its value is their average, as in `capacity_`.
    variables : dict of str to cvxpy.Variable
        ``"capacity"``, and where the model has them ``"intercept"``, ``"bias"``, ``"covariates"``,
        ``"missing"`` and ``"cutpoints"``.
    """

    def __init__(self, predictor: Predictor, loss: DataTerm, origin: Origin) -> None:
        super().__init__({"loss": loss.expression})
        self._predictor, self._loss, self._origin = predictor, loss, origin
        self.capacity = ModelCapacity(predictor.integral.stated, predictor.scaler)
        self.variables = predictor.variables
        self._last_solve: tuple[Report, Contents, Snapshot] | None = None
        if origin.start is not None:
            predictor.start_from(origin.start)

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
        scaler = self._predictor.scaler
        raw = scaler.schema.read(X)
        if not raw.size:
            raise ValueError("prediction got no rows. Is a group of rows empty in this fit?")
        rows = self._predictor.at(ScaledRows.of(scaler, raw.reshape(-1, raw.shape[-1])))
        return rows if raw.ndim == 2 else cp.reshape(rows, raw.shape[:-1], order="C")

    def to_estimator(self) -> Any:
        """The solved problem as a fitted model, which predicts, explains and saves.

        If the problem was edited by hand, the model refuses a refit, which would drop the edits.
        To keep them, write them as the estimator's `edit`.

        Returns
        -------
        estimator
            A new one, of the class and with the parameters of the one that declared the problem.

        Raises
        ------
        ValueError
            If the problem has not been solved as it now stands.
        """
        report = self._current_report()
        warn_of_swapped_loss(self.objective.get("loss"), self._loss, self._predictor)
        if not self._origin.rough:
            self._check_directions()
        model = copy.copy(self._origin.estimator)
        if Contents.of(self) != self._origin.contents:
            model.edit = Unsaved("the edits that were made to its problem")
        attributes = self._predictor.fitted().attributes() | self._origin.attributes
        vars(model).update(attributes, report_=report)
        return model

    def _check_directions(self) -> None:
        if "loss" in self.objective and self._loss.is_part_of(self.objective["loss"]):
            constraints = self._declared().all_constraints()
            has_directions = hasattr(self._origin.estimator, "directions")
            warn_of_opposed_criteria(constraints, self._loss, self._predictor, has_directions)

    def _current_report(self) -> Report:
        if self._last_solve is None:
            raise ValueError("The problem is not solved. Call its solve() before to_estimator().")
        report, contents, values = self._last_solve
        missing = [v.name() for v in self._predictor.unknowns if v.value is None]
        if contents != Contents.of(self) or not values.is_current():
            raise ValueError(
                "The problem or its variables have changed since it was solved. "
                "Call its solve() again before to_estimator()."
            )
        if missing:
            raise ValueError(
                f"The solve gave {listing(missing)} no value, as no term or constraint has it."
            )
        return report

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

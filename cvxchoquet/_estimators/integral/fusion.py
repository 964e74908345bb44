"""`FusionClassifier`: a softmax over the Choquet integrals of classifiers' log probabilities."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import cvxpy as cp
import msgspec
import numpy as np

from cvxchoquet._capacity.basis import Basis, learned_basis
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import MAX_FUSED_CLASSES
from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._estimators.base import DeclaredEstimator, fitted_model
from cvxchoquet._estimators.classification import Classification
from cvxchoquet._estimators.integral.bands import Bands
from cvxchoquet._estimators.integral.problems import (
    ChoquisticProblem,
    IntegralProblem,
    Penalty,
    Statements,
    with_constraints_and_penalties,
)
from cvxchoquet._estimators.integral.variables import NormalizedIntegralVariable
from cvxchoquet._estimators.parameters import Check, function_of, optional
from cvxchoquet._estimators.predictor import ClassIntercepts, Predictor, Summands
from cvxchoquet._estimators.problem import Edit, FitContext
from cvxchoquet._estimators.training import TrainingData, read_training
from cvxchoquet._fitted.blocks import Intercept
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.scaling import Scaler, Scaling
from cvxchoquet._input.arguments import check_non_negative, is_collection
from cvxchoquet._input.names import Names, are_default_names
from cvxchoquet._input.scores import columns_per_source, flat_scores, score_axes
from cvxchoquet._input.table_schema import Column, Schema
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.constraints import monotone
from cvxchoquet._modeling.families.softmax import SoftmaxFamily
from cvxchoquet._modeling.hints import Monotonicity, sum_of_squares

# This is added to a probability before its logarithm, so that no source can rule out a class alone.
_SHIFT = 0.01
# The weight of the intercepts' sum of squares, as for a normal prior with a deviation of 0.22.
_INTERCEPT_RIDGE = 10.0


class FusionClassifier(Classification, DeclaredEstimator):
    """Fuse the probabilities of several classifiers, the sources, by one monotone capacity.

    With the sources' probabilities p of a class, its logit is ``precision * C(log(p + 0.01))`` plus
    a shrunk intercept. C is the Choquet integral, and the prediction is the logits' softmax.

    X has the shape (rows, classes, sources), with the classes in sorted order. It may also be flat,
    as scikit-learn's `StackingClassifier` hands it to its final estimator: all classes of the first
    source come first, and for two classes one column a source is enough. The probabilities must be
    out of fold, or a source that overfits will seem the best.

    Parameters
    ----------
    sources : list of names, optional
        The criteria of the capacity. By default 0, 1, 2 and so on. If X has no names, explanations
        and exports call a column ``"source: class"``, or by its source if that has only one.
    k : int or None, default=2
        The size of the largest interactions. With 1 the fusion is a weighted geometric mean.
    alpha : float, default=1.0
        The weight of `ridge`, which acts on the capacity times the precision.
    class_weight : "balanced" or mapping from classes to weights, optional
        Multiplies the sample weights.
    penalty, penalty_weight, constraints, edit, solver, solver_options, verbose
        As in `ChoquisticClassifier`.

    Attributes
    ----------
    capacity_ : Capacity
        Normalized, on the sources.
    precision_ : float
    intercept_ : ndarray, or float for two classes
    classes_ : ndarray
        Sorted.
    report_ : Report
    """

    _max_classes = MAX_FUSED_CLASSES
    _checks: ClassVar[dict[str, Check]] = {
        "alpha": check_non_negative,
        "penalty": optional(function_of("mu, such as cvxchoquet.lasso")),
        "penalty_weight": check_non_negative,
    }

    def __init__(
        self,
        sources: Iterable[Hashable] | None = None,
        k: int | None = 2,
        *,
        alpha: float = 1.0,
        class_weight: str | Mapping[Any, float] | None = None,
        penalty: Penalty | None = None,
        penalty_weight: float = 1.0,
        constraints: Statements = None,
        edit: Edit | None = None,
        solver: str = "CLARABEL",
        solver_options: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.sources = sources
        self.k = k
        self.alpha = alpha
        self.class_weight = class_weight
        self.penalty = penalty
        self.penalty_weight = penalty_weight
        self.constraints = constraints
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose

    @property
    def capacity_(self) -> Capacity:
        return fitted_model(self).blocks_of(Integral)[0].capacity

    @property
    def precision_(self) -> float:
        return fitted_model(self).blocks_of(Integral)[0].precision

    @property
    def intercept_(self) -> Any:
        model = fitted_model(self)
        values = np.array([[block.value for block in model.blocks_of(Intercept)]])
        return model.link.reported(values)[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.positive_only = True
        return tags

    def _read(self, X: Table, y: Table, sample_weight: Table) -> TrainingData:
        def schema_of(table: Table, names: Names) -> Schema:
            return Schema.of(table, dict.fromkeys(names, "score"), missing=None)

        data = read_training(flat_scores(X), y, sample_weight, schema_of, False, self._max_classes)
        assert data.classes is not None
        axes, classes, given = score_axes(X), data.classes.labels.size, self._given_sources()
        if classes < 2:
            return data  # the family refuses it
        if axes and axes != (classes, len(given or range(axes[1]))):
            raise ValueError(
                f"X must have the shape (rows, classes, sources), but has {(data.y.size, *axes)}, "
                f"while y has {classes} classes"
                + (f" and sources has {len(given)}." if given else ".")
            )
        each = classes if axes else columns_per_source(data.rows, classes, len(given) or None)
        names = data.schema.names
        if given and are_default_names(names):
            labels = data.classes.labels
            names = given if each == 1 else tuple(f"{s}: {c}" for s in given for c in labels)
        schema = Schema([Column(name, "score") for name in names], scored_classes=each)
        return replace(data, schema=schema, source=(X, data.source[1]))

    def _given_sources(self) -> Names:
        if self.sources is None:
            return ()
        if not is_collection(self.sources) or iter(self.sources) is self.sources:
            raise ValueError(f"sources must be a list of names, got {self.sources!r}.")
        return Criteria(self.sources).names

    def _declare(self, data: TrainingData, context: FitContext) -> IntegralProblem:
        assert data.classes is not None
        family, schema = SoftmaxFamily(data.classes, data.y, data.weights), data.schema
        count = len(schema.names) // schema.scored_classes
        has_own_names = schema.scored_classes == 1 and not are_default_names(schema.names)
        sources = self._given_sources() or (schema.names if has_own_names else tuple(range(count)))
        basis, present = learned_basis(count, self.k, 1), family.link().grades
        integral = FusedIntegrals(data, sources, basis, present)
        intercepts = ClassIntercepts(present.size)
        problem = FusionProblem(Predictor(schema, [integral, intercepts], family), data, context)
        problem.objective["intercept ridge"] = _INTERCEPT_RIDGE * sum_of_squares(
            *intercepts.unknowns
        )
        return with_constraints_and_penalties(problem, self, {"monotone": monotone})


class FusedIntegrals(NormalizedIntegralVariable):
    """One capacity's integral of the scores of each class that is `present`.

    Attributes
    ----------
    by_class
        For each of those, the positions of its scores, and their scaling.
    """

    def __init__(self, data: TrainingData, sources: Names, basis: Basis, present: Ints) -> None:
        each, ones = data.schema.scored_classes, np.ones(len(sources))
        scaling = Scaling(ones.astype(np.int64), 0 * ones, ones, log_shift=_SHIFT)
        # With one column a source, the first class has 1 - p.
        complement = Scaling(-scaling.directions, -ones, ones, log_shift=_SHIFT)
        self.by_class = [
            (
                [*range(c % each, each * len(sources), each)],
                complement if each == 1 and not c else scaling,
            )
            for c in present.tolist()
        ]
        scaler = Scaler(Schema([Column(name, "criterion") for name in sources]), scaling)
        extremes = scaling.apply(np.outer([0, 1], ones))
        super().__init__(scaler, extremes, basis, Bands.single())

    def by_output(self, rows: Floats, selection: Ints | None, is_training: bool) -> Summands:
        inputs = (scaling.apply(rows[:, columns]) for columns, scaling in self.by_class)
        return dict(enumerate(map(self.at_inputs, inputs)))

    def fitted(self) -> list[Integral]:
        [shared] = super().fitted()
        return [
            msgspec.structs.replace(shared, columns=columns, scaling=scaling, output=output)
            for output, (columns, scaling) in enumerate(self.by_class)
        ]


class FusionProblem(ChoquisticProblem):
    _integral: FusedIntegrals

    def _signs_held_by(self, constraint: cp.Constraint) -> Ints:
        integral, hint = self._integral, hint_of(constraint)
        signs = np.zeros((len(integral.by_class), len(self._data.schema.names)), np.int64)
        if isinstance(hint, Monotonicity) and hint.argument is integral.stated.coefficients:
            for own, (columns, scaling) in zip(signs, integral.by_class, strict=True):
                own[np.array(columns)[hint.positions]] = scaling.directions[hint.positions]
        return signs.ravel()

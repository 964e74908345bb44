"""The family of a classifier: the cumulative logit, of which two classes are a special case.

By the product in `log_probabilities`, the negative log-likelihood of a row with the linear
predictor z, whose grade lies between the cutpoints `lower` and `upper`, is

``log(1 + exp(lower - z)) + log(1 + exp(z - upper)) - log(1 - exp(lower - upper))``.

That is a logistic loss for each finite cutpoint, and a barrier that keeps the cutpoints apart.
"""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import store, value_of
from cvxchoquet._fitted.links import CumulativeLogit, grade_intervals, log_probabilities
from cvxchoquet._fitted.model import AnyLink
from cvxchoquet._input.labels import Classes
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import (
    MIN_NOISE,
    Derivatives,
    Likelihood,
    LossTerm,
    ScalarFamily,
    TrainingPredictor,
)
from cvxchoquet._modeling.losses.base import loss_term
from cvxchoquet._modeling.losses.profile import cap_extreme_weights
from cvxchoquet._modeling.losses.standard import LogisticLoss, WidthBarrier


class OrdinalFamily(ScalarFamily):
    """The cumulative logit. `ranks` has the position of each row's class in ``classes.order``.

    Attributes
    ----------
    y
        Each row's grade. Only the classes that occur are grades, counted from 0.
    best
        The highest grade.
    """

    y: Ints
    is_smooth, has_kink = True, False

    def __init__(
        self, classes: Classes, ranks: Floats, weights: Floats | None, offsets: Floats | None = None
    ) -> None:
        check_two_classes(ranks)
        self.offsets = offsets
        present, self.y = np.unique(ranks.astype(np.intp), return_inverse=True)
        self._classes, self._grades, self.weights = classes, classes.order[present], weights
        self.best, self.variables = present.size - 1, {}
        if self.best > 1:  # the first cutpoint is 0
            self.variables = {"cutpoints": cp.Variable(self.best - 1, name="cutpoints")}

    def term(self, predictor: TrainingPredictor) -> LossTerm:
        y, weights = self.y, self.weights
        signs, inner = np.where(y > 0, 1.0, -1.0), np.flatnonzero((y > 0) & (y < self.best))
        if not inner.size:
            return LossTerm(loss_term(LogisticLoss(), predictor(None)[0], signs, weights))
        rows = np.concatenate([np.arange(y.size), inner])  # an inner grade has two cutpoints
        logistic = loss_term(
            LogisticLoss(),
            self.logits(predictor(rows)[0], np.concatenate([np.maximum(y - 1, 0), y[inner]])),
            np.concatenate([signs, np.full(inner.size, -1.0)]),
            None if weights is None else weights[rows],
        )
        return LossTerm(logistic + self._barriers(), rows)

    def logits(self, linear: cp.Expression, grades: Ints) -> cp.Expression:
        """For each entry of the linear predictor, the logit of a grade above the given one."""
        later = self.variables.values()
        return total_of([linear, *(cp.Constant(-self._all_cutpoints()[grades]) @ v for v in later)])

    def link(self) -> CumulativeLogit:
        later = np.concatenate([[], *map(value_of, self.variables.values())])
        if (np.diff(later, prepend=0) <= 0).any():
            raise ValueError(
                "The cutpoints do not ascend, so a grade has no probability. "
                "A loss that replaces the model's must keep them apart."
            )
        return CumulativeLogit.of(self._classes.labels, self._grades, np.append(0.0, later))

    def outline(self) -> CumulativeLogit:
        return CumulativeLogit.of(self._classes.labels, self._grades, np.arange(self.best + 0.0))

    def likelihood(self, rows: Ints, weights: Floats) -> Likelihood:
        return OrdinalLikelihood(self.y[rows], weights).shifted(self.offsets, rows)

    def losses(self, link: AnyLink, linear: Floats, y: Floats) -> Floats:
        """Here y holds ranks. A class that the fit has not seen counts as its nearest grade."""
        assert isinstance(link, CumulativeLogit)
        seen = np.argsort(self._classes.order)[link.grades]
        nearest = np.searchsorted((seen[1:] + seen[:-1]) / 2, y)
        return -log_probabilities(linear[:, 0], link.cutpoints, nearest)

    def start_from(self, link: AnyLink) -> None:
        assert isinstance(link, CumulativeLogit)
        for variable in self.variables.values():
            store(variable, link.cutpoints[1:])

    def _all_cutpoints(self) -> sp.csr_array:
        """The matrix from the variable to all cutpoints."""
        return sp.eye_array(self.best, self.best - 1, k=-1, format="csr")

    def _barriers(self) -> cp.Expression:
        """The barriers. Each inner grade's width is relative to its width in the null model."""
        masses = np.bincount(self.y, self.weights).astype(np.float64)
        inner, below, above = masses[1:-1], np.cumsum(masses)[:-2], np.cumsum(masses[::-1])[-3::-1]
        units = np.log1p(inner / below) + np.log1p(inner / above)
        differences = self._all_cutpoints()[1:] - self._all_cutpoints()[:-1]
        widths = cp.Constant(sp.diags_array(1 / units) @ differences) @ self.variables["cutpoints"]
        # This gives the barriers the scale of the logistic losses, which sets the tolerances.
        rows = np.ones(self.y.size) if self.weights is None else self.weights
        size = np.sum(cap_extreme_weights(rows)) / np.sum(cap_extreme_weights(inner))  # type: ignore[arg-type]
        return loss_term(WidthBarrier(float(size)), widths, units, inner)


def check_two_classes(ranks: Floats) -> None:
    if not ranks.size or ranks.min() == ranks.max():
        raise ValueError(
            "y has only one class among the rows with positive weight, but two are needed."
        )


class OrdinalLikelihood(Likelihood):
    """The offsets are all the cutpoints, and there is no intercept."""

    typical_curvature = 0.5

    def __init__(self, grades: Ints, weights: Floats) -> None:
        self._grades, self.weights = grades, weights
        masses = np.bincount(grades, weights)
        self.start = np.log(np.cumsum(masses)[:-1] / np.cumsum(masses[::-1])[-2::-1])
        # Rows by cutpoints: indicators of the one below each row's grade, and of the one above.
        self._lower, self._upper = (
            sp.eye_array(masses.size, masses.size - 1, k=k, format="csr")[grades] for k in (-1, 0)
        )

    def losses(self, effects: Floats, offsets: Floats) -> Floats:
        if (np.diff(offsets) <= 0).any():
            return np.full(effects.size, np.inf)
        return -log_probabilities(effects, offsets, self._grades)

    def derivatives(self, effects: Floats, offsets: Floats, noise: float) -> Derivatives:
        weights, (lower, upper) = self.weights, (e[self._grades] for e in grade_intervals(offsets))
        below, above = expit(lower - effects), expit(effects - upper)
        curvatures = [below * expit(effects - lower), above * expit(upper - effects)]
        barrier = np.exp(lower - upper) / -np.expm1(lower - upper)
        widths, sides = self._upper - self._lower, (self._lower, self._upper)
        gradient = (weights * below) @ self._lower - (weights * above) @ self._upper
        parts = [
            sp.diags_array(weights * c) @ side for c, side in zip(curvatures, sides, strict=True)
        ]
        hessian = self._lower.T @ parts[0] + self._upper.T @ parts[1]
        hessian += widths.T @ sp.diags_array(weights * barrier * (1 + barrier)) @ widths
        return Derivatives(
            above - below,
            curvatures[0] + curvatures[1],
            gradient - (weights * barrier) @ widths,
            hessian.toarray(),
            -(parts[0] + parts[1]),
        )

    def dispersion(self, derivatives: Derivatives, dof: float, design_effect: float) -> float:
        return max(design_effect, MIN_NOISE)

    def intercept_and_cutpoints(self, offsets: Floats) -> tuple[float, Floats]:
        return -float(offsets[0]), offsets[1:] - offsets[0]

"""Greedy forward search over k, the number of bands, alpha and the penalty's weight.

1. Fit the smallest feasible model, and tune alpha and the penalty's weight by coordinate search.
2. Score the next larger k and the next larger number of bands, at the current alpha.
3. Tune the better of the two, if its score is close to the best so far.
4. If it improves on that score by a margin, accept it and go to step 2. Otherwise stop.

Improvements are relative: fractions of the distance from the best score so far to a perfect one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from sklearn.base import clone
from sklearn.utils.parallel import Parallel

from cvxchoquet._capacity.limits import check_memory
from cvxchoquet._errors import (
    InfeasibleError,
    SolverFailedError,
    TooLargeError,
    warn,
    without_fit_warnings,
)
from cvxchoquet._estimators.base import DeclaredEstimator, fitted_model, problem_of
from cvxchoquet._estimators.problem import FitContext, ModelProblem
from cvxchoquet._estimators.selection.folds import Fold
from cvxchoquet._estimators.selection.scoring import InfiniteLossError, Scoring
from cvxchoquet._estimators.selection.workers import FIT_FAILURES, fit_folds
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import precondition
from cvxchoquet._solving.solvers import Progress, progress_bar

# The search continues only after a relative improvement of more than this.
_MIN_IMPROVEMENT = 1e-3
# The margin for the first larger model is this divided by the number of held-out rows, since a
# smaller improvement can occur by chance.
_FIRST_MARGIN_FACTOR = 20.0
# The cap on that margin, so that a nearly exact fit is accepted even on very few rows.
_MAX_FIRST_MARGIN = 0.99
# Weak alphas count only if one beats all other alphas by that margin, capped at this.
_MAX_WEAK_ALPHA_MARGIN = 0.25
# A larger model is tuned only if its untuned score is worse by less than this relative amount.
_MAX_UNTUNED_SHORTFALL = 1e-2


class Shape(NamedTuple):
    """The size of a model: its k and its number of bands."""

    k: int
    levels: int


class GridPoint(NamedTuple):
    shape: Shape
    alpha: int  # an index into Grid.alphas
    penalty_weight: int  # an index into Grid.penalty_weights


class Grid(NamedTuple):
    """The values to search, each in ascending order.

    `sizes` maps each k to the number of coefficients in one band. If `penalty_weights` is empty,
    the model keeps its own. The first `weak_alphas` alphas nearly interpolate the rows, so they can
    get the best leave-one-out score by chance.
    """

    sizes: dict[int, int]
    levels: list[int]
    alphas: Floats
    penalty_weights: list[float]
    weak_alphas: int = 0

    def parameters(self, candidate: GridPoint) -> dict[str, Any]:
        found = candidate.shape._asdict() | {"alpha": float(self.alphas[candidate.alpha])}
        if self.penalty_weights:
            found["penalty_weight"] = self.penalty_weights[candidate.penalty_weight]
        return found


class Search:
    """One run of the search. If `folds` is None, it scores by closed-form leave-one-out.

    `scores` maps each candidate to its mean score, and to the standard deviation over the folds or
    the standard error of leave-one-out.
    """

    def __init__(
        self,
        model: DeclaredEstimator,
        data: TrainingData,
        grid: Grid,
        folds: list[Fold] | None,
        scoring: Scoring,
        parallel: Parallel,
        verbose: bool,
    ) -> None:
        self._model, self._data, self._grid, self._folds = model, data, grid, folds
        self._scoring, self._parallel, self._verbose = scoring, parallel, verbose
        self._perfect = float(np.mean([scoring.perfect(f.test) for f in folds] if folds else 0))
        units = data.units if data.groups is None else np.arange(data.y.size)
        held_out = np.unique(
            units[np.concatenate([f.test for f in folds])]
            if folds
            else data.drop_zero_weights().units
        )
        self._first_margin = min(
            max(_FIRST_MARGIN_FACTOR / held_out.size, _MIN_IMPROVEMENT), _MAX_FIRST_MARGIN
        )
        self.scores: dict[GridPoint, tuple[float, float]] = {}
        self._failures: dict[GridPoint, Exception] = {}
        self._fits: dict[GridPoint, list[FittedModel]] = {}

    def run(self, max_coefficients: int) -> GridPoint:
        ks, levels = list(self._grid.sizes), self._grid.levels
        best, margin = self._smallest_feasible(ks, levels[0]), self._first_margin
        while True:
            k, count = best.shape
            larger = [Shape(_next_larger(ks, k), count), Shape(k, _next_larger(levels, count))]
            challenger = self._best_of(larger, best, max_coefficients)
            if not self._beats(challenger, best, margin):
                break
            best, margin = challenger, _MIN_IMPROVEMENT
        for candidate, error in self._failures.items():
            if isinstance(error, SolverFailedError | InfiniteLossError):
                warn(f"The search skipped {self._label(candidate)}: {error}")
        return best

    def _best_of(self, shapes: list[Shape], best: GridPoint, max_coefficients: int) -> GridPoint:
        """The best candidate of the shapes that are within the size limit, or `best` if none is."""
        sizes = self._grid.sizes
        fitting = [s for s in shapes if 0 < sizes.get(s.k, 0) * s.levels <= max_coefficients]
        challenger = max(
            (self._best_at_alpha(s, best.alpha) for s in fitting), key=self._score, default=best
        )
        close = challenger != best and self._beats(challenger, best, -_MAX_UNTUNED_SHORTFALL)
        return self._tuned(challenger) if close else challenger

    def _smallest_feasible(self, ks: list[int], levels: int) -> GridPoint:
        """The smallest model that can be fitted: constraints on interactions rule out k=1."""
        for k in ks:
            first = self._best_at_alpha(Shape(k, levels), self._grid.alphas.size // 2)
            while isinstance(self._failures.get(first), InfiniteLossError):
                if first.alpha + 1 == self._grid.alphas.size:
                    break
                first = self._best_at_alpha(first.shape, first.alpha + 1)
            if first in self.scores:
                return self._tuned(first)
            if not isinstance(self._failures[first], InfeasibleError):
                break
        raise self._failures[first]

    def _best_at_alpha(self, shape: Shape, alpha: int) -> GridPoint:
        """Score a shape at this alpha, and return the best candidate of that shape so far.

        Leave-one-out scores all alphas at once, so the result may have another alpha.
        """
        # Try all weights, as a penalty may matter in one shape only. Ties go to the largest.
        weights = reversed(range(len(self._grid.penalty_weights) or 1))
        candidates = [GridPoint(shape, alpha, weight) for weight in weights]
        for candidate in candidates:
            self._score(candidate)
        scored = [candidate for candidate in self.scores if candidate.shape == shape]
        return max(scored, key=self._score, default=candidates[-1])

    def _tuned(self, best: GridPoint) -> GridPoint:
        """Optimize alpha and the penalty's weight in turn, until no other weight is better."""
        while True:
            tuned = self._tune_alpha(best)
            best = self._best_at_alpha(tuned.shape, tuned.alpha)
            if self._score(best) <= self._score(tuned):
                return tuned

    def _tune_alpha(self, best: GridPoint) -> GridPoint:
        """Step to larger alphas, or else to smaller ones, while the score improves enough."""
        for direction in (1, -1):
            start = best
            while 0 <= best.alpha + direction < self._grid.alphas.size:
                neighbour = best._replace(alpha=best.alpha + direction)
                if self._score(neighbour) <= self._score(best):
                    break
                best, previous = neighbour, best
                if not self._beats(best, previous, _MIN_IMPROVEMENT):
                    break
            if best != start:
                break
        return best

    def _beats(self, challenger: GridPoint, best: GridPoint, margin: float) -> bool:
        """Whether the challenger's relative improvement on `best` exceeds `margin`."""
        score = self._score(best)
        return self._score(challenger) > score + margin * self._scoring.distance(
            score, self._perfect
        )

    def _score(self, candidate: GridPoint) -> float:
        """The mean score, which is computed only once. It is -inf if a fit failed."""
        if candidate not in self.scores and candidate not in self._failures:
            try:
                self._evaluate(candidate)
            except (*FIT_FAILURES, InfiniteLossError) as error:
                self._failures[candidate] = error
        return self.scores.get(candidate, (-np.inf, 0))[0]

    def _evaluate(self, candidate: GridPoint) -> None:
        with progress_bar(self._label(candidate), len(self._folds or [None]), self._verbose) as bar:
            model = clone(self._model).set_params(**self._grid.parameters(candidate))
            if self._folds is None:
                candidate = self._leave_one_out(model, candidate.shape)
                bar.update()
            else:
                self._cross_validate(model, candidate, self._folds, bar.update)
            bar.set_description_str(self._label(candidate), refresh=False)
            bar.set_postfix_str(f"score {self.scores[candidate][0]:.5g}", refresh=False)

    def _leave_one_out(self, model: DeclaredEstimator, shape: Shape) -> GridPoint:
        """Score every alpha of a shape at once, and return the best."""
        data = self._data.drop_zero_weights()
        with without_fit_warnings():  # the final fit issues its own warnings
            problem = problem_of(model, data, FitContext(model))
        errors, standard_errors = leave_one_out(
            problem, data, self._grid.alphas / float(model.alpha)
        )
        first = self._grid.weak_alphas
        if (
            errors.min()
            < (1 - min(self._first_margin, _MAX_WEAK_ALPHA_MARGIN)) * errors[first:].min()
        ):
            first = 0
        for index in range(first, errors.size):
            self.scores[GridPoint(shape, index, 0)] = (
                -float(errors[index]),
                float(standard_errors[index]),
            )
        return GridPoint(shape, first + int(np.argmin(errors[first:])), 0)

    def _cross_validate(
        self,
        model: DeclaredEstimator,
        candidate: GridPoint,
        folds: list[Fold],
        tick: Callable[[], Any],
    ) -> None:
        starts = self._nearest_fits(candidate) or [None] * len(folds)
        models = fit_folds(model, self._data, folds, starts, self._parallel)
        scores, fits = [], []
        for fold, fitted in zip(folds, models, strict=True):
            # Score here, not in the workers, because scikit-learn's scorers are not thread-safe.
            scores.append(self._scoring.score(fitted, fold.test))
            fits.append(fitted_model(fitted))
            tick()
        if not np.isfinite(scores).all():
            raise ValueError(f"scoring gave {scores} for {self._label(candidate)}.")
        self._fits[candidate] = fits
        self.scores[candidate] = float(np.mean(scores)), float(np.std(scores))

    def _nearest_fits(self, candidate: GridPoint) -> list[Any] | None:
        """Warm starts: each fold's fit of the most similar candidate that is no larger."""
        k, levels = candidate.shape
        usable = [
            other for other in self._fits if other.shape.k <= k and other.shape.levels <= levels
        ]
        if not usable:
            return None

        def similarity(other: GridPoint) -> tuple[Shape, int]:
            weights = abs(other.penalty_weight - candidate.penalty_weight)
            return other.shape, -abs(other.alpha - candidate.alpha) - weights

        return self._fits[max(usable, key=similarity)]

    def _label(self, candidate: GridPoint) -> str:
        named = self._grid.parameters(candidate).items()
        return ", ".join(f"{name}={value:.3g}" for name, value in named)


def _next_larger(values: list[int], value: int) -> int:
    """The next larger value, or 0 if there is none."""
    return next((other for other in values if other > value), 0)


def leave_one_out(
    problem: ModelProblem, data: TrainingData, ratios: Floats
) -> tuple[Floats, Floats]:
    """The leave-one-out mean squared error of ridge regression, and its standard error.

    Both have an entry for each of the `ratios`, which multiply the problem's ridge term. With the
    design X, row weights W and ridge matrix R, the held-out residual of row i is

        (y_i - x_i' b) / (1 - w_i x_i' M x_i),   M = inv(X'WX + ratio R),   b = M X'W y.

    Here w_i is the total weight of the row and its copies, which are left out together.

    One eigendecomposition serves all ratios. In coordinates where X'WX + R is the identity and R is
    diag(s), M is diag(1 / (1 - s + ratio s)).
    """
    split = SplitObjective(problem.to_cvxpy().objective.expr, Progress())
    if not split.losses:
        raise TooLargeError("The model has too many coefficients for leave-one-out. Pass cv=5.")
    [loss] = split.losses
    # A few arrays have a column for each alpha, and a row for each unknown or row of a block.
    height = max(split.layout.size, next(loss.rows.blocks())[1].shape[1])
    check_memory(4 * height * ratios.size, f"Scoring {ratios.size:,} alphas", "Use fewer alphas.")
    preconditioner = precondition(split, unconstrained=True)
    ridge = preconditioner.expand(np.zeros(split.layout.size), []).hessian
    eigenvalues, eigenvectors = scipy.linalg.eigh(ridge, driver="evd")
    directions = (
        preconditioner.transform if preconditioner.directions is None else preconditioner.directions
    ) @ eigenvectors
    eigenvalues = eigenvalues.clip(0, 1)[:, None]
    inverse = 2 / preconditioner.scale / np.maximum(1 - eigenvalues + eigenvalues * ratios, 1e-12)

    weights, y = data.row_weights, data.y - loss.rows.constant
    moments = sum(block @ (weights * y)[rows] for rows, block in loss.rows.blocks())
    coefficients = inverse * (directions.T @ moments)[:, None]
    totals, sums = np.bincount(data.units, weights), np.zeros((2, ratios.size))
    for rows, block in loss.rows.blocks():
        features = block.T @ directions
        leverage = totals[data.units[rows], None] * (features**2 @ inverse)  # copies included
        errors = (y[rows, None] - features @ coefficients) / np.maximum(1 - leverage, 1e-12)
        sums += [weights[rows] @ errors**2, weights[rows] @ errors**4]
    mean, square = sums / weights.sum()
    return mean, np.sqrt(np.maximum(square - mean**2, 0) / totals.size)

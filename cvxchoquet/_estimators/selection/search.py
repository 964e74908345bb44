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

# Gains are shares of the distance from the best score so far to a perfect one. A smaller is none.
_WORTHWHILE = 1e-3
# The step from the smallest model must gain this over the number of held-out rows, as chance may
# give it that much. Even on the fewest rows, a fit that is all but exact wins.
_CHARGE, _LARGEST_CHARGE = 20.0, 0.99
# A weak alpha pays that charge too, up to this.
_LARGEST_ALPHA_CHARGE = 0.25
# A larger model is tuned only if it comes this close to winning as it is.
_PROMISING = 1e-2


class Shape(NamedTuple):
    """The size of a model: its k and its number of bands."""

    k: int
    levels: int


class Candidate(NamedTuple):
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

    def parameters(self, candidate: Candidate) -> dict[str, Any]:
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
        self._charge = min(max(_CHARGE / held_out.size, _WORTHWHILE), _LARGEST_CHARGE)
        self.scores: dict[Candidate, tuple[float, float]] = {}
        self._failures: dict[Candidate, Exception] = {}
        self._fits: dict[Candidate, list[FittedModel]] = {}

    def run(self, max_coefficients: int) -> Candidate:
        ks, levels = list(self._grid.sizes), self._grid.levels
        best, margin = self._first(ks, levels[0]), self._charge
        while True:
            k, count = best.shape
            larger = [Shape(_after(ks, k), count), Shape(k, _after(levels, count))]
            rival = self._best_of(larger, best, max_coefficients)
            if not self._beats(rival, best, margin):
                break
            best, margin = rival, _WORTHWHILE
        for candidate, error in self._failures.items():
            if isinstance(error, SolverFailedError | InfiniteLossError):
                warn(f"The search skipped {self._label(candidate)}: {error}")
        return best

    def _best_of(self, shapes: list[Shape], best: Candidate, max_coefficients: int) -> Candidate:
        """The best candidate of the shapes that are within the size limit, or `best` if none is."""
        sizes = self._grid.sizes
        fitting = [s for s in shapes if 0 < sizes.get(s.k, 0) * s.levels <= max_coefficients]
        rival = max((self._entry(s, best.alpha) for s in fitting), key=self._score, default=best)
        close = rival != best and self._beats(rival, best, -_PROMISING)
        return self._tuned(rival) if close else rival

    def _first(self, ks: list[int], levels: int) -> Candidate:
        """The smallest model that can be fitted: constraints on interactions rule out k=1."""
        for k in ks:
            first = self._entry(Shape(k, levels), self._grid.alphas.size // 2)
            while isinstance(self._failures.get(first), InfiniteLossError):
                if first.alpha + 1 == self._grid.alphas.size:
                    break
                first = self._entry(first.shape, first.alpha + 1)
            if first in self.scores:
                return self._tuned(first)
            if not isinstance(self._failures[first], InfeasibleError):
                break
        raise self._failures[first]

    def _entry(self, shape: Shape, alpha: int) -> Candidate:
        """Score a shape at this alpha, and return the best candidate of that shape so far.

        Leave-one-out scores all alphas at once, so the result may have another alpha.
        """
        # Try all weights, as a penalty may matter in one shape only. Ties go to the largest.
        weights = reversed(range(len(self._grid.penalty_weights) or 1))
        candidates = [Candidate(shape, alpha, weight) for weight in weights]
        for candidate in candidates:
            self._score(candidate)
        scored = [candidate for candidate in self.scores if candidate.shape == shape]
        return max(scored, key=self._score, default=candidates[-1])

    def _tuned(self, best: Candidate) -> Candidate:
        """Optimize alpha and the penalty's weight in turn, until no other weight is better."""
        while True:
            walked = self._along_alphas(best)
            best = self._entry(walked.shape, walked.alpha)
            if self._score(best) <= self._score(walked):
                return walked

    def _along_alphas(self, best: Candidate) -> Candidate:
        """Step to larger alphas, or else to smaller ones, while the score improves enough."""
        for direction in (1, -1):
            start = best
            while 0 <= best.alpha + direction < self._grid.alphas.size:
                neighbour = best._replace(alpha=best.alpha + direction)
                if self._score(neighbour) <= self._score(best):
                    break
                best, previous = neighbour, best
                if not self._beats(best, previous, _WORTHWHILE):
                    break
            if best != start:
                break
        return best

    def _beats(self, rival: Candidate, best: Candidate, margin: float) -> bool:
        """Whether the challenger's relative improvement on `best` exceeds `margin`."""
        score = self._score(best)
        return self._score(rival) > score + margin * self._scoring.distance(score, self._perfect)

    def _score(self, candidate: Candidate) -> float:
        """The mean score, which is computed only once. It is -inf if a fit failed."""
        if candidate not in self.scores and candidate not in self._failures:
            try:
                self._evaluate(candidate)
            except (*FIT_FAILURES, InfiniteLossError) as error:
                self._failures[candidate] = error
        return self.scores.get(candidate, (-np.inf, 0))[0]

    def _evaluate(self, candidate: Candidate) -> None:
        with progress_bar(self._label(candidate), len(self._folds or [None]), self._verbose) as bar:
            model = clone(self._model).set_params(**self._grid.parameters(candidate))
            if self._folds is None:
                candidate = self._leave_one_out(model, candidate.shape)
                bar.update()
            else:
                self._cross_validate(model, candidate, self._folds, bar.update)
            bar.set_description_str(self._label(candidate), refresh=False)
            bar.set_postfix_str(f"score {self.scores[candidate][0]:.5g}", refresh=False)

    def _leave_one_out(self, model: DeclaredEstimator, shape: Shape) -> Candidate:
        """Score every alpha of a shape at once, and return the best."""
        data = self._data.drop_zero_weights()
        with without_fit_warnings():  # the final fit issues its own warnings
            problem = problem_of(model, data, FitContext(model))
        errors, spreads = leave_one_out(problem, data, self._grid.alphas / float(model.alpha))
        first = self._grid.weak_alphas
        if errors.min() < (1 - min(self._charge, _LARGEST_ALPHA_CHARGE)) * errors[first:].min():
            first = 0
        for place in range(first, errors.size):
            self.scores[Candidate(shape, place, 0)] = -float(errors[place]), float(spreads[place])
        return Candidate(shape, first + int(np.argmin(errors[first:])), 0)

    def _cross_validate(
        self,
        model: DeclaredEstimator,
        candidate: Candidate,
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

    def _nearest_fits(self, candidate: Candidate) -> list[Any] | None:
        """Warm starts: each fold's fit of the most similar candidate that is no larger."""
        k, levels = candidate.shape
        usable = [
            other for other in self._fits if other.shape.k <= k and other.shape.levels <= levels
        ]
        if not usable:
            return None

        def nearness(other: Candidate) -> tuple[Shape, int]:
            weights = abs(other.penalty_weight - candidate.penalty_weight)
            return other.shape, -abs(other.alpha - candidate.alpha) - weights

        return self._fits[max(usable, key=nearness)]

    def _label(self, candidate: Candidate) -> str:
        named = self._grid.parameters(candidate).items()
        return ", ".join(f"{name}={value:.3g}" for name, value in named)


def _after(values: list[int], value: int) -> int:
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
    shares, axes = scipy.linalg.eigh(ridge, driver="evd")
    directions = (
        preconditioner.transform if preconditioner.directions is None else preconditioner.directions
    ) @ axes
    shares = shares.clip(0, 1)[:, None]
    inverse = 2 / preconditioner.scale / np.maximum(1 - shares + shares * ratios, 1e-12)

    weights = np.ones(data.y.size) if data.weights is None else data.weights
    moments = sum(block @ (weights * data.y)[rows] for rows, block in loss.rows.blocks())
    coefficients = inverse * (directions.T @ moments)[:, None]
    totals, sums = np.bincount(data.units, weights), np.zeros((2, ratios.size))
    for rows, block in loss.rows.blocks():
        features = block.T @ directions
        leverage = totals[data.units[rows], None] * (features**2 @ inverse)  # copies included
        errors = (data.y[rows, None] - features @ coefficients) / np.maximum(1 - leverage, 1e-12)
        sums += [weights[rows] @ errors**2, weights[rows] @ errors**4]
    mean, square = sums / weights.sum()
    return mean, np.sqrt(np.maximum(square - mean**2, 0) / totals.size)

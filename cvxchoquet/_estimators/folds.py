"""Cross-validation of one candidate on one fold."""

import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing

from cvxchoquet._capacity.capacity import multiple_of
from cvxchoquet._errors import FitWarning
from cvxchoquet._estimators.base import DeclaredModel
from cvxchoquet._estimators.classifier import ChoquisticClassifier, with_class_weights
from cvxchoquet._estimators.model_problem import ModelProblem
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.types import Floats, Ints


@dataclass(frozen=True)
class Fold:
    """Row numbers, without those of weight zero."""

    train: Ints
    test: Ints


def make_folds(cv: Any, default: int, data: TrainingData) -> list[Fold]:
    """A count of folds is shuffled with a fixed seed, since real tables are often sorted."""
    classify = data.classes is not None
    used = np.arange(data.y.size) if data.weights is None else np.flatnonzero(data.weights)
    if cv is None or isinstance(cv, Integral):
        most = min(np.sum(data.y[used] > 0), np.sum(data.y[used] < 0)) if classify else used.size
        count = min(default, most) if cv is None else check_count(cv, "cv", 2)
        if count < 2:
            raise ValueError("Cross-validation needs more than 1 sample of each class.")
        splitter = (StratifiedKFold if classify else KFold)(count, shuffle=True, random_state=0)
        return [Fold(used[a], used[b]) for a, b in splitter.split(used, data.y[used])]
    everything = np.arange(data.y.size)
    try:
        splits = list(check_cv(cv, classifier=classify).split(*data.source))
    except ValueError as error:
        raise ValueError(
            f"cv cannot split the data: {error} For groups, pass list(cv.split(X, y, groups))."
        ) from error
    folds = [
        Fold(*(rows[np.isin(rows, used)] for rows in (everything[a], everything[b])))
        for a, b in splits
    ]
    folds = [fold for fold in folds if fold.test.size]
    if not folds:
        raise ValueError("cv gave no splits. An iterator is spent by one fit: pass a list.")
    if classify and any(np.unique(data.y[fold.train]).size < 2 for fold in folds):
        raise ValueError("A training fold of cv has only one class. Use a stratified splitter.")
    return folds


def score_fold(
    model: DeclaredModel, data: TrainingData, fold: Fold, scorer: Any, neighbour: Any
) -> tuple[float, DeclaredModel]:
    """The held-out score and the fitted model. `neighbour` is a similar fit on this fold."""
    train = data.take(fold.train)
    problem = model._declare(train)
    problem._rough = True
    if isinstance(neighbour, ChoquisticClassifier):  # other losses are solved in one step
        _start_from(neighbour, problem)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # the final fit gives its own
        model._adopt(problem, model._solve(problem, warm_start=True), train)
    score = _own_score(model, data, fold) if scorer is None else _score(model, data, fold, scorer)
    return float(score), model


def _start_from(fit: ChoquisticClassifier, problem: ModelProblem) -> None:
    """Set the variables to a fit with at most the problem's k."""
    capacities, intercept = fit.level_capacities_, fit.intercept_
    if len(capacities) != len(problem._levels):
        capacities = [fit.capacity_] * len(problem._levels)
        intercept = fit._scaled_output(np.zeros((1, fit.n_features_in_)))[0]
        # The bands' clipped inputs add up to the input plus the inner edges.
        intercept -= fit.precision_ * problem._bands.edges[1:-1].sum()
    for level, capacity in zip(problem._levels, capacities, strict=True):
        level.assign(multiple_of(capacity, fit.precision_))
    problem.variables["intercept"].value = intercept


def _own_score(model: DeclaredModel, data: TrainingData, fold: Fold) -> Any:
    """The negated mean of the model's own loss; the absolute one stands in for a custom one."""
    if isinstance(model, ChoquisticClassifier):
        data = with_class_weights(data, model.class_weight)
    test = data.take(fold.test)
    output: Floats = model._scaled_output(model.scaler_.apply(test.rows))
    if isinstance(model, ChoquisticClassifier):
        losses = np.logaddexp(0, -test.y * output)
    else:
        losses = np.abs(test.y - output) ** (2 if model.loss == "squared" else 1)
    return -np.average(losses, weights=test.weights)


def _score(model: DeclaredModel, data: TrainingData, fold: Fold, scorer: Any) -> Any:
    X = _safe_indexing(data.source[0], fold.test)
    y = data.y[fold.test]
    y = y if data.classes is None else data.classes[(y > 0).astype(int)]
    if data.weights is None:
        return scorer(model, X, y)
    try:
        return scorer(model, X, y, sample_weight=data.weights[fold.test])
    except TypeError as error:
        error.add_note("With sample weights, scoring must take the keyword sample_weight.")
        raise

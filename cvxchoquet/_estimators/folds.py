"""The folds of a cross-validation."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold, check_cv

from cvxchoquet._capacity.limits import check_held
from cvxchoquet._errors import FILTERS_LOCK, TooLargeError
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.tables import as_matrix
from cvxchoquet._input.types import Ints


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
        return _counted_folds(cv, default, data, used)
    everything, (X, y) = np.arange(data.y.size), data.source
    try:
        with FILTERS_LOCK:
            splitter, X = check_cv(cv, classifier=classify), as_matrix(X)[0]
            # A user's splitter need not know its count.
            if type(splitter).__module__.startswith("sklearn"):
                _check_splits(splitter.get_n_splits(X, y), data)
            splits = list(splitter.split(X, y))
    except TooLargeError:
        raise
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


def _counted_folds(cv: Any, default: int, data: TrainingData, used: Ints) -> list[Fold]:
    y = data.y[used]
    sizes = np.unique(y, return_counts=True)[1] if data.classes is not None else np.array([y.size])
    count = min(default, y.size if sizes.size > 2 else sizes.min())
    count = count if cv is None else check_count(cv, "cv", 2)
    if count < 2:
        raise ValueError("Cross-validation needs more than 1 sample of each class.")
    _check_splits(min(int(count), y.size), data)
    if sizes.size > 2 and count <= y.size:
        # Dealt in turn, as StratifiedKFold objects to rare grades. Those come first, and so apart.
        frequency = np.bincount(y.astype(np.intp))[y.astype(np.intp)]
        order = np.lexsort([np.random.default_rng(0).permutation(y.size), y, frequency])
        turns = np.argsort(order) % count
        return [Fold(used[turns != turn], used[turns == turn]) for turn in range(count)]
    splitter = (KFold if data.classes is None else StratifiedKFold)(
        count, shuffle=True, random_state=0
    )
    with FILTERS_LOCK:
        return [Fold(used[a], used[b]) for a, b in splitter.split(used, y)]


def _check_splits(count: int, data: TrainingData) -> None:
    check_held(count * data.y.size, f"Listing the rows of {count:,} folds", "Use fewer folds.")

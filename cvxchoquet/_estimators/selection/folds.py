"""The folds of a cross-validation."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from cvxchoquet._capacity.limits import check_memory
from cvxchoquet._errors import TooLargeError
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.tables import as_matrix
from cvxchoquet._input.types import Ints


@dataclass(frozen=True)
class Fold:
    """The indices of the training and test rows. Rows of weight zero are in neither."""

    train: Ints
    test: Ints


def make_folds(cv: Any, default: int, data: TrainingData) -> list[Fold]:
    """The folds for the parameter `cv`. If it is None, there are at most `default`."""
    used = np.arange(data.y.size) if data.weights is None else np.flatnonzero(data.weights)
    groups = None if data.groups is None else np.unique(data.groups, return_inverse=True)[1]
    if cv is not None and not isinstance(cv, Integral):
        folds = _given_folds(cv, data, used)
    elif groups is None:
        return _folds_of_units(cv, default, data, used)
    else:
        folds = _grouped_folds(cv, default, data, used, groups[used])
    if groups is not None and any(np.isin(groups[f.test], groups[f.train]).any() for f in folds):
        raise ValueError(
            "cv holds out rows of a group that it also trains on. With groups, give cv as a "
            "number of folds, or as a splitter such as GroupKFold."
        )
    if data.classes is not None and any(np.unique(data.y[f.train]).size < 2 for f in folds):
        remedy = (
            "Use a stratified splitter." if groups is None else "Each class needs several groups."
        )
        raise ValueError(f"A training fold of cv has only one class. {remedy}")
    return folds


def _given_folds(cv: Any, data: TrainingData, used: Ints) -> list[Fold]:
    everything, (X, y) = np.arange(data.y.size), data.source
    groups = [] if data.groups is None else [data.groups]
    try:
        splitter, X = check_cv(cv, classifier=data.classes is not None), as_matrix(X)[0]
        # A custom splitter may not implement get_n_splits.
        if type(splitter).__module__.startswith("sklearn"):
            _check_splits(splitter.get_n_splits(X, y, *groups), data)
        splits = list(splitter.split(X, y, *groups))
    except TooLargeError:
        raise
    except ValueError as error:
        advice = "" if groups else " For groups, call fit(X, y, groups=...)."
        raise ValueError(f"cv cannot split the data: {error}{advice}") from error
    folds = [
        Fold(*(rows[np.isin(rows, used)] for rows in (everything[a], everything[b])))
        for a, b in splits
    ]
    folds = [fold for fold in folds if fold.test.size]
    if not folds:
        raise ValueError("cv gave no splits. One fit exhausts an iterator: pass a list.")
    return folds


def _grouped_folds(
    cv: Any, default: int, data: TrainingData, used: Ints, groups: Ints
) -> list[Fold]:
    most, y = np.unique(groups).size, data.y[used]
    count = max(min(default, most), 2) if cv is None else check_count(cv, "cv", 2)
    if count > most:
        raise ValueError(f"{count} folds need as many groups, but groups has {most}.")
    _check_splits(count, data)
    stratify = data.classes is not None and np.unique(y, return_counts=True)[1].min() >= count
    splits = (StratifiedGroupKFold if stratify else GroupKFold)(count).split(used, y, groups)
    return [Fold(used[a], used[b]) for a, b in splits if b.size]


def _folds_of_units(cv: Any, default: int, data: TrainingData, used: Ints) -> list[Fold]:
    """Folds that keep copies of a row together, unless that leaves too few to split."""
    units = data.drop_zero_weights().units
    first = np.unique(units, return_index=True)[1]
    grades = np.zeros(used.size, np.intp) if data.classes is None else data.y[used].astype(np.intp)
    least = np.minimum(np.bincount(grades), default if cv is None else check_count(cv, "cv", 2))
    if first.size == used.size or (np.bincount(grades[first], None, least.size) < least).any():
        return _shuffled_folds(cv, default, data, used)
    tests = (
        np.isin(used[first][units], f.test) for f in _shuffled_folds(cv, default, data, used[first])
    )
    return [Fold(used[~is_test], used[is_test]) for is_test in tests]


def _shuffled_folds(cv: Any, default: int, data: TrainingData, used: Ints) -> list[Fold]:
    """K-fold splits of the rows `used`, stratified for a classifier.

    The rows are shuffled with a fixed seed, since real tables are often sorted.
    """
    y = data.y[used]
    sizes = np.unique(y, return_counts=True)[1] if data.classes is not None else np.array([y.size])
    count = min(default, y.size if sizes.size > 2 else sizes.min())
    count = count if cv is None else check_count(cv, "cv", 2)
    if count < 2:
        raise ValueError("Cross-validation needs more than 1 sample of each class.")
    _check_splits(min(int(count), y.size), data)
    if sizes.size > 2 and count <= y.size:
        # StratifiedKFold warns or fails on rare grades, so the rows are assigned round-robin.
        # Sorting by frequency puts the rows of the rarest grades in different folds.
        frequency = np.bincount(y.astype(np.intp))[y.astype(np.intp)]
        order = np.lexsort([np.random.default_rng(0).permutation(y.size), y, frequency])
        fold_of_row = np.argsort(order) % count
        return [Fold(used[fold_of_row != fold], used[fold_of_row == fold]) for fold in range(count)]
    splitter = (KFold if data.classes is None else StratifiedKFold)(
        count, shuffle=True, random_state=0
    )
    return [Fold(used[a], used[b]) for a, b in splitter.split(used, y)]


def _check_splits(count: int, data: TrainingData) -> None:
    check_memory(count * data.y.size, f"Listing the rows of {count:,} folds", "Use fewer folds.")

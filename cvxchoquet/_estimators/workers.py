"""Fitting a candidate on its folds, with the same outcome on every back end of joblib."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects
from sklearn.base import clone

from cvxchoquet._cvxpy.ids import next_id, skip_ids_below
from cvxchoquet._errors import (
    InfeasibleError,
    SolverFailedError,
    TooLargeError,
    without_fit_warnings,
)
from cvxchoquet._estimators.base import problem_of, solve_for
from cvxchoquet._estimators.folds import Fold
from cvxchoquet._estimators.integral_models import DeclaredModel
from cvxchoquet._estimators.model_problem import Origin
from cvxchoquet._estimators.predictor import FittedPredictor
from cvxchoquet._estimators.training import TrainingData

# The errors that rule out one candidate, and not the whole search.
FIT_FAILURES = (InfeasibleError, TooLargeError, SolverFailedError)


def fit_folds(
    model: DeclaredModel,
    data: TrainingData,
    folds: Sequence[Fold],
    starts: Sequence[FittedPredictor | None],
    parallel: Parallel,
) -> Iterator[DeclaredModel]:
    """Each fold's fit, in order, up to the first that fails. `starts` are similar fits.

    They are made a round at a time, since not every back end hands over results as they come.
    """
    width = effective_n_jobs(parallel.n_jobs)
    for first in range(0, len(folds), width):
        places = slice(first, first + width)
        tasks = [
            delayed(_portable(partial(_fit_fold, clone(model), start, next_id())))(data, fold)
            for fold, start in zip(folds[places], starts[places], strict=True)
        ]
        for outcome in parallel(tasks):
            yield outcome()


def _fit_fold(
    model: DeclaredModel, start: FittedPredictor | None, ids: int, data: TrainingData, fold: Fold
) -> Callable[[], DeclaredModel]:
    """A function that gives the fit or raises its failure: joblib would raise the quickest."""
    skip_ids_below(ids)  # the model's functions may hold variables or parameters
    try:
        with without_fit_warnings():  # the final fit gives its own
            fitted = _fit(model, data.take(fold.train), start)
    except FIT_FAILURES as error:
        return partial(_raise, error)
    return _portable(lambda: fitted)


def _fit(model: DeclaredModel, data: TrainingData, start: FittedPredictor | None) -> DeclaredModel:
    try:
        problem = problem_of(model, data, Origin(model, start=start, rough=True))
    except Exception as error:
        error.add_note(f"The search was at a fold with {data.y.size:,} training rows.")
        raise
    solve_for(model, problem, warm_start=True)
    fitted: DeclaredModel = problem.to_estimator()
    return fitted


def _raise(error: Exception) -> Any:
    raise error


def _portable(function: Callable[..., Any]) -> Callable[..., Any]:
    """The multiprocessing back end uses plain pickles, which cannot hold a model's lambdas."""
    wrapped: Callable[..., Any] = wrap_non_picklable_objects(function, keep_wrapper=False)
    return wrapped

"""Many fits, with the same outcome on every back end of joblib."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from joblib import effective_n_jobs, wrap_non_picklable_objects
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from cvxchoquet._cvxpy.trees import next_id, skip_ids_below
from cvxchoquet._errors import (
    InfeasibleError,
    SolverFailedError,
    TooLargeError,
    without_fit_warnings,
)
from cvxchoquet._estimators.base import DeclaredEstimator, problem_of, solve_for
from cvxchoquet._estimators.problem import FitContext
from cvxchoquet._estimators.selection.folds import Fold
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.model import FittedModel

# The errors that rule out one candidate, and not the whole search.
FIT_FAILURES = (InfeasibleError, TooLargeError, SolverFailedError)


Data = TypeVar("Data")
Result = TypeVar("Result")


def outcomes(
    tasks: Iterable[Callable[[Data], Result]],
    data: Data,
    failures: tuple[type[Exception], ...],
    parallel: Parallel,
    per_worker: int = 1,
) -> Iterator[Result | Exception]:
    """Each task's result or failure, in order: joblib would raise the quickest.

    They are made a round at a time, since not every back end hands over results as they come.
    """
    waiting, workers = iter(tasks), effective_n_jobs(parallel.n_jobs)
    if workers == 1:  # scikit-learn's workers swap the warning filters, which all threads share
        yield from (_attempt(task, failures, 0, data)() for task in waiting)
    while batch := list(islice(waiting, per_worker * workers)):
        calls = (_portable(partial(_attempt, task, failures, next_id())) for task in batch)
        for outcome in parallel(delayed(operator.call)(call, data) for call in calls):
            yield outcome()


def fit_folds(
    model: DeclaredEstimator,
    data: TrainingData,
    folds: Sequence[Fold],
    starts: Sequence[FittedModel | None],
    parallel: Parallel,
) -> Iterator[DeclaredEstimator]:
    """Each fold's fit, in order, up to the first that fails. `starts` are similar fits."""
    tasks = (partial(_fit_fold, clone(model), *pair) for pair in zip(folds, starts, strict=True))
    for outcome in outcomes(tasks, data, FIT_FAILURES, parallel):
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome


def _attempt(
    task: Callable[[Data], Any],
    failures: tuple[type[Exception], ...],
    ids: int,
    data: Data,
) -> Callable[[], Any]:
    skip_ids_below(ids)  # the model's functions may hold variables or parameters
    try:
        with without_fit_warnings():  # the fit to all rows gives its own
            outcome = task(data)
    except failures as error:
        outcome = error.with_traceback(None)  # whose frames would keep the problem alive
    return _portable(lambda: outcome)


def _fit_fold(
    model: DeclaredEstimator, fold: Fold, start: FittedModel | None, data: TrainingData
) -> DeclaredEstimator:
    data = data.take(fold.train)
    try:
        problem = problem_of(model, data, FitContext(model, start, is_for_scoring=True))
    except Exception as error:
        error.add_note(f"The search was at a fold with {data.y.size:,} training rows.")
        raise
    solve_for(model, problem, warm_start=True)
    fitted: DeclaredEstimator = problem.to_estimator()
    return fitted


def _portable(function: Callable[..., Any]) -> Callable[..., Any]:
    """The multiprocessing back end uses plain pickles, which cannot hold a model's lambdas."""
    wrapped: Callable[..., Any] = wrap_non_picklable_objects(function, keep_wrapper=False)
    return wrapped

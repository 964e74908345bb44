"""Running fits in parallel, with the same results and errors on every joblib backend."""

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
    """Yield each task's result, or its error if that is one of `failures`, in the tasks' order.

    Errors are returned because joblib would raise whichever occurs first in time. The tasks run in
    batches of `per_worker` for each worker, since not every backend can stream its results.
    """
    waiting, workers = iter(tasks), effective_n_jobs(parallel.n_jobs)
    if workers == 1:  # skip Parallel, which changes the warning filters that all threads share
        yield from (_attempt(task, failures, 0, data)() for task in waiting)
    while batch := list(islice(waiting, per_worker * workers)):
        calls = (_picklable(partial(_attempt, task, failures, next_id())) for task in batch)
        for outcome in parallel(delayed(operator.call)(call, data) for call in calls):
            yield outcome()


def fit_folds(
    model: DeclaredEstimator,
    data: TrainingData,
    folds: Sequence[Fold],
    starts: Sequence[FittedModel | None],
    parallel: Parallel,
) -> Iterator[DeclaredEstimator]:
    """Yield each fold's fit in order, and raise at the first failure. `starts` are warm starts."""
    tasks = (partial(_fit_fold, clone(model), *pair) for pair in zip(folds, starts, strict=True))
    for outcome in outcomes(tasks, data, FIT_FAILURES, parallel):
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome


def _attempt(
    task: Callable[[Data], Any],
    failures: tuple[type[Exception], ...],
    first_free_id: int,
    data: Data,
) -> Callable[[], Any]:
    """Run a task, and return a picklable function that gives its result or error."""
    skip_ids_below(first_free_id)  # new CVXPY ids must differ from those that the task brings along
    try:
        with without_fit_warnings():  # the fit to all rows issues its own warnings
            outcome = task(data)
    except failures as error:
        outcome = error.with_traceback(None)  # a traceback would keep the problem in memory
    return _picklable(lambda: outcome)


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


def _picklable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap for cloudpickle, since the multiprocessing backend cannot pickle a model's lambdas."""
    wrapped: Callable[..., Any] = wrap_non_picklable_objects(function, keep_wrapper=False)
    return wrapped

"""The nonparametric bootstrap, with percentile intervals for any statistic of a model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from joblib import effective_n_jobs
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel

from cvxchoquet._errors import TooLargeError, warn, without_fit_warnings
from cvxchoquet._estimators.additive.estimators import AdditiveEstimator
from cvxchoquet._estimators.additive.problem import AdditiveProblem, posterior_sampler
from cvxchoquet._estimators.base import Estimator, solve_for
from cvxchoquet._estimators.observations import row_numbers, sampling_units
from cvxchoquet._estimators.parameters import refuse_unsaved
from cvxchoquet._estimators.selection.estimators import SearchEstimator
from cvxchoquet._estimators.selection.workers import outcomes
from cvxchoquet._input.arguments import check_between, check_count, check_flag, listing
from cvxchoquet._input.frames import columns_of, entries_of, index_of, is_frame, is_indexed_series
from cvxchoquet._input.labels import label_array
from cvxchoquet._input.names import by_name, check_same_rows
from cvxchoquet._input.scores import flat_scores
from cvxchoquet._input.tables import as_array, as_matrix, read_weights, single_column, take_rows
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._solving.solvers import progress_bar

# The limit on the number of refits.
_MAX_REFITS = 100_000
# Refits per worker in a batch. After each batch, all workers wait for the slowest.
_REFITS_PER_WORKER = 8


class Bootstrap:
    """The refits that `bootstrap` made.

    Attributes
    ----------
    models : list of fitted estimators
    failures : list of Exception
        The error of each refit that failed, and so is not among the `models`.
    """

    def __init__(self, models: list[Any], failures: list[Exception]) -> None:
        self.models, self.failures = models, failures

    def interval(self, statistic: Callable[[Any], Any], level: float = 0.9) -> tuple[Any, Any]:
        """The percentile interval of a function of the model, entry by entry.

        Parameters
        ----------
        statistic : callable
            From a fitted model to a number, an array or a pandas DataFrame, or to a dict or a
            Series. The last two are matched by name, so their order may differ between models.
        level : float, default=0.9

        Returns
        -------
        low, high
            Each of the statistic's own form.
        """
        check_between(level, "level", 0, 1)
        if not callable(statistic):
            raise TypeError(
                "statistic must be a function of a fitted model, such as "
                f"lambda model: model.predict(X); got {type(statistic).__name__}."
            )
        results = [statistic(model) for model in self.models]
        first, ends = results[0], [(1 - level) / 2, (1 + level) / 2]
        if is_frame(first) and index_of(first) is not None:
            if not all(
                a.equals(b) for r in results for a, b in zip(first.axes, r.axes, strict=True)
            ):
                raise ValueError("statistic must give the same index and columns for all models.")
            low, high = (type(first)(end, *first.axes) for end in _quantiles(results, ends))
        elif is_indexed_series(first) and all(first.index.equals(r.index) for r in results):
            low, high = _quantiles(results, ends)
        elif isinstance(first, dict) or is_indexed_series(first):
            low, high = _named_quantiles([by_name(result) or {} for result in results], ends)
        else:
            low, high = _quantiles(results, ends)
        if is_indexed_series(first):
            low, high = (type(first)(end, index=first.index) for end in (low, high))
        return low, high

    def __repr__(self) -> str:
        return f"Bootstrap({len(self.models):,} models, {len(self.failures):,} failures)"


class _Sample(NamedTuple):
    """The training data, with the index of each row's sampling unit in `units`.

    A unit is a group or, without groups, a row with its copies. Rows of weight zero have -1.
    """

    X: Table
    y: Table
    weights: Floats
    groups: Table
    units: Ints


def bootstrap(
    model: Any,
    X: Table,
    y: Table,
    n: int = 200,
    *,
    groups: Table = None,
    sample_weight: Table = None,
    n_jobs: int | None = None,
    random_state: int | np.random.Generator | None = None,
    verbose: bool = False,
) -> Bootstrap:
    """Fit a model again and again, to rows that are drawn with replacement.

    A row that is drawn twice gets twice its weight, so that no search inside the model holds out
    a copy of a training row. An edit, or an earlier step of a pipeline, sees each drawn row once.
    A constraint that binds narrows an interval: it then reflects the constraint, not the data.

    An additive model is fitted only once, and its edit sees all rows. Its refits keep that fit's
    terms, smoothness and constraints, and each takes one Newton step from it. They also draw the
    mean of the prior, so that intervals allow for the bias of smoothing. It is fitted anew like the
    others if it is in a pipeline, has over 2,000 levels, or has its loss or ridge replaced.

    Parameters
    ----------
    model : estimator of this package, or a Pipeline that ends in one
        Fitted or not. It is cloned, and so left as it is.
    X, y
        The training data.
    n : int, default=200
        The number of refits.
    groups : array-like, optional
        A label for each row. Whole groups are drawn, and an estimator that takes groups gets them.
    sample_weight : array-like, optional
        Pass those that the fit had. A row is drawn with all its weight and its copies.
    n_jobs : int, optional
        The number of refits that joblib makes at once. The draws do not depend on it.
    random_state : int or numpy.random.Generator, optional
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    Bootstrap

    Warns
    -----
    FitWarning
        If some refits failed, or lacked a class. Their own warnings are not shown.
    """
    refuse_unsaved(vars(_last_step(model)[0]))
    if check_count(n, "n", 2) > _MAX_REFITS:
        raise TooLargeError(f"n is {n:,}; the limit is {_MAX_REFITS:,} refits.")
    sample = _read(X, y, sample_weight, groups)
    seeds = np.random.default_rng(random_state).integers(2**63, size=n).tolist()
    found = Bootstrap([], [])
    with (
        Parallel(n_jobs) as parallel,
        progress_bar("bootstrap", n, check_flag(verbose, "verbose")) as bar,
    ):
        for outcome in _outcomes(model, sample, seeds, parallel):
            if isinstance(outcome, Exception) and not (found.models or found.failures):
                _fit(clone(model), sample, sample.weights)  # raises if all rows fail too
            (found.failures if isinstance(outcome, Exception) else found.models).append(outcome)
            bar.update()
    if found.failures:
        first, count = found.failures[0], f"{len(found.failures):,} of {n:,} refits failed"
        if len(found.models) < 2:
            first.add_note(f"{count}, though the model fits all rows.")
            raise first
        warn(
            f"{count}, and intervals describe the others alone. "
            f"The first error was {type(first).__name__}: {first}"
        )
    return found


def _last_step(model: Any) -> tuple[Estimator, str]:
    """The estimator, and the prefix of its arguments to `fit`."""
    if isinstance(model, Pipeline):
        name, step = model.steps[-1]
        last, prefix = _last_step(step)
        return last, f"{name}__{prefix}"
    if not isinstance(model, Estimator):
        raise TypeError(
            "model must be an estimator of cvxchoquet, or a Pipeline that ends in one; got "
            f"{type(model).__name__}. Of a search, pass best_estimator_."
        )
    return model, ""


def _read(X: Table, y: Table, sample_weight: Table, groups: Table) -> _Sample:
    count = as_matrix(flat_scores(X))[1][0]
    if y is None or len(y) != count:
        raise ValueError(f"y must have one entry for each of the {count:,} rows of X.")
    check_same_rows({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups})
    weights = read_weights(sample_weight, count)
    weights = np.ones(count) if weights is None else weights
    labels = None if groups is None else label_array(groups, count, "groups")
    units, used = np.full(count, -1), weights > 0
    if labels is None:
        table = (columns_of(X) or {}).values() or as_array(X, "X").reshape(count, -1).T
        columns, targets = [entries_of(c)[used] for c in table], entries_of(single_column(y, "y"))
        units[used] = sampling_units(columns, row_numbers([targets[used]]), weights[used])
    else:
        units[used] = np.unique(labels[used], return_inverse=True)[1]
    if not units.max():
        raise ValueError(f"There is only one {'row' if groups is None else 'group'} to draw.")
    return _Sample(X, y, weights, labels, units)


def _outcomes(model: Any, sample: _Sample, seeds: list[int], parallel: Parallel) -> Iterator[Any]:
    """For each seed, a refit or its error."""
    workers = effective_n_jobs(parallel.n_jobs)
    if not isinstance(model, AdditiveEstimator):
        tasks = (partial(_refit, clone(model), seed) for seed in seeds)
        yield from outcomes(tasks, sample, (Exception,), parallel, _REFITS_PER_WORKER)
    elif workers == 1:
        yield from _draws(clone(model), seeds, sample)
    else:  # a solved problem cannot be sent to a worker, so each makes the fit for itself
        shares = [share.tolist() for share in np.array_split(seeds, min(workers, len(seeds)))]
        batches = (partial(_listed_draws, clone(model), share) for share in shares)
        for batch in outcomes(batches, sample, (), parallel):
            yield from cast(list[Any], batch)


def _draws(model: AdditiveEstimator, seeds: list[int], sample: _Sample) -> Iterator[Any]:
    """Posterior draws around one fit. Where there are none, they are whole refits."""
    with without_fit_warnings():
        columns = {} if sample.groups is None else {"groups": sample.groups}
        problem = model.problem(sample.X, sample.y, sample.weights, **columns)
        solve_for(model, problem)
        sampler = posterior_sampler(cast(AdditiveProblem, problem), sample.units)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        try:
            with without_fit_warnings():
                outcome = (
                    sampler(_counts(sample, rng), rng)
                    if sampler
                    else _refit(clone(model), seed, sample)
                )
        except Exception as error:
            outcome = error.with_traceback(None)
        yield outcome


def _listed_draws(model: AdditiveEstimator, seeds: list[int], sample: _Sample) -> list[Any]:
    return list(_draws(model, seeds, sample))


def _counts(sample: _Sample, rng: np.random.Generator) -> Ints:
    """How often each unit is drawn."""
    count = sample.units.max() + 1
    return np.bincount(rng.integers(count, size=count), minlength=count)


def _refit(model: Any, seed: int, sample: _Sample) -> Any:
    """Fit to one resample, in which each unit's weight is multiplied by its number of draws."""
    weights = sample.weights * _counts(sample, np.random.default_rng(seed))[sample.units]
    if is_classifier(model):  # without a class, logits and thresholds would mean something else
        labels = label_array(sample.y, weights.size)
        if lost := set(labels[sample.weights > 0].tolist()) - set(labels[weights > 0].tolist()):
            raise ValueError(f"No row of the class {listing(lost)} was drawn. Merge rare classes.")
    return _fit(model, sample, weights)


def _fit(model: Any, sample: _Sample, weights: Floats) -> Any:
    (last, prefix), X, y = _last_step(model), sample.X, sample.y
    columns = {"sample_weight": weights}
    if isinstance(last, SearchEstimator | AdditiveEstimator) and sample.groups is not None:
        columns["groups"] = sample.groups
    if prefix:  # a pipeline's earlier steps get no weights, so drop the rows that were not drawn
        drawn = np.flatnonzero(weights)
        X, y = take_rows(X, drawn), take_rows(y, drawn)
        columns = {prefix + name: column[drawn] for name, column in columns.items()}
    with config_context(enable_metadata_routing=False):
        return model.fit(X, y, **columns)


def _quantiles(results: list[Any], ends: list[float]) -> list[Any]:
    if any(result is None for result in results):
        raise TypeError("statistic returned None. It must return numbers.")
    try:
        values = np.array(results, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"statistic must give numbers, in one shape for all models: {error}"
        ) from error
    undefined = np.count_nonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1))
    if undefined:
        raise ValueError(f"statistic is NaN or infinite for {undefined} of {len(values)} models.")
    return [end if end.ndim else float(end) for end in np.quantile(values, ends, axis=0)]


def _named_quantiles(results: list[dict[Any, Any]], ends: list[float]) -> list[Any]:
    for result in results:
        if odd := result.keys() ^ results[0].keys():
            raise ValueError(
                f"statistic's keys differ between the models, in {listing(odd)}, as when a rare "
                "level was not drawn. Return only the keys that you need."
            )
    found = {name: _quantiles([result[name] for result in results], ends) for name in results[0]}
    return [{name: pair[side] for name, pair in found.items()} for side in (0, 1)]

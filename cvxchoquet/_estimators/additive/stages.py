"""Forward selection of the additive model's terms, and the prior that results from it.

The first stage has the linear terms, and the second adds a table for each feature that can be
nonlinear. Each feature's prior is then adapted to its fitted effect. The third stage adds the
listed interactions, all pairs of the features with the largest effects, and other pairs that pass a
score test. Later stages add the pairs and larger tables that pass the test. After each stage, the
interactions that are not listed are pruned: those with almost no degrees of freedom, or all if
their joint Bayes factor is small.
"""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cvxchoquet._capacity.k_ary import GridTable, Points
from cvxchoquet._capacity.limits import MAX_TABLE_POINTS
from cvxchoquet._estimators.additive.features import Feature, descending
from cvxchoquet._estimators.additive.hyperprior import log_evidence
from cvxchoquet._estimators.additive.posterior import Estimate, Posterior, Sample, excess_noise
from cvxchoquet._estimators.additive.terms import (
    Key,
    TensorModes,
    Term,
    TermPrior,
    allocate_columns,
    columns_of,
)
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._estimators.observations import Observations
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import ScalarFamily
from cvxchoquet._solving.solvers import progress_bar

# The largest total variance of the tables that a stage adds without a test. The noise variance of a
# nearly separable classifier is far larger.
_MAX_INITIAL_VARIANCE = 5.0
# The upper bound on a column's signal in the declared problem, which bounds the condition number of
# its Hessian. A coefficient at this bound is shrunk by only 1 / _MAX_SOLVER_SIGNAL of its value.
_MAX_SOLVER_SIGNAL = 1e5


class Scope(NamedTuple):
    """The limits of the selection.

    Attributes
    ----------
    k
        The most features in one table.
    columns
        The tables' budget of columns, as a function of the number of observations.
    listed
        The user's interactions, which are always kept.
    searched
        The positions of the features among which further interactions are sought.
    max_interactions
        The most interactions, including the listed ones, or None for no limit.
    min_signal
        A column is left out unless its signal exceeds this.
    """

    k: int
    columns: Callable[[int], int]
    listed: list[Key]
    searched: Collection[int]
    max_interactions: int | None
    min_signal: float


@dataclass(frozen=True, eq=False)
class Prior:
    """The chosen terms, with bases scaled so that their coefficients are standard normal a priori.

    Attributes
    ----------
    means : shape (n_columns,)
        The weighted mean of each column over the sampled rows.
    unit
        The approximate spread of the linear predictor.
    ridge
        The weight of the coefficients' sum of squares, when it is added to the summed loss.
    coefficients, intercept, cutpoints
        An approximate optimum without constraints, for a warm start.
    """

    terms: list[Term]
    means: Floats
    unit: float
    ridge: float
    coefficients: Floats
    intercept: float
    cutpoints: Floats


def choose_priors(
    features: Sequence[Feature],
    rows: Floats,
    families: Sequence[ScalarFamily],
    observations: Observations,
    scope: Scope,
    verbose: bool,
    known: Sequence[Floats | None],
) -> list[Prior]:
    """For each output, select the terms and estimate their variances, on a sample of the rows.

    `known` has a part of each output's linear predictor that the terms need not fit, or None.
    """
    runs = []
    for family, amounts in zip(families, known, strict=True):
        chosen = _sample_indices(family.y[observations.rows], observations.clusters)
        sample = observations.take(chosen)
        likelihood = family.likelihood(sample.rows, sample.weight_scale * sample.weights)
        own = Sample(
            np.asfortranarray(rows[sample.rows]), sample, likelihood.shifted(amounts, sample.rows)
        )
        runs.append(Stages(copy.deepcopy(features) if families[1:] else features, own, scope))
        runs[-1].run(verbose)
    priors = _pooled(runs, scope) if families[1:] else [runs[0].priors]
    total = float(observations.weights.sum())
    return [run.final(own, total) for run, own in zip(runs, priors, strict=True)]


def _pooled(runs: Sequence["Stages"], scope: Scope) -> list[dict[Key, TermPrior]]:
    """The priors of several classes, from those of each against the rest.

    A term that tells one class from the rest tends to matter for the others too. So each variance
    is moved towards the term's mean over the classes.
    """
    keys = sorted({key for run in runs for key in run.priors})
    optional = [key for key in keys if key.order > 1 and key not in scope.listed]
    if scope.max_interactions is not None:
        sizes = [sum(run.effect_variances.get(key, 0) for run in runs) for key in optional]
        dropped = descending(np.array(sizes))[scope.max_interactions - len(scope.listed) :]
        keys = sorted(set(keys) - {optional[i] for i in dropped})
    found: list[dict[Key, TermPrior]] = [{} for _ in runs]
    for key in keys:
        variances, exponents = np.array([run.priors.get(key, (0, np.nan)) for run in runs]).T
        variances += TUNING.class_pooling * (variances.mean() - variances)
        exponents = np.nan_to_num(exponents, nan=float(np.nanmean(exponents)))
        for own, variance, exponent in zip(found, variances, exponents, strict=True):
            own[key] = TermPrior(TUNING.class_variance_factor * variance, exponent)
    return found


def _sample_indices(y: Floats | Ints, clusters: Ints | None) -> Ints:
    """The ascending indices of a reproducible random sample of the rows.

    Small clusters are sampled whole, because splitting them would understate their design effect.
    If y holds integers, they are grades, and the sample is stratified by them. A rare grade is
    oversampled, which shifts the cutpoints but hardly changes the effects.
    """
    if y.size <= TUNING.sample_rows:
        return np.arange(y.size)
    keys, shared = np.random.default_rng(0).random((2, y.size))
    if clusters is not None:
        is_small = np.bincount(clusters)[clusters] <= TUNING.max_whole_cluster_rows
        keys = np.where(is_small, shared[clusters], keys)
    order = np.argsort(keys, kind="stable")
    if y.dtype.kind == "f":
        return np.sort(order[: TUNING.sample_rows])
    counts = np.bincount(y.astype(np.intp))
    quotas = np.maximum(
        TUNING.sample_rows * counts // y.size, TUNING.sample_rows // (4 * counts.size)
    )
    return np.sort(np.concatenate([order[y[order] == g][:quota] for g, quota in enumerate(quotas)]))


class ScoreTest(NamedTuple):
    """The largest `gain` in log marginal likelihood from a new table, and its prior `variance`."""

    gain: float
    variance: float


class Screen:
    """Score tests for interactions among the features at the given `positions`."""

    def __init__(self, features: Sequence[Feature], positions: list[int], rows: Floats) -> None:
        self.positions, points = sorted(positions), Points(rows)
        self._modes = np.zeros((len(positions), TUNING.screen_modes, len(rows)), np.float32)
        for index, position in enumerate(self.positions):
            modes = features[position].smooth(TUNING.screen_knots, order=2)
            leading = modes.values[:, : TUNING.screen_modes]
            self._modes[index, : leading.shape[1]] = (points.weights([modes.axis]) @ leading).T

    def test_extensions(
        self,
        parents: Iterable[tuple[int, ...]],
        scores: Floats,
        information: Floats,
        scatter: Floats,
    ) -> dict[tuple[int, ...], ScoreTest]:
        """Test each table that consists of a parent's features and one more.

        `scores` and `information` are each row's first and second derivatives of the negative
        log-likelihood. A new column z has the score ``z' scores`` and the precision
        ``(z^2)' information``, from which `log_evidence` gives its gain for a prior variance v.
        `scatter` gives the sandwich form of that precision, for `excess_noise`.

        A table's gain is the sum over the products of its leading modes, maximized over a grid of
        v. This treats the columns as uncorrelated, so each parent needs only three matrix products.
        """
        d, _, count = self._modes.shape
        modes, found, total = self._modes.reshape(-1, count), {}, information.sum()
        squares, variances = modes**2, np.array(TUNING.screen_signals) / total
        # These factors are scaled into the range of single precision.
        scores, *factors = (np.array([scores, information, scatter]) / total).astype(np.float32)
        for parent in parents:
            products = np.ones((1, count), np.float32)
            for index in np.searchsorted(self.positions, parent):
                products = (products[:, None] * self._modes[index]).reshape(-1, count)
            sums = total * ((products * scores) @ modes.T)
            precisions, sandwiches = (total * ((products**2 * a) @ squares.T) for a in factors)
            sums /= np.sqrt(excess_noise(sandwiches, precisions))
            gains = log_evidence(sums[..., None] ** 2, precisions[..., None], variances)
            gains = gains.reshape(-1, d, TUNING.screen_modes, variances.size).sum(axis=(0, 2))
            for position, own in zip(self.positions, gains, strict=True):
                if position not in parent:
                    subset = tuple(sorted([*parent, position]))
                    found[subset] = ScoreTest(own.max(), variances[own.argmax()])
        return found


class Stages:
    """The sequence of fits, each of which starts from the previous one."""

    def __init__(self, features: Sequence[Feature], sample: Sample, scope: Scope) -> None:
        rows, _, likelihood = sample
        self._features, self._sample, self._scope = features, sample, scope
        self._weights = likelihood.weights
        self._count = float(likelihood.weights.sum())
        self._columns = scope.columns(round(self._count))
        self._required = set(scope.listed)
        self._last = Estimate({}, np.zeros(len(rows)), likelihood.start, 1.0, 0.5)
        self._updates = iter(TUNING.variance_updates)
        self.effect_variances: dict[Key, float] = {}
        self._scatter = np.zeros(len(rows))
        self._dof: dict[Key, float] = {}

    def run(self, verbose: bool) -> None:
        """Fit the stages in the order that the module's docstring gives."""
        each, scope = range(len(self._features)), self._scope
        later = max(TUNING.later_stages, scope.k - 2)
        with progress_bar("choosing the terms", 3 + later, verbose) as bar:
            self._fit({Key(0, (i,)): 1 / len(each) for i in each}, 0)
            bar.update()
            used = self._fit_curves()
            bar.update()
            rows = self._sample.rows
            ranked = [i for i in self._ranked_features() if i in scope.searched]
            ranked = ranked[: max(TUNING.screened_features, TUNING.screened_entries // len(rows))]
            screen = Screen(self._features, ranked, rows)
            singles = [(i,) for i in ranked[: TUNING.screened_pairs // max(len(ranked), 1)]]
            pairs = (Key(2, p) for p in combinations(sorted(ranked[: TUNING.paired_features]), 2))
            new = self._best_extensions(screen, singles, TUNING.first_tested_pairs)
            new |= self._initial_variances([*scope.listed, *filter(self._is_small_enough, pairs)])
            self._fit(new, min(self._columns, used + TUNING.first_interaction_columns))
            bar.update()
            for number in range(later if new else 0):
                new = self._best_extensions(screen, singles, TUNING.tables_per_stage)
                new |= self._best_extensions(screen, self._parents(), TUNING.tables_per_stage)
                if number and not new:
                    break
                self._fit(new, self._columns)
                bar.update()
            bar.update(bar.total - bar.n)
        self._prune(TUNING.min_dof)

    @property
    def priors(self) -> Mapping[Key, TermPrior]:
        return self._last.priors

    def final(self, priors: Mapping[Key, TermPrior], total_weight: float) -> Prior:
        """The model with these priors, and with columns for all rows, which weigh so much."""
        _, sample, likelihood = self._sample
        growth = total_weight / float(sample.weights.sum())
        posterior = self._posterior(replace(self._last, priors=priors), self._columns, growth)
        posterior.approach_optimum()
        estimate = posterior.estimate
        deviations = np.sqrt(posterior.prior_variances(_MAX_SOLVER_SIGNAL / growth))
        scales = likelihood.unit * deviations
        columns = zip(posterior.terms, columns_of(posterior.terms), strict=True)
        return Prior(
            [replace(term, basis=term.basis * scales[own]) for term, own in columns],
            posterior.means * scales,
            likelihood.unit,
            likelihood.loss_unit * estimate.dispersion / (2 * sample.weight_scale),
            posterior.coefficients / deviations,
            *likelihood.intercept_and_cutpoints(estimate.offsets),
        )

    def _fit(self, new: Mapping[Key, float], columns: int) -> Posterior:
        """Fit a stage in which terms with the `new` variances are added, and prune it."""
        added = {key: TermPrior(variance, TUNING.exponent) for key, variance in new.items()}
        start = replace(self._last, priors={**self._last.priors, **added})
        posterior = self._posterior(start, columns, 1.0)
        for _ in range(next(self._updates, TUNING.variance_updates[-1])):
            posterior.update()
        posterior.step()
        self._last, self._derivatives = posterior.estimate, posterior.derivatives
        self.effect_variances = posterior.effect_variances()
        self._dof = dict(zip(self._last.priors, posterior.dof.tolist(), strict=True))
        has_interactions = posterior.interaction_gain() > TUNING.min_joint_gain
        self._prune(TUNING.min_stage_dof if has_interactions else np.inf)
        return posterior

    def _fit_curves(self) -> int:
        """Add the tables of one feature, adapt the features, and return the tables' columns."""
        keys = (Key(1, (i,)) for i, f in enumerate(self._features) if f.can_be_nonlinear)
        posterior = self._fit(self._initial_variances(keys), self._columns)
        # Later residuals would hide the outliers that an interaction has fitted.
        squares = (self._weights * self._derivatives.first) ** 2
        self._scatter = squares / (self._sample.observations.counts * self._last.dispersion)
        tables: list[list[GridTable]] = [[] for _ in self._features]
        for term, own in zip(posterior.terms, columns_of(posterior.terms), strict=True):
            values = term.basis @ posterior.coefficients[own]
            tables[term.key.features[0]].append(GridTable(term.axes, values))
        for feature, parts in zip(self._features, tables, strict=True):
            feature.adapt(partial(_curve, parts))
        return sum(term.size for term in posterior.terms if term.key.order)

    def _prune(self, min_dof: float) -> None:
        """Drop the interactions that are not listed and too weak, or beyond the user's limit."""
        optional = [key for key in self._interactions() if key not in self._required]
        limit = self._scope.max_interactions
        room = None if limit is None else limit - len(self._required)
        dropped = set(optional) - set([key for key in optional if self._dof[key] >= min_dof][:room])
        priors = {key: prior for key, prior in self._last.priors.items() if key not in dropped}
        self._last = replace(self._last, priors=priors)

    def _posterior(self, start: Estimate, columns: int, growth: float) -> Posterior:
        least, priors = TUNING.min_required_signal * start.noise / self._count, dict(start.priors)
        for key, prior in start.priors.items():
            if not key.order or key in self._required:
                priors[key] = prior._replace(variance=max(prior.variance, least))
        threshold = self._scope.min_signal * start.noise / (growth * self._count)
        terms = allocate_columns(self._features, priors, threshold, columns, self._required)
        return Posterior(terms, self._sample, replace(start, priors=priors), self._scatter)

    def _initial_variances(self, keys: Iterable[Key]) -> dict[Key, float]:
        keys = list(keys)
        total = min(TUNING.initial_variance_fraction * self._last.noise, _MAX_INITIAL_VARIANCE)
        return {key: total / len(keys) for key in keys}

    def _ranked_features(self) -> list[int]:
        """The positions of the features that are not constant, the largest effect first."""
        positions = [key.features[0] for key in self.effect_variances]
        totals = np.bincount(positions, list(self.effect_variances.values())).astype(np.float64)
        return [i for i in descending(totals).tolist() if self._features[i].linear().variances[0]]

    def _interactions(self) -> list[Key]:
        """The current interactions, the largest effect first."""
        keys = [key for key in self._last.priors if key.order > 1]
        return [keys[i] for i in descending(np.array([self.effect_variances[k] for k in keys]))]

    def _parents(self) -> list[tuple[int, ...]]:
        """The interactions with the largest effects that the search may extend by a feature."""
        keys = [key for key in self._interactions() if key.order < self._scope.k]
        return [key.features for key in keys[: TUNING.max_parents]]

    def _best_extensions(
        self, screen: Screen, parents: Sequence[tuple[int, ...]], limit: int
    ) -> dict[Key, float]:
        """Up to `limit` new tables with the largest gains, and their estimated prior variances."""
        # The design effect is divided out, because the omitted tables may be what causes it.
        factor = self._last.design_effect / self._last.dispersion
        weights = factor * self._weights
        scores, information = weights * self._derivatives.first, weights * self._derivatives.second
        parents = [parent for parent in parents if set(parent) <= set(screen.positions)]
        tests = screen.test_extensions(parents, scores, information, factor * self._scatter)
        threshold = TUNING.min_gain + TUNING.gain_per_log_test * np.log(max(len(tests), 1))
        keys = [Key(len(s), s) for s, test in tests.items() if test.gain > threshold]
        keys = [key for key in keys if key not in self._last.priors and self._is_small_enough(key)]
        best = descending(np.array([tests[key.features].gain for key in keys]))[:limit]
        return {keys[i]: tests[keys[i].features].variance for i in best}

    def _is_small_enough(self, key: Key) -> bool:
        return TensorModes(key, self._features).grid_points <= MAX_TABLE_POINTS


def _curve(tables: Sequence[GridTable], values: Floats) -> Floats:
    """The sum of tables of one and the same feature, at these values of it."""
    return np.asarray(sum(table.at(values) for table in tables))

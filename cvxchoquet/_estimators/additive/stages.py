"""Forward selection of the additive model's terms, and the prior that results from it.

The first stage has the linear terms, and the second adds a table for each feature that can be
nonlinear. The third adds all pairs of the features with the largest effects, and other pairs that
pass a score test. Later stages add the pairs and larger tables that pass the test. If the user has
listed the interactions, the third stage adds exactly those. A table that gets no columns in a stage
is dropped. The final prior is a weighted average of the stages' priors.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cvxchoquet._capacity.k_ary import Points
from cvxchoquet._capacity.limits import MAX_TABLE_POINTS
from cvxchoquet._estimators.additive.features import Feature, descending
from cvxchoquet._estimators.additive.posterior import Estimate, Posterior, Sample
from cvxchoquet._estimators.additive.terms import (
    Key,
    TensorModes,
    Term,
    allocate_columns,
    columns_of,
)
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._estimators.observations import Observations
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import Family, ShiftedLikelihood
from cvxchoquet._solving.solvers import progress_bar


class Scope(NamedTuple):
    """The limits of the selection.

    Attributes
    ----------
    k
        The most features in one table.
    columns
        The tables' budget of columns, as a function of the number of observations.
    listed
        The user's interactions, or None to search for them.
    """

    k: int
    columns: Callable[[int], int]
    listed: list[Key] | None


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


def choose_prior(
    features: Sequence[Feature],
    rows: Floats,
    family: Family,
    observations: Observations,
    scope: Scope,
    verbose: bool,
    known: Floats | None = None,
) -> Prior:
    """Select the terms and estimate their variances, on a sample of the distinct rows.

    `known` is a part of each row's linear predictor that the terms need not fit.
    """
    sample = observations.take(_sample_indices(family.y[observations.rows], observations.clusters))
    likelihood = family.likelihood(sample.rows, sample.weight_scale * sample.weights)
    if known is not None:
        likelihood = ShiftedLikelihood(likelihood, known[sample.rows] / likelihood.unit)
    growth = float(observations.weights.sum() / sample.weights.sum())
    stages = Stages(
        features, Sample(np.asfortranarray(rows[sample.rows]), sample, likelihood), scope
    )
    stages.run(verbose)
    posterior = stages.average(growth)
    estimate, deviations = posterior.estimate, np.sqrt(posterior.prior_variances(growth))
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
        self._modes = np.zeros((len(rows), len(positions), TUNING.screen_modes))
        for index, position in enumerate(self.positions):
            modes = features[position].smooth(TUNING.screen_knots)
            leading = modes.values[:, : TUNING.screen_modes]
            self._modes[:, index, : leading.shape[1]] = points.weights([modes.axis]) @ leading

    def test_extensions(
        self, parents: Iterable[tuple[int, ...]], scores: Floats, information: Floats
    ) -> dict[tuple[int, ...], ScoreTest]:
        """Test each table that consists of a parent's features and one more.

        `scores` and `information` are each row's first and second derivatives of the negative
        log-likelihood. For a new column z, let ``U = z' scores`` and ``I = (z^2)' information``.
        With the prior variance v, the column raises the log marginal likelihood by about

            (v U^2 / (1 + v I) - log(1 + v I)) / 2.

        A table's gain is the sum over the products of its leading modes, maximized over a grid of
        v. This treats the columns as uncorrelated, so each parent needs only two matrix products.
        """
        count, d, _ = self._modes.shape
        modes, found = self._modes.reshape(count, -1), {}
        squares, variances = modes**2, np.array(TUNING.screen_signals) / information.sum()
        for parent in parents:
            products = np.ones((count, 1))
            for index in np.searchsorted(self.positions, parent):
                products = (products[:, :, None] * self._modes[:, index, None]).reshape(count, -1)
            sums = ((products.T * scores) @ modes).reshape(-1, d, TUNING.screen_modes, 1)
            signals = ((products.T**2 * information) @ squares).reshape(sums.shape) * variances
            gains = (variances * sums**2 / (1 + signals) - np.log1p(signals)).sum(axis=(0, 2)) / 2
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
        self._likelihood = likelihood
        self._count = float(likelihood.weights.sum())
        self._columns = scope.columns(round(self._count))
        self._required = set(scope.listed or ())
        self._last = Estimate({}, np.zeros(len(rows)), likelihood.start, 1.0, 0.5)
        self._scored: list[tuple[Estimate, float]] = []
        self._effect_variances: dict[Key, float] = {}

    def run(self, verbose: bool) -> None:
        """Fit the stages in the order that the module's docstring gives."""
        k, columns, listed = self._scope.k, self._columns, self._scope.listed
        each = range(len(self._features))
        rounds = 0 if k == 1 else 1 + max(TUNING.later_stages, k - 2)
        with progress_bar("choosing the terms", 2 + rounds, verbose) as bar:
            self._fit({Key(0, (i,)): 1 / len(each) for i in each}, 0)
            bar.update()
            nonlinear = (Key(1, (i,)) for i in each if self._features[i].can_be_nonlinear)
            used = self._fit(self._initial_variances(nonlinear), columns)
            bar.update()
            ranked = self._ranked_features()
            screened = ranked[: TUNING.screened_features] if listed is None else []
            screen = Screen(self._features, screened, self._sample.rows)
            singles: list[tuple[int, ...]] = [(i,) for i in screen.positions]
            first_columns = min(columns, used + TUNING.first_interaction_columns)
            for number in range(rounds):
                if listed is not None:
                    new = {} if number else self._initial_variances(listed)
                elif number:
                    new = self._best_extensions(screen, singles, TUNING.tables_per_stage)
                    new |= self._best_extensions(screen, self._parents(), TUNING.tables_per_stage)
                else:
                    paired = sorted(ranked[: TUNING.paired_features])
                    pairs = (Key(2, pair) for pair in combinations(paired, 2))
                    new = self._best_extensions(screen, singles, TUNING.first_tested_pairs)
                    new |= self._initial_variances(filter(self._is_small_enough, pairs))
                self._fit(new, columns if number else first_columns)
                bar.update()
                if number and not new:
                    break
            bar.update(bar.total - bar.n)

    def average(self, growth: float) -> Posterior:
        """One model that approximates the stages' weighted mean, for `growth` times as many rows.

        A stage's weight p is a negative power of its leave-one-out error, with a penalty on later
        stages. A term's variance is ``sum(p * variance)``, times the total weight of the stages
        that include the term.
        """
        estimates, errors = [e for e, _ in self._scored], np.array([e for _, e in self._scored])
        # Under a robust loss, outliers add the same amount to every stage's error. It is removed,
        # because it would make the stages' weights nearly equal.
        losses = self._likelihood.losses(self._last.effects, self._last.offsets)
        excess = np.average(losses, weights=self._likelihood.weights) - self._last.dispersion
        errors -= np.clip(excess, 0, max(errors.min() - self._last.dispersion, 0))
        penalty = TUNING.stage_penalty * self._last.design_effect / self._count
        penalized = np.maximum(errors, 1e-12) * (1 + penalty * np.arange(len(errors)))
        stage_weights = (penalized / penalized.min()) ** TUNING.averaging_power
        stage_weights /= stage_weights.sum()
        # An early stage's design effect mostly measures lack of fit, so the last stage's is used.
        own = np.array(
            [(e.noise / e.design_effect, e.dispersion / e.design_effect) for e in estimates]
        )
        noise, dispersion = self._last.design_effect * stage_weights @ own
        variances = {}
        for key in dict.fromkeys(key for estimate in estimates for key in estimate.variances):
            own = np.array([estimate.variances.get(key, 0.0) for estimate in estimates])
            variances[key] = float((stage_weights @ own) * (stage_weights @ (own > 0)))
            if not key.order or key in self._required:
                variances[key] = max(
                    variances[key], TUNING.min_required_signal * noise / self._count
                )
        mean = replace(self._last, variances=variances, dispersion=dispersion, noise=noise)
        posterior = self._posterior(mean, self._columns, growth)
        posterior.approach_optimum()
        return posterior

    def _fit(self, new: Mapping[Key, float], columns: int) -> int:
        """Fit a stage with the `new` terms added, and return how many columns its tables use."""
        start = replace(self._last, variances={**self._last.variances, **new})
        posterior = self._posterior(start, columns, 1.0)
        updates = TUNING.variance_updates
        for _ in range(updates[min(len(self._scored), len(updates) - 1)]):
            posterior.update()
        posterior.step()
        self._last, self._derivatives = posterior.estimate, posterior.derivatives
        self._effect_variances = posterior.effect_variances()
        self._scored.append((self._last, posterior.leave_one_out()))
        return sum(term.size for term in posterior.terms if term.key.order)

    def _posterior(self, start: Estimate, columns: int, growth: float) -> Posterior:
        information = growth * self._count / start.noise
        signals = {key: variance * information for key, variance in start.variances.items()}
        terms = allocate_columns(self._features, signals, columns, self._required)
        return Posterior(terms, self._sample, start)

    def _initial_variances(self, keys: Iterable[Key]) -> dict[Key, float]:
        keys = list(keys)
        return {
            key: min(TUNING.initial_variance_fraction * self._last.noise, 1) / len(keys)
            for key in keys
        }

    def _ranked_features(self) -> list[int]:
        """The positions of the features that are not constant, the largest effect first."""
        positions = [key.features[0] for key in self._effect_variances]
        totals = np.bincount(positions, list(self._effect_variances.values())).astype(np.float64)
        return [i for i in descending(totals).tolist() if self._features[i].linear().variances[0]]

    def _parents(self) -> list[tuple[int, ...]]:
        """The interactions of fewer than k features that have the largest effects."""
        keys = [key for key in self._effect_variances if 2 <= key.order < self._scope.k]
        order = descending(np.array([self._effect_variances[key] for key in keys]))
        return [keys[i].features for i in order[: TUNING.max_parents]]

    def _best_extensions(
        self, screen: Screen, parents: list[tuple[int, ...]], limit: int
    ) -> dict[Key, float]:
        """Up to `limit` new tables with the largest gains, and their estimated prior variances."""
        # The design effect is divided out, because the omitted tables may be what causes it.
        weights = self._likelihood.weights * self._last.design_effect / self._last.dispersion
        derivatives = self._derivatives
        tests = screen.test_extensions(
            parents, weights * derivatives.first, weights * derivatives.second
        )
        keys = [Key(len(s), s) for s, test in tests.items() if test.gain > TUNING.min_gain]
        keys = [
            key for key in keys if key not in self._last.variances and self._is_small_enough(key)
        ]
        best = descending(np.array([tests[key.features].gain for key in keys]))[:limit]
        return {keys[i]: tests[keys[i].features].variance for i in best}

    def _is_small_enough(self, key: Key) -> bool:
        return TensorModes(key, self._features).grid_points <= MAX_TABLE_POINTS

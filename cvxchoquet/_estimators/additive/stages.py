"""Which interactions a fit has missed: a score test for each, on a few products of modes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cvxchoquet._capacity.k_ary import Points
from cvxchoquet._capacity.limits import MAX_TABLE_POINTS
from cvxchoquet._estimators.additive.features import Feature, descending
from cvxchoquet._estimators.additive.posterior import Estimate, Posterior, Sample
from cvxchoquet._estimators.additive.terms import Key, Spectrum, Term, allot, columns_of
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._estimators.observations import Observations
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import Family
from cvxchoquet._solving.solvers import progress_bar


class Scope(NamedTuple):
    """Tables have up to `k` features. Interactions are `listed`, or else searched.

    `columns` gives how many the tables share, for a number of observations.
    """

    k: int
    columns: Callable[[int], int]
    listed: list[Key] | None


@dataclass(frozen=True, eq=False)
class Prior:
    """The coefficients of the `terms` are independent standard normals.

    Attributes
    ----------
    means
        Of the terms' columns over the rows.
    unit
        How far the predictions vary, roughly.
    ridge
        The weight of the coefficients' squares beside the summed loss.
    coefficients, intercept, cutpoints
        The optimum without constraints, roughly.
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
) -> Prior:
    sample = observations.take(_sample(family.y[observations.rows], observations.clusters))
    likelihood = family.likelihood(sample.rows, sample.factor * sample.weights)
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
        likelihood.loss_unit * estimate.dispersion / (2 * sample.factor),
        posterior.coefficients / deviations,
        *likelihood.intercept_and_cutpoints(estimate.offsets),
    )


def _sample(y: Floats | Ints, clusters: Ints | None) -> Ints:
    """Small clusters are kept whole, or their correlation would seem to be less.

    Integers in y are grades. A rare one keeps more than its share of the sample, which moves the
    cutpoints but hardly the effects.
    """
    if y.size <= TUNING.sample_rows:
        return np.arange(y.size)
    keys, shared = np.random.default_rng(0).random((2, y.size))
    if clusters is not None:
        keys = np.where(
            np.bincount(clusters)[clusters] <= TUNING.max_whole_cluster_rows, shared[clusters], keys
        )
    order = np.argsort(keys, kind="stable")
    if y.dtype.kind == "f":
        return np.sort(order[: TUNING.sample_rows])
    counts = np.bincount(y.astype(np.intp))
    quotas = np.maximum(
        TUNING.sample_rows * counts // y.size, TUNING.sample_rows // (4 * counts.size)
    )
    return np.sort(np.concatenate([order[y[order] == g][:quota] for g, quota in enumerate(quotas)]))


class Candidate(NamedTuple):
    """`gain` is the rise in the log of the marginal likelihood, at the best prior `variance`."""

    gain: float
    variance: float


class Screen:
    """For interactions among the features at these `positions`."""

    def __init__(self, features: Sequence[Feature], positions: list[int], rows: Floats) -> None:
        self.positions, points = sorted(positions), Points(rows)
        self._modes = np.zeros((len(rows), len(positions), TUNING.screen_modes))
        for place, position in enumerate(self.positions):
            modes = features[position].smooth(TUNING.screen_knots)
            leading = modes.values[:, : TUNING.screen_modes]
            self._modes[:, place, : leading.shape[1]] = points.weights([modes.axis]) @ leading

    def extensions(
        self, parents: Iterable[tuple[int, ...]], scores: Floats, information: Floats
    ) -> dict[tuple[int, ...], Candidate]:
        """Each parent with each further feature.

        `scores` and `information` are the rows' derivatives of the negative log-likelihood.
        Products of modes are taken as uncorrelated, so a parent's tests are two matrix products.
        """
        count, d, _ = self._modes.shape
        modes, found = self._modes.reshape(count, -1), {}
        squares, variances = modes**2, np.array(TUNING.screen_signals) / information.sum()
        for parent in parents:
            products = np.ones((count, 1))
            for place in np.searchsorted(self.positions, parent):
                products = (products[:, :, None] * self._modes[:, place, None]).reshape(count, -1)
            sums = ((products.T * scores) @ modes).reshape(-1, d, TUNING.screen_modes, 1)
            signals = ((products.T**2 * information) @ squares).reshape(sums.shape) * variances
            gains = (variances * sums**2 / (1 + signals) - np.log1p(signals)).sum(axis=(0, 2)) / 2
            for position, own in zip(self.positions, gains, strict=True):
                if position not in parent:
                    subset = tuple(sorted([*parent, position]))
                    found[subset] = Candidate(own.max(), variances[own.argmax()])
        return found


class Stages:
    """The fits so far, each of which starts from the one before."""

    def __init__(self, features: Sequence[Feature], sample: Sample, scope: Scope) -> None:
        rows, _, likelihood = sample
        self._features, self._sample, self._scope = features, sample, scope
        self._likelihood = likelihood
        self._count = float(likelihood.weights.sum())
        self._columns = scope.columns(round(self._count))
        self._kept = set(scope.listed or ())
        self._last = Estimate({}, np.zeros(len(rows)), likelihood.start, 1.0, 0.5)
        self._scored: list[tuple[Estimate, float]] = []
        self._strengths: dict[Key, float] = {}

    def run(self, verbose: bool) -> None:
        k, columns, listed = self._scope.k, self._columns, self._scope.listed
        each = range(len(self._features))
        rounds = 0 if k == 1 else 1 + max(TUNING.later_stages, k - 2)
        with progress_bar("choosing the terms", 2 + rounds, verbose) as bar:
            self._fit({Key(0, (i,)): 1 / len(each) for i in each}, 0)
            bar.update()
            curved = (Key(1, (i,)) for i in each if self._features[i].is_curved)
            used = self._fit(self._fresh(curved), columns)
            bar.update()
            ranked = self._ranked_features()
            screen = Screen(
                self._features,
                ranked[: TUNING.screened_features * (listed is None)],
                self._sample.rows,
            )
            for number in range(rounds):
                if listed is not None:
                    new = {} if number else self._fresh(listed)
                elif number:
                    new = self._missed(
                        screen, [(i,) for i in screen.positions], TUNING.tables_per_stage
                    )
                    new |= self._missed(screen, self._parents(), TUNING.tables_per_stage)
                else:
                    pairs = (
                        Key(2, pair)
                        for pair in combinations(sorted(ranked[: TUNING.paired_features]), 2)
                    )
                    new = self._missed(
                        screen, [(i,) for i in screen.positions], TUNING.first_tested_pairs
                    )
                    new |= self._fresh(filter(self._fits_in_a_table, pairs))
                self._fit(
                    new,
                    columns if number else min(columns, used + TUNING.first_interaction_columns),
                )
                bar.update()
                if number and not new:
                    break
            bar.update(bar.total - bar.n)

    def average(self, growth: float) -> Posterior:
        """One model that stands for the stages' weighted mean, for `growth` times as many rows."""
        estimates, errors = [e for e, _ in self._scored], np.array([e for _, e in self._scored])
        # Under a robust loss, outliers add the same to every error, and would even out the shares.
        losses = self._likelihood.losses(self._last.effects, self._last.offsets)
        excess = np.average(losses, weights=self._likelihood.weights) - self._last.dispersion
        errors -= np.clip(excess, 0, max(errors.min() - self._last.dispersion, 0))
        charge = TUNING.stage_penalty * self._last.inflation / self._count
        charged = np.maximum(errors, 1e-12) * (1 + charge * np.arange(len(errors)))
        shares = (charged / charged.min()) ** TUNING.averaging_power
        shares /= shares.sum()
        # In an early stage, the inflation is mostly a lack of fit.
        own = np.array([(e.noise / e.inflation, e.dispersion / e.inflation) for e in estimates])
        noise, dispersion = self._last.inflation * shares @ own
        variances = {}
        for key in dict.fromkeys(key for estimate in estimates for key in estimate.variances):
            own = np.array([estimate.variances.get(key, 0.0) for estimate in estimates])
            variances[key] = float((shares @ own) * (shares @ (own > 0)))
            if not key.order or key in self._kept:
                variances[key] = max(
                    variances[key], TUNING.min_required_signal * noise / self._count
                )
        mean = replace(self._last, variances=variances, dispersion=dispersion, noise=noise)
        posterior = self._posterior(mean, self._columns, growth)
        posterior.converge()
        return posterior

    def _fit(self, new: Mapping[Key, float], columns: int) -> int:
        """One more stage. Returns the number of its tables' columns."""
        start = replace(self._last, variances={**self._last.variances, **new})
        posterior = self._posterior(start, columns, 1.0)
        for _ in range(
            TUNING.variance_updates[min(len(self._scored), len(TUNING.variance_updates) - 1)]
        ):
            posterior.update()
        posterior.step()
        self._last, self._derivatives = posterior.estimate, posterior.derivatives
        self._strengths = posterior.strengths()
        self._scored.append((self._last, posterior.leave_one_out()))
        return sum(term.size for term in posterior.terms if term.key.order)

    def _posterior(self, start: Estimate, columns: int, growth: float) -> Posterior:
        information = growth * self._count / start.noise
        signals = {key: variance * information for key, variance in start.variances.items()}
        terms = allot(self._features, signals, columns, self._kept)
        return Posterior(terms, self._sample, start)

    def _fresh(self, keys: Iterable[Key]) -> dict[Key, float]:
        keys = list(keys)
        return {
            key: min(TUNING.initial_variance_fraction * self._last.noise, 1) / len(keys)
            for key in keys
        }

    def _ranked_features(self) -> list[int]:
        """Those that vary, by descending effect."""
        owners = [key.features[0] for key in self._strengths]
        strengths = np.bincount(owners, list(self._strengths.values())).astype(np.float64)
        return [
            i for i in descending(strengths).tolist() if self._features[i].linear().variances[0]
        ]

    def _parents(self) -> list[tuple[int, ...]]:
        keys = [key for key in self._strengths if 2 <= key.order < self._scope.k]
        best = descending(np.array([self._strengths[key] for key in keys]))[: TUNING.max_parents]
        return [keys[i].features for i in best]

    def _missed(
        self, screen: Screen, parents: list[tuple[int, ...]], most: int
    ) -> dict[Key, float]:
        """The extensions of these that gain the most, with their likeliest variances."""
        # The inflation may be due to the very tables that are sought.
        weights = self._likelihood.weights * self._last.inflation / self._last.dispersion
        rows = self._derivatives
        found = screen.extensions(parents, weights * rows.first, weights * rows.second)
        keys = [
            Key(len(s), s) for s, candidate in found.items() if candidate.gain > TUNING.min_gain
        ]
        keys = [
            key for key in keys if key not in self._last.variances and self._fits_in_a_table(key)
        ]
        best = descending(np.array([found[key.features].gain for key in keys]))[:most]
        return {keys[i]: found[keys[i].features].variance for i in best}

    def _fits_in_a_table(self, key: Key) -> bool:
        return Spectrum(key, self._features).grid_points <= MAX_TABLE_POINTS

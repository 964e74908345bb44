"""A ridge fit of given terms, and the prior variances that maximize its marginal likelihood.

Large products go through SciPy's BLAS, as the factorizations do. NumPy has one of its own, and
when calls alternate, the idle threads of each take the cores from the other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.linalg import blas

from cvxchoquet._estimators.additive.terms import Key, Term, columns_of, design_of
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._estimators.observations import Observations
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import Derivatives, Likelihood
from cvxchoquet._solving.blas import matvec
from cvxchoquet._solving.line_search import backtrack

_VARIANCE_RANGE = (1e-9, 1e3)
# No column's data may outweigh its prior by more than this. It shrinks a coefficient by only
# the inverse, and bounds the condition of every Hessian.
_MOST_SIGNAL = 1e5
_MAX_HALVINGS = 30
# The relative rounding error of the objective, which the line search allows for.
_OBJECTIVE_RTOL = 1e-10
# The rows' information is summed anew once their curvatures have changed by this share.
_STALE = 0.1
_BLOCK_ROWS = 1_024


class Sample(NamedTuple):
    """The distinct training rows from which the prior is chosen."""

    rows: Floats
    observations: Observations
    likelihood: Likelihood


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a stage hands on.

    `noise` is the variance with which a row tells its effect. `inflation` is the factor in it and
    in the `dispersion` that is due to correlated errors within clusters.
    """

    variances: Mapping[Key, float]
    effects: Floats
    offsets: Floats
    dispersion: float
    noise: float
    inflation: float = 1.0


class Posterior:
    """Laplace's approximation, at a point that each `update` brings nearer to the mode."""

    coefficients: Floats

    def __init__(self, terms: Sequence[Term], sample: Sample, start: Estimate) -> None:
        rows, self._observations, likelihood = sample
        self.terms, self._likelihood = terms, likelihood
        self._design, shares = design_of(terms, rows), likelihood.weights / likelihood.weights.sum()
        self.means = matvec(self._design, shares, transposed=True)
        self._design -= self.means
        self._spreads = np.einsum("i,ij,ij->j", shares, self._design, self._design)
        self._owners = np.repeat(np.arange(len(terms)), [term.size for term in terms])
        self._variances = np.array([start.variances[term.key] for term in terms])
        self._effects, self._offsets = start.effects, start.offsets
        self._dispersion, self._noise = start.dispersion, start.noise
        self._inflation = start.inflation
        self._curvatures = np.zeros(len(rows))
        self._expand()
        self._start_near(start.effects)

    @property
    def estimate(self) -> Estimate:
        variances = dict(zip((t.key for t in self.terms), self._variances.tolist(), strict=True))
        return Estimate(
            variances, self._effects, self._offsets, self._dispersion, self._noise, self._inflation
        )

    def prior_variances(self, growth: float = 1.0) -> Floats:
        """Of each column, for `growth` times as many rows."""
        likelihood = self._likelihood
        information = growth * likelihood.weights.sum() * likelihood.typical_curvature
        signals = self._variances[self._owners] * self._spreads * information / self._dispersion
        return np.asarray(self._variances[self._owners] / np.maximum(signals / _MOST_SIGNAL, 1))

    def update(self) -> None:
        """A Newton step, and then MacKay's update of the variances."""
        self.step()
        priors, count = self.prior_variances(), len(self.terms)
        shares = 1 - np.einsum("ij,ij->j", self._inverse_root, self._inverse_root) / priors
        freedoms = np.bincount(self._owners, shares.clip(1e-12), count)
        squares = np.bincount(self._owners, self.coefficients**2, count)
        orders = np.array([term.key.order for term in self.terms], dtype=np.intp)
        pooled = np.bincount(orders, squares)[orders] / np.bincount(orders, freedoms)[orders]
        pooling = np.where(orders, TUNING.table_pooling, TUNING.linear_pooling)
        self._variances = np.clip(
            (squares + pooling * pooled) / (freedoms + pooling), *_VARIANCE_RANGE
        )
        of_weights = self._observations.design_effect(self.derivatives.first)
        within = self._likelihood.dispersion(self.derivatives, 1 + freedoms.sum(), of_weights)
        self._inflation = self._design_effect(within, freedoms.sum())
        self._dispersion = within * self._inflation
        self._noise = self._dispersion / self._mean_curvature()

    def step(self) -> None:
        """Towards the mode, as far as pays."""
        found, weights, precisions = self.derivatives, self._likelihood.weights, self._factorize()
        gradient = matvec(self._design, weights * found.first, transposed=True)
        gradient -= self._regression @ found.gradient
        move = -self._solve(gradient / self._dispersion + precisions * self.coefficients)
        shift = -self._regression.T @ move - self._offset_covariance @ found.gradient
        change = matvec(self._design, move)

        def objective(share: float) -> float:
            losses = self._likelihood.losses(
                self._effects + share * change, self._offsets + share * shift
            )
            squares = (self.coefficients + share * move) ** 2
            return float(weights @ losses / self._dispersion + precisions @ squares / 2)

        before = objective(0.0)
        share = backtrack(
            lambda t: objective(t) <= before + _OBJECTIVE_RTOL * abs(before), _MAX_HALVINGS
        )
        self.coefficients = self.coefficients + share * move
        self._effects, self._offsets = self._effects + share * change, self._offsets + share * shift
        self._expand()

    def converge(self) -> None:
        """Near enough to the mode to start a solve from."""
        for _ in range(3 if np.size(self.derivatives.second) > 1 else 1):
            self.step()

    def leave_one_out(self) -> float:
        """The mean loss, after a Newton step towards the fit without each observation or group."""
        found, weights = self.derivatives, self._likelihood.weights
        observations = self._observations
        if observations.has_groups and (groups := observations.clusters) is not None:
            moves, _, leverages = self._without_clusters(groups)
            moves /= 1 - leverages[groups]
        else:
            mapped = blas.dtrmm(1.0, self._inverse_root, self._design.T, lower=True)
            variances = np.einsum("ij,ij->j", mapped, mapped) / self._dispersion
            variances += 1 / (weights.sum() * self._mean_curvature())
            variances *= weights / np.maximum(observations.counts / self._inflation, 1)
            moves = found.first * variances / np.maximum(1 - found.second * variances, 1e-6)
        losses = self._likelihood.losses(self._effects + moves, self._offsets)
        return float(np.average(losses, weights=weights))

    def strengths(self) -> dict[Key, float]:
        """The variance of each term's effect over the rows."""
        weights = self._likelihood.weights
        parts = (self._design[:, own] @ self.coefficients[own] for own in columns_of(self.terms))
        return {
            t.key: float(weights @ p**2 / weights.sum())
            for t, p in zip(self.terms, parts, strict=True)
        }

    def _design_effect(self, dispersion: float, freedom: float) -> float:
        """The mean design effect of the coefficients, which is Rao and Scott's correction.

        With the clusters' summed scores g, their leverages h and the inverse Hessian V, it is
        ``sum(g' V g / (1 - h)^2) / (dispersion * freedom)``, as by the jackknife. For cells, it
        is a weighted form of Pearson's statistic. The scale of the weights plays no part.
        """
        observations, weights = self._observations, self._likelihood.weights
        clusters = observations.clusters
        if (
            clusters is None
            or observations.largest_inflation < TUNING.min_design_effect
            or freedom < 1e-6
        ):
            return 1.0
        step = 1 + clusters.max() // TUNING.design_effect_clusters
        sampled = np.where(clusters % step, -1, clusters // step)
        _, squares, leverages = self._without_clusters(sampled)
        share, left = weights[sampled >= 0].sum() / weights.sum(), np.sum(1 - leverages)
        found = np.sum(squares / (1 - leverages) ** 2) / (share * dispersion * freedom)
        if observations.has_groups:
            return float(max(found, 1))
        found = np.clip(found, 1, observations.largest_inflation)
        return float(found ** (left / (left + TUNING.design_effect_pooling)))

    def _without_clusters(self, clusters: Ints) -> tuple[Floats, Floats, Floats]:
        """Each row's ``x' V g``, and each cluster's ``g' V g`` and leverage along its own g.

        Rows of the cluster -1 are left out.
        """
        found, weights = self.derivatives, self._likelihood.weights
        rows = np.flatnonzero(clusters >= 0)
        own, curvatures = clusters[rows], weights * found.second
        scores = sp.csr_array(
            ((weights * found.first)[rows], (own, rows)), (own.max() + 1, weights.size)
        )
        half = blas.dtrmm(1.0, self._inverse_root, (scores @ self._design).T, lower=True)
        steps = blas.dtrmm(1 / self._dispersion, self._inverse_root, half, lower=True, trans_a=1).T
        squares = np.einsum("ij,ij->j", half, half) / self._dispersion
        blocks = np.array_split(rows, 1 + rows.size // _BLOCK_ROWS)
        moves = np.concatenate(
            [np.einsum("ij,ij->i", self._design[block], steps[clusters[block]]) for block in blocks]
        )
        # The intercept is one more coefficient, and is all but uncorrelated with the others.
        totals, information = scores.sum(axis=1), max(curvatures.sum(), 1e-12)
        moves += totals[own] / information
        lengths = np.maximum(squares + totals**2 / information, 1e-300)
        leverages = np.bincount(own, curvatures[rows] * moves**2) / lengths
        return moves, squares, np.minimum(leverages, 1 - 1e-6)

    def _start_near(self, effects: Floats) -> None:
        """The columns differ from the last stage's, but they can nearly give its effects."""
        self._factorize()
        found = self.derivatives
        weighted = self._likelihood.weights * found.second * effects
        moments = matvec(self._design, weighted, transposed=True)
        moments -= self._regression @ (effects @ found.cross)
        self.coefficients = self._solve(moments / self._dispersion)
        for _ in range(_MAX_HALVINGS):
            self._effects = matvec(self._design, self.coefficients)
            if np.isfinite(self._likelihood.losses(self._effects, self._offsets)).all():
                break
            self.coefficients /= 2
        self._expand()

    def _expand(self) -> None:
        self.derivatives: Derivatives = self._likelihood.derivatives(
            self._effects, self._offsets, (self._noise / self._inflation) ** 0.5
        )

    def _factorize(self) -> Floats:
        """The posterior precision, with the offsets eliminated. Returns the prior's."""
        weights, precisions = self._likelihood.weights, 1 / self.prior_variances()
        curvatures = weights * self.derivatives.second
        if np.abs(curvatures - self._curvatures).sum() >= _STALE * curvatures.sum():
            self._sum_information(curvatures)
        precision = self._information / self._dispersion
        precision[np.diag_indices_from(precision)] += precisions
        root = scipy.linalg.cholesky(precision, lower=True, overwrite_a=True, check_finite=False)
        self._inverse_root = scipy.linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
        return precisions

    def _sum_information(self, curvatures: Floats) -> None:
        found, gram = self.derivatives, _weighted_gram(self._design, curvatures)
        cross = found.cross.T @ self._design
        self._curvatures = curvatures
        self._offset_covariance = np.linalg.pinv(found.hessian, hermitian=True)
        self._regression = cross.T @ self._offset_covariance
        self._information = blas.dgemm(-1.0, self._regression, cross, 1.0, gram, overwrite_c=True)

    def _solve(self, vector: Floats) -> Floats:
        half = blas.dtrmv(self._inverse_root, vector, lower=True)
        return np.asarray(blas.dtrmv(self._inverse_root, half, lower=True, trans=1))

    def _mean_curvature(self) -> float:
        weights = self._likelihood.weights
        return max(float(np.sum(weights * self.derivatives.second) / weights.sum()), 1e-12)


def _weighted_gram(design: Floats, weights: Floats) -> Floats:
    """Its lower triangle."""
    gram = np.zeros((design.shape[1],) * 2, order="F")
    for start in range(0, len(design), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        rooted = design[rows] * np.sqrt(weights[rows, None])
        gram = blas.dsyrk(1.0, rooted.T, 1.0, gram, lower=True, overwrite_c=True)
    return gram

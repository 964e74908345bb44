"""Empirical Bayes for a given set of terms, by the Laplace approximation.

Let X be the centered design matrix, of shape (n_rows, n_columns), w the weights and phi the
dispersion. Each coefficient b_j has a normal prior with mean 0 and its term's variance v_j. The
maximum a posteriori (MAP) estimate of b and the offsets c minimizes

    sum_i w_i loss_i(x_i'b, c) / phi + sum_j b_j^2 / (2 v_j).

The Laplace approximation is the normal distribution at that point with the covariance

    V = (J / phi + diag(1 / v))^-1,

where the information matrix J is the Hessian of the summed loss in b, with the offsets eliminated
by a Schur complement. Newton steps on b and c alternate with MacKay's fixed-point updates of v,
which seek the maximum of the approximate marginal likelihood.

V is stored as the inverse R of the precision's Cholesky factor, so ``V = R'R``. Large products use
SciPy's BLAS, for the reason given in `_solving.blas`.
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

# The lower bound on a term's estimated prior variance.
_MIN_VARIANCE = 1e-9
# The upper bound on a term's estimated prior variance.
_MAX_VARIANCE = 1e3
# The upper bound on a column's signal, which bounds the condition number of every Hessian. A
# coefficient at this bound is shrunk by only 1 / _MAX_SIGNAL of its value.
_MAX_SIGNAL = 1e5
# The most times that a step, or a starting point, is halved.
_MAX_HALVINGS = 30
# The relative rounding error of the objective, which the line search allows for.
_OBJECTIVE_RTOL = 1e-10
# The information matrix is recomputed once the rows' curvatures have changed by this fraction.
_MAX_CURVATURE_CHANGE = 0.1
# The number of rows of the design matrix that are copied at a time.
_CHUNK_ROWS = 1_024


class Sample(NamedTuple):
    """The distinct training rows on which the prior is estimated."""

    rows: Floats
    observations: Observations
    likelihood: Likelihood


@dataclass(frozen=True, eq=False)
class Estimate:
    """The result of one stage, from which the next stage starts.

    Attributes
    ----------
    variances
        The prior variance of each term's coefficients.
    effects, offsets
        The fit, with one effect for each row.
    dispersion
        The factor phi. The loss divided by it is taken as a negative log-likelihood.
    noise
        The error variance of one observation, on the scale of the effects. It is the dispersion
        divided by the loss's mean curvature.
    design_effect
        The factor in both `dispersion` and `noise` that is due to correlation within clusters.
    """

    variances: Mapping[Key, float]
    effects: Floats
    offsets: Floats
    dispersion: float
    noise: float
    design_effect: float = 1.0


class Posterior:
    """The Laplace approximation at the current iterate, which each step moves towards the MAP."""

    coefficients: Floats

    def __init__(self, terms: Sequence[Term], sample: Sample, start: Estimate) -> None:
        rows, self._observations, likelihood = sample
        self.terms, self._likelihood = terms, likelihood
        self._design, shares = design_of(terms, rows), likelihood.weights / likelihood.weights.sum()
        self.means = matvec(self._design, shares, transposed=True)
        self._design -= self.means
        self._column_variances = np.einsum("i,ij,ij->j", shares, self._design, self._design)
        self._term_of_column = np.repeat(np.arange(len(terms)), [term.size for term in terms])
        self._variances = np.array([start.variances[term.key] for term in terms])
        self._effects, self._offsets = start.effects, start.offsets
        self._dispersion, self._noise = start.dispersion, start.noise
        self._design_effect = start.design_effect
        self._curvatures = np.zeros(len(rows))
        self._update_derivatives()
        self._start_near(start.effects)

    @property
    def estimate(self) -> Estimate:
        variances = dict(zip((t.key for t in self.terms), self._variances.tolist(), strict=True))
        return Estimate(
            variances,
            self._effects,
            self._offsets,
            self._dispersion,
            self._noise,
            self._design_effect,
        )

    def prior_variances(self, growth: float = 1.0) -> Floats:
        """Each column's prior variance, capped by `_MAX_SIGNAL` at `growth` times as many rows."""
        likelihood = self._likelihood
        information = growth * likelihood.weights.sum() * likelihood.typical_curvature
        variances = self._variances[self._term_of_column]
        signals = variances * self._column_variances * information / self._dispersion
        return np.asarray(variances / np.maximum(signals / _MAX_SIGNAL, 1))

    def update(self) -> None:
        """Take a Newton step, and then update the prior variances and the dispersion.

        A term's effective degrees of freedom are ``dof = sum_j (1 - V_jj / v_j)``, and MacKay's
        update of its variance is ``|b|^2 / dof``. This is shrunk towards the same ratio for all
        terms of its order together, which counts as `pooling` degrees of freedom:

            v = (|b|^2 + pooling * pooled) / (dof + pooling).
        """
        self.step()
        priors, count = self.prior_variances(), len(self.terms)
        column_dof = 1 - np.einsum("ij,ij->j", self._inverse_root, self._inverse_root) / priors
        term_dof = np.bincount(self._term_of_column, column_dof.clip(1e-12), count)
        squares = np.bincount(self._term_of_column, self.coefficients**2, count)
        orders = np.array([term.key.order for term in self.terms], dtype=np.intp)
        pooled = np.bincount(orders, squares)[orders] / np.bincount(orders, term_dof)[orders]
        pooling = np.where(orders, TUNING.table_pooling, TUNING.linear_pooling)
        self._variances = np.clip(
            (squares + pooling * pooled) / (term_dof + pooling), _MIN_VARIANCE, _MAX_VARIANCE
        )
        weight_effect = self._observations.weight_design_effect(self.derivatives.first)
        dispersion = self._likelihood.dispersion(
            self.derivatives, 1 + term_dof.sum(), weight_effect
        )
        self._design_effect = self._estimate_design_effect(dispersion, term_dof.sum())
        self._dispersion = dispersion * self._design_effect
        self._noise = self._dispersion / self._mean_curvature()

    def step(self) -> None:
        """Take a Newton step towards the MAP, halved until the objective does not increase."""
        derivatives, weights = self.derivatives, self._likelihood.weights
        precisions = self._factorize()
        gradient = matvec(self._design, weights * derivatives.first, transposed=True)
        gradient -= self._regression @ derivatives.gradient
        direction = -self._solve(gradient / self._dispersion + precisions * self.coefficients)
        offset_change = (
            -self._regression.T @ direction - self._offset_covariance @ derivatives.gradient
        )
        effect_change = matvec(self._design, direction)

        def objective(step_size: float) -> float:
            losses = self._likelihood.losses(
                self._effects + step_size * effect_change, self._offsets + step_size * offset_change
            )
            squares = (self.coefficients + step_size * direction) ** 2
            return float(weights @ losses / self._dispersion + precisions @ squares / 2)

        before = objective(0.0)
        step_size = backtrack(
            lambda t: objective(t) <= before + _OBJECTIVE_RTOL * abs(before), _MAX_HALVINGS
        )
        self.coefficients = self.coefficients + step_size * direction
        self._effects = self._effects + step_size * effect_change
        self._offsets = self._offsets + step_size * offset_change
        self._update_derivatives()

    def approach_optimum(self) -> None:
        """Come near enough to the MAP for a warm start. With constant curvature, take one step."""
        for _ in range(3 if np.size(self.derivatives.second) > 1 else 1):
            self.step()

    def leave_one_out(self) -> float:
        """The mean loss under approximate leave-one-out cross-validation.

        The fit without an observation is approximated by one Newton step, which changes its effect
        by ``q loss' / (1 - q loss'')``. Here q is the observation's weight times ``x'Vx / phi``,
        with a further term for the intercept. With groups, a whole group is left out at a time.
        """
        derivatives, weights = self.derivatives, self._likelihood.weights
        observations = self._observations
        if observations.has_groups and (groups := observations.clusters) is not None:
            changes, _, leverages = self._cluster_influence(groups)
            changes /= 1 - leverages[groups]
        else:
            mapped = blas.dtrmm(1.0, self._inverse_root, self._design.T, lower=True)
            variances = np.einsum("ij,ij->j", mapped, mapped) / self._dispersion
            variances += 1 / (weights.sum() * self._mean_curvature())
            variances *= weights / np.maximum(observations.counts / self._design_effect, 1)
            changes = (
                derivatives.first * variances / np.maximum(1 - derivatives.second * variances, 1e-6)
            )
        losses = self._likelihood.losses(self._effects + changes, self._offsets)
        return float(np.average(losses, weights=weights))

    def effect_variances(self) -> dict[Key, float]:
        """The variance over the rows of each term's fitted effect."""
        weights = self._likelihood.weights
        parts = (self._design[:, own] @ self.coefficients[own] for own in columns_of(self.terms))
        return {
            t.key: float(weights @ p**2 / weights.sum())
            for t, p in zip(self.terms, parts, strict=True)
        }

    def _estimate_design_effect(self, dispersion: float, dof: float) -> float:
        """The coefficients' mean design effect, as in the first-order Rao-Scott correction.

        With g, h and A as in `_cluster_influence`, the jackknife estimate over the clusters is

            sum(g'Ag / (1 - h)^2) / (dispersion * dof).

        It does not depend on the scale of the weights. If the clusters are cells, it is a weighted
        form of Pearson's statistic, and is bounded and shrunk towards 1.
        """
        observations, weights = self._observations, self._likelihood.weights
        clusters = observations.clusters
        if (
            clusters is None
            or observations.max_design_effect < TUNING.min_design_effect
            or dof < 1e-6
        ):
            return 1.0
        stride = 1 + clusters.max() // TUNING.design_effect_clusters
        sampled = np.where(clusters % stride, -1, clusters // stride)
        _, squares, leverages = self._cluster_influence(sampled)
        fraction, residual_dof = weights[sampled >= 0].sum() / weights.sum(), np.sum(1 - leverages)
        estimate = np.sum(squares / (1 - leverages) ** 2) / (fraction * dispersion * dof)
        if observations.has_groups:
            return float(max(estimate, 1))
        estimate = np.clip(estimate, 1, observations.max_design_effect)
        return float(estimate ** (residual_dof / (residual_dof + TUNING.design_effect_pooling)))

    def _cluster_influence(self, clusters: Ints) -> tuple[Floats, Floats, Floats]:
        """The influence of each cluster on the fit. Rows whose cluster is -1 are skipped.

        Let g be the gradient of a cluster's summed loss, and ``A = V / phi``. The results are:

        - ``x'Ag`` for each row, which is the first-order change in its effect if its cluster is
          left out, including the change in the intercept;
        - ``g'Ag`` for each cluster;
        - each cluster's leverage h, in the direction of the step Ag.
        """
        derivatives, weights = self.derivatives, self._likelihood.weights
        rows = np.flatnonzero(clusters >= 0)
        own, curvatures = clusters[rows], weights * derivatives.second
        scores = sp.csr_array(
            ((weights * derivatives.first)[rows], (own, rows)), (own.max() + 1, weights.size)
        )
        half = blas.dtrmm(1.0, self._inverse_root, (scores @ self._design).T, lower=True)
        steps = blas.dtrmm(1 / self._dispersion, self._inverse_root, half, lower=True, trans_a=1).T
        squares = np.einsum("ij,ij->j", half, half) / self._dispersion
        chunks = np.array_split(rows, 1 + rows.size // _CHUNK_ROWS)
        changes = np.concatenate(
            [np.einsum("ij,ij->i", self._design[chunk], steps[clusters[chunk]]) for chunk in chunks]
        )
        # The intercept is treated as uncorrelated with the coefficients of the centered columns.
        totals, information = scores.sum(axis=1), max(curvatures.sum(), 1e-12)
        changes += totals[own] / information
        lengths = np.maximum(squares + totals**2 / information, 1e-300)
        leverages = np.bincount(own, curvatures[rows] * changes**2) / lengths
        return changes, squares, np.minimum(leverages, 1 - 1e-6)

    def _start_near(self, effects: Floats) -> None:
        """Start from a ridge regression of the previous stage's effects on the new columns.

        The coefficients are halved until all losses are finite.
        """
        self._factorize()
        derivatives = self.derivatives
        weighted = self._likelihood.weights * derivatives.second * effects
        moments = matvec(self._design, weighted, transposed=True)
        moments -= self._regression @ (effects @ derivatives.cross)
        self.coefficients = self._solve(moments / self._dispersion)
        for _ in range(_MAX_HALVINGS):
            self._effects = matvec(self._design, self.coefficients)
            if np.isfinite(self._likelihood.losses(self._effects, self._offsets)).all():
                break
            self.coefficients /= 2
        self._update_derivatives()

    def _update_derivatives(self) -> None:
        self.derivatives: Derivatives = self._likelihood.derivatives(
            self._effects, self._offsets, (self._noise / self._design_effect) ** 0.5
        )

    def _factorize(self) -> Floats:
        """Factorize the posterior precision, and return the prior precisions ``1 / v``."""
        weights, precisions = self._likelihood.weights, 1 / self.prior_variances()
        curvatures = weights * self.derivatives.second
        if np.abs(curvatures - self._curvatures).sum() >= _MAX_CURVATURE_CHANGE * curvatures.sum():
            self._sum_information(curvatures)
        precision = self._information / self._dispersion
        precision[np.diag_indices_from(precision)] += precisions
        root = scipy.linalg.cholesky(precision, lower=True, overwrite_a=True, check_finite=False)
        self._inverse_root = scipy.linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
        return precisions

    def _sum_information(self, curvatures: Floats) -> None:
        """Compute ``J = X' diag(curvatures) X - C' H^-1 C``, of which the lower triangle is valid.

        H is the Hessian of the summed loss in the offsets, and C has its mixed derivatives in the
        offsets and the coefficients.
        """
        derivatives, gram = self.derivatives, _weighted_gram(self._design, curvatures)
        cross = derivatives.cross.T @ self._design
        self._curvatures = curvatures
        self._offset_covariance = np.linalg.pinv(derivatives.hessian, hermitian=True)
        self._regression = cross.T @ self._offset_covariance
        self._information = blas.dgemm(-1.0, self._regression, cross, 1.0, gram, overwrite_c=True)

    def _solve(self, vector: Floats) -> Floats:
        """``V @ vector``."""
        half = blas.dtrmv(self._inverse_root, vector, lower=True)
        return np.asarray(blas.dtrmv(self._inverse_root, half, lower=True, trans=1))

    def _mean_curvature(self) -> float:
        weights = self._likelihood.weights
        return max(float(np.sum(weights * self.derivatives.second) / weights.sum()), 1e-12)


def _weighted_gram(design: Floats, weights: Floats) -> Floats:
    """The lower triangle of ``design' diag(weights) design``."""
    gram = np.zeros((design.shape[1],) * 2, order="F")
    for start in range(0, len(design), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        rooted = design[rows] * np.sqrt(weights[rows, None])
        gram = blas.dsyrk(1.0, rooted.T, 1.0, gram, lower=True, overwrite_c=True)
    return gram

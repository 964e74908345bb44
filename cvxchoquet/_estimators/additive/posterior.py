"""Empirical Bayes for a given set of terms, by the Laplace approximation.

Let X be the centered design matrix, of shape (n_rows, n_columns), w the weights and phi the
dispersion. Each coefficient b_j has a normal prior with mean 0 and a variance v_j. The
maximum a posteriori (MAP) estimate of b and the offsets c minimizes

    sum_i w_i loss_i(x_i'b, c) / phi + sum_j b_j^2 / (2 v_j).

The Laplace approximation is the normal distribution at that point with the covariance

    V = (J / phi + diag(1 / v))^-1,

where the information matrix J is the Hessian of the summed loss in b, with the offsets eliminated
by a Schur complement. Newton steps on b and c alternate with the updates of v in `hyperprior`.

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

from cvxchoquet._capacity.attribution import slices
from cvxchoquet._estimators.additive.hyperprior import fit_priors
from cvxchoquet._estimators.additive.terms import Key, Term, TermPrior, columns_of, design_of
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
# The upper bound on a column's signal, at which the Cholesky factorization is still accurate.
_MAX_SIGNAL = 1e9
# The same bound if the design matrix has single precision.
_MAX_SINGLE_PRECISION_SIGNAL = 1e5
# The largest change in the logarithm of a variance in one update.
_MAX_LOG_STEP = 1.0
# The factor by which a term's own limit on that change recovers in each update.
_LIMIT_GROWTH = 1.3
# The most times that a step, or a starting point, is halved.
_MAX_HALVINGS = 30
# The relative rounding error of the objective, which the line search allows for.
_OBJECTIVE_RTOL = 1e-10
# The information matrix is recomputed once the rows' curvatures have changed by this fraction.
_MAX_CURVATURE_CHANGE = 0.2
# The number of rows of the design matrix that are copied at a time.
_CHUNK_ROWS = 1_024
# The number of rows that are added to a Gram matrix at a time.
_GRAM_ROWS = 4_096
# The design matrix has single precision if its Gram matrix takes this many multiplications, unless
# the noise is so low that the shrinkage from the bound on signals would look like an effect.
_MIN_SINGLE_PRECISION_COST = 2e9
_MIN_SINGLE_PRECISION_NOISE = 1e-3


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
    priors
        The prior of each term.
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

    priors: Mapping[Key, TermPrior]
    effects: Floats
    offsets: Floats
    dispersion: float
    noise: float
    design_effect: float = 1.0


class Posterior:
    """The Laplace approximation at the current iterate, which each step moves towards the MAP."""

    coefficients: Floats
    dof: Floats  # each term's degrees of freedom, ``sum_j (1 - V_jj / v_j)``, at the last update

    def __init__(
        self, terms: Sequence[Term], sample: Sample, start: Estimate, scatter: Floats
    ) -> None:
        """`scatter` is each row's term in the sandwich variance of a score, over the dispersion."""
        rows, self._observations, likelihood = sample
        self.terms, self._likelihood = terms, likelihood
        self._sizes = np.array([term.size for term in terms])
        is_large = len(rows) * self._sizes.sum() ** 2 >= _MIN_SINGLE_PRECISION_COST
        is_single = is_large and start.noise >= _MIN_SINGLE_PRECISION_NOISE
        self._max_signal = _MAX_SINGLE_PRECISION_SIGNAL if is_single else _MAX_SIGNAL
        self._design = design_of(terms, rows, "f" if is_single else "d")
        shares = likelihood.weights / likelihood.weights.sum()
        self.means = matvec(self._design, shares, transposed=True)
        self._design -= self.means.astype(self._design.dtype)
        self._term_of_column = np.repeat(np.arange(len(terms)), self._sizes)
        self._decays = np.concatenate([term.decays for term in terms])
        self._variances, self._exponents = np.array([start.priors[t.key] for t in terms]).T
        self._log_steps, self._limits = np.zeros(len(terms)), np.full(len(terms), _MAX_LOG_STEP)
        self._effects, self._offsets = start.effects, start.offsets
        self._dispersion, self._noise = start.dispersion, start.noise
        self._design_effect = start.design_effect
        self._curvatures, self._is_factorized = np.zeros(len(rows)), False
        self._update_derivatives()
        factors = np.array([shares, scatter, likelihood.weights * self.derivatives.second])
        self._column_variances, sandwich, model = _weighted_squares(self._design, factors)
        self._excess_noise = excess_noise(sandwich, model)
        self._start_near(start.effects)

    @property
    def estimate(self) -> Estimate:
        priors = map(TermPrior, self._variances.tolist(), self._exponents.tolist())
        return Estimate(
            {term.key: prior for term, prior in zip(self.terms, priors, strict=True)},
            self._effects,
            self._offsets,
            self._dispersion,
            self._noise,
            self._design_effect,
        )

    def prior_variances(self, max_signal: float) -> Floats:
        """Each column's prior variance, capped so that its signal is at most `max_signal`."""
        likelihood = self._likelihood
        information = likelihood.weights.sum() * likelihood.typical_curvature
        own = self._term_of_column
        variances = self._variances[own] * self._decays ** (self._exponents[own] - 1)
        signals = variances * self._column_variances * information / self._dispersion
        return np.asarray(variances / np.maximum(signals / max_signal, 1))

    def update(self) -> None:
        """Take a Newton step, and then update the terms' priors and the dispersion."""
        self.step()
        variances = np.einsum("ij,ij->j", self._inverse_root, self._inverse_root)
        column_dof = (1 - variances * self._precisions).clip(1e-12)
        self.dof = np.bincount(self._term_of_column, column_dof).astype(np.float64)
        self._update_priors(variances)
        weight_effect = self._observations.weight_design_effect(self.derivatives.first)
        dof = float(self.dof.sum())
        dispersion = self._likelihood.dispersion(self.derivatives, 1 + dof, weight_effect)
        self._design_effect = self._estimate_design_effect(dispersion, dof)
        self._dispersion = dispersion * self._design_effect
        self._noise, self._is_factorized = self._dispersion / self._mean_curvature(), False

    def step(self) -> None:
        """Take a Newton step towards the MAP, halved until the objective does not increase."""
        self._factorize()
        derivatives, weights = self.derivatives, self._likelihood.weights
        precisions = self._precisions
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

    def interaction_gain(self) -> float:
        """The log Bayes factor of all interactions together, by the Savage-Dickey density ratio.

        Their columns come last, so the trailing block of R is a root of their covariance.
        """
        start = sum(term.size for term in self.terms if term.key.order < 2)
        root, own = self._inverse_root[start:, start:], self.coefficients[start:]
        scores = (
            scipy.linalg.solve_triangular(root, own, trans="T", lower=True) if own.size else own
        )
        log_ratios = np.log(root.diagonal() ** 2 * self._precisions[start:])
        return float(scores @ scores + log_ratios.sum()) / 2

    def effect_variances(self) -> dict[Key, float]:
        """The variance over the rows of each term's fitted effect."""
        weights = self._likelihood.weights
        coefficients = self.coefficients.astype(self._design.dtype)
        parts = (self._design[:, own] @ coefficients[own] for own in columns_of(self.terms))
        return {
            t.key: float(weights @ p**2 / weights.sum())
            for t, p in zip(self.terms, parts, strict=True)
        }

    def _update_priors(self, variances: Floats) -> None:
        """Move towards the result of `fit_priors`, given the diagonal of V as `variances`.

        Correlated terms all respond to the same residual, so a full step overshoots. As in Rprop, a
        term's limit on its step is halved whenever that step changes its sign.
        """
        unit = self._noise / self._likelihood.weights.sum()
        orders = np.array([term.key.order for term in self.terms])
        column_orders = orders[self._term_of_column]
        excess = np.where(column_orders > 1, self._excess_noise, 1)
        scores = self.coefficients / variances * np.sqrt(unit / excess)
        precisions = (1 / variances - self._precisions) * unit
        signals, exponents = np.empty((2, orders.size))
        for order in np.unique(orders):
            own, columns = orders == order, column_orders == order
            cavities = scores[columns], precisions[columns], self._decays[columns]
            signals[own], exponents[own] = fit_priors(*cavities, self._sizes[own], order)
        steps = TUNING.variance_damping * np.log(unit * signals / self._variances)
        self._limits = np.where(
            steps * self._log_steps < 0,
            np.abs(self._log_steps) / 2,
            np.minimum(_LIMIT_GROWTH * self._limits, _MAX_LOG_STEP),
        )
        self._log_steps = steps.clip(-self._limits, self._limits)
        self._variances = (self._variances * np.exp(self._log_steps)).clip(
            _MIN_VARIANCE, _MAX_VARIANCE
        )
        self._exponents *= (exponents / self._exponents) ** TUNING.exponent_damping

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
        squares, leverages = self._cluster_influence(sampled)
        fraction, residual_dof = weights[sampled >= 0].sum() / weights.sum(), np.sum(1 - leverages)
        estimate = np.sum(squares / (1 - leverages) ** 2) / (fraction * dispersion * dof)
        if observations.has_groups:
            return float(max(estimate, 1))
        estimate = np.clip(estimate, 1, observations.max_design_effect)
        return float(estimate ** (residual_dof / (residual_dof + TUNING.design_effect_pooling)))

    def _cluster_influence(self, clusters: Ints) -> tuple[Floats, Floats]:
        """The influence of each cluster on the fit. Rows whose cluster is -1 are skipped.

        Let g be the gradient of a cluster's summed loss, and ``A = V / phi``. The results are each
        cluster's ``g'Ag``, and its leverage h in the direction of the step Ag.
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
        return squares, np.minimum(leverages, 1 - 1e-6)

    def _start_near(self, effects: Floats) -> None:
        """Start from a ridge regression of the previous stage's working response, as in IRLS.

        The coefficients are halved until the loss is at most that without any effects.
        """
        self._factorize()
        derivatives = self.derivatives
        weighted = self._likelihood.weights * (derivatives.second * effects - derivatives.first)
        moments = matvec(self._design, weighted, transposed=True)
        moments -= self._regression @ (effects @ derivatives.cross - derivatives.gradient)
        self.coefficients = self._solve(moments / self._dispersion)
        fitted = matvec(self._design, self.coefficients)

        def loss(size: float) -> float:
            losses = self._likelihood.losses(size * fitted, self._offsets)
            return float(self._likelihood.weights @ losses)

        without = loss(0.0)
        size = backtrack(lambda t: loss(t) <= without, _MAX_HALVINGS)
        self.coefficients, self._effects = size * self.coefficients, size * fitted
        self._update_derivatives()

    def _update_derivatives(self) -> None:
        self.derivatives: Derivatives = self._likelihood.derivatives(
            self._effects, self._offsets, (self._noise / self._design_effect) ** 0.5
        )

    def _factorize(self) -> None:
        """Factorize the posterior precision, unless its parts are as they were the last time."""
        curvatures = self._likelihood.weights * self.derivatives.second
        if np.abs(curvatures - self._curvatures).sum() >= _MAX_CURVATURE_CHANGE * curvatures.sum():
            self._sum_information(curvatures)
        elif self._is_factorized:
            return
        self._precisions, self._is_factorized = 1 / self.prior_variances(self._max_signal), True
        precision = self._information / self._dispersion
        precision[np.diag_indices_from(precision)] += self._precisions
        root = scipy.linalg.cholesky(precision, lower=True, overwrite_a=True, check_finite=False)
        self._inverse_root = scipy.linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]

    def _sum_information(self, curvatures: Floats) -> None:
        """Compute ``J = X' diag(curvatures) X - C' H^-1 C``, of which the lower triangle is valid.

        H is the Hessian of the summed loss in the offsets, and C has its mixed derivatives in the
        offsets and the coefficients.
        """
        derivatives, gram = self.derivatives, _weighted_gram(self._design, curvatures)
        cross = derivatives.cross.T.astype(self._design.dtype) @ self._design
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


def excess_noise(sandwich: Floats, model: Floats) -> Floats:
    """The divisor of a column's squared score, given two estimates of that score's variance.

    The `sandwich` estimate is far larger for a column that varies mainly on outliers.
    """
    return np.maximum(sandwich / np.maximum(TUNING.max_relative_noise * model, 1e-300), 1)


def _weighted_squares(design: Floats, weights: Floats) -> Floats:
    """``weights @ design^2``, without a copy of the whole design."""
    weights = weights.astype(design.dtype)
    parts = [weights[:, rows] @ design[rows] ** 2 for rows in slices(len(design), _CHUNK_ROWS)]
    return np.asarray(np.sum(parts, axis=0, dtype=np.float64))


def _weighted_gram(design: Floats, weights: Floats) -> Floats:
    """The lower triangle of ``design' diag(weights) design``."""
    gram = np.zeros((design.shape[1],) * 2, order="F")
    syrk, roots = blas.get_blas_funcs("syrk", [design]), np.sqrt(weights).astype(design.dtype)
    for rows in slices(len(design), _GRAM_ROWS):
        gram += syrk(1.0, (design[rows] * roots[rows, None]).T, lower=True)
    return gram

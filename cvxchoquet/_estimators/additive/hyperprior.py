"""The spike-and-slab prior on the terms' variances, which lets a term have no effect.

Column j has the prior variance ``v_j = t r_j^(p - 1)``, where t and p are its term's variance and
exponent, and r_j is the column's entry in `Term.decays`. Let b be the posterior mean and V the
posterior covariance. Without its own prior, the column's coefficient has the cavity precision
``s_j = 1 / V_jj - 1 / v_j`` and the score ``q_j = b_j / V_jj``. If the columns are treated as
uncorrelated, a term raises the log marginal likelihood by

    sum_j (q_j^2 v_j / (1 + v_j s_j) - log(1 + v_j s_j)) / 2,

and has ``sum_j v_j s_j / (1 + v_j s_j)`` degrees of freedom.

The terms of one order share a hyperprior: t is 0 with some probability, and otherwise t and p are
independent and log-normal. That probability, both centers and the width for t are unknown, and are
averaged over by their marginal likelihood. All integrals are sums over grids.
"""

import numpy as np

from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._input.types import Floats, Ints

# The grid of t, as the logarithms of signals. Every second point is a center of the hyperprior.
_LOG_SIGNALS = np.arange(-3, 21.5, 0.5)
# A floor that keeps logarithms and ratios finite.
_TINY = 1e-300


def log_evidence(squared_scores: Floats, precisions: Floats, variances: Floats) -> Floats:
    """Each column's gain in log marginal likelihood, from q^2, s and v."""
    signals = precisions * variances
    return np.asarray(squared_scores * variances / (1 + signals) - np.log1p(signals)) / 2


def fit_priors(
    scores: Floats, precisions: Floats, decays: Floats, sizes: Ints, order: int
) -> tuple[Floats, Floats]:
    """The variance and the exponent of each term of one order.

    The exponent is the posterior's geometric mean. The variance is the one at which the term's
    degrees of freedom equal their posterior mean.

    Parameters
    ----------
    scores, precisions, decays : shape (n_columns,)
        q, s and r, in units in which a variance is a signal.
    sizes : shape (n_terms,)
        The number of columns of each term.
    order
        Linear terms are pooled more strongly than tables, and interactions have no spike.
    """
    starts, grid = np.cumsum(sizes) - sizes, np.exp(_LOG_SIGNALS)
    exponents = np.array(TUNING.exponents)
    variances = (decays[:, None] ** (exponents - 1))[..., None] * grid
    precisions = np.maximum(precisions, 1e-12)[:, None, None]
    evidence = log_evidence(scores[:, None, None] ** 2, precisions, variances)
    posterior = _slab_posterior(np.add.reduceat(evidence, starts), order)

    def dof_at(variances: Floats) -> Floats:
        signals = variances * precisions
        return np.add.reduceat(signals / (1 + signals), starts)

    dof = np.sum(posterior * dof_at(variances), axis=(1, 2))
    by_exponent = posterior.sum(axis=2) + _TINY
    fitted = np.exp(by_exponent @ np.log(exponents) / by_exponent.sum(axis=1))
    curves = dof_at((decays ** (np.repeat(fitted, sizes) - 1))[:, None, None] * grid)[:, 0]
    matched = [
        np.interp(own, np.append(0, curve), np.append(0, grid))
        for own, curve in zip(dof, curves, strict=True)
    ]
    return np.maximum(matched, _TINY), fitted


def _slab_posterior(evidence: Floats, order: int) -> Floats:
    """The posterior probabilities of (p, t), given the log `evidence` of each.

    Both have the shape (n_terms, n_exponents, n_signals). The rest of a term's probability is that
    of t = 0.
    """
    largest = evidence.max(axis=(1, 2), keepdims=True).clip(0)
    likelihoods, at_zero = np.exp(evidence - largest), np.exp(-largest)
    logs = np.log(TUNING.exponents)
    spikes = np.array(TUNING.spike_probabilities if order < 2 else [0.0])
    widths = TUNING.slab_widths if order else TUNING.slab_widths[:1]
    of_variance = np.vstack([_normal(_LOG_SIGNALS, _LOG_SIGNALS[::2], w) for w in widths])
    of_exponent = _normal(logs, logs, TUNING.exponent_width)
    # The axes are the term, the prior of p, the prior of t and the probability of 0.
    marginals = (of_exponent @ likelihoods @ of_variance.T)[..., None] * (1 - spikes)
    marginals += at_zero[..., None] * spikes + _TINY
    log_weights = np.log(marginals).sum(axis=0)
    log_weights -= ((logs - np.log(TUNING.exponent)) / TUNING.exponent_spread)[
        :, None, None
    ] ** 2 / 2
    log_weights -= TUNING.linear_spike_penalty * (order == 0) * (spikes > 0)
    weights = np.exp(log_weights - log_weights.max())
    mixing = (weights / weights.sum() / marginals) @ (1 - spikes)
    return np.asarray(likelihoods * (of_exponent.T @ mixing @ of_variance))


def _normal(grid: Floats, centers: Floats, width: float) -> Floats:
    """For each center, a row of normal probabilities on the grid."""
    densities = np.exp(-(((grid - centers[:, None]) / width) ** 2) / 2)
    return np.asarray(densities / densities.sum(axis=1, keepdims=True))

"""From training rows to the terms of the one problem that is declared, and its ridge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cvxchoquet._estimators.additive.features import Feature
from cvxchoquet._estimators.additive.likelihoods import Likelihood
from cvxchoquet._estimators.additive.stages import Scope, Stages
from cvxchoquet._estimators.additive.terms import Term, columns_of
from cvxchoquet._estimators.observations import Observations
from cvxchoquet._input.types import Floats, Ints

# The prior is chosen on so many rows. Variances, unlike penalties, hold for any number of them.
_SAMPLE_ROWS = 20_000
# The sample has hundreds of clusters of this size.
_SMALL_CLUSTER = 100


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
    y: Floats | Ints,
    observations: Observations,
    likelihood_of: Callable[..., Likelihood],
    scope: Scope,
    verbose: bool,
) -> Prior:
    """Integers in y are grades."""
    sample = observations.take(_sample(y[observations.rows], observations.clusters))
    likelihood = likelihood_of(y[sample.rows], sample)
    growth = float(observations.weights.sum() / sample.weights.sum())
    stages = Stages(features, np.asfortranarray(rows[sample.rows]), likelihood, scope)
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

    A rare grade keeps more than its share, which moves the cutpoints but hardly the effects.
    """
    if y.size <= _SAMPLE_ROWS:
        return np.arange(y.size)
    keys, shared = np.random.default_rng(0).random((2, y.size))
    if clusters is not None:
        keys = np.where(np.bincount(clusters)[clusters] <= _SMALL_CLUSTER, shared[clusters], keys)
    order = np.argsort(keys, kind="stable")
    if y.dtype.kind == "f":
        return np.sort(order[:_SAMPLE_ROWS])
    counts = np.bincount(y.astype(np.intp))
    quotas = np.maximum(_SAMPLE_ROWS * counts // y.size, _SAMPLE_ROWS // (4 * counts.size))
    return np.sort(np.concatenate([order[y[order] == g][:quota] for g, quota in enumerate(quotas)]))

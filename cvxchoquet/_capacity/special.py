"""Coefficients of capacities that follow from a few numbers."""

import numpy as np
from scipy.optimize import brentq

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats


def owa_values(weights: Floats) -> Floats:
    by_size = np.concatenate([[0], np.cumsum(weights)])
    return np.asarray(by_size[np.bitwise_count(np.arange(1, 2**weights.size))])


def sugeno_lambda_values(densities: Floats) -> Floats:
    lam, result = sugeno_parameter(densities), np.zeros(1)
    for density in densities:
        result = np.concatenate([result, result + density + lam * density * result])
    return result[1:]


def sugeno_parameter(densities: Floats) -> float:
    """The lambda that gives the total 1."""
    if (outside := densities[(densities < 0) | (densities > 1)]).size:
        raise ValueError(f"densities must lie in [0, 1], got {listing(outside.tolist(), 5)}.")

    def excess(lam: float) -> float:
        # The total built up one criterion at a time has no false root at lambda = 0.
        total = 0.0
        for density in densities.tolist():
            total += density + lam * density * total
        return total - 1

    if abs(excess(0)) < 1e-15:
        return 0.0
    if np.count_nonzero(densities) < 2:
        raise ValueError("densities must sum to 1, or at least two of them must be positive.")
    if excess(-1) >= 0:  # a density of 1
        return -1.0
    upper = 1.0
    while excess(upper) < 0:
        upper *= 2
    return float(brentq(excess, -1, upper, xtol=1e-16, maxiter=500))


def random_coefficients(basis: Basis, rng: np.random.Generator) -> Floats:
    """Signed masses, with the singletons raised until every gain is positive."""
    sizes = basis.subsets.sizes
    masses = rng.normal(size=basis.size) * basis.d / np.bincount(sizes)[sizes]
    coefficients = basis.from_masses(masses)
    lift = rng.exponential(0.25, basis.d) - basis.lowest_gains(coefficients)
    coefficients = coefficients + basis.additive(lift)
    return np.asarray(coefficients / (basis.total_row @ coefficients))

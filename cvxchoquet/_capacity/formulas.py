"""Parametric families of capacities: ordered weighted averages and Sugeno lambda-measures.

The functions list all values of such a capacity, or draw a random capacity. The `Formula` classes
compute values and indices from the d parameters alone, for when 2^d values are too many to store.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, sqrt
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import entr, roots_legendre
from scipy.stats import binom

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats, Ints


def owa_values(weights: Floats) -> Floats:
    """The values of the non-empty subsets in binary order: ``mu(S) = sum(weights[:|S|])``."""
    by_size = np.concatenate([[0], np.cumsum(weights)])
    return np.asarray(by_size[np.bitwise_count(np.arange(1, 2**weights.size))])


def sugeno_lambda_values(densities: Floats) -> Floats:
    """The values of the non-empty subsets in binary order, for the densities g.

    They follow from the recursion ``mu(S + i) = mu(S) + g_i + lambda g_i mu(S)``.
    """
    lam, result = sugeno_parameter(densities), np.zeros(1)
    for density in densities:
        result = np.concatenate([result, result + density + lam * density * result])
    return result[1:]


def sugeno_parameter(densities: Floats) -> float:
    """The lambda >= -1 for which ``mu(N) = 1``, found by Brent's method."""
    if (outside := densities[(densities < 0) | (densities > 1)]).size:
        raise ValueError(f"densities must lie in [0, 1], got {listing(outside.tolist(), 5)}.")

    def excess(lam: float) -> float:
        # mu(N) - 1 by the recursion. The usual form, prod(1 + lambda g) - (1 + lambda), has a
        # spurious root at lambda = 0.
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
    """The coefficients of a random monotone, normalized capacity.

    The masses are drawn from normal distributions. Each singleton's mass is then shifted so that
    its criterion's smallest gain equals an exponential draw, which is positive.
    """
    sizes = basis.subsets.sizes
    masses = rng.normal(size=basis.size) * basis.d / np.bincount(sizes)[sizes]
    coefficients = basis.from_masses(masses)
    shift = rng.exponential(0.25, basis.d) - basis.lowest_gains(coefficients)
    coefficients = coefficients + basis.additive(shift)
    return np.asarray(coefficients / (basis.total_row @ coefficients))


@dataclass(frozen=True, eq=False)
class Formula(ABC):
    """A capacity of the form ``mu(S) = value_of(sum_{i in S} amounts[i])``.

    `numbers` holds its d parameters. An argument `members` has shape (n_subsets, size), with the
    positions of one subset in each row.

    The indices are derived from ``D_S(t)``, the expected difference with respect to S when each
    other criterion is in the context independently with probability t. That is the mixed partial
    derivative of the capacity's multilinear extension at (t, ..., t).
    """

    numbers: Floats

    name: ClassVar[str]  # identifies the class in files and pickles

    @property
    def d(self) -> int:
        return self.numbers.size

    @property
    @abstractmethod
    def amounts(self) -> Floats:
        """What each criterion contributes to the argument of `value_of`."""

    @abstractmethod
    def value_of(self, sums: Floats) -> Floats:
        """The values of the subsets whose `amounts` have these sums."""

    @abstractmethod
    def differences(self, members: Ints, t: float) -> Floats:
        """``D_S(t)`` for each subset: its Möbius mass at t = 0, and its Banzhaf index at 1/2."""

    @abstractmethod
    def interactions(self, members: Ints) -> Floats:
        """The Shapley interaction index of each subset: the integral of ``D_S(t)`` over [0, 1]."""

    @abstractmethod
    def gain_moments(self) -> Floats:
        """For each criterion i, the integral of ``t D_i(t)`` over [0, 1]."""

    @abstractmethod
    def pair_interactions(self) -> Floats:
        """The `interactions` of all pairs, of shape (d, d). The diagonal is arbitrary."""

    @abstractmethod
    def pair_differences(self, t: float) -> Floats:
        """The `differences` of all pairs, of shape (d, d). The diagonal is arbitrary."""

    @abstractmethod
    def second_differences(self) -> Floats:
        """Numbers with the signs that the pairs' differences take, relative to the values."""

    @abstractmethod
    def ridge(self) -> float:
        """The sum of the d squared gains along a sort order, averaged over the d! orders."""

    @abstractmethod
    def gain_entropy(self) -> float:
        """The Shannon entropy of the d gains along a sort order, averaged over the d! orders."""

    @abstractmethod
    def is_monotone(self, tol: float) -> bool: ...

    @abstractmethod
    def normalized(self) -> Self: ...

    @abstractmethod
    def conjugate(self) -> "Formula": ...


class OrderedWeights(Formula):
    """An ordered weighted average. `numbers` holds the weights, the largest input's first.

    ``D_S(t)`` is the mean of the weights' finite differences of order ``|S| - 1``, under the
    binomial distribution with ``d - |S|`` trials of probability t.
    """

    name = "owa_weights"

    @property
    def amounts(self) -> Floats:
        return np.ones(self.d)

    def value_of(self, sums: Floats) -> Floats:
        return np.asarray(self._by_size[np.asarray(sums, dtype=np.int64)])

    def differences(self, members: Ints, t: float) -> Floats:
        steps = np.diff(self.numbers, members.shape[1] - 1)
        probabilities = binom.pmf(np.arange(steps.size), steps.size - 1, t)
        return np.full(len(members), probabilities @ steps)

    def interactions(self, members: Ints) -> Floats:
        return np.full(len(members), np.diff(self.numbers, members.shape[1] - 1).mean())

    def gain_moments(self) -> Floats:
        return np.full(self.d, np.mean(self.numbers * np.arange(1, self.d + 1)) / (self.d + 1))

    def pair_interactions(self) -> Floats:
        return np.full((self.d, self.d), (self.numbers[-1] - self.numbers[0]) / (self.d - 1))

    def pair_differences(self, t: float) -> Floats:
        return np.full((self.d, self.d), self.differences(np.array([[0, 1]]), t).item())

    def second_differences(self) -> Floats:
        return np.asarray(np.diff(self.numbers) / (np.abs(self.numbers).max() or 1.0))

    def ridge(self) -> float:
        return float(self.numbers @ self.numbers)

    def gain_entropy(self) -> float:
        return float(entr(np.maximum(self.numbers, 0)).sum())

    def is_monotone(self, tol: float) -> bool:
        return bool(self.numbers.min() >= -tol * np.abs(self._by_size).max())

    def normalized(self) -> Self:
        total = self._by_size[-1]
        if total <= 1e-14 * np.abs(self._by_size).max():
            raise ValueError(f"Cannot normalize a capacity whose total is {total:.3g}.")
        return replace(self, numbers=self.numbers / total)

    def conjugate(self) -> Self:
        return replace(self, numbers=self.numbers[::-1].copy())

    @cached_property
    def _by_size(self) -> Floats:
        """The value of a subset of each size 0..d."""
        return np.concatenate([[0], np.cumsum(self.numbers)])


@dataclass(frozen=True, eq=False)
class LambdaMeasure(Formula):
    """A normalized Sugeno lambda-measure: ``1 + lambda mu(S) = prod_{i in S} (1 + lambda g_i)``.

    `numbers` holds the densities g, and `parameter` is lambda. The expected differences are::

        D_S(t) = lambda^(|S| - 1) prod_{i in S} g_i prod_{j not in S} (1 + t lambda g_j)

    Products are computed as sums of logarithms, and integrals over t by Gauss-Legendre quadrature.
    """

    parameter: float = field(init=False)

    name = "sugeno_densities"

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameter", sugeno_parameter(self.numbers))

    @cached_property
    def amounts(self) -> Floats:
        return self._log_factors(1) if self.parameter else self.numbers

    def value_of(self, sums: Floats) -> Floats:
        return np.asarray(np.expm1(sums) / self.parameter + 0.0) if self.parameter else sums

    def differences(self, members: Ints, t: float) -> Floats:
        logs, densities = self._log_factors(t), self.numbers[members]
        masses = densities[:, 0] * (self.parameter * densities[:, 1:]).prod(axis=1)
        return np.asarray(masses * np.exp(logs.sum() - logs[members].sum(axis=1)))

    def interactions(self, members: Ints) -> Floats:
        return np.asarray(sum(weight * self.differences(members, t) for t, weight in self._rule))

    def gain_moments(self) -> Floats:
        singles = np.arange(self.d)[:, None]
        terms = (weight * t * self.differences(singles, t) for t, weight in self._rule)
        return np.asarray(sum(terms))

    def pair_interactions(self) -> Floats:
        return self._pair_sums(self._rule)

    def pair_differences(self, t: float) -> Floats:
        return self._pair_sums([(t, 1.0)])

    def second_differences(self) -> Floats:
        return np.array([self.parameter])

    def ridge(self) -> float:
        """``sum_i g_i^2 int_0^1 prod_{j != i} (1 - t + t (1 + lambda g_j)^2) dt``.

        The gain of i is ``g_i`` times the factors ``1 + lambda g_j`` of the criteria that precede
        it. If i is at the quantile t of a random order, each j precedes it with probability t.
        """
        total, log_factors = 0.0, self._log_factors(1)
        for t, weight in self._rule:
            logs = np.logaddexp(np.log1p(-t), np.log(t) + 2 * log_factors)
            total += weight * float(np.sum((self.numbers * np.exp((logs.sum() - logs) / 2)) ** 2))
        return total

    def gain_entropy(self) -> float:
        """The expectation of ``-sum_i gain_i log(gain_i)``, by the same integral as in `ridge`.

        ``log(gain_i)`` is ``log(g_i)`` plus the log factors of the criteria that precede i.
        """
        total, log_factors = 0.0, self._log_factors(1)
        for t, weight in self._rule:
            logs = self._log_factors(t)
            before = t * np.exp(log_factors - logs) * log_factors
            terms = entr(self.numbers) - self.numbers * (before.sum() - before)
            total += weight * float(terms @ np.exp(logs.sum() - logs))
        return total

    def is_monotone(self, tol: float) -> bool:
        return True

    def normalized(self) -> Self:
        return self

    def conjugate(self) -> Formula:
        return ConjugateLambdaMeasure(self.numbers)

    def _pair_sums(self, rule: list[tuple[float, float]]) -> Floats:
        """For all pairs S, the sum of ``weight * D_S(t)`` over these nodes t and weights."""
        logs = np.array([self._log_factors(t) for t, _ in rule])
        roots = self.numbers * np.exp(logs.sum(axis=1, keepdims=True) / 2 - logs)
        roots *= np.sqrt([[abs(self.parameter) * weight] for _, weight in rule])
        return np.asarray(np.sign(self.parameter) * (roots.T @ roots))

    def _log_factors(self, t: float) -> Floats:
        """``log(1 + t lambda g_i)`` for each criterion.

        A factor of 0 is raised to about 1e-16, so that its logarithm can be subtracted from a sum.
        """
        return np.log1p(np.maximum(t * self.parameter * self.numbers, np.nextafter(-1, 0)))

    @cached_property
    def _rule(self) -> list[tuple[float, float]]:
        """The Gauss-Legendre quadrature rule on [0, 1], as pairs of a node and a weight.

        The integrands are products of d linear factors that are positive on [0, 1]. The n-th
        Chebyshev coefficient of such a product decays like ``exp(-n^2 / d)``, so ``4 sqrt(d)``
        nodes reach machine precision.
        """
        nodes, weights = roots_legendre(ceil(4 * sqrt(self.d)))
        return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))


class ConjugateLambdaMeasure(LambdaMeasure):
    """The conjugate ``1 - mu(N - S)`` of the lambda-measure mu with the densities `numbers`.

    The conjugate is itself a lambda-measure, with the parameter ``-lambda / (1 + lambda)``. It is
    not stored as one, because with many criteria lambda often rounds to -1.
    """

    name = "conjugate_of_sugeno_densities"

    def value_of(self, sums: Floats) -> Floats:
        if not self.parameter:
            return sums
        # (product of all factors - product of the factors outside S) / lambda. The larger product
        # is factored out, so that expm1 computes the difference accurately.
        larger = self.amounts.sum() - np.minimum(sums, 0)
        return np.asarray(-np.exp(larger) * np.expm1(-np.abs(sums)) / abs(self.parameter))

    def differences(self, members: Ints, t: float) -> Floats:
        return np.asarray((-1) ** (members.shape[1] + 1) * super().differences(members, 1 - t))

    def pair_interactions(self) -> Floats:
        return -super().pair_interactions()

    def pair_differences(self, t: float) -> Floats:
        return -super().pair_differences(1 - t)

    def second_differences(self) -> Floats:
        return -super().second_differences()

    def conjugate(self) -> Formula:
        return LambdaMeasure(self.numbers)


FORMULAS: dict[str, type[Formula]] = {
    kind.name: kind for kind in (OrderedWeights, LambdaMeasure, ConjugateLambdaMeasure)
}

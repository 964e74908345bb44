"""Capacities that follow from a few numbers."""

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
    shift = rng.exponential(0.25, basis.d) - basis.lowest_gains(coefficients)
    coefficients = coefficients + basis.additive(shift)
    return np.asarray(coefficients / (basis.total_row @ coefficients))


@dataclass(frozen=True, eq=False)
class Formula(ABC):
    """``mu(S) = value_of(sum of the amounts of S)``, from one of the `numbers` a criterion.

    `members` has a row of positions for each subset that is asked about.
    """

    numbers: Floats

    name: ClassVar[str]  # in files and pickles

    @property
    def d(self) -> int:
        return self.numbers.size

    @property
    @abstractmethod
    def amounts(self) -> Floats: ...

    @abstractmethod
    def value_of(self, sums: Floats) -> Floats: ...

    @abstractmethod
    def differences(self, members: Ints, t: float) -> Floats:
        """Their mean, if each other criterion is present with this chance. At 0, the masses."""

    @abstractmethod
    def interactions(self, members: Ints) -> Floats:
        """The mean of `differences` over the chance."""

    @abstractmethod
    def gain_moments(self) -> Floats:
        """For each criterion, the mean over the chance of its difference times that chance."""

    @abstractmethod
    def pair_interactions(self) -> Floats:
        """Those of all pairs, as a matrix with any diagonal."""

    @abstractmethod
    def ridge(self) -> float: ...

    @abstractmethod
    def gain_entropy(self) -> float:
        """The mean over the sort orders of the entropy of the gains."""

    @abstractmethod
    def is_monotone(self, tol: float) -> bool: ...

    @abstractmethod
    def normalized(self) -> Self: ...

    @abstractmethod
    def conjugate(self) -> "Formula": ...


class OrderedWeights(Formula):
    """The `numbers` weigh the inputs from the largest to the smallest."""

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
        return np.concatenate([[0], np.cumsum(self.numbers)])


@dataclass(frozen=True, eq=False)
class LambdaMeasure(Formula):
    """``1 + lambda mu(S)`` is the product of ``1 + lambda g`` over the densities g in `numbers`."""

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
        logs = np.array([self._log_factors(t) for t, _ in self._rule])
        roots = self.numbers * np.exp(logs.sum(axis=1, keepdims=True) / 2 - logs)
        roots *= np.sqrt([[abs(self.parameter) * weight] for _, weight in self._rule])
        return np.asarray(np.sign(self.parameter) * (roots.T @ roots))

    def ridge(self) -> float:
        """A squared gain is g^2 times the squared factors of the criteria that came before."""
        total, log_factors = 0.0, self._log_factors(1)
        for t, weight in self._rule:
            logs = np.logaddexp(np.log1p(-t), np.log(t) + 2 * log_factors)
            total += weight * float(np.sum((self.numbers * np.exp((logs.sum() - logs) / 2)) ** 2))
        return total

    def gain_entropy(self) -> float:
        """The logarithm of a gain is that of g, plus those of the factors that came before."""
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

    def _log_factors(self, t: float) -> Floats:
        """Of the factors. One that is 0 counts as a rounding error, so that it can be left out."""
        return np.log1p(np.maximum(t * self.parameter * self.numbers, np.nextafter(-1, 0)))

    @cached_property
    def _rule(self) -> list[tuple[float, float]]:
        """Gauss's nodes and weights on [0, 1].

        A product of d factors that are positive there has Chebyshev coefficients below
        exp(-n^2 / d), so 4 sqrt(d) nodes integrate it to the last digit.
        """
        nodes, weights = roots_legendre(ceil(4 * sqrt(self.d)))
        return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))


class ConjugateLambdaMeasure(LambdaMeasure):
    """It has the densities of the measure whose conjugate it is.

    It is a lambda-measure itself. But among many criteria lambda is often -1 to the last digit,
    and then the conjugate's is infinite.
    """

    name = "conjugate_of_sugeno_densities"

    def value_of(self, sums: Floats) -> Floats:
        if not self.parameter:
            return sums
        # The product of all factors less that of the others, with the larger one factored out.
        larger = self.amounts.sum() - np.minimum(sums, 0)
        return np.asarray(-np.exp(larger) * np.expm1(-np.abs(sums)) / abs(self.parameter))

    def differences(self, members: Ints, t: float) -> Floats:
        return np.asarray((-1) ** (members.shape[1] + 1) * super().differences(members, 1 - t))

    def pair_interactions(self) -> Floats:
        return -super().pair_interactions()

    def conjugate(self) -> Formula:
        return LambdaMeasure(self.numbers)


FORMULAS: dict[str, type[Formula]] = {
    kind.name: kind for kind in (OrderedWeights, LambdaMeasure, ConjugateLambdaMeasure)
}

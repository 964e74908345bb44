"""Effects of columns that have too many levels for a dense Hessian, such as postcodes.

The levels' effects v are independent and normal a priori. A row has one level, so their block of
the Hessian is diagonal, and Newton's method for v takes time linear in the rows and the levels.
They are fitted to all rows, in turn with the other terms (backfitting).

The convex problem then gets the subspace in which each group of levels has a multiple of its v.
That has few columns, and holds the optimum given the other terms. A frequent level is a group of
its own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize_scalar

from cvxchoquet._capacity.k_ary import Axis
from cvxchoquet._estimators.additive.design import TableDesign
from cvxchoquet._estimators.additive.features import descending
from cvxchoquet._estimators.additive.stages import Prior
from cvxchoquet._estimators.additive.terms import Key, Term
from cvxchoquet._estimators.observations import Observations
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import Derivatives, ScalarFamily
from cvxchoquet._solving.line_search import backtrack

# The rounds in which each column gets one update of its variance, and one Newton step.
_ROUNDS = 8
# The range of a level's prior variance, in the likelihood's units.
_VARIANCE_RANGE = (1e-8, 25.0)
# The most step sizes that a line search tries.
_MAX_TRIALS = 20
# The most groups of one column's levels.
_GROUPS = 100


def priors_with_levels(
    choose: Callable[[list[Floats | None]], list[Prior]],
    sizes: Mapping[int, int],
    rows: Floats,
    families: Sequence[ScalarFamily],
    observations: Observations,
) -> list[Prior]:
    """Each output's prior, with a term for the columns whose numbers of levels are in `sizes`.

    `choose` gives the priors of the other terms: rough ones for None, and otherwise the final ones
    given a known part of each row's linear predictor. That part is the effect of the row's levels
    as estimated without the row, so that the noise is not understated.
    """
    distinct = rows[observations.rows]

    def effects(known: list[Any]) -> list[LevelEffects]:
        pairs = zip(choose(known), families, strict=True)
        return [LevelEffects(prior, sizes, distinct, own, observations) for prior, own in pairs]

    known = np.zeros((len(families), len(rows)))
    known[:, observations.rows] = [own.leave_one_out() for own in effects([None] * len(families))]
    return [own.extended_prior() for own in effects([*known])]


class LevelEffects:
    """The levels' variances and effects, with the other terms fixed at the prior's estimates."""

    def __init__(
        self,
        prior: Prior,
        sizes: Mapping[int, int],
        rows: Floats,
        family: ScalarFamily,
        observations: Observations,
    ) -> None:
        self._prior, self._weight_scale = prior, observations.weight_scale
        weights = self._weight_scale * observations.weights
        self._likelihood = likelihood = family.likelihood(observations.rows, weights)
        self._codes = {position: rows[:, position].astype(np.intp) for position in sizes}
        self._values = {position: np.zeros(size) for position, size in sizes.items()}
        self._effects = TableDesign(prior, rows).apply(prior.coefficients) / likelihood.unit
        self._offsets, self._noise = likelihood.start, 1.0
        # For each column: the ridge on its levels, and their curvatures including that ridge.
        self._ridges: dict[int, float] = {}
        self._curvatures: dict[int, Floats] = {}
        dof = dict.fromkeys(sizes, 0.0)
        for _ in range(_ROUNDS):
            for position in sizes:
                derivatives = self._derivatives()
                weight_effect = observations.weight_design_effect(derivatives.first)
                dispersion = likelihood.dispersion(
                    derivatives, 1 + sum(dof.values()), weight_effect
                )
                self._noise = dispersion * weights.sum() / np.sum(weights * derivatives.second)
                self._update(position, derivatives, dispersion)
                dof[position] = float(
                    np.sum(1 - self._ridges[position] / self._curvatures[position])
                )

    def leave_one_out(self) -> Floats:
        """Each row's effect of its levels, after one Newton step that leaves the row out."""
        derivatives, weights, total = (
            self._derivatives(),
            self._likelihood.weights,
            0 * self._effects,
        )
        for position, codes in self._codes.items():
            others = self._curvatures[position][codes] - weights * derivatives.second
            change = weights * derivatives.first / np.maximum(others, self._ridges[position])
            total += self._values[position][codes] + change
        return self._likelihood.unit * total

    def extended_prior(self) -> Prior:
        """The prior with the levels' terms, scaled so that its ridge gives them their own."""
        prior, likelihood = self._prior, self._likelihood
        terms, means, coefficients = [*prior.terms], [prior.means], [prior.coefficients]
        intercept, cutpoints = likelihood.intercept_and_cutpoints(self._offsets)
        for position, values in self._values.items():
            shares = np.bincount(self._codes[position], likelihood.weights, values.size)
            groups, shares = _groups_of(shares / shares.sum()), shares / shares.sum()
            norms = np.sqrt(np.bincount(groups, values**2))
            ridge = likelihood.loss_unit * self._ridges[position] / (2 * self._weight_scale)
            deviation = np.sqrt(prior.ridge / ridge)
            basis = np.zeros((values.size, norms.size))
            directions = values / np.where(norms, norms, 1)[groups]
            basis[np.arange(values.size), groups] = likelihood.unit * deviation * directions
            axis = Axis(position, np.zeros(0), values.size)
            terms.append(Term(Key(0, (position,)), (axis,), basis, np.ones(norms.size)))
            means.append(shares @ basis)
            coefficients.append(norms / deviation)
            intercept += likelihood.unit * float(shares @ values)
        return replace(
            prior,
            terms=terms,
            means=np.concatenate(means),
            coefficients=np.concatenate(coefficients),
            intercept=intercept,
            cutpoints=cutpoints,
        )

    def _derivatives(self) -> Derivatives:
        return self._likelihood.derivatives(self._effects, self._offsets, self._noise**0.5)

    def _update(self, position: int, derivatives: Derivatives, dispersion: float) -> None:
        """Estimate a column's variance, and take a Newton step in its effects and the offsets.

        The Hessian is ``[[D, C], [C', H]]`` with a diagonal D, so the offsets' step is found from
        the Schur complement ``H - C' inv(D) C``.
        """
        codes, values, weights = (
            self._codes[position],
            self._values[position],
            self._likelihood.weights,
        )
        levels = sp.csc_array(
            (np.ones(codes.size), codes, np.arange(codes.size + 1)), (values.size, codes.size)
        )
        gradient, information = (
            levels @ (weights * derivatives.first),
            levels @ (weights * derivatives.second),
        )
        cross = levels @ derivatives.cross
        centered = gradient - cross @ np.linalg.solve(derivatives.hessian, derivatives.gradient)
        variance = _best_variance(
            (information * values - centered) / dispersion, information / dispersion
        )
        ridge = self._ridges[position] = dispersion / variance
        diagonal = self._curvatures[position] = information + ridge
        gradient += ridge * values
        complement = derivatives.hessian - cross.T @ sp.diags_array(1 / diagonal) @ cross
        shift = np.linalg.solve(complement, (gradient / diagonal) @ cross - derivatives.gradient)
        step = -(gradient + cross @ shift) / diagonal

        def objective(t: float) -> float:
            losses = self._likelihood.losses(
                self._effects + t * step[codes], self._offsets + t * shift
            )
            return float(weights @ losses + ridge * np.sum((values + t * step) ** 2) / 2)

        before = objective(0.0)
        size = backtrack(lambda t: objective(t) <= before, _MAX_TRIALS)
        self._values[position], self._offsets = values + size * step, self._offsets + size * shift
        self._effects = self._effects + size * step[codes]


def _best_variance(scores: Floats, information: Floats) -> float:
    """The t that maximizes the log marginal likelihood ``sum(q^2 t / (1 + t s) - log(1 + t s))``.

    q and s are each level's score and information, at an effect of 0.
    """

    def negated(log_variance: float) -> float:
        variance = np.exp(log_variance)
        signals = variance * information
        return float(np.sum(np.log1p(signals) - variance * scores**2 / (1 + signals)))

    return float(np.exp(minimize_scalar(negated, bounds=np.log(_VARIANCE_RANGE)).x))


def _groups_of(shares: Floats) -> Ints:
    """A group for each level: they are sorted by their shares, and cut into equal total shares."""
    order = descending(shares)
    before = np.empty(shares.size)
    before[order] = np.cumsum(shares[order]) - shares[order]
    return np.unique((_GROUPS * before - 1e-9).astype(np.int64), return_inverse=True)[1]

"""Approximate posterior draws of the additive model, which obey its constraints.

The method is the weighted Bayesian bootstrap (Newton, Polson and Xu, 2021), with a random prior
mean, and with the loss replaced by its quadratic expansion at the fit. For row weights w and a
standard normal m, a draw minimizes

    g(w)'d + d'J d / 2 + ridge * |b + d - m|^2

over the change d of the coefficients b and the offsets, together with the problem's other terms and
constraints. J is the loss's Hessian, and g(w) its gradient under those weights. The weights give
the sampling variance, also of groups and of unequal noise. The prior mean adds the bias of
smoothing. A term with few degrees of freedom has an uncertain prior variance, so the variance of
its m is raised to ``1 + 4 / dof``.
"""

import copy
from collections.abc import Mapping

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.attribution import slices
from cvxchoquet._cvxpy.values import Layout
from cvxchoquet._estimators.additive.design import TableDesign
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import Derivatives, Family
from cvxchoquet._solving.blas import inner_products
from cvxchoquet._solving.prepare.loss_term import hessian_sample
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.quadratic import QuadraticModel
from cvxchoquet._solving.solvers import Solver

# The Hessian is summed over about this many rows at most.
_HESSIAN_ROWS = 50_000
# The rows of the design matrix that are formed at a time.
_CHUNK_ROWS = 4_096
# The rounds in which the width for a loss's finite differences is estimated.
_WIDTH_ROUNDS = 3
# The 4 of the formula above. It was chosen for the coverage of planted curves in small samples.
_UNSEEN_DOF = 4.0
# A term with fewer degrees of freedom is constant, up to rounding.
_MIN_DOF = 1e-6
# The least fraction of the degrees of freedom that is taken to be left in the residuals.
_MIN_RESIDUAL_FRACTION = 0.25


class Draws:
    """Draws around the current values of the `variables`, which must be the fit's.

    The `program` has the problem's constraints, and its terms other than the loss and the ridge.
    `units` is the number of independent rows or groups.
    """

    def __init__(
        self,
        program: Program,
        solver: Solver,
        variables: Mapping[str, cp.Variable],
        design: TableDesign,
        family: Family,
        ridge: float,
        units: int,
    ) -> None:
        names = [name for name in ("tables", "intercept", "cutpoints") if name in variables]
        self._layout, self._design = Layout(variables[name] for name in names), design
        self._weights = np.ones(design.rows) if family.weights is None else family.weights
        self._likelihood = likelihood = family.likelihood(np.arange(design.rows), self._weights)
        coefficients, given = np.split(self._layout.read(), [variables["tables"].size])
        # The affine map from the likelihood's offsets to the intercept and cutpoints, inverted.
        zero, *ones = (
            np.hstack(likelihood.intercept_and_cutpoints(offsets))
            for offsets in np.eye(given.size + 1, given.size, k=-1)
        )
        self._to_offsets = np.linalg.inv((ones - zero).T)
        self._effects = design.apply(coefficients) / likelihood.unit
        self._offsets, self._width = self._to_offsets @ (given - zero), 1.0
        # A kink is smoothed over a fraction of the noise, which falls as a kernel's bandwidth does.
        fraction = min((self._layout.size / design.rows) ** 0.2, 1)
        for _ in range(_WIDTH_ROUNDS):
            derivatives = self._derivatives(self._weights)
            squares = np.average(derivatives.first**2, weights=self._weights)
            curvature = np.sum(self._weights * derivatives.second) / self._weights.sum()
            self._width = float(fraction * np.sqrt(squares) / curvature) if curvature else 1.0

        self._precisions = np.repeat([2 * ridge, 0], [coefficients.size, given.size])
        hessian = self._hessian(coefficients.size) + np.diag(self._precisions)
        reducible = likelihood.loss_unit * self._weights.sum()
        self._model = QuadraticModel(program, solver, self._layout, hessian, 2 * ridge, reducible)
        dof = 1 - self._model.solved(np.diag(self._precisions)).diagonal()
        # The residuals are smaller than the errors, by the degrees of freedom of the fit.
        self._inflation = max(1 - dof.sum() / units, _MIN_RESIDUAL_FRACTION) ** -0.5
        self._prior_scales = self._precisions.astype(np.float64)
        for own in design.columns:
            self._prior_scales[own] *= np.sqrt(1 + _UNSEEN_DOF / max(dof[own].sum(), _MIN_DOF))
        self._loss_gradient = self._gradient(self._weights)
        # The expansion of a loss with a kink is smoothed, so its optimum is moved onto the fit.
        gradient = self._loss_gradient + self._precisions * self._model.origin
        self._model.minimize(gradient)
        self._central_gradient = gradient + hessian @ (self._layout.read() - self._model.origin)

    def draw(self, counts: Ints, rng: np.random.Generator) -> float:
        """Set the variables to the draw in which the rows occur so often, and return its gap."""
        noise = self._gradient(counts * self._weights) - self._loss_gradient
        prior = self._prior_scales * rng.normal(size=self._precisions.size)
        return self._model.minimize(self._central_gradient + self._inflation * noise - prior)

    def _derivatives(self, weights: Floats) -> Derivatives:
        likelihood = copy.copy(self._likelihood)
        likelihood.weights = weights
        return likelihood.derivatives(self._effects, self._offsets, self._width)

    def _gradient(self, weights: Floats) -> Floats:
        likelihood, derivatives = self._likelihood, self._derivatives(weights)
        tables = self._design.adjoint(weights * derivatives.first) / likelihood.unit
        return likelihood.loss_unit * np.append(tables, derivatives.gradient @ self._to_offsets)

    def _hessian(self, columns: int) -> Floats:
        """J, from a sample of the rows if they are many."""
        design, likelihood, to_offsets = self._design, self._likelihood, self._to_offsets
        derivatives = self._derivatives(self._weights)
        curvatures = self._weights * derivatives.second
        rows, probabilities = hessian_sample(
            curvatures, _HESSIAN_ROWS, design.leverages(curvatures)
        )
        # The sample gets the weight of all rows, as the block of the offsets has.
        factors = curvatures.sum() / np.sum(curvatures[rows] / probabilities) / probabilities
        gram, cross = np.zeros((columns, columns)), np.zeros((columns, len(to_offsets)))
        for chunk in slices(rows.size, _CHUNK_ROWS):
            block = design.design(rows[chunk]) / likelihood.unit
            gram += inner_products(block * np.sqrt(factors[chunk] * curvatures[rows[chunk]]))
            cross += block * factors[chunk] @ derivatives.cross[rows[chunk]] @ to_offsets
        offsets = to_offsets.T @ derivatives.hessian @ to_offsets
        return np.asarray(likelihood.loss_unit * np.block([[gram, cross], [cross.T, offsets]]))

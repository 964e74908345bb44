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

from abc import ABC, abstractmethod
from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.attribution import slices
from cvxchoquet._cvxpy.trees import Summand
from cvxchoquet._cvxpy.values import Layout, number_of
from cvxchoquet._estimators.additive.design import TableDesign
from cvxchoquet._estimators.additive.stages import Prior
from cvxchoquet._estimators.additive.terms import columns_of
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import Derivatives, ScalarFamily
from cvxchoquet._solving.blas import inner_products
from cvxchoquet._solving.prepare.loss_term import hessian_sample
from cvxchoquet._solving.prepare.objective import sum_blocks
from cvxchoquet._solving.prepare.softmax import StackedSoftmax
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


class LossExpansion(ABC):
    """The loss near the current values of a layout's variables.

    Attributes
    ----------
    weights
        Of the rows.
    hessian
        J, from a sample of the rows if they are many.
    reducible
        About how much a fit can lower the loss.
    """

    weights: Floats
    hessian: Floats
    reducible: float

    @abstractmethod
    def gradient(self, weights: Floats) -> Floats: ...


class Draws:
    """Draws around the current values of the `layout`, which must be the fit's.

    The layout starts with the coefficients of each of the `priors`. The `program` has the problem's
    constraints, and its terms other than the loss and the ridge. `units` is the number of
    independent rows or groups.
    """

    def __init__(
        self,
        program: Program,
        solver: Solver,
        layout: Layout,
        loss: LossExpansion,
        priors: Sequence[Prior],
        units: int,
    ) -> None:
        self._loss, precisions = loss, np.zeros(layout.size)
        ridges = np.concatenate([np.full(prior.means.size, prior.ridge) for prior in priors])
        precisions[: ridges.size] = 2 * ridges
        hessian = loss.hessian + np.diag(precisions)
        self._model = QuadraticModel(
            program, solver, layout, hessian, precisions[0], loss.reducible
        )
        dof = 1 - self._model.solved(np.diag(precisions)).diagonal()
        # The residuals are smaller than the errors, by the degrees of freedom of the fit.
        self._inflation = max(1 - dof.sum() / len(priors) / units, _MIN_RESIDUAL_FRACTION) ** -0.5
        # The factor by which the variances of classes were raised says nothing about the truth.
        self._prior_scales = precisions / np.sqrt(TUNING.class_variance_factor if priors[1:] else 1)
        for own in columns_of([term for prior in priors for term in prior.terms]):
            self._prior_scales[own] *= np.sqrt(1 + _UNSEEN_DOF / max(dof[own].sum(), _MIN_DOF))
        self._loss_gradient = loss.gradient(loss.weights)
        # The expansion of a loss with a kink is smoothed, so its optimum is moved onto the fit.
        gradient = self._loss_gradient + precisions * self._model.origin
        self._model.minimize(gradient)
        self._central_gradient = gradient + hessian @ (layout.read() - self._model.origin)

    def draw(self, counts: Ints, rng: np.random.Generator) -> float:
        """Set the variables to the draw in which the rows occur so often, and return its gap."""
        noise = self._loss.gradient(counts * self._loss.weights) - self._loss_gradient
        prior = self._prior_scales * rng.normal(size=self._prior_scales.size)
        return self._model.minimize(self._central_gradient + self._inflation * noise - prior)


class SoftmaxExpansion(LossExpansion):
    def __init__(self, layout: Layout, term: cp.Expression) -> None:
        self._term, x = StackedSoftmax(Summand(1.0, term), layout), layout.read()
        self.weights, self.reducible = self._term.hint.weights, self._term.scale
        self._residuals = self._term.derivatives(x)[1]
        blocks = self._term.blocks(x, 1, _HESSIAN_ROWS, curvature=True)
        self.hessian, classes = sum_blocks(blocks, layout.size, None).hessian, len(self._residuals)
        self.hessian[-classes:, -classes:] += self.reducible  # this holds the intercepts' sum

    def gradient(self, weights: Floats) -> Floats:
        return self._term.rows.adjoint((weights * self._residuals).ravel())


class LikelihoodExpansion(LossExpansion):
    """The layout has the tables' coefficients, the intercept and any cutpoints."""

    def __init__(self, layout: Layout, design: TableDesign, family: ScalarFamily) -> None:
        self._design = design
        self.weights = np.ones(design.rows) if family.weights is None else family.weights
        self._likelihood = likelihood = family.likelihood(np.arange(design.rows), self.weights)
        coefficients, given = np.split(layout.read(), [layout.variables[0].size])
        given[0] -= 0.0 if family.balance is None else number_of(family.balance)
        # The affine map from the likelihood's offsets to the intercept and cutpoints, inverted.
        zero, *ones = (
            np.hstack(likelihood.intercept_and_cutpoints(offsets))
            for offsets in np.eye(given.size + 1, given.size, k=-1)
        )
        self._to_offsets = np.linalg.inv((ones - zero).T)
        self._effects = design.apply(coefficients) / likelihood.unit
        self._offsets, self._width = self._to_offsets @ (given - zero), 1.0
        # A kink is smoothed over a fraction of the noise, which falls as a kernel's bandwidth does.
        fraction = min((layout.size / design.rows) ** 0.2, 1)
        for _ in range(_WIDTH_ROUNDS):
            derivatives = self._derivatives(self.weights)
            squares = np.average(derivatives.first**2, weights=self.weights)
            curvature = np.sum(self.weights * derivatives.second) / self.weights.sum()
            self._width = float(fraction * np.sqrt(squares) / curvature) if curvature else 1.0
        self.hessian = self._hessian(coefficients.size)
        self.reducible = likelihood.loss_unit * self.weights.sum()

    def _derivatives(self, weights: Floats) -> Derivatives:
        likelihood = self._likelihood.with_weights(weights)
        return likelihood.derivatives(self._effects, self._offsets, self._width)

    def gradient(self, weights: Floats) -> Floats:
        likelihood, derivatives = self._likelihood, self._derivatives(weights)
        tables = self._design.adjoint(weights * derivatives.first) / likelihood.unit
        return likelihood.loss_unit * np.append(tables, derivatives.gradient @ self._to_offsets)

    def _hessian(self, columns: int) -> Floats:
        design, likelihood, to_offsets = self._design, self._likelihood, self._to_offsets
        derivatives = self._derivatives(self.weights)
        curvatures = self.weights * derivatives.second
        rows, probabilities = hessian_sample(curvatures, _HESSIAN_ROWS, design.leverages)
        # The sample gets the weight of all rows, as the block of the offsets has.
        factors = curvatures.sum() / np.sum(curvatures[rows] / probabilities) / probabilities
        gram, cross = np.zeros((columns, columns)), np.zeros((columns, len(to_offsets)))
        for chunk in slices(rows.size, _CHUNK_ROWS):
            block = design.design(rows[chunk]) / likelihood.unit
            gram += inner_products(block * np.sqrt(factors[chunk] * curvatures[rows[chunk]]))
            cross += block * factors[chunk] @ derivatives.cross[rows[chunk]] @ to_offsets
        offsets = to_offsets.T @ derivatives.hessian @ to_offsets
        return np.asarray(likelihood.loss_unit * np.block([[gram, cross], [cross.T, offsets]]))

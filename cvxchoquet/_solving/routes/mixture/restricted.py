"""The restricted master problem: the quadratic model on a working set of atoms.

It is a CVXPY problem that includes the user's other terms and constraints. They are written in the
image of the capacity (see `Structure`), which an equality links to the weights of the atoms.
"""

from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxchoquet._cvxpy.values import Duals, Layout, value_of
from cvxchoquet._errors import InfeasibleError
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._solving.conic.steps import Step
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.routes.mixture.model import Iterate, Model, Objective, iterate_of
from cvxchoquet._solving.routes.mixture.structure import Structure, UnsuitedError
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import Goal, ensure_optimal

# A weight below this fraction of the largest is 0.
_ZERO_WEIGHT_RTOL = 1e-9
# Phase one ends at a residual of this fraction of the image. It adds only atoms whose reduced cost
# is below the negative of this.
_PHASE_ONE_TOLERANCE = 1e-7
# The most rounds of adding atoms in phase one.
_MAX_PHASE_ONE_ROUNDS = 30


class Restricted(NamedTuple):
    """A solution of the restricted problem.

    Attributes
    ----------
    image_duals
        The multipliers of the linking equality: a subgradient of the other terms and constraints in
        the free unknowns and the image.
    duals
        The duals of the program's constraints, in the units of the original objective.
    """

    point: Iterate
    image_duals: Floats
    duals: Duals
    gap: float


def solve_whitened(model: Model, center: Iterate, guess: Floats, solver: Solver) -> Restricted:
    """Solve the restricted problem in the few dimensions that the other terms and bounds involve.

    With ``gram = LL'`` and the unconstrained minimizer x0, the model is ``|L'(x - x0)|^2 / 2`` plus
    a constant. If the other terms and constraints depend only on C x, and ``inv(L) C' = QR``, the
    optimum has the form ``x = x0 + inv(L') Q u``. So the solver minimizes over u, with the
    quadratic ``|u|^2 / 2`` and ``C x = C x0 + R'u``.

    The bound ``weight >= 0`` is added to C only for weights that are 0 in `guess` or turn out
    negative.
    """
    objective = model.objective
    gram, linear = model.proximal(center.on(model.atoms))
    factor = scipy.linalg.cholesky(gram, lower=True, overwrite_a=True, check_finite=False)
    best = -scipy.linalg.cho_solve((factor, True), linear, check_finite=False)
    image, each = objective.image(model.atoms), sp.eye_array(best.size, format="csr")
    bounded = objective.free + np.flatnonzero(guess[objective.free :] <= 0)
    while True:
        rows = sp.vstack([image, each[bounded]], "csr")
        normals = scipy.linalg.solve_triangular(factor, rows.T.toarray(), lower=True)
        basis, triangle = scipy.linalg.qr(normals, mode="economic")
        u, count = cp.Variable(len(triangle)), image.shape[0]
        linked_values = cp.Constant(sp.csr_array(triangle.T)) @ u + rows @ best
        bounds = [linked_values[count:] >= 0] if bounded.size else []
        found = _solve_linked(
            model, linked_values[:count], bounds, Goal(cp.sum_squares(u) / 2), None, solver
        )
        x = best + scipy.linalg.solve_triangular(factor, basis @ value_of(u), lower=True, trans=1)
        weights = x[objective.free :]
        negative = np.flatnonzero(weights < -_ZERO_WEIGHT_RTOL * np.abs(weights).max())
        if np.isin(objective.free + negative, bounded).all():
            return Restricted(_without_rounding(model, x), *found)
        bounded = np.union1d(bounded, objective.free + negative)


def solve_bounded(model: Model, center: Iterate, solver: Solver) -> Restricted:
    """Solve the restricted problem in all weights, each with its bound.

    This is slower than `solve_whitened`, but also works if the atoms are linearly dependent.
    """
    objective, origin = model.objective, center.on(model.atoms)
    x, curvatures = cp.Variable(origin.size), np.diagonal(model.gram)
    lengths = 1 / np.sqrt(np.where(curvatures > 0, curvatures, curvatures.max() or 1))
    hessian, gradient = model.gram * np.outer(lengths, lengths), model.gram @ origin + model.linear
    step = Step(origin, lengths, hessian, lengths * gradient)
    linked_values = cp.Constant(objective.image(model.atoms)) @ x
    goal = Goal(cp.Constant(0.0), Layout([x]))
    found = _solve_linked(model, linked_values, [x[objective.free :] >= 0], goal, step, solver)
    return Restricted(_without_rounding(model, value_of(x).copy()), *found)


def _solve_linked(
    model: Model,
    linked_values: cp.Expression,
    bounds: list[cp.Constraint],
    goal: Goal,
    step: Step | None,
    solver: Solver,
) -> tuple[Floats, Duals, float]:
    """Add the other terms and the constraints, and solve. Return image duals, duals and gap."""
    structure, scale = model.objective.structure, model.objective.scale
    link = _linked_variables(structure) == linked_values
    goal = replace(goal, objective=goal.objective + structure.rest / scale, reducible_loss=1.0)
    constraints = [link, *bounds, *structure.constraints.values()]
    solution = FeasibleSet(constraints, True).minimize(goal, solver, step)
    ensure_optimal(solution.gap, solver)
    duals = {
        key: [scale * part for part in solution.duals[own.id]]
        for key, own in structure.constraints.items()
        if own.id in solution.duals
    }
    return -solution.duals[link.id][0], duals, solution.gap


def _without_rounding(model: Model, x: Floats) -> Iterate:
    """The point x, with weights that are 0 up to rounding error removed."""
    weights = x[model.objective.free :]
    weights[weights <= _ZERO_WEIGHT_RTOL * np.abs(weights).max()] = 0
    return iterate_of(model.atoms, x)


def feasible_atoms(objective: Objective, atoms: Ints, solver: Solver) -> Ints:
    """Phase one: extend these atoms until some mixture of them satisfies the constraints.

    Each round minimizes the 1-norm of the residual of the linking equality, and adds the atoms with
    the most negative reduced costs.
    """
    structure = objective.structure
    for _ in range(_MAX_PHASE_ONE_ROUNDS):
        rows = objective.image(atoms)[objective.free :, objective.free :]
        weights, residual = cp.Variable(atoms.size), cp.Variable(rows.shape[0])
        link = structure.image == cp.Constant(rows) @ weights + residual
        constraints = [link, weights >= 0, *structure.constraints.values()]
        goal = Goal(cp.norm1(residual), is_bounded=True)
        duals = FeasibleSet(constraints, True).minimize(goal, solver.auxiliary()).duals
        if (
            np.abs(value_of(residual)).max()
            <= _PHASE_ONE_TOLERANCE * np.abs(value_of(structure.image)).max()
        ):
            return atoms
        reduced_costs = objective.image_gradient(
            np.r_[np.zeros(objective.free), -duals[link.id][0]]
        )
        new = np.setdiff1d(
            objective.atoms.steepest(reduced_costs, objective.atoms.d, -_PHASE_ONE_TOLERANCE), atoms
        )
        if not new.size:
            raise InfeasibleError("infeasible")
        atoms = np.r_[atoms, new]
    raise UnsuitedError("no sparse capacity was found that meets its constraints")


def _linked_variables(structure: Structure) -> cp.Expression:
    others = [cp.vec(variable, order="F") for variable in structure.others.variables]
    return cp.hstack([*others, structure.image])

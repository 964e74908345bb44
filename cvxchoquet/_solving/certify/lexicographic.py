"""The optima of a program, by complementary slackness, as the feasible set of the next."""

from dataclasses import replace

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxchoquet._conic.merging import merged
from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._conic.scaling import objective_unit
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._solving.certify.answer import Answer, Expectations
from cvxchoquet._solving.certify.refinement import solve_refined
from cvxchoquet._solving.solvers import Solver

# Curvature below this share of the columns' own is the rounding of a sum over rows.
_FLAT = 1e-11
# A cone is tight at every optimum if its dual is above this share of its slack.
_TIGHT = 1e-2
# A dual of this many times the gap puts its cone that near the boundary.
_LOADED = 1e4
# Just above the full model on 10 criteria. Past it, dense equalities would dominate the fit,
# and the curvature is kept instead, at this many times the weight of the next objective.
_MOST_FOR_EQUALITIES, _HOLDING_WEIGHT = 1_100, 1e8
# The tight edges of a lattice leave few of its values apart. With so many, merging them pays.
_MERGED_FROM = 200


def among_optima(
    answer: Answer, objectives: list[ConicProgram], solver: Solver
) -> tuple[Floats, float]:
    """Minimize each objective in turn among the optima before it. Also the worst gap.

    All optima have the tight cones of the answer, and the same product with the Hessian.
    """
    scaling, x = answer.scaling, answer.point.x
    centered, tight = scaling.program.centered(x), answer.tight_rows(_TIGHT)
    cones = centered.cones  # a curved cone is tight on its boundary too, where its slack is not 0
    is_loaded = cones.sum(np.abs(answer.point.z)) > _LOADED * answer.errors.gap
    tight[cones.linear :] |= is_loaded[cones.linear :]
    # The answer itself must stay feasible, whatever rounding has left in its slack.
    b = np.where(tight, 0, centered.cones.nearby_point(centered.b))
    optima = replace(centered, b=b).with_equalities(tight)[0]
    here = scaling.original(answer.point).x
    goals = [scaling.objective_of(objective.centered(here)) for objective in objectives]
    matrix = sp.eye_array(x.size, format="csr")
    if x.size >= _MERGED_FROM and cones.is_polyhedral:
        optima, matrix = merged(optima)
        goals = [(sp.csc_array(matrix.T @ P @ matrix), matrix.T @ c) for P, c in goals]
    equalities, curvature = _held_by(optima.P)
    optima = optima.where(equalities, np.zeros(equalities.shape[0]))
    first, *others = (replace(optima, P=P, c=c) for P, c in goals)
    unit = objective_unit(first)
    first = replace(first, P=first.P + _HOLDING_WEIGHT * unit * curvature)
    # Steps may be short without any size being misjudged.
    first = replace(first, columns=replace(first.columns, anchored=first.columns.declared))
    ones = np.ones(first.c.size)
    found = solve_refined(first, Expectations([ones], ones, unit=unit, has_value=False), solver)
    step, gap = among_optima(found, others, solver) if others else (found.original().x, 0.0)
    return scaling.original(Point(x + matrix @ step, answer.point.z)).x, max(gap, found.gap)


def _held_by(hessian: Matrix) -> tuple[Matrix, Matrix]:
    """Rows that a step must be orthogonal to; or, if they are too many, a Hessian to keep."""
    diagonal = hessian.diagonal()
    # An input that is all but 0 leaves curvature that is only rounding beside the others'.
    diagonal[diagonal < np.finfo(float).eps * diagonal.max()] = 0
    each, none = sp.eye_array(diagonal.size, format="csr"), sp.csc_array(hessian.shape)
    is_coupled = ((hessian != 0).sum(axis=0) > 1) & (diagonal > 0)
    alone, coupled = each[np.flatnonzero((diagonal > 0) & ~is_coupled)], np.flatnonzero(is_coupled)
    if not coupled.size:
        return alone, none
    if coupled.size > _MOST_FOR_EQUALITIES:
        kept = sp.diags_array(1.0 * is_coupled)
        return alone, sp.csc_array(kept @ hessian @ kept) / diagonal[coupled].max()
    roots = np.sqrt(diagonal[coupled])
    block = hessian[coupled][:, coupled].toarray() / np.outer(roots, roots)
    eigenvalues, eigenvectors = scipy.linalg.eigh(block, driver="evd")
    rows = np.linalg.qr(roots[:, None] * eigenvectors[:, eigenvalues > _FLAT])[0].T
    return sp.vstack([alone, sp.csr_array(rows) @ each[coupled]]), none

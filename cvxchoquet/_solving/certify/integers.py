"""Integer programs: the solver chooses the integers, and Clarabel checks the rest."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._conic.gap import changeable_parts
from cvxchoquet._conic.program import ConicProgram, scaled
from cvxchoquet._conic.scaling import Scaling
from cvxchoquet._errors import InfeasibleError, SolverFailedError, UnboundedError
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._solving import backend
from cvxchoquet._solving.certify.answer import TOLERANCE, Answer, Expectations
from cvxchoquet._solving.certify.refinement import solve_refined
from cvxchoquet._solving.solvers import Solver

# The objective's unit as a share of its finest part: the solvers' gaps are absolute, and 1e-6.
_UNIT_SHARE = 1e-3
# Costs above this strain the solvers' arithmetic, as tiny entries do their presolve.
_LARGEST_SAFE_COST = 1e7


def solve_with_integers(program: ConicProgram, expected: Expectations, solver: Solver) -> Answer:
    """The gap counts how far the solver's objective is from the true one for its integers."""
    sizes, center = expected.guesses[0], None
    try:  # the relaxation shows where to center
        relaxed = replace(program, columns=program.columns.relaxed())
        answer = solve_refined(relaxed, expected, solver.auxiliary())
    except UnboundedError:  # then so is the program, unless it is infeasible
        constraints = replace(program, P=sp.csc_array(program.P.shape), c=np.zeros(sizes.size))
        solve_with_integers(constraints, expected, solver)
        raise
    except SolverFailedError:
        pass
    else:
        sizes, center = answer.scaling.sizes * answer.moves, answer.original().x
    expected = replace(expected, guesses=[sizes, *expected.guesses])
    scaling = Scaling(program, sizes, center)
    parts = changeable_parts(scaling.program, 0 * sizes, np.ones(sizes.size), expected.part, False)
    finest = max(parts.finest, TOLERANCE * parts.required)
    unit = _UNIT_SHARE * finest if finest < np.inf else 1.0
    answer = _checked(program, expected, scaling, unit, solver)
    if answer.gap > TOLERANCE:
        scaling = Scaling(program, answer.scaling.sizes, answer.original().x)
        unit = min(unit, _UNIT_SHARE * answer.parts.required)
        answer = _checked(program, expected, scaling, unit, solver)
    largest, entries = np.abs(scaling.program.c).max(), np.abs(scaling.program.A.data)
    if largest > _LARGEST_SAFE_COST * unit or ((entries > 0) & (entries < TOLERANCE)).any():
        other = _checked(program, expected, scaling, largest * _UNIT_SHARE or 1, solver.unreduced())
        x, rival = answer.original().x, other.original().x
        if (np.round(x) != np.round(rival))[program.columns.integer].any():
            return other if program.rise(rival, x) > TOLERANCE * answer.parts.required else answer
    return answer


def _checked(
    program: ConicProgram, expected: Expectations, scaling: Scaling, unit: float, solver: Solver
) -> Answer:
    result = backend.run(scaling.program, unit, solver)
    if result.outcome in (cp.INFEASIBLE, cp.settings.INFEASIBLE_OR_UNBOUNDED):
        raise InfeasibleError(result.status)
    if result.outcome != cp.OPTIMAL or result.point is None:
        raise backend.failure(solver, result.status)
    claimed = scaling.original(result.point).x
    rest = fixed(program, program.columns.integer, np.round(claimed))
    try:
        answer = solve_refined(rest, expected, solver.auxiliary())
    except InfeasibleError:
        raise SolverFailedError(
            f"{solver.name}'s optimum needs integers that are a little off whole numbers, as a "
            "very large factor on one allows. Make that factor smaller, or use solver='HIGHS'.",
            "not certified",
        ) from None
    x, z = answer.original()
    # The answer's value and its dual bound both stand for the optimum. A heavy row can set them
    # apart by the last digits of its slack.
    rise = program.rise(x, claimed)
    missed = min(abs(rise), abs(rise + float(z @ rest.slack(x)))) + TOLERANCE * unit
    return replace(answer, settled=max(answer.settled, missed / answer.parts.required))


def fixed(program: ConicProgram, chosen: Bools, x: Floats) -> ConicProgram:
    """With these columns at their values in x, as continuous ones that no other row depends on."""
    values = np.where(chosen, x, 0)
    A = scaled(program.A, np.ones(program.b.size), np.where(chosen, 0.0, 1.0))
    rest = replace(program, A=A, b=program.slack(values), columns=program.columns.relaxed())
    return rest.where(sp.eye_array(x.size, format="csr")[np.flatnonzero(chosen)], x[chosen])

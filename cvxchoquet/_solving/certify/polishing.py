"""Meeting the linear rows to the last digit, where a weight or a size magnifies what is left."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._conic.cones import Cones
from cvxchoquet._conic.gap import measure
from cvxchoquet._conic.program import Point, largest_in_rows
from cvxchoquet._conic.scaling import Scaling
from cvxchoquet._solving import backend
from cvxchoquet._solving.certify.answer import AIM, Answer

# That of a scaled row.
ROW_ROUNDING = 1e-15
# Rows within so many times the worst violation may come into play.
_NEAR = 1e4


def polished(answer: Answer, always: bool) -> Answer:
    """Project on the linear rows, if a violation is large beside some row's auxiliary columns."""
    program, (x, z) = answer.scaling.program, answer.point
    cones, slack = program.cones, program.slack(x)[: program.cones.linear]
    violations = np.concatenate([np.abs(slack[: cones.zero]), -slack[cones.zero :]])
    worst = violations.max(initial=0)
    if not ROW_ROUNDING < worst <= AIM:
        return answer
    own = largest_in_rows(program.A, np.where(program.columns.declared, 0.0, 1.0))[: cones.linear]
    if not (always or worst > AIM * own[own > 0].min(initial=1)):
        return answer
    rows = np.flatnonzero(violations > -_NEAR * worst)
    # Rows that depend on each other may disagree in their last digit.
    margins = np.where(rows < cones.zero, 0, np.finfo(float).eps / 2)
    near = replace(
        program,
        P=sp.eye_array(x.size, format="csc"),
        c=np.zeros(x.size),
        A=sp.csc_array(program.A[rows]),
        b=slack[rows] + margins,
        cones=Cones(cones.zero, rows.size - cones.zero),
    )
    scaling = Scaling(near, np.full(x.size, worst))
    result = backend.run(scaling.program, worst**2, answer.solver.auxiliary())
    if result.point is None or result.outcome != cp.OPTIMAL or np.abs(result.point.x).max() > _NEAR:
        return answer
    point = Point(x + scaling.original(result.point).x, z)
    violation = measure(program, point, answer.radii, answer.moves).violation
    return replace(answer, point=point, errors=answer.errors._replace(violation=violation))

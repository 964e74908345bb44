"""The ways to an optimum: the problem as declared, one QP, or a sequence of QPs."""

from contextlib import suppress

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.types import Floats
from cvxchoquet._errors import InfeasibleError, SolverFailedError, UnboundedError
from cvxchoquet._solving.frame import Frame, choose_frame
from cvxchoquet._solving.newton import descend
from cvxchoquet._solving.program import Program, is_discrete, total_of
from cvxchoquet._solving.region import Region
from cvxchoquet._solving.smooth import SmoothPart
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.step import Step


def find_optimum(
    program: Program, region: Region, solver: Solver, shortcuts: bool, warm_start: bool
) -> Frame:
    """Set the variables to an optimum, and return the coordinates in which it was found."""
    smooth = SmoothPart(program.objective(), solver.progress)
    layout = smooth.layout
    free = not (region.constraints or smooth.rest or any(v.domain for v in layout.variables))
    frame = choose_frame(smooth, free)
    if not smooth.is_quadratic:
        zero = np.zeros(layout.size)
        if shortcuts and not any(map(is_discrete, program.variables())):
            warm = warm_start and all(v.value is not None for v in layout.variables)
            descend(program, frame, region, solver, layout.read() if warm else zero)
        else:
            _solve_once(program, frame, region, solver, zero, summarize=False)
        return frame

    summarize = shortcuts and bool(smooth.losses)
    _solve_once(program, frame, region, solver, frame.start, summarize)
    found = max((np.abs(layout.read()[layout.places[key]]).max() for key in frame.typical), default=0)
    shrinkage = found / max(frame.typical.values(), default=1)
    if not free and 0 < shrinkage < 1e-3:
        # Constraints or penalties keep the answer far below the size that the data suggested,
        # and so near the solver's tolerance. Look again, closer.
        sizes = {key: size * max(shrinkage, 1e-9) for key, size in frame.typical.items()}
        closer = choose_frame(smooth, free, sizes)
        with suppress(InfeasibleError, UnboundedError, SolverFailedError):
            _solve_once(program, closer, region, solver, layout.read(), summarize)
            return closer if shrinkage > 1e-9 else frame
    return frame


def _solve_once(
    program: Program, frame: Frame, region: Region, solver: Solver, origin: Floats, summarize: bool
) -> None:
    smooth, step = frame.smooth, Step.within(frame, origin)
    objective: cp.Expression
    if summarize:
        model = frame.expand(origin, smooth.losses, curvature=bool(smooth.imitated))
        objective = step.quadratic(model.hessian if smooth.imitated else frame.hessian, model.gradient)
        if smooth.rest:
            rest = total_of(part.weighted() for part in smooth.rest)
            objective = objective + step.rewrite(rest) / frame.scale
    else:
        objective = step.rewrite(program.objective()) / frame.scale
    solver.progress.say(f"solving with {solver.name}")
    region.minimize(objective, solver, step)

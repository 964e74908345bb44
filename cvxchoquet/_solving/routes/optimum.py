"""The ways to an optimum: the problem as declared, one QP, or a sequence of QPs."""

from collections.abc import Callable
from contextlib import suppress

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, store
from cvxchoquet._errors import InfeasibleError, SolverFailedError, UnboundedError
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.change_of_variables import STEADYING, Step
from cvxchoquet._solving.prepare.feasible_set import Region
from cvxchoquet._solving.prepare.objective import SmoothPart
from cvxchoquet._solving.prepare.preconditioner import Frame, choose_frame
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.routes.dominant_terms import solve_despite_heavy_terms
from cvxchoquet._solving.routes.newton import check_separation, descend, warn_of_separation
from cvxchoquet._solving.solvers import Solver

# A frame is chosen anew if the answer is this many times larger or smaller than it expected.
_SURPRISE = 300.0


def find_optimum(
    program: Program, region: Region, solver: Solver, shortcuts: bool, warm_start: bool
) -> Frame:
    """Set the variables to an optimum, and return the coordinates in which it was found."""
    smooth = SmoothPart(program.objective(), solver.progress)
    layout = smooth.layout
    free = not (region.constraints or smooth.rest or any(v.domain for v in layout.variables))
    variables = program.variables()
    discrete = any(map(is_discrete, variables))
    summarize = shortcuts and bool(smooth.losses) and (smooth.is_quadratic or not discrete)
    known = all(variable.value is not None for variable in layout.variables)
    start = layout.read() if warm_start and known and not smooth.is_quadratic else None

    def solve_in(frame: Frame, origin: Floats) -> bool:
        """Tell whether the optimum is finite."""
        if summarize and not smooth.is_quadratic:
            return descend(program, frame, region, solver, origin)
        _solve_once(frame, region, solver, origin, summarize)
        return True

    def solve(frame: Frame) -> Frame:
        if not solve_in(frame, frame.start if start is None else start):
            warn_of_separation()
        elif not (summarize or smooth.is_quadratic):
            check_separation(program, frame, region, solver)
        elif not free:
            return _look_again(frame, solve_in, variables)
        return frame

    for variable in variables:
        if variable.id not in layout.places:  # one in terms of weight zero alone stays there
            store(variable, variable.project(np.zeros(variable.shape)))
    return solve_despite_heavy_terms(choose_frame(smooth, free), solve, variables)


def _look_again(
    frame: Frame, solve_in: Callable[[Frame, Floats], bool], variables: list[cp.Variable]
) -> Frame:
    """Solve again if the answer's size shows that the frame resolved it poorly."""
    smooth = frame.smooth
    for _ in range(3):
        ratio = _size_ratio(frame)
        if ratio == 0 or 1 / _SURPRISE < ratio < _SURPRISE:
            break
        sizes = {key: size * max(ratio, 1e-9) for key, size in frame.typical.items()}
        closer = choose_frame(smooth, False, sizes)
        if ratio > 1:
            solve_in(closer, smooth.layout.read())
            frame = closer
            continue
        # A small answer may be a true zero, which no frame fits and the first one found.
        first = Snapshot(variables)
        with suppress(InfeasibleError, UnboundedError, SolverFailedError):
            solve_in(closer, smooth.layout.read())
            return closer if _size_ratio(closer) > 1 / _SURPRISE else frame
        first.restore()
        break
    return frame


def _size_ratio(frame: Frame) -> float:
    layout = frame.smooth.layout
    found = np.abs(layout.read())
    ratios = [found[layout.places[key]].max() / size for key, size in frame.typical.items()]
    return float(max(ratios, default=1))


def _solve_once(
    frame: Frame, region: Region, solver: Solver, origin: Floats, summarize: bool
) -> None:
    smooth, step = frame.smooth, Step.within(frame, origin)
    # Steadying would hide an objective that falls for ever, and LP solvers cannot take it.
    steadying = STEADYING * (smooth.is_bounded and (summarize or solver.name == "CLARABEL"))
    terms = [
        step.rewrite(p.weighted()) / frame.scale
        for p in (smooth.rest if summarize else smooth.parts)
    ]
    if summarize:
        model = frame.expand(origin, smooth.losses, curvature=bool(smooth.imitated))
        hessian = model.hessian if smooth.imitated else frame.hessian
        terms.append(step.quadratic(hessian, model.gradient, steadying))
    elif steadying and smooth.layout.size:
        terms.append(steadying * cp.sum_squares(step.u))
    objective = total_of(terms)
    solver.progress.say(f"solving with {solver.name}")
    region.minimize(objective, solver, step)

"""Whether a change after the solve, such as a tie-break, has kept the optimum."""

import numpy as np

from cvxchoquet._cvxpy.values import Snapshot, number_of
from cvxchoquet._solving.prepare.preconditioner import Preconditioner

# A change may raise the objective by this share: the accuracy of the solve before it.
_OBJECTIVE_TOLERANCE = 1e-7
# The objective counts as within this factor of the loss's part. More is a constant, as an
# outlier's is, and less an exact fit.
_LOSS_MULTIPLE = 10.0
# A move of less than this share of their usual spread leaves the predictions as they are.
_NEGLIGIBLE = 1e-9
# The objective's own rounding, as a share of it.
_ROUNDING = 1e-12
# Without a loss to give the objective a scale, a rise of this much counts as rounding.
_ABSOLUTE_TOLERANCE = 1e-9


def objective_value(preconditioner: Preconditioner) -> float:
    with np.errstate(all="ignore"):
        return number_of(preconditioner.split.objective())


def highest_allowed(preconditioner: Preconditioner) -> float:
    """The current objective, plus what is only rounding."""
    objective = objective_value(preconditioner)
    size, rounding = _size_and_rounding(preconditioner, objective)
    return objective + _OBJECTIVE_TOLERANCE * size + rounding


def rise_since(before: Snapshot, preconditioner: Preconditioner) -> float:
    """How much the objective has risen beyond rounding, as a share of its size."""
    moves = (
        np.abs(v.value - old).max() * loss.widest_spreads[v.id] / loss.ordinary_spread
        for loss in preconditioner.split.all_losses
        for v, old in before.values
        if v.id in loss.widest_spreads
    )
    if max(moves, default=0) < _NEGLIGIBLE:  # which spares two passes over the rows
        return 0.0
    after = Snapshot(v for v, _ in before.values)
    before.restore()
    lowest = objective_value(preconditioner)
    after.restore()
    return rise_above(lowest, preconditioner)


def rise_above(lowest: float, preconditioner: Preconditioner) -> float:
    """How far the objective is above this value beyond rounding, as a share of its size."""
    objective = objective_value(preconditioner)
    size, rounding = _size_and_rounding(preconditioner, objective)
    return 0.0 if objective - lowest <= rounding else (objective - lowest - rounding) / size


def _size_and_rounding(preconditioner: Preconditioner, objective: float) -> tuple[float, float]:
    part = preconditioner.part(preconditioner.size_ratio())
    if part is None:
        return abs(objective), _ABSOLUTE_TOLERANCE
    part *= preconditioner.scale
    rounding = sum(loss.rounding for loss in preconditioner.split.all_losses)
    size = min(max(abs(objective), part / _LOSS_MULTIPLE), _LOSS_MULTIPLE * part)
    return size, rounding + _ROUNDING * abs(objective)

"""Whether a change after the solve, such as a tie-break, has kept the optimum."""

import numpy as np

from cvxchoquet._cvxpy.values import number_of
from cvxchoquet._solving.prepare.preconditioner import Preconditioner

# A change may raise the objective by this share: the accuracy of the solve before it.
_OBJECTIVE_TOLERANCE = 1e-7
# What the objective has beyond this many times the loss's part is a constant, as an outlier's is.
_LOSS_MULTIPLE = 10.0
# The objective's own rounding, as a share of it.
_ROUNDING = 1e-12
# Without a loss to give the objective a scale, a rise of this much counts as rounding.
_ABSOLUTE_TOLERANCE = 1e-9


def objective_value(preconditioner: Preconditioner) -> float:
    with np.errstate(all="ignore"):
        return number_of(preconditioner.split.objective())


def highest_allowed(preconditioner: Preconditioner) -> float:
    """The current objective, plus what is only rounding."""
    objective, losses = objective_value(preconditioner), preconditioner.split.all_losses
    rounding = sum(loss.rounding for loss in losses) + _ROUNDING * abs(objective)
    part = preconditioner.part(preconditioner.size_ratio())
    size = (
        abs(objective)
        if part is None
        else min(abs(objective), _LOSS_MULTIPLE * part * preconditioner.scale)
    )
    return objective + _OBJECTIVE_TOLERANCE * size + (rounding if losses else _ABSOLUTE_TOLERANCE)

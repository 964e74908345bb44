"""Leave-one-out errors of an unconstrained ridge fit, in closed form, for many alphas at once."""

import numpy as np
import scipy.linalg

from cvxchoquet._capacity.limits import check_held
from cvxchoquet._errors import TooLargeError
from cvxchoquet._estimators.model_problem import ModelProblem
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import precondition
from cvxchoquet._solving.solvers import Progress


def leave_one_out(
    problem: ModelProblem, data: TrainingData, ratios: Floats
) -> tuple[Floats, Floats]:
    """The squared error's mean and its standard error, with the ridge term times each ratio.

    In coordinates where loss plus ridge has unit curvature and the ridge is diagonal,
    every weighting of the two is diagonal.
    """
    split = SplitObjective(problem.to_cvxpy().objective.expr, Progress())
    if not split.losses:
        raise TooLargeError("The model has too many coefficients for leave-one-out. Pass cv=5.")
    [loss] = split.losses
    # A few arrays have a column for each alpha, and a row for each unknown or row of a block.
    height = max(split.layout.size, next(loss.rows.blocks())[1].shape[1])
    check_held(4 * height * ratios.size, f"Scoring {ratios.size:,} alphas", "Use fewer alphas.")
    preconditioner = precondition(split, unconstrained=True)
    ridge = preconditioner.expand(np.zeros(split.layout.size), []).hessian
    shares, axes = scipy.linalg.eigh(ridge, driver="evd")
    directions = (
        preconditioner.transform if preconditioner.directions is None else preconditioner.directions
    ) @ axes
    shares = shares.clip(0, 1)[:, None]
    inverse = 2 / preconditioner.scale / np.maximum(1 - shares + shares * ratios, 1e-12)

    weights = np.ones(data.y.size) if data.weights is None else data.weights
    moments = sum(block @ (weights * data.y)[rows] for rows, block in loss.rows.blocks())
    coefficients = inverse * (directions.T @ moments)[:, None]
    totals, sums = np.bincount(data.units, weights), np.zeros((2, ratios.size))
    for rows, block in loss.rows.blocks():
        features = block.T @ directions
        leverage = totals[data.units[rows], None] * (features**2 @ inverse)  # with its copies
        errors = (data.y[rows, None] - features @ coefficients) / np.maximum(1 - leverage, 1e-12)
        sums += [weights[rows] @ errors**2, weights[rows] @ errors**4]
    mean, square = sums / weights.sum()
    return mean, np.sqrt(np.maximum(square - mean**2, 0) / totals.size)

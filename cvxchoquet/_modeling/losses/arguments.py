"""Reading the arguments that all loss terms take."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._input.names import check_same_rows
from cvxchoquet._input.tables import read_rows, read_vector, read_weights
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.variable import CapacityVariable, symbolic_coordinates


def weighted_sum(losses: cp.Expression, weights: Floats | None) -> cp.Expression:
    return cp.sum(losses if weights is None else cp.multiply(weights, losses))


def read_integrals(mu: CapacityVariable, X: Table, what: str) -> cp.Expression:
    unknown = symbolic_coordinates(mu)
    inputs = np.array(read_rows(X, unknown.criteria.names, what), order="F", ndmin=2)
    if inputs.ndim != 2:
        raise ValueError(f"{what} must be two-dimensional, got shape {inputs.shape}.")
    integrals: cp.Expression = unknown.integral(inputs)
    return integrals


def read_arguments(
    mu: CapacityVariable, X: Table, y: Table, offset: Any, sample_weight: Table
) -> tuple[cp.Expression, Floats, Floats | None]:
    integrals = read_integrals(mu, X, "X")
    rows = integrals.size
    check_same_rows({"X": X, "y": y, "offset": offset, "sample_weight": sample_weight})
    if not isinstance(offset, cp.Expression):
        is_number = np.isscalar(offset) or getattr(offset, "shape", None) == ()
        offset = cp.Constant(read_vector([offset] if is_number else offset, "offset"))
    if offset.size != 1 and offset.shape != (rows,):
        raise ValueError(f"offset must be a scalar or have shape ({rows},), got {offset.shape}.")
    if offset.size == 1 and offset.shape:
        offset = cp.reshape(offset, (), order="C")
    targets = read_vector(y, "y", rows, grades=True)
    return integrals + offset, targets, read_weights(sample_weight, rows)

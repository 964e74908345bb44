"""Removing what rounding leaves of violations of monotonicity and of totals."""

from typing import Any

import numpy as np

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._cvxpy.values import store
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.hints import monotonicity_in, totals_in
from cvxchoquet._solving.program import Program

# A total further than this share from its target is no matter of rounding, and is left to fail.
_LARGEST_RESCALING = 0.01


def remove_rounding(program: Program) -> None:
    """Make declared monotonicity and totals exact.

    Raising a singleton's mass raises all of that criterion's gains and no others.
    """
    for held in monotonicity_in(program.all_constraints()):
        _lift(held.argument, held.basis, held.positions)
    for hint, total in totals_in(program.all_constraints()):
        _rescale(hint.argument, hint.basis, total)


def _lift(variable: Any, basis: Basis, positions: list[int]) -> None:
    coefficients = variable.value
    # Gains summed in another order must not come out negative either, however large they are.
    margin = 4 * basis.d * np.finfo(float).eps * np.abs(coefficients).max()
    gains = basis.lowest_gains(coefficients)
    shortfall = np.zeros(basis.d)
    shortfall[positions] = np.maximum(margin - gains[positions], 0)
    if shortfall.any():  # a criterion without mass adds exactly 0 in any order
        shortfall *= (gains != 0) | (basis.masses(coefficients)[: basis.d] != 0)
    if shortfall.any():
        change_within_total(variable, basis, coefficients + basis.additive(shortfall))


def change_within_total(variable: Any, basis: Basis, coefficients: Floats) -> None:
    """With inputs far from 0, even a tiny change of the total would shift every prediction."""
    total = basis.total_row @ variable.value
    store(variable, coefficients)
    _rescale(variable, basis, total)


def _rescale(variable: Any, basis: Basis, total: float) -> None:
    current = basis.total_row @ variable.value
    if abs(current - total) < _LARGEST_RESCALING * abs(total):
        store(variable, variable.value * (total / current))

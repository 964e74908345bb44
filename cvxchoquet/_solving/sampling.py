"""Uniform sampling of the capacities that satisfy polyhedral constraints.

This module checks the limits and builds the polytope. The random walk is in `conic.sampling`.
"""

from collections.abc import Iterable

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._cvxpy.compiled import Compiled
from cvxchoquet._cvxpy.trees import is_polyhedral, variables_of
from cvxchoquet._cvxpy.values import is_discrete
from cvxchoquet._errors import TooLargeError, UnboundedError, warn
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.conic.sampling import (
    Polytope,
    pilot_draws,
    project,
    spanning_box,
    uniform_draws,
)
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.ranges import Range
from cvxchoquet._solving.solvers import Solver

# The most coefficients of a capacity that can be sampled.
_MAX_COEFFICIENTS = 300
# The most draws in one call.
_MAX_DRAWS = 10**6
# The most entries of the dense constraint matrix.
_MAX_MATRIX_ENTRIES = 3 * 10**7
# The limit on draws times dimensions times constraint entries. So much work takes some minutes.
_MAX_WORK = 10**12
# The number of pilot rounds that is assumed in estimating the work.
_TYPICAL_PILOT_ROUNDS = 5
# There is a warning if the effective sample size is below this fraction of the draws.
_MIN_EFFICIENCY = 0.05


class Draws(list[Capacity]):
    """A list of sampled capacities, with their effective sample size."""

    def __init__(self, capacities: Iterable[Capacity], effective_sample_size: float) -> None:
        super().__init__(capacities)
        self.effective_sample_size = effective_sample_size

    def __repr__(self) -> str:
        return (
            f"<{len(self):,} capacities, effective sample size {self.effective_sample_size:,.0f}>"
        )


def uniform_values(
    program: Program, vector: cp.Expression, count: int, rng: np.random.Generator
) -> tuple[Floats, float]:
    """Uniform draws from a vector's range, of shape (count, size), and their effective number."""
    if vector.size > _MAX_COEFFICIENTS or count > _MAX_DRAWS:
        raise TooLargeError(
            f"Sampling takes up to {_MAX_COEFFICIENTS} coefficients and {_MAX_DRAWS:,} draws, "
            f"got {vector.size:,} and {count:,}. Use a smaller k or n."
        )
    _check_polyhedral(program)
    polytope = _polytope(program, vector)
    most = _MAX_WORK // (vector.size * polytope.entries + 1)
    most -= _TYPICAL_PILOT_ROUNDS * pilot_draws(vector.size)
    if count > most:
        advice = f"At most {most:,} fit" if most > 0 else "Use a smaller k, or fewer criteria"
        raise TooLargeError(f"{count:,} draws under so many constraints take too long. {advice}.")
    values = Range(program, vector, Solver())

    def minimizer(direction: Floats) -> Floats:
        if (point := values.minimizer(direction)) is None:
            raise UnboundedError(
                "The constraints do not bound the capacity, so no distribution is uniform on it. "
                "Add some, such as monotone(mu) and mu.total == 1."
            )
        return point

    draws, effective = uniform_draws(polytope, spanning_box(minimizer, vector.size), count, rng)
    if effective < _MIN_EFFICIENCY * count:
        warn(f"The {count:,} draws are worth only {effective:,.0f} independent ones.")
    return draws, effective


def _check_polyhedral(program: Program) -> None:
    refused = [
        name
        for name, group in program.constraints.items()
        if not all(map(is_polyhedral, group)) or any(map(is_discrete, variables_of(group)))
    ]
    if refused:
        raise ValueError(
            f"Sampling needs a polytope: linear or piecewise-linear constraints without integers. "
            f"That rules out {listing(refused)}."
        )


def _polytope(program: Program, vector: cp.Expression) -> Polytope:
    """The projection of the feasible set onto the vector's entries."""
    image = cp.Variable(vector.size)
    compiled = Compiled(cp.Constant(0.0), [image == vector, *program.all_constraints()], {})
    own, kept = compiled.program, compiled.columns_of([image])
    if not own.cones.is_polyhedral:
        raise ValueError(
            "Sampling needs a polytope, but a variable is constrained to a nonlinear cone."
        )
    if own.b.size * own.c.size > _MAX_MATRIX_ENTRIES:
        raise TooLargeError(
            f"The constraints have {own.b.size:,} rows in {own.c.size:,} unknowns, and sampling "
            f"takes {_MAX_MATRIX_ENTRIES:,} entries. Use a smaller k, or fewer criteria."
        )
    order = np.concatenate([kept, np.setdiff1d(np.arange(own.c.size), kept)])
    rows = np.column_stack([-own.b, own.A[:, order].toarray()])
    return project(rows[: own.cones.zero], rows[own.cones.zero :], kept.size)

"""Reading and setting the values of CVXPY variables, and measuring constraint violations."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.conic_form import Cones
from cvxchoquet._input.types import Floats

# The attributes of a variable that only state elementwise bounds.
_BOUND_ATTRIBUTES = {"nonneg", "nonpos", "pos", "neg", "bounds"}
# A change in the last two digits of a double, relative to a variable's largest entry.
_RELATIVE_PERTURBATION = 2e-14
# The rounding error allowed in the bases of a power cone, relative to the largest base.
_POWER_BASE_RTOL = 1e-12

# Maps the id of a constraint to its dual: one array, or several for a cone with several arguments.
Duals: TypeAlias = dict[int, list[Floats]]


def value_of(expression: cp.Expression) -> Floats:
    value = expression.value
    if value is None:
        raise ValueError(f"{expression} has no value.")
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value, dtype=np.float64)


def magnitude_of(value: Any) -> float:
    """The largest absolute entry of a value, which may be sparse or complex. NaN propagates."""
    return float(np.abs(value.toarray() if hasattr(value, "toarray") else value).max(initial=0))


def number_of(scalar: cp.Expression) -> float:
    return float(value_of(scalar).item())


def store(variable: cp.Variable, value: Any) -> None:
    """Set a value as a solver does, without checking it against the variable's attributes."""
    variable.save_value(value)


def store_projected(variable: cp.Variable, value: Any) -> None:
    """Set the nearest value that satisfies the attributes, if CVXPY can project onto them."""
    with suppress(RuntimeError):  # as for a symmetric matrix that is also non-negative
        value = variable.project(value)
    store(variable, value)


def attributes_of(leaf: cp.Variable | cp.Parameter) -> set[str]:
    """The names of the attributes that are set, such as a sign, bounds or integrality."""
    pairs = leaf.attributes.items()
    return {name for name, value in pairs if value is not None and value is not False}


def is_plain(variable: cp.Variable) -> bool:
    return not attributes_of(variable)


def has_only_bounds(variable: cp.Variable) -> bool:
    """Whether the variable has no attributes other than a sign or bounds."""
    return attributes_of(variable) <= _BOUND_ATTRIBUTES


def is_discrete(variable: cp.Variable) -> bool:
    return bool(variable.attributes["integer"] or variable.attributes["boolean"])


class Snapshot:
    """The values of some variables at one moment."""

    def __init__(self, variables: Iterable[cp.Variable]) -> None:
        self.values: list[tuple[cp.Variable, Any]] = [(v, v.value) for v in variables]

    def is_current(self) -> bool:
        return all(variable.value is value for variable, value in self.values)

    def restore(self) -> None:
        for variable, value in self.values:
            variable.save_value(value)

    def blend(self, other: "Snapshot", t: float) -> None:
        """Set the variables to ``self + t * (other - self)``."""
        for (variable, here), (_, there) in zip(self.values, other.values, strict=True):
            variable.save_value(here + t * (there - here))


def rounding_sensitivity(function: Callable[[], float], variables: Iterable[cp.Variable]) -> float:
    """Estimate how much rounding error in the variables changes a function of them.

    This is the largest change over three random perturbations of the variables' last two digits.
    """
    exact, rng = Snapshot(filter(has_only_bounds, variables)), np.random.default_rng(0)
    value, changes = function(), []
    for _ in range(3):
        for variable, entries in exact.values:
            change = (
                _RELATIVE_PERTURBATION * magnitude_of(entries) * rng.uniform(-1, 1, variable.shape)
            )
            store_projected(variable, entries + change)
        changes.append(abs(function() - value))
    exact.restore()
    return max(changes)


class Layout:
    """The positions of variables in one stacked vector, each in column-major order.

    `places` maps the id of a variable to its slice.
    """

    def __init__(self, variables: Iterable[cp.Variable]) -> None:
        self.variables = list(variables)
        stops = np.cumsum([0, *(v.size for v in self.variables)]).tolist()
        self.size: int = stops[-1]
        self.places = {v.id: slice(*stops[i : i + 2]) for i, v in enumerate(self.variables)}

    def read(self) -> Floats:
        return np.concatenate([[], *(np.ravel(value_of(v), order="F") for v in self.variables)])

    def write(self, vector: Floats) -> None:
        for variable in self.variables:
            value = vector[self.places[variable.id]].reshape(variable.shape, order="F")
            store_projected(variable, value)


def entrywise(
    function: Callable[[cp.Expression], cp.Expression], shape: tuple[int, ...]
) -> Callable[[Floats], Floats]:
    """Turn an elementwise convex CVXPY function into a NumPy one, infinite outside its domain.

    If the function introduces variables of its own, they are minimized over.
    """
    variable = cp.Variable(shape)
    general = function(variable)
    has_own = any(other is not variable for other in general.variables())
    domain = [part for part in general.domain if part.shape == shape and not has_own]

    def evaluate(point: Floats) -> Floats:
        store(variable, np.asarray(point, dtype=np.float64))
        expression = function(cp.Constant(point)) if has_own else general
        if has_own:
            cp.Problem.solve(cp.Problem(cp.Minimize(cp.sum(expression))), solver=cp.CLARABEL)
        with np.errstate(all="ignore"):
            values = value_of(expression)
            inside = np.all([~np.isnan(values), *(part.residual <= 0 for part in domain)], axis=0)
        return np.where(inside, values, np.inf)

    return evaluate


def violation_of(constraint: Any) -> Any:
    """The violation of a constraint at the current values, as a number or an array.

    Exponential and power cones are measured in closed form. CVXPY would project onto them with a
    solver, which is not accurate enough.
    """
    if isinstance(constraint, cp.RelEntrConeQuad | cp.OpRelEntrConeQuad):
        return 0.0  # these are defined by the cones they compile to, so only the gap covers them
    if not isinstance(constraint, cp.ExpCone | cp.PowCone3D | cp.PowConeND):
        return np.abs(constraint.residual)  # `violation` fails on some scalar ones
    values = [value_of(arg) for arg in constraint.args]
    if isinstance(constraint, cp.ExpCone):
        slack = np.column_stack([part.ravel() for part in values]).ravel()
        return np.abs(Cones(0, 0, exponential=slack.size // 3).nearby_point(slack) - slack)
    *bases, z = values
    alpha = value_of(constraint.alpha)
    if isinstance(constraint, cp.PowCone3D):
        W = np.stack([part.ravel() for part in bases])
        alpha, axis = np.stack([alpha.ravel(), 1 - alpha.ravel()]), 0
    else:
        W, axis = bases[0], constraint.axis if bases[0].ndim > 1 else 0
    # The geometric mean is steep near 0, so a tiny error in a base would look like a large one in
    # z.
    raised = np.maximum(W, 0) + _POWER_BASE_RTOL * np.abs(W).max()
    excess = np.abs(z.ravel()) - np.prod(raised**alpha, axis=axis).ravel()
    return max(excess.max(), -W.min(), 0)

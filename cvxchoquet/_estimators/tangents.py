"""Rules on predictions after the link, by sequential linearization.

Such a rule is not convex. So each prediction p(z) is replaced by its tangent at the last answer z0,
``p(z0) + J (z - z0)``, and the problem is solved again until the tangent and p agree at the new
answer. The result is then a local optimum, at which the rules hold for p itself.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import cvxpy as cp
import msgspec
import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.atoms import Linearized
from cvxchoquet._cvxpy.trees import nodes_of, substitute, total_of
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import InfeasibleError, SolverFailedError
from cvxchoquet._fitted.links import ClassLink, Link
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.program import Program, Rewrite

# The step of the central differences that give J, relative to the size of the linear predictor.
_STEP = 1e-5
# The most solves with new tangents.
_MAX_SOLVES = 60
# The next point moves half as far, unless the error has fallen below this fraction of the last.
_MIN_PROGRESS = 0.8
# The least fraction of the way that it moves.
_MIN_FRACTION = 0.1
# The most that it moves, as a root mean square on the scale of the linear predictor.
_MAX_STEP = 1.0
_LIKELY_CAUSE = (
    "Its rules may be impossible to meet, as a probability above 1 is, or far from what the data "
    "support."
)

Solved = TypeVar("Solved")


class Expected(Linearized):
    """The predictions of some rows after the link, times the `factors`.

    Its arguments are the outputs of the linear predictor, and then any cutpoints. For two classes
    it is the probability of the second, and for more it has a column for each.
    """

    def __init__(self, *args: Any) -> None:
        *arguments, self.link, self.factors = args
        super().__init__(*arguments)

    def get_data(self) -> Any:
        return [self.link, self.factors]

    def shape_from_args(self) -> tuple[int, ...]:
        classes = len(self.link.labels) if isinstance(self.link, ClassLink) else 0
        return (self.args[0].size, classes) if classes > 2 else (self.args[0].size,)

    def numeric(self, values: Any) -> Floats:
        link: Link = self.link
        linear, cutpoints = (
            np.column_stack(values[: len(link.contrasts)]),
            values[len(link.contrasts) :],
        )
        if not isinstance(link, ClassLink):
            return np.asarray(self.factors * link.predict(linear))
        if cutpoints:
            link = msgspec.structs.replace(link, cutpoints=np.append(0.0, *cutpoints))
        return link.probabilities(linear)[:, 1 if len(self.shape) == 1 else slice(None)]

    def tangent(self, point: list[Floats]) -> cp.Expression:
        """The tangent at these values of the arguments."""
        outputs, here = len(self.link.contrasts), self.numeric(point)

        def derivative(index: int, direction: Any) -> Floats:
            step = _STEP * (np.abs(point[index]).mean().clip(max=1) or 1)
            above, below = (
                self.numeric([*point[:index], point[index] + s * direction, *point[index + 1 :]])
                for s in (step, -step)
            )
            return np.ravel((above - below) / (2 * step), order="F")

        if here.ndim == 1 and outputs == 1:  # in this form, sums over the rows need no matrix
            slopes = derivative(0, 1.0)
            return total_of(
                [cp.multiply(slopes, self.args[0]), cp.Constant(here - slopes * point[0])]
            )
        repeated = sp.vstack([sp.eye_array(len(here))] * (here.size // len(here)))
        jacobians = [sp.diags_array(derivative(i, 1.0)) @ repeated for i in range(outputs)]
        for cutpoints in point[outputs:]:
            jacobians.append(
                np.column_stack([derivative(outputs, e) for e in np.eye(cutpoints.size)])
            )
        parts = zip(jacobians, self.args, point, strict=True)
        change = total_of(cp.Constant(jacobian) @ (z - z0) for jacobian, z, z0 in parts)
        return total_of([cp.reshape(change, here.shape, order="F"), cp.Constant(here)])


class Tangents(Rewrite):
    """Replaces each `Expected` by its tangent, which is in `tangents`.

    Before there are any, the constraints and terms that need one are left out.
    """

    def __init__(self, tangents: dict[Expected, cp.Expression]) -> None:
        super().__init__()
        self._tangents = tangents

    def apply(self, program: Program) -> Program:
        def is_ready(part: Any) -> bool:
            return all(node in self._tangents for node in expected_in([part]))

        def replaced(part: Any) -> Any:
            if not expected_in([part]):
                return part
            copy = substitute(
                part, {}, lambda node: self._tangents[node] if isinstance(node, Expected) else None
            )
            if isinstance(part, cp.Constraint):
                self._record(part, copy)
            return copy

        terms = {name: replaced(term) for name, term in program.terms.items() if is_ready(term)}
        constraints = {
            name: [replaced(c) for c in group if is_ready(c)]
            for name, group in program.constraints.items()
        }
        tiebreaks = [replaced(term) for term in program.tiebreaks if is_ready(term)]
        return replace(
            program, terms=terms, constraints=constraints, stated=constraints, tiebreaks=tiebreaks
        )


def expected_in(parts: Iterable[Any]) -> list[Expected]:
    nodes = nodes_of(part for part in parts if hasattr(part, "args"))
    return [node for node in nodes if isinstance(node, Expected)]


def settle(
    nodes: list[Expected],
    tangents: dict[Expected, cp.Expression],
    solve: Callable[[], Solved],
    tolerance: float,
) -> Solved:
    """From the current values, update the `tangents` and `solve` until the two agree.

    If the steps stop shrinking, the point of the next tangents moves only part of the way.
    """
    points = [[value_of(arg) for arg in node.args] for node in nodes]
    fraction, previous = 1.0, np.inf
    for _ in range(_MAX_SOLVES):
        tangents |= {node: node.tangent(point) for node, point in zip(nodes, points, strict=True)}
        try:
            found = solve()
        except InfeasibleError as error:
            note = "Rules on expected(X) were taken at their tangents, so this is a local finding."
            raise InfeasibleError(f"{error} {note}", error.conflict) from None
        except SolverFailedError as error:
            if type(error) is not SolverFailedError:
                raise
            raise SolverFailedError(
                f"A solve with the tangents of expected(X) failed. {_LIKELY_CAUSE}", error.status
            ) from error
        with np.errstate(all="ignore"):
            pairs = [(value_of(node), value_of(tangents[node])) for node in nodes]
            mismatch = max(
                np.abs(true - linear).mean() / np.abs(true).mean() for true, linear in pairs
            )
        if mismatch <= tolerance:
            return found
        fraction = (
            min(1.25 * fraction, 1)
            if mismatch < _MIN_PROGRESS * previous
            else max(fraction / 2, _MIN_FRACTION)
        )
        previous = mismatch
        for node, point in zip(nodes, points, strict=True):
            steps = [value_of(arg) - old for arg, old in zip(node.args, point, strict=True)]
            length = min(fraction, _MAX_STEP / (max(np.sqrt(np.mean(s**2)) for s in steps) or 1))
            point[:] = [old + length * step for old, step in zip(point, steps, strict=True)]
    raise SolverFailedError(
        f"The tangents of expected(X) did not settle in {_MAX_SOLVES} solves. {_LIKELY_CAUSE}",
        "not converged",
    )

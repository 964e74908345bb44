"""How far a point of a scaled program is from the optimum, and what to compare that with."""

from typing import NamedTuple

import numpy as np

from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._conic.sizes import by_variable
from cvxchoquet._input.types import Floats

# The share of a term's entries that may be too light to be resolved.
_LIGHT_ENTRIES = 0.1
# A light term must be resolved to the first of these times the tolerance, and is aimed at to
# the second.
_LIGHT_TERMS, _LIGHT_SLACK = 1e3, 3e1
# The objective's value may be 0, so it counts as at least this share of what can be changed.
_LEAST_VALUE = 1e-2
# A gain from violations counts as an excess by this share.
_GAIN_SHARE = 1e-2


class Errors(NamedTuple):
    """`violation` is in the units of the rows, and the others in the objective's.

    `excess` is the part of the gap that lies above the optimum. The rest is what violations may
    have gained, which at a constraint without interior cannot be brought as low.
    """

    gap: float
    excess: float
    violation: float


class Parts(NamedTuple):
    """How much of the objective the variables can change.

    Attributes
    ----------
    required
        What a gap is relative to. It is not swayed by a few outliers or heavy rows.
    value
        The objective's own size, if that is smaller than what can be changed.
    finest
        The same for the smallest term, which may be all that settles some variables.
    """

    required: float
    value: float
    finest: float


def measure(program: ConicProgram, point: Point, radii: Floats) -> Errors:
    """By weak duality, no point within the `radii` of x is better by more than the gap.

    The gap also counts what the violations may have gained.
    """
    cones, z = program.cones, point.z
    slack = program.slack(point.x)
    inside = cones.nearby_point(slack)
    violations = np.abs(inside - slack)
    residual = np.abs(program.gradient(point.x) + program.pull(z))
    gained = np.abs(z) @ violations
    gap = abs(z @ inside) + gained + residual @ radii
    excess = max(z @ slack + residual @ radii, _GAIN_SHARE * gained)
    if not np.isfinite(gap):
        return Errors(np.inf, np.inf, np.inf)
    return Errors(float(gap), float(excess), float(violations.max(initial=0) / radii.max()))


def changeable_parts(
    program: ConicProgram, x: Floats, values: Floats | None, known: float | None
) -> Parts:
    """Each variable of the objective stands for a term, and each of its entries for a row.

    `values` are the columns' shares of the objective. A part that is `known` is that of the
    losses, whose rows a `Step` may have summed.
    """
    columns = program.columns
    changes = np.abs(program.gradient(x)) + program.P.diagonal() / 2
    summed = columns.anchored & (known is not None)
    # The sizes of curved cones can be far too large, so there a term's value has a say.
    worth = np.where(program.curved_auxiliaries, np.inf if values is None else values, np.inf)
    typical, light, least = [], [], []
    terms = (by_variable(each, columns.variable) for each in (np.where(summed, 0, changes), worth))
    for entries, own in zip(*terms, strict=True):
        if entries.any():
            ordered = np.sort(entries[entries > 0])
            typical.append(ordered.size * ordered[ordered.size // 2])
            least.append(np.clip(own.sum(), _LEAST_VALUE**2 * typical[-1], typical[-1]))
            light.append(min(ordered.size * ordered[int(ordered.size * _LIGHT_ENTRIES)], least[-1]))
    largest = max([*typical, changes[summed].sum()]) or np.inf
    # The value of a function of the variables themselves holds an arbitrary constant.
    value = largest
    if values is not None and changes[~columns.declared].any():
        hidden = max(known or 0, program.P.diagonal()[summed].max(initial=0))
        value = min(value, values[~summed].sum() + hidden * changes[summed].any())
    if known:
        value = max(value, _LEAST_VALUE**2 * known)
        required = min(max(value, _LEAST_VALUE * known), known)
    else:  # an exact fit has the value 0, but so nearly has one with misjudged sizes
        required = min(
            max(value, _LEAST_VALUE * largest), _LIGHT_TERMS * min(least, default=np.inf)
        )
        value = max(value, np.finfo(float).eps * required)
    return Parts(
        float(required),
        float(value),
        float(min(_LIGHT_SLACK * min(light, default=np.inf), value, required)),
    )

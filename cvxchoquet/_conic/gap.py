"""How far a point of a scaled program is from the optimum, and what to compare that with."""

from typing import NamedTuple

import numpy as np

from cvxchoquet._conic.program import ConicProgram, Point, column_of_each_entry
from cvxchoquet._conic.radii import MISMATCH, heaviness, ordinary_size
from cvxchoquet._input.types import Floats

# A term has a group of light entries if those between these quantiles are within this factor.
_LIGHT_ENTRIES, _ALIKE = (0.1, 0.35), 1e2
# A light term must be resolved to the first of these times the tolerance, and is aimed at to
# the second.
_LIGHT_TERMS, _LIGHT_SLACK = 1e3, 3e1
# The objective's value may be 0, so it counts as at least this share of what can be changed.
_LEAST_VALUE = 1e-2
# Without a known part, as these shares of what its linear and its quadratic terms can change.
_EXACT_FIT = (1e-5, 1e-16)
# A gap is relative to at least this share of what can be changed, or of 1 if that is less.
ABSOLUTE = 0.1
# A gain from violations counts as an excess by this share.
_GAIN_SHARE = 1e-2
# Below this share of a sum, a part keeps under four digits.
_NEGLIGIBLE = 1e-12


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


def measure(program: ConicProgram, point: Point, radii: Floats, moves: Floats) -> Errors:
    """By weak duality, no point within the `radii` of x is better by more than the gap.

    The gap also counts what the violations may have gained. A row's violation is relative to the
    `moves` of its columns.
    """
    cones, columns, (x, z) = program.cones, program.columns, point
    slack = program.slack(x)
    inside = cones.nearby_point(slack)
    violations = np.abs(inside - slack)
    A, owners = program.A, column_of_each_entry(program.A)
    residual = abs(program.gradient(x) + np.bincount(owners, A.data * z[A.indices], x.size))
    gained = np.abs(z) @ violations
    gap = abs(z @ inside) + gained + residual @ radii
    excess = max(z @ slack + residual @ radii, _GAIN_SHARE * gained)
    if not np.isfinite(gap + moves.sum()):
        return Errors(np.inf, np.inf, np.inf)
    sizes = np.maximum(np.where(columns.declared, columns.largest(moves), moves), radii)
    unit, moved = (np.bincount(A.indices, abs(A.data) * a, z.size) for a in (1, sizes[owners]))
    violations *= (unit + _NEGLIGIBLE) / (moved + _NEGLIGIBLE)
    return Errors(float(gap), float(excess), float(violations.max(initial=0)))


def changeable_parts(
    program: ConicProgram, x: Floats, moves: Floats, known: float | None, has_value: bool
) -> Parts:
    """Each variable of the objective stands for a term, and each of its entries for a row.

    A part that is `known` is that of the losses, whose rows a `Step` may have summed.
    """
    columns, curvatures = program.columns, program.P.diagonal()
    changes = np.abs(program.gradient(x)) * moves + curvatures * moves**2 / 2
    summed, values = columns.anchored & (known is not None), x * program.gradient(x / 2)
    # The sizes of curved cones can be far too large, so there a term's value has a say.
    worth = np.where(program.curved_auxiliaries & has_value, np.abs(values), np.inf)
    typical, light, least = [], [], []
    terms = (columns.split(each) for each in (np.where(summed, 0, changes), worth))
    for entries, own in zip(*terms, strict=True):
        if (entries > 0).any():
            ordered, top = np.sort(entries[entries > 0]), ordinary_size(entries, program)
            typical.append(np.minimum(ordered, top).sum())
            least.append(np.clip(own.sum(), _LEAST_VALUE**2 * typical[-1], typical[-1]))
            low, high = (ordered[int(share * ordered.size)] for share in _LIGHT_ENTRIES)
            is_group = max(high / _ALIKE, _NEGLIGIBLE * top) <= low
            light.append(min(ordered.size * low, least[-1]) if is_group else least[-1])
    value = largest = max([*typical, changes[summed].sum()])
    if not largest:
        return Parts(np.inf, np.inf, np.inf)
    # The value of a function of the variables themselves holds an arbitrary constant.
    if has_value and changes[~columns.declared].any():
        hidden = max(known or 0, (curvatures * moves**2)[summed].max(initial=0))
        value = min(value, abs(values[~summed].sum()) + hidden * changes[summed].any())
    if known:
        value = max(value, _LEAST_VALUE**2 * known)
        required = aimed = min(max(value, _LEAST_VALUE * known), known)
    else:
        exact = np.average(np.take(_EXACT_FIT, curvatures > 0), weights=changes) * largest
        # Variables that dwarf all constants, but for slack bounds, are no sign of an exact fit.
        data = np.delete(program.b, program.cones.inequalities), program.b.clip(max=0)
        rows, constant = program.magnitudes @ abs(x * columns.declared), abs(np.hstack(data))
        exact *= rows.max(initial=0) / MISMATCH**3 <= (constant.max(initial=0) or np.inf)
        aimed = min(max(value, exact), _LIGHT_TERMS * min(least, default=np.inf))
        largest = min(max(largest, changes[columns.declared].sum()), 1)
        required = max(aimed, ABSOLUTE * largest, min(value, 1))
        # What a heavy row can change says nothing of the others, and its rounding may hide them.
        if has_value and (heavy := heaviness(program, moves)) > MISMATCH:
            is_hidden = max(value / changes.sum(), 1 / heavy) < _NEGLIGIBLE
            required = min(required, max(value, _LEAST_VALUE * changes.sum() / heavy))
            required *= _NEGLIGIBLE**4 if is_hidden else 1
        value = value if value > 10 * _NEGLIGIBLE * required else min(aimed, required) or required
    finest = min(_LIGHT_SLACK * min(light, default=np.inf), value, aimed, required)
    return Parts(*(max(float(part), 1e-300) for part in (required, value, finest)))  # underflow

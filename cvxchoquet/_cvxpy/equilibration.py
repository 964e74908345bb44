"""Rescaling of the rows and auxiliary columns that CVXPY hands to OSQP or Clarabel.

Their own scaling stops at a factor of 10^4, and their tolerances refer to the unscaled data.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._input.types import Bools, Floats, Ints, Matrix

# An entry below this share of an ordinary one is rounding noise, which must not be scaled up.
_NOISE = 1e-12
# A linear term sets the objective's scale only by this share of its size. In full, a large
# penalty would push the curvature below the solvers' tolerances.
_SLOPE_SHARE = 1e-3


@dataclass(frozen=True)
class Units:
    """What is known about the sizes in a problem.

    Attributes
    ----------
    anchors
        Variables that are about 1 in size. The others' sizes follow from the constraints.
    row_size
        The size of an ordinary row's entries. Rows far below it are rounding noise.
    objective_is_scaled
        Whether the objective must be left as it is.
    may_shrink
        Whether the anchors may turn out far smaller than 1.
    """

    anchors: list[cp.Variable]
    row_size: float = 1.0
    objective_is_scaled: bool = False
    may_shrink: bool = False


class Factors(NamedTuple):
    """What turns the solution of rescaled data into the original's; and the linear inequalities."""

    primal: Floats
    dual: Floats
    inequalities: slice


def data_keys(data: dict[str, Any]) -> tuple[list[tuple[str, str]], str]:
    """The keys of each constraint matrix with its bounds, and of the linear cost."""
    return ([("A", "b"), ("F", "G")], "q") if "F" in data else ([("A", "b")], "c")


def equilibrate(data: dict[str, Any], units: Units) -> Factors:
    """Rescale `data` in place."""
    blocks, cost = data_keys(data)
    matrix = sp.vstack([data[name] for name, _ in blocks], "coo")
    bounds = np.concatenate([data[name] for _, name in blocks])
    anchored = np.zeros(data[cost].size, dtype=bool)
    starts = data["param_prob"].var_id_to_col
    for anchor in units.anchors:
        if anchor.id in starts:
            anchored[starts[anchor.id] : starts[anchor.id] + anchor.size] = True

    slopes = np.abs(data[cost])
    curvatures = data["P"].diagonal() if "P" in data else np.zeros(slopes.size)
    cone = _cone_of_each_row(data["dims"], bounds.size)
    sizes, columns = _sizes(matrix, bounds, data["dims"], cone, anchored, units)

    curvature, slope = (curvatures * columns**2).max(), (slopes * columns).max()
    size = max(curvature, _SLOPE_SHARE * slope) if curvature else slope
    size = 1.0 if units.objective_is_scaled or size == 0 else float(size)
    # Columns that nothing gives a size must at least not dwarf the others in the objective.
    weights = np.maximum(slopes / size, np.sqrt(curvatures / size))
    columns = np.where(columns > 0, columns, 1 / np.where(weights > 0, weights, 1))
    norms = _largest(cone[matrix.row], np.abs(matrix.data) * columns[matrix.col], bounds.size)
    rows = 1 / np.select([sizes > 0, norms > 0], [sizes, norms], 1.0)[cone]

    start = 0
    for name, bound in blocks:
        own = rows[start : start + data[bound].size]
        data[name], data[bound] = _scaled(data[name], own, columns), data[bound] * own
        start += own.size

    data[cost] = data[cost] * columns / size
    if "P" in data:
        data["P"] = _scaled(data["P"], columns / size, columns)
    dims = data["dims"]
    return Factors(columns, rows * size, slice(dims.zero, dims.zero + dims.nonneg))


def _sizes(
    matrix: Matrix, bounds: Floats, dims: Any, cone: Ints, anchored: Bools, units: Units
) -> tuple[Floats, Floats]:
    """The sizes of the cones and columns, spreading outwards from the anchors; 0 if unknown.

    A cone is `closed` if it holds anchors alone. The anchors' size, `stretch`, is how far the
    closed linear rows push them from 0. In each round, the cones `reached` by a column of known
    size take theirs from it, and pass it on to their other columns.
    """
    nonzero = matrix.data != 0
    group, column, entry = cone[matrix.row[nonzero]], matrix.col[nonzero], matrix.data[nonzero]
    entry = np.abs(entry)

    largest = partial(_largest, size=bounds.size)
    norms = largest(group, entry * anchored[column])
    noise = (norms > 0) & (norms < _NOISE * units.row_size)
    closed = largest(group, 1.0 * ~anchored[column]) == 0
    linear = np.arange(bounds.size) < dims.zero + dims.nonneg
    violation = np.where(np.arange(bounds.size) < dims.zero, np.abs(bounds), -bounds)
    usable = linear & closed & ~noise & (norms > 0)
    distance = np.max(violation[usable] / norms[usable], initial=0)
    stretch = distance if distance > 1 or (units.may_shrink and distance > _NOISE) else 1.0

    columns = np.where(anchored, stretch, 0.0)
    bound_sizes = largest(cone, np.where(np.isfinite(bounds), np.abs(bounds), 0))
    sizes = np.where(noise & closed, stretch * units.row_size, 0.0)
    while True:
        norms = largest(group, entry * columns[column])
        reached = (sizes == 0) & (norms > 0)
        if not reached.any():  # what is left is tied to no anchor, but may be to a constant
            reached = (sizes == 0) & (bound_sizes > 0) & ~closed
        if not reached.any():
            break
        sizes[reached] = np.maximum(norms, bound_sizes)[reached]
        fresh = (columns[column] == 0) & reached[group]
        implied = np.full(columns.size, np.inf)
        np.minimum.at(implied, column[fresh], sizes[group[fresh]] / entry[fresh])
        columns = np.where(np.isfinite(implied), implied, columns)
    return sizes, columns


def _largest(places: Ints, values: Floats, size: int) -> Floats:
    result = np.zeros(size)
    np.maximum.at(result, places, values)
    return result


def _cone_of_each_row(dims: Any, rows: int) -> Ints:
    """The first row of each row's cone: the rows of one cone must share a factor."""
    sizes = [
        *dims.soc,
        *(side * (side + 1) // 2 for side in dims.psd),
        *[3] * (dims.exp + len(dims.p3d)),
    ]
    linear = dims.zero + dims.nonneg
    lengths = np.array([*sizes, rows - linear - sum(sizes)], dtype=np.int64)
    starts = linear + np.cumsum(lengths) - lengths
    return np.concatenate([np.arange(linear), np.repeat(starts, lengths)])


def _scaled(matrix: Matrix, rows: Floats, columns: Floats) -> Matrix:
    result = sp.csc_array(matrix, dtype=np.float64, copy=True)
    result.data *= rows[result.indices] * np.repeat(columns, np.diff(result.indptr))
    return result

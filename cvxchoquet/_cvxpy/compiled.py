"""Compiling a CVXPY problem to a `ConicProgram`, and mapping a solution back to it.

Cross-validation, the bootstrap and a path over a Parameter's values compile the same small problems
many times, so the most recent compilations are cached under a structural `fingerprint`.
"""

import copy
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from fractions import Fraction
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple, Self, TypeVar

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.constraints import Equality, Inequality
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL

from cvxchoquet._cvxpy.atoms import ConvexIntegral, Identity, LazyProduct, check_lazy_matrices
from cvxchoquet._cvxpy.conic_form import (
    Columns,
    Cones,
    ConicProgram,
    Point,
    largest_in_rows,
    scaled,
)
from cvxchoquet._cvxpy.reductions import problem_data
from cvxchoquet._cvxpy.trees import is_perspective, nodes_of, substitute, with_args
from cvxchoquet._cvxpy.values import Duals, attributes_of, is_plain, number_of, store, value_of
from cvxchoquet._input.types import Floats, Ints

# The options of `cvxpy.Problem.solve` that go to the compiler and not to the solver.
COMPILER_OPTIONS = ("canon_backend", "enforce_dpp", "ignore_dpp", "use_quad_obj")
# A linear bound of at least this size is treated as infinite, as solvers do.
_INFINITE_BOUND = 1e20
# A linear row whose numbers are all below this is rounding error, and is dropped. Comparing two
# equal alternatives gives such a row.
_ZERO_ROW_TOLERANCE = 1e-13

# The most entries of a cached problem. A larger one takes longer to solve than to compile.
_MAX_CACHED_ENTRIES = 200_000
# The number of compilations that the cache holds.
_MAX_CACHED_PROBLEMS = 16
# An entry of a Parameter counts as this many, since CVXPY is slow to compile a large one.
_ENTRIES_PER_PARAMETER = 50
# The attributes that a cached Parameter may have. They say no more than its sign to the compiler.
_SIGN_ATTRIBUTES = {"nonneg", "nonpos", "pos", "neg", "boolean", "integer"}
# The non-affine atoms that are known to be fully described by their arguments and `get_data`.
_CACHEABLE_ATOMS = {
    *("abs", "max", "maximum", "min", "minimum", "norm1", "norm_inf", "sum_largest"),
    *("quad_over_lin", "QuadForm", "Pnorm", "PnormApprox", "Power", "PowerApprox", "HuberAtom"),
    *("entr", "exp", "log", "logistic"),
}
# Each thread has its own cache, because SciPy sorts the indices of a sparse matrix in place.
_CACHE = threading.local()

Cached = TypeVar("Cached")


class Compiled:
    """A problem in conic standard form, with Parameters taken at their current values.

    A cached compilation is reused if the problem differs from it only in object identities, in the
    values of Parameters, or in a positive constant that divides the objective.

    Attributes
    ----------
    program
        The standard form, without the objective's constant term.
    constant
        That constant term.
    variables
        The CVXPY variables of the problem.
    """

    def __init__(
        self, objective: cp.Expression, constraints: list[cp.Constraint], options: Mapping[str, Any]
    ) -> None:
        check_lazy_matrices([objective, *constraints])
        factor, unscaled = _without_factor(objective)
        found = None if options.keys() & COMPILER_OPTIONS else fingerprint([unscaled, *constraints])
        self._cached_parts: dict[int, Any] = {}
        if found is None or not found.variables:
            self._compilation, factor = _Compilation(objective, constraints, options), 1.0
            self.variables = self._compilation.variables
        else:
            self.variables = found.variables
            compilation, counterparts = _cached(
                found.key, lambda: _compiled_for_reuse(unscaled, constraints, found)
            )
            own: list[Any] = [*self.variables, *constraints, *found.parameters]
            self._cached_parts = {
                part.id: counterpart for part, counterpart in zip(own, counterparts, strict=True)
            }
            for parameter in found.parameters:
                self._cached_part(parameter).save_value(value_of(parameter))
            self._compilation = compilation.refreshed() if found.parameters else compilation
        self.program = self._compilation.program.times(factor)
        self.constant = factor * self._compilation.constant

    def columns_of(self, variables: Iterable[cp.Variable]) -> Ints:
        """The column indices of these variables, which must have no attributes but bounds."""
        return self._compilation.columns_of(map(self._cached_part, variables))

    def rows_of(self, constraint: cp.Constraint) -> Ints:
        """The row indices of a real, elementwise constraint, without the rows of its atoms."""
        return self._compilation.rows_of(self._cached_part(constraint))

    def unpack(self, point: Point, constraints: Iterable[cp.Constraint] = ()) -> Duals:
        """Set the variables to the point, and return the duals of these constraints.

        Complex constraints, non-finite duals and mixed-integer problems yield no duals.
        """
        cones = self.program.cones
        z = cones.rotation(1.0) @ point.z if cones.second_order.size else point.z
        result = self._compilation.invert(point.x, z)
        for variable in self.variables:
            store(variable, result.primal_vars[self._cached_part(variable).id])
        found = {}
        for constraint in () if self._compilation.is_discrete else constraints:
            dual = result.dual_vars.get(self._cached_part(constraint).id)
            if dual is not None and all(arg.is_real() for arg in constraint.args):
                parts = _dual_parts(constraint, dual)
                if all(part is not None and np.isfinite(part).all() for part in parts):
                    found[constraint.id] = [np.asarray(part, dtype=np.float64) for part in parts]
        return found

    def _cached_part(self, part: Any) -> Any:
        """The counterpart of a variable, Parameter or constraint in the compiled problem."""
        return self._cached_parts.get(part.id, part)


def _dual_parts(constraint: cp.Constraint, dual: Any) -> list[Any]:
    """The dual as a list of arrays, with one for each dual variable of a cone constraint."""
    if type(constraint) in (Equality, Inequality):
        return [dual]
    twin = with_args(constraint, constraint.args)
    twin.save_dual_value(dual)
    return [variable.value for variable in twin.dual_variables]


def _without_factor(objective: cp.Expression) -> tuple[float, cp.Expression]:
    """Split ``expression / c`` into 1 / c and the expression, for a positive constant c.

    The objective's scale c depends on the data, and would otherwise prevent cache hits.
    """
    if isinstance(objective, DivExpression) and type(objective.args[1]) is cp.Constant:
        divisor = number_of(objective.args[1])
        if 0 < divisor < np.inf:
            return 1 / divisor, objective.args[0]
    return 1.0, objective


class _StandardForm(CLARABEL):
    """A pseudo-solver that has CVXPY emit Clarabel's data format, also with integer variables."""

    MIP_CAPABLE = True
    SUPPORTED_CONSTRAINTS = [c for c in CLARABEL.SUPPORTED_CONSTRAINTS if c.__name__ != "PowConeND"]  # noqa: RUF012
    MI_SUPPORTED_CONSTRAINTS = SUPPORTED_CONSTRAINTS

    def name(self) -> str:
        return "STANDARD_FORM"


class _Compilation:
    """One run of CVXPY's reduction chain, with the data that is needed to invert it.

    If it `is_reused`, the Parameters stay symbolic in it as far as CVXPY's rules (DPP) allow.
    """

    def __init__(
        self,
        objective: cp.Expression,
        constraints: list[cp.Constraint],
        options: Mapping[str, Any],
        is_reused: bool = False,
    ) -> None:
        kinds = set(map(type, nodes_of([objective, *constraints])))
        if cp.Problem in kinds:  # CVXPY fails on partial_optimize in a quadratic objective
            bound = cp.Variable()
            objective, constraints = bound, [*constraints, objective <= bound]
        problem = cp.Problem(cp.Minimize(objective), constraints)
        if not problem.variables():  # CVXPY would not compile it
            problem = cp.Problem(problem.objective, [*constraints, cp.Variable() == 0])
        self.variables, self.is_discrete = problem.variables(), problem.is_mixed_integer()
        # A perspective atom compiles its function separately, and looks the solver up by name.
        solver = cp.CLARABEL if any(map(is_perspective, kinds)) else _StandardForm()
        settings = {"solver_opts": {"use_quad_obj": options.get("use_quad_obj", True)}}
        self._is_symbolic = is_reused and bool(problem.parameters()) and problem.is_dpp()
        self._run = partial(problem_data, problem, solver, options.get("canon_backend"), **settings)
        self._compile()
        if not (is_reused and problem.parameters()):
            del self._run  # the problem holds a second copy of the matrices

    def refreshed(self) -> Self:
        """A copy for the current values of the Parameters."""
        other = copy.copy(self)
        vars(other).pop("_numbered_duals", None)
        other._compile()  # noqa: SLF001
        return other

    def _compile(self) -> None:
        if self._is_symbolic:
            data, self._chain, self._inverse = self._run(ignore_dpp=False)
            for name in data.keys() & {"P", "A"}:  # these have an entry wherever a value could be
                data[name] = data[name].copy()
                data[name].eliminate_zeros()
        else:
            data, self._chain, self._inverse = self._run()
        self._starts: dict[int, int] = data["param_prob"].var_id_to_col
        self._renamed: dict[int, list[int]] = getattr(self._chain, "compose_var_id_map", dict)()
        self.program, self.constant = self._read(data), float(self._inverse[-1]["offset"])

    def columns_of(self, variables: Iterable[cp.Variable]) -> Ints:
        ranges = [self._starts[self._ids(v)[0]] + np.arange(v.size) for v in variables]
        return np.concatenate([np.zeros(0, dtype=np.int64), *ranges])

    def rows_of(self, constraint: cp.Constraint) -> Ints:
        return np.abs(np.ravel(self._numbered_duals[constraint.id])).astype(np.int64)

    @cached_property
    def _numbered_duals(self) -> Any:
        """The duals for ``z[i] = i``, which reveal the row indices of each constraint."""
        return self.invert(
            np.zeros(self.program.c.size), np.arange(0.0, self.program.b.size)
        ).dual_vars

    def invert(self, x: Floats, z: Floats) -> Any:
        raw = SimpleNamespace(status="Solved", x=x, z=z, obj_val=0.0, solve_time=0.0, iterations=0)
        return self._chain.invert(raw, self._inverse)

    def _ids(self, variable: cp.Variable) -> list[int]:
        return self._renamed.get(variable.id, [variable.id])

    def _read(self, data: dict[str, Any]) -> ConicProgram:
        """Convert CVXPY's data, with trivial rows zeroed and second-order cones rotated."""
        dims, c, b = data["dims"], data["c"], data["b"]
        soc, psd = np.array(dims.soc, dtype=np.int64), np.array(dims.psd, dtype=np.int64)
        cones = Cones(dims.zero, dims.nonneg, soc, psd, dims.exp, np.array(dims.p3d, dtype=float))
        P, A = sp.csc_array(data.get("P", (c.size, c.size))), sp.csc_array(data["A"])
        if any(not np.isfinite(part).all() for part in (P.data, c, A.data)) or np.isnan(b).any():
            raise ValueError("A term or constraint holds NaN or an infinite factor.")

        starts = np.array(sorted(set(self._starts.values())))
        variable = np.searchsorted(starts, np.arange(c.size), side="right") - 1
        own = [self._starts[i] for v in self.variables for i in self._ids(v) if i in self._starts]
        declared = np.isin(starts, own)[variable] if own else np.ones(c.size, dtype=bool)
        stacked = data["param_prob"].x
        none, integer, boolean = np.zeros((3, c.size), dtype=bool)
        integer[np.ravel(stacked.integer_idx).astype(int)] = True
        boolean[np.ravel(stacked.boolean_idx).astype(int)] = True
        columns = Columns(variable, declared, none, integer | boolean, boolean)

        is_linear, is_inequality = np.arange(b.size) < cones.linear, np.arange(b.size) >= cones.zero
        has_no_auxiliary = is_linear & (largest_in_rows(A, np.where(declared, 0, 1)) == 0)
        entries = largest_in_rows(A, np.ones(c.size))
        is_noise = has_no_auxiliary & (np.maximum(entries, abs(b)) < _ZERO_ROW_TOLERANCE)
        is_no_bound = (
            has_no_auxiliary & is_inequality & (b / np.maximum(entries, 1) >= _INFINITE_BOUND)
        )
        if (is_trivial := np.isinf(b) | is_noise | is_no_bound).any():
            # Such a row becomes 0 <= b or 0 == b, which holds either always or never.
            A = scaled(A, 1.0 * ~is_trivial, np.ones(c.size))
            b = np.select([is_noise, is_trivial], [is_inequality, np.sign(b)], b)
        if soc.size:
            A, b = sp.csc_array(cones.rotation(1.0) @ A), cones.rotation(1.0) @ b
        return ConicProgram(P, c, A, b, cones, columns)


def _compiled_for_reuse(
    objective: cp.Expression, constraints: list[cp.Constraint], found: "Fingerprint"
) -> tuple[_Compilation, list[Any]]:
    """A compilation, and its counterparts of the variables, the constraints and the Parameters.

    It has Parameters of its own, so that setting their values changes none of the user's.
    """
    copies = {
        id(p): cp.Parameter(p.shape, nonneg=p.is_nonneg(), nonpos=p.is_nonpos())
        for p in found.parameters
    }
    for parameter in found.parameters:
        copies[id(parameter)].save_value(value_of(parameter))
    if copies:
        objective = substitute(objective, {}, lambda node: copies.get(id(node)))
        constraints = [substitute(c, {}, lambda node: copies.get(id(node))) for c in constraints]
    compilation = _Compilation(objective, constraints, {}, is_reused=True)
    return compilation, [*found.variables, *constraints, *copies.values()]


def _cached(key: Hashable, make: Callable[[], Cached]) -> Cached:
    """Look the key up in this thread's least-recently-used cache, and call `make` on a miss."""
    latest = vars(_CACHE).setdefault("latest", {})
    found: Cached = latest.pop(key, None) or make()
    latest[key] = found
    if len(latest) > _MAX_CACHED_PROBLEMS:
        del latest[next(iter(latest))]
    return found


class _NotCacheableError(Exception):
    """The problem is too large to cache, or has a node that a fingerprint cannot describe."""


class Fingerprint(NamedTuple):
    """A key for a problem's structure and constants, which does not depend on object identities.

    Problems with equal keys list their variables and Parameters in corresponding order.
    """

    key: Hashable
    variables: list[cp.Variable]
    parameters: list[cp.Parameter]


def fingerprint(parts: list[Any]) -> Fingerprint | None:
    """The fingerprint of these expressions and constraints, or None if they cannot be cached."""
    seen: dict[int, int] = {}
    nodes: list[Any] = []
    variables: list[cp.Variable] = []
    parameters: list[cp.Parameter] = []
    entries = 0

    def visit(node: Any) -> int:
        nonlocal entries
        key = -node.id if isinstance(node, cp.Variable) else id(node)
        if key not in seen:
            entries += node.size * _cost_per_entry(node)
            if entries > _MAX_CACHED_ENTRIES:
                raise _NotCacheableError
            nodes.append((type(node), node.shape, _content(node), *map(visit, node.args)))
            seen[key] = len(nodes)
            variables.extend([node] * isinstance(node, cp.Variable))
            parameters.extend([node] * isinstance(node, cp.Parameter))
        return seen[key]

    try:
        return Fingerprint((tuple(map(visit, parts)), *nodes), variables, parameters)
    except _NotCacheableError:
        return None


def _cost_per_entry(node: Any) -> int:
    if isinstance(node, LazyProduct):
        return int(node.args[0].size)
    if isinstance(node, ConvexIntegral):
        return int(node.epigraph.left.nnz)
    return _ENTRIES_PER_PARAMETER if isinstance(node, cp.Parameter) else 1


def _content(node: Any) -> Any:
    """What distinguishes a node, apart from its type, shape and arguments."""
    kind = type(node)
    if kind in (Equality, Inequality) or (kind is cp.Variable and is_plain(node)):
        return None
    if isinstance(node, Identity):
        return None
    if kind is cp.Constant:
        return _hashable(node.value)
    if kind is LazyProduct:
        return node.operator.key or _hashable(node.operator.matrix())
    if kind is ConvexIntegral:
        return node.capacity
    if isinstance(node, cp.Parameter) and attributes_of(node) <= _SIGN_ATTRIBUTES:
        return node.sign
    is_known = isinstance(node, AffAtom) or kind.__name__ in _CACHEABLE_ATOMS
    if is_known and kind.__module__.startswith("cvxpy.atoms"):
        return _hashable(node.get_data())
    raise _NotCacheableError


def _hashable(data: Any) -> Any:
    if data is None or isinstance(data, str | int | float | np.number | Fraction):
        return type(data), data
    if type(data) is cp.Constant:
        return _hashable(data.value)
    if isinstance(data, list | tuple):
        return tuple(map(_hashable, data))
    if isinstance(data, slice):
        return slice, _hashable([data.start, data.stop, data.step])
    if sp.issparse(data) and data.format in ("csr", "csc"):
        return data.format, data.shape, _hashable([data.data, data.indices, data.indptr])
    if isinstance(data, np.ndarray) and data.dtype != object:
        return data.shape, data.dtype.str, data.tobytes()
    raise _NotCacheableError

"""The main loop of column generation.

Each round searches for a better working set with linear algebra alone, solves the restricted
problem on it, and bounds the gap from the reduced costs of all atoms. For a loss that is not
quadratic, a round is also a Newton step, with a new model and a line search.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cvxchoquet._capacity.limits import (
    MAX_HESSIAN_SIDE,
    MAX_LEARNED_PAIRWISE_COEFFICIENTS,
    MAX_MATRIX_ENTRIES,
)
from cvxchoquet._cvxpy.trees import hint_of, variables_of
from cvxchoquet._cvxpy.values import Duals, Snapshot, number_of, store
from cvxchoquet._errors import (
    InfeasibleError,
    LimitReachedError,
    SolverFailedError,
    TooLargeError,
    UnboundedError,
    warn,
)
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.hints import Coefficients
from cvxchoquet._solving.blas import inner_products, matvec
from cvxchoquet._solving.line_search import backtrack
from cvxchoquet._solving.prepare.preconditioner import cholesky
from cvxchoquet._solving.program import Program, remove_rounding
from cvxchoquet._solving.routes.mixture.model import (
    Iterate,
    Model,
    Objective,
    iterate_of,
    positive_minimum,
)
from cvxchoquet._solving.routes.mixture.restricted import (
    Restricted,
    feasible_atoms,
    solve_bounded,
    solve_whitened,
)
from cvxchoquet._solving.routes.mixture.structure import Structure, UnsuitedError, structure_of
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import GAP_TOLERANCE
from cvxchoquet._solving.verify.feasibility import is_feasible

# The relative gap that the rounds aim for. A smaller relative decrease counts as a stall.
_TARGET_GAP = 1e-8
# The most rounds of column generation.
_MAX_ROUNDS = 30
# The most consecutive rounds that may stall.
_MAX_STALLS = 4
# The most steps in one search for atoms.
_MAX_SEARCH_STEPS = 40
# The most step sizes that a line search tries.
_MAX_TRIALS = 10
# The errors of a restricted solve after which a safer one is tried.
_FAILURES = (InfeasibleError, UnboundedError, SolverFailedError, np.linalg.LinAlgError)

# The most atoms for `solve_bounded`. With more, their dense Hessian makes the solver too slow.
_MAX_BOUNDED_ATOMS = 2_500
# The largest working set, for problems that are too large for the other routes.
_MAX_ATOMS = 8_000
# The most entries of the working set's design.
_MAX_DESIGN_ENTRIES = 150_000_000

# The penalty weight of the augmented Lagrangian, relative to the mean curvature of the model.
_PENALTY_WEIGHT = 1e3
# A row of the image is penalized if its dual's effect is above this fraction of the largest reduced
# cost.
_ACTIVE_DUAL_RTOL = 1e-7
# A loss near 0 counts as this fraction of the reducible loss.
_MIN_OBJECTIVE_FRACTION = 1e-2
# An atom may be part of another optimum if its reduced cost, relative as in the gap, is below this.
_ZERO_COST_RTOL = 1e-7
# Atoms are linearly dependent if their Gram matrix has a smaller relative Cholesky pivot.
_MIN_PIVOT = 1e-7
# A larger logit suggests separable classes, which only the other routes can diagnose.
_MAX_LOGIT = 50


class Mixture(NamedTuple):
    gap: float
    duals: Duals


def solve_as_mixture(program: Program, solver: Solver) -> Mixture | None:
    """Set the variables to a verified optimum, or return None to leave it to the other routes.

    If this route fails and the problem is too large for the others, `TooLargeError` is raised.
    """
    size = sum(v.size for v in program.variables if isinstance(hint_of(v), Coefficients))
    try:
        structure = structure_of(program)
    except UnsuitedError as error:
        if size > MAX_LEARNED_PAIRWISE_COEFFICIENTS:
            raise _too_large_error(size, str(error)) from None
        return None
    before = Snapshot(program.variables)
    try:
        return _ColumnGeneration(program, structure, solver).run()
    except UnsuitedError as error:
        reason = str(error)
    except LimitReachedError:
        raise
    except (SolverFailedError, UnboundedError, np.linalg.LinAlgError):
        reason = "the solves on its working set failed"
    before.restore()
    solver.progress.say(f"leaving the working set, as {reason}")
    has_many_rows = size * structure.loss.rows.size > MAX_MATRIX_ENTRIES
    if size > MAX_LEARNED_PAIRWISE_COEFFICIENTS or (size > MAX_HESSIAN_SIDE and has_many_rows):
        raise _too_large_error(
            size, f"{reason}, as under a strong ridge or for inputs far from 0 or in mixed units"
        )
    return None


def _too_large_error(size: int, reason: str) -> TooLargeError:
    return TooLargeError(
        f"With {size:,} coefficients, the problem must be solved on a working set, but {reason}. "
        "Change that, use k=1, or list the interactions."
    )


class _ColumnGeneration:
    """The state of one run: the current point, its quadratic model, and the atoms to keep."""

    def __init__(self, program: Program, structure: Structure, solver: Solver) -> None:
        self._program, self._structure, self._solver = program, structure, solver
        self._objective = objective = Objective(structure)
        self._has_fallback = structure.basis.size <= MAX_HESSIAN_SIDE
        most = structure.basis.size // 2 if self._has_fallback else _MAX_ATOMS
        self._max_atoms = min(most, _MAX_DESIGN_ENTRIES // structure.loss.rows.size)
        self._variables = variables_of([structure.rest, *structure.constraints.values()])
        self._point = Iterate(np.zeros(0, dtype=np.int64), np.zeros(objective.free))
        self._predictions, self._value = objective.predictions(self._point), np.inf
        self._model = Model(objective, self._point, self._predictions)
        self._kept: Ints = np.arange(objective.atoms.d)

    def run(self) -> Mixture:
        objective, is_quadratic = self._objective, self._structure.loss.profile.is_quadratic
        self._model.extend(self._kept)
        gram, linear = self._model.proximal(self._point.on(self._model.atoms))
        found = self._first(positive_minimum(gram, linear, objective.free))
        self._move_to(found.point, objective.predictions(found.point))
        before, stalls = np.inf, 0
        for _ in range(_MAX_ROUNDS):
            if not is_quadratic:
                self._model = Model(objective, self._point, self._predictions)
            gap, reduced_costs = self._certificate(found)
            self._solver.progress.say(f"{self._point.atoms.size:,} atoms, gap {gap:.0e}")
            stalls = stalls + 1 if self._value > before - _TARGET_GAP * self._gap_scale() else 0
            if gap <= (GAP_TOLERANCE / 2 if stalls else _TARGET_GAP):
                return self._finish(found, gap, reduced_costs)
            if stalls > _MAX_STALLS:
                break
            before = self._value
            found = self._improve(found, reduced_costs, gap, is_stalled=stalls > 0)
        raise UnsuitedError("the rounds on its working set did not converge")

    def _first(self, guess: Floats) -> Restricted:
        """A first feasible solution: on the atoms of the guess, or else after phase one."""
        start = iterate_of(self._model.atoms, guess)
        with suppress(*_FAILURES):
            return self._solve(start.atoms, start)
        self._kept = feasible_atoms(self._objective, self._kept, self._solver)
        return self._solve_safely(self._kept)

    def _improve(
        self, last: Restricted, reduced_costs: Floats, gap: float, is_stalled: bool
    ) -> Restricted:
        """Take one step: on the atoms from `_search`, or else on a larger working set.

        The larger set adds the atoms with the lowest reduced costs to the current ones. Those stay
        in all later such sets, because the duals may not be unique, and each atom restricts them
        further.
        """
        here, atoms = Snapshot(self._variables), self._objective.atoms
        guess = self._point if is_stalled else self._search(last.image_duals, reduced_costs, gap)
        with suppress(*_FAILURES):
            if not is_stalled and self._line_search(found := self._solve(guess.atoms, guess), here):
                return found
        self._kept = np.union1d(self._kept, atoms.steepest(reduced_costs, min(2 * atoms.d, 200), 0))
        more = np.unique(np.r_[self._kept, self._point.atoms, guess.atoms])
        if self._line_search(found := self._solve_safely(more), here):
            return found
        raise UnsuitedError("no step on its working set lowered the objective")

    def _solve(self, atoms: Ints, guess: Iterate) -> Restricted:
        self._model.restrict(atoms if atoms.size else self._kept[:1])
        return solve_whitened(self._model, self._point, guess.on(self._model.atoms), self._solver)

    def _solve_safely(self, atoms: Ints) -> Restricted:
        """Solve on atoms that are known to allow a feasible mixture, but may be dependent."""
        try:
            if atoms.size > _MAX_BOUNDED_ATOMS:
                return self._solve(atoms, self._point)
            self._model.restrict(atoms)
            return solve_bounded(self._model, self._point, self._solver)
        except InfeasibleError as error:  # a solver error, since a feasible mixture exists
            raise SolverFailedError(str(error)) from error

    def _search(self, image_duals: Floats, reduced_costs: Floats, gap: float) -> Iterate:
        """Propose a working set without calling a solver.

        Each step adds atoms with negative reduced costs, minimizes the model, and drops the atoms
        whose weights are not positive. The other terms and the constraints are approximated by the
        augmented Lagrangian ``image_duals @ r + penalty @ r**2 / 2``, where r is the change of the
        image from the current point.
        """
        model, objective, point = self._model, self._objective, self._point
        target = objective.image(point.atoms) @ point.x
        model.restrict(point.atoms if point.atoms.size else self._kept[:1])
        row_sizes = abs(objective.image(model.atoms)).max(axis=1).toarray().ravel()
        is_active = (
            np.abs(image_duals) * row_sizes > _ACTIVE_DUAL_RTOL * np.abs(reduced_costs).max()
        )
        penalty = (
            _PENALTY_WEIGHT
            * np.diagonal(model.gram).mean()
            * is_active
            / np.where(is_active, row_sizes, 1) ** 2
        )
        # An inexact Newton step: a model of a non-quadratic loss needs only the square of the gap.
        tolerance = (
            _TARGET_GAP
            if self._structure.loss.profile.is_quadratic
            else max(_TARGET_GAP, min(gap, 1) ** 2 / 10)
        )
        count, lowest = objective.atoms.d, np.inf
        for _ in range(_MAX_SEARCH_STEPS):
            below = -tolerance * self._gap_scale() / self._radius(point) / 2
            new = objective.atoms.steepest(reduced_costs, max(count, point.atoms.size // 2), below)
            if point.atoms.size + new.size > self._max_atoms:
                raise UnsuitedError(f"its optimum mixes over {self._max_atoms:,} atoms")
            if not new.size and np.isfinite(lowest):
                break
            model.extend(new)
            gram, linear = model.proximal(point.on(model.atoms))
            image = objective.image(model.atoms)
            penalty_rows = image[np.flatnonzero(is_active)].toarray() * np.sqrt(
                penalty[is_active, None]
            )
            gram += inner_products(penalty_rows.T)
            linear += image.T @ (image_duals - penalty * target)
            try:
                x = positive_minimum(gram, linear, objective.free)
            except np.linalg.LinAlgError:  # the atoms are linearly dependent
                break
            value = x @ (matvec(model.gram, x) / 2 + model.linear)
            multipliers = image_duals + penalty * (image @ x - target)
            value += (image_duals + multipliers) @ (image @ x - target) / 2
            if value >= lowest:
                break
            point, lowest = iterate_of(model.atoms, x), value
            _, reduced_costs = objective.reduced_costs(point, model.derivatives_at(x), multipliers)
            reduced_costs[point.atoms] = 0
            model.restrict(point.atoms)
            self._solver.progress.say(f"searching among {point.atoms.size:,} atoms")
        return point

    def _line_search(self, found: Restricted, here: Snapshot) -> bool:
        """Backtrack from the restricted solution, and return whether a step was accepted.

        A step is accepted if the objective rises by no more than the target gap. For a quadratic
        loss the model is exact, so only the full step is tried.
        """
        there, start, before = Snapshot(self._variables), self._point, self._value
        atoms, origin = np.union1d(start.atoms, found.point.atoms), self._predictions
        move = self._objective.predictions(found.point) - origin
        is_quadratic = self._structure.loss.profile.is_quadratic

        def is_acceptable(t: float) -> bool:
            here.blend(there, t)
            x = (1 - t) * start.on(atoms) + t * found.point.on(atoms)
            self._move_to(iterate_of(atoms, x), origin + t * move)
            return self._value <= before + _TARGET_GAP * self._gap_scale()

        if backtrack(is_acceptable, 1 if is_quadratic else _MAX_TRIALS):
            return True
        here.restore()
        self._move_to(start, origin)
        return False

    def _move_to(self, point: Iterate, predictions: Floats) -> None:
        objective, self._point, self._predictions = self._objective, point, predictions
        self._loss = objective.expansion(predictions)[0]
        with np.errstate(all="ignore"):
            rest = number_of(self._structure.rest) / objective.scale
        self._value = self._loss + objective.penalties(point) + rest
        may_diverge = self._structure.loss.profile.divergence and not self._structure.ridge
        if may_diverge and np.abs(predictions).max() > _MAX_LOGIT:
            raise UnsuitedError("its classes may be separable, and it has no ridge")

    def _certificate(self, found: Restricted) -> tuple[float, Floats]:
        """The relative gap at the current point, and the reduced costs r of all atoms.

        By convexity, a mixture whose weights sum to at most `_radius` is lower than the current
        weights w by at most

            |r|'w + radius * max(-min(r), 0).

        A like term for the free unknowns and the gap of the restricted problem are added.
        """
        objective, point = self._objective, self._point
        derivatives = objective.expansion(self._predictions)[1]
        others, reduced_costs = objective.reduced_costs(point, derivatives, found.image_duals)
        spreads = np.abs(self._structure.other_columns).max(axis=1)
        reach = self._structure.loss.profile.spread / np.where(spreads > 0, spreads, 1)
        excess = np.abs(reduced_costs[point.atoms]) @ point.weights
        excess += np.abs(others) @ np.maximum(np.abs(point.x[: objective.free]), reach)
        excess -= min(reduced_costs.min(), 0) * self._radius(point)
        # The duals belong to the restricted solution, so they are valid only after a full step.
        is_full_step = np.array_equal(point.x, found.point.x)
        gap = float(excess) / self._gap_scale() + found.gap if is_full_step else 1.0
        if (
            self._structure.rest.is_nonneg()
        ):  # then 0 is a lower bound, which certifies an exact fit
            gap = min(gap, self._value / self._gap_scale())
        return gap, reduced_costs

    def _gap_scale(self) -> float:
        """The scale of the gap: the reducible loss, or the current loss if that is smaller."""
        loss = self._structure.loss
        reducible = loss.reducible_loss({key: 0.0 for key, _ in loss.input_spreads}, 1) / loss.scale
        return min(reducible, max(self._loss, _MIN_OBJECTIVE_FRACTION * reducible))

    def _radius(self, point: Iterate) -> float:
        """The largest total weight that the gap covers: twice the current or the typical one."""
        loss = self._structure.loss
        typical = loss.robust_spread / dict(loss.input_spreads)[self._structure.capacity.id]
        return 2 * max(float(point.weights.sum()), typical)

    def _finish(self, found: Restricted, gap: float, reduced_costs: Floats) -> Mixture:
        """Store the solution in the variables, and check its uniqueness and feasibility."""
        structure, point = self._structure, self._point
        if self._program.tiebreaks and not self._is_unique(reduced_costs):
            if self._has_fallback:
                raise UnsuitedError("it may have several optima")
            warn(
                "The problem may have several optima, as with copies of a column or an exact fit, "
                "and is too large for a tie-break. A ridge (alpha > 0) makes the optimum unique."
            )
        store(structure.capacity, self._objective.masses(point))
        structure.others.write(point.x[: self._objective.free])
        remove_rounding(self._program)
        if not is_feasible(self._program):
            raise UnsuitedError("the answer on its working set violates a constraint")
        return Mixture(gap, found.duals)

    def _is_unique(self, reduced_costs: Floats) -> bool:
        """Whether the data determine the capacity among mixtures of atoms with zero reduced cost.

        Since ``min(a, b) + max(a, b) = a + b``, those atoms can be linearly dependent even if the
        capacity is unique. So it suffices that their masses are independent, or that the atoms are
        after dropping the opposites of those in use. With a ridge, only the free unknowns are
        tested.
        """
        atoms, used = self._objective.atoms, self._point.atoms
        if self._structure.ridge:
            return self._are_independent(used[:0])
        candidates = np.flatnonzero(
            reduced_costs * self._radius(self._point) <= _ZERO_COST_RTOL * self._gap_scale()
        )
        candidates = np.union1d(used, candidates)
        masses = np.unique(atoms.masses(candidates).indices)
        others = np.setdiff1d(candidates, atoms.opposite(used))
        return self._are_independent(masses) or self._are_independent(np.union1d(used, others))

    def _are_independent(self, atoms: Ints) -> bool:
        """Whether the design of these atoms and the free unknowns has full rank."""
        if atoms.size > min(self._max_atoms, self._structure.loss.rows.size):
            return False
        self._model.restrict(atoms)
        gram = self._model.gram
        root = cholesky(gram) if gram.size else gram
        return root is not None and bool(
            (np.diagonal(root) ** 2 > _MIN_PIVOT * np.diagonal(gram)).all()
        )

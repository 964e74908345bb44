"""Clarabel, with settings that suit the size of the problem, progress, and Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import clarabel
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones

# Up to these a solve is too short to need a callback, and the simplest factorization is fastest.
_SMALL_ENTRIES, _SMALL_COLUMNS = 50_000, 600


class ClarabelDriver(CLARABEL):
    """CVXPY's interface, plus a callback: without one, Python is deaf until the solve ends."""

    def __init__(self, tick: Callable[[str], None]) -> None:
        super().__init__()
        self._tick = tick

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> Any:
        size = data["c"].size
        quadratic = data.get("P", sp.csc_array((size, size)))
        if size <= _SMALL_COLUMNS and quadratic.nnz + data["A"].nnz <= _SMALL_ENTRIES:
            settings = {"direct_solve_method": "qdldl", **solver_opts}
            return super().solve_via_data(data, warm_start, verbose, settings, solver_cache)
        # Refinement takes a third of the time, and equilibrated QPs rarely need it.
        # Later attempts switch it on.
        polyhedral = data["dims"].zero + data["dims"].nonneg == data["b"].size
        settings = {"iterative_refinement_enable": not polyhedral, **solver_opts}
        solver = clarabel.DefaultSolver(
            sp.triu(quadratic, format="csc"),
            data["c"],
            data["A"],
            data["b"],
            dims_to_solver_cones(data["dims"]),
            CLARABEL.parse_solver_opts(verbose, settings),
        )
        with _deferred_interrupt() as interrupted:

            def should_stop(info: Any) -> bool:
                self._tick(f"Clarabel iteration {info.iterations}, gap {info.gap_rel:.0e}")
                return interrupted.is_set()

            solver.set_termination_callback(should_stop)
            return solver.solve()


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Note Ctrl-C and raise it afterwards: Clarabel swallows what its callback raises."""
    interrupted = threading.Event()
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield interrupted
        return
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupted.is_set():
        previous(signal.SIGINT, None)

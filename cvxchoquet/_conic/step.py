"""A change of variables, written into compiled data so that all steps share one compilation."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from cvxchoquet._conic.program import ConicProgram, scaled
from cvxchoquet._input.types import Floats, Ints, Matrix


@dataclass(frozen=True, eq=False)
class Step:
    """Some variables become ``origin + transform @ u``, and a quadratic in u joins the objective.

    A vector stands for a diagonal matrix. The `transform` should make u about 1 in size.
    """

    origin: Floats
    transform: Floats
    hessian: Floats | None = None
    gradient: Floats | None = None

    def end(self, u: Floats) -> Floats:
        return self.origin + (
            self.transform * u if self.transform.ndim == 1 else self.transform @ u
        )

    def lengths(self) -> Floats:
        """How far a unit step can move each entry."""
        return self.transform if self.transform.ndim == 1 else np.abs(self.transform).max(axis=1)

    def substituted(self, program: ConicProgram, places: Ints) -> ConicProgram:
        """The program with u in the columns `places`, as yet without the quadratic."""
        size = program.c.size
        origin, diagonal, anchored = np.zeros(size), np.ones(size), np.zeros(size, dtype=bool)
        origin[places], anchored[places] = self.origin, True
        program = program.centered(origin)
        if self.transform.ndim == 1:
            diagonal[places] = self.transform
            P, c = scaled(program.P, diagonal, diagonal), diagonal * program.c
            A = scaled(program.A, np.ones(program.b.size), diagonal)
        else:
            whole = _embedded(self.transform, places, size) + sp.diags_array(1.0 * ~anchored)
            P = sp.csc_array(whole.T @ program.P @ whole) if program.P.nnz else program.P
            c, A = whole.T @ program.c, sp.csc_array(program.A @ whole)
        return replace(program, P=P, c=c, A=A, columns=replace(program.columns, anchored=anchored))

    def with_quadratic(self, program: ConicProgram, places: Ints) -> ConicProgram:
        P, c = program.P, program.c.copy()
        if self.hessian is not None:
            if self.hessian.ndim == 1:
                own = sp.csc_array((self.hessian, (places, places)), shape=P.shape)
            else:
                own = _embedded((self.hessian + self.hessian.T) / 2, places, c.size)
            P = P + own if P.nnz else own
        if self.gradient is not None:
            c[places] += self.gradient
        return replace(program, P=P, c=c)


def _embedded(square: Floats, places: Ints, size: int) -> Matrix:
    order = np.argsort(places)
    if (places[1:] < places[:-1]).any():
        square = square[np.ix_(order, order)]
    nonzero, counts = square.T != 0, np.zeros(size + 1, dtype=np.int64)
    counts[places[order] + 1] = nonzero.sum(axis=1)
    rows = np.broadcast_to(places[order], square.shape)[nonzero]
    return sp.csc_array((square.T[nonzero], rows, np.cumsum(counts)), shape=(size, size))

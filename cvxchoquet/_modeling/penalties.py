"""Penalties: convex functions of a capacity."""

from collections.abc import Mapping
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.linalg

from cvxchoquet._capacity.algebra import aligned
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.operators import Gains
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.trees import hinted
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.names import are_default_names, by_name
from cvxchoquet._input.types import Table
from cvxchoquet._modeling.hints import Lasso, ridge_of
from cvxchoquet._modeling.parameters import read_non_negative
from cvxchoquet._modeling.variable import CapacityVariable, check_variable, symbolic_coordinates


def ridge(mu: CapacityVariable) -> cp.Expression:
    """The squared weight vector of the integral, averaged over the d! sort orders.

    The formula is ``sum_S sum_T m(S) m(T) size(S & T) / size(S | T)``, over the Möbius masses m.
    For k=1 it is the ordinary ridge. On a normalized capacity it is least at the plain mean.

    Parameters
    ----------
    mu : CapacityVariable

    Returns
    -------
    cvxpy.Expression
    """
    unknown = symbolic_coordinates(mu)
    return ridge_of(unknown.basis, unknown.coefficients)


def distance(mu: CapacityVariable | Capacity, reference: CapacityVariable | Capacity) -> Any:
    """The `ridge` of the difference between two capacities: a squared distance.

    The formula is ``ridge(mu - reference)``.

    Parameters
    ----------
    mu, reference : CapacityVariable or Capacity
        On the same criteria, with any k. In the classifier a `Capacity` is scaled by the precision.

    Returns
    -------
    cvxpy.Expression, or a float if neither is a variable
    """
    for what, given in (("mu", mu), ("reference", reference)):
        if not isinstance(given, Capacity | CapacityVariable):
            raise TypeError(
                f"{what} must be a Capacity or a CapacityVariable, got {type(given).__name__}."
            )
    if isinstance(mu, Capacity):
        is_known = isinstance(reference, Capacity)
        return coordinates_of(mu - reference).ridge() if is_known else distance(reference, mu)
    if isinstance(reference, CapacityVariable):
        return ridge(mu - reference)
    unknown = symbolic_coordinates(mu)
    known = aligned(coordinates_of(reference), unknown.criteria, "reference")
    basis, unit = unknown.basis, unknown.unit
    masses, left_out = known.masses_on(basis.subsets)
    if not left_out.size:
        return ridge_of(basis, unknown.coefficients - unit * basis.from_masses(masses))
    # The reference has mass outside the basis. Project it onto the basis, orthogonally in the
    # ridge's inner product. The squared distance is that to the projection plus a constant.
    products = known.ridge_products(basis)
    projection = scipy.linalg.solve(basis.ridge_matrix.toarray(), products, assume_a="pos")
    remainder = max(known.ridge() - float(projection @ products), 0.0)
    return ridge_of(basis, unknown.coefficients - unit * projection) + remainder * unit**2


def lasso(mu: CapacityVariable, weights: Table = None) -> cp.Expression:
    """The l1 norm of the Möbius masses of two or more criteria: it removes interactions.

    The formula is ``sum_S w(S) |m(S)|``, over the subsets S with ``|S| >= 2``.

    Parameters
    ----------
    mu : CapacityVariable
    weights : array-like, cvxpy.Parameter or mapping from subsets, optional
        A non-negative weight for each mass, in the order of ``mu.moebius(min_size=2)``.
        By default all are 1.

    Returns
    -------
    cvxpy.Expression
    """
    unknown, masses = symbolic_coordinates(mu), mu.moebius(min_size=2)
    if weights is None or mu.k == 1:
        return hinted(cp.norm1(masses), Lasso(unknown.coefficients, cp.Constant(1.0)))
    if (named := by_name(weights)) and not are_default_names(tuple(named)):
        weights = _in_order_of_subsets(mu, named)
    weights = read_non_negative(weights, "weights", masses.size, "masses of two or more criteria")
    term: cp.Expression = weights @ cp.abs(masses)
    return hinted(term, Lasso(unknown.coefficients, weights))


def _in_order_of_subsets(mu: CapacityVariable, named: Mapping[Any, Any]) -> list[Any]:
    criteria, larger = coordinates_of(mu).criteria, mu.subsets[len(mu.criteria) :]
    given = {tuple(mu.criteria[i] for i in criteria.subset(key)): w for key, w in named.items()}
    if len(given) < len(named) or given.keys() != set(larger):
        raise ValueError(
            "weights must name each subset of two or more criteria once, or be an array; "
            f"missing or unknown are: {listing(given.keys() ^ set(larger), 5) or 'none'}."
        )
    return [given[subset] for subset in larger]


def group_lasso(mu: CapacityVariable, norm: float = 2) -> cp.Expression:
    """The sum, over the criteria, of the norm of each one's masses: it removes criteria.

    The formula is ``sum_i norm([m(S) for S containing i])``, over the Möbius masses m.

    Parameters
    ----------
    mu : CapacityVariable
    norm : {2, numpy.inf}, default=2
        With ``numpy.inf`` the problem stays a QP, which OSQP can take.

    Returns
    -------
    cvxpy.Expression
    """
    check_variable(mu)
    if norm not in (2, np.inf):
        raise ValueError(f"norm must be 2 or numpy.inf, got {norm!r}.")
    norms = [
        cp.norm(mu.moebius(containing=[name]), 2 if norm == 2 else "inf") for name in mu.criteria
    ]
    return cp.sum(cp.hstack(norms))


def gain_lasso(mu: CapacityVariable) -> cp.Expression:
    """The l1 norm of the integral's weight vector, averaged over the d! sort orders.

    The formula is ``sum_i sum_S |S|! (d - |S| - 1)! / d! * |mu(S + i) - mu(S)|``, over the
    subsets S without i: the gains along the lattice's edges. On a monotone capacity
    the penalty equals ``mu.total``, so it is of use only on others.

    Parameters
    ----------
    mu : CapacityVariable

    Returns
    -------
    cvxpy.Expression
    """
    unknown = symbolic_coordinates(mu)
    if mu.k == 1:
        return cp.norm1(mu.moebius())
    gains = Gains(unknown.basis, "gain_lasso", "lasso and group_lasso have no such limit.")
    return cast(cp.Expression, gains.probabilities() @ cp.abs(unknown.apply(gains, (gains.rows,))))

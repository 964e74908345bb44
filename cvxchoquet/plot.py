"""Pictures of fitted models and capacities. They need matplotlib, from the ``plot`` extra.

Each function returns the axes on which it drew. All but `shapes` take `ax`, or make a new figure.
"""

from cvxchoquet._plotting.capacities import importances, interactions, lattice
from cvxchoquet._plotting.decisions import acceptabilities, hasse
from cvxchoquet._plotting.dependence import pair, shapes
from cvxchoquet._plotting.models import contributions, effects, explanation, regularization_path

__all__ = [
    "acceptabilities",
    "contributions",
    "effects",
    "explanation",
    "hasse",
    "importances",
    "interactions",
    "lattice",
    "pair",
    "regularization_path",
    "shapes",
]

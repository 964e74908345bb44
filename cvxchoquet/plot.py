"""Pictures of capacities and fitted models. They need matplotlib, from the ``plot`` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from cvxchoquet._plotting.capacities import importances, interactions, lattice
from cvxchoquet._plotting.models import contributions, effects, regularization_path

__all__ = [
    "contributions",
    "effects",
    "importances",
    "interactions",
    "lattice",
    "regularization_path",
]

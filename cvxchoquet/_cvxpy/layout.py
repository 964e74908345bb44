"""Variables as one vector of numbers."""

from collections.abc import Iterable

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.values import store_projected, value_of
from cvxchoquet._input.types import Floats


class Layout:
    """Variables stacked into one vector."""

    def __init__(self, variables: Iterable[cp.Variable]) -> None:
        self.variables = list(variables)
        stops = np.cumsum([0, *(v.size for v in self.variables)]).tolist()
        self.size: int = stops[-1]
        self.places = {v.id: slice(*stops[i : i + 2]) for i, v in enumerate(self.variables)}

    def read(self) -> Floats:
        return np.concatenate([[], *(np.ravel(value_of(v), order="F") for v in self.variables)])

    def write(self, vector: Floats) -> None:
        for variable in self.variables:
            value = vector[self.places[variable.id]].reshape(variable.shape, order="F")
            store_projected(variable, value)

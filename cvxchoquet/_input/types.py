"""Type aliases."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Order: TypeAlias = Literal["binary", "cardinality"]
Matrix: TypeAlias = Any  # a NumPy array or a SciPy sparse array
Table: TypeAlias = Any  # an array, nested lists, or a data frame or column

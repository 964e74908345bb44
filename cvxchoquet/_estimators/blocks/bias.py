"""The ridge paper's bias models: which deviations from the intercept apply to each row."""

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.lattice import masks_in
from cvxchoquet._errors import TooLargeError
from cvxchoquet._input.arguments import check_choice
from cvxchoquet._input.types import Floats, Matrix

_MAX_CHAIN_CRITERIA = 12


def bias_size(bias: str | None, d: int) -> int:
    check_choice(bias, "bias", ("single", "max", "chain", None))
    if bias == "chain" and d > _MAX_CHAIN_CRITERIA:
        raise TooLargeError(
            f"bias='chain' has 2^{d} terms for {d} features; the limit is "
            f"{_MAX_CHAIN_CRITERIA} features. bias='max' fits."
        )
    return 2**d if bias == "chain" else d if bias == "max" else 0


def bias_design(bias: str | None, inputs: Floats) -> Matrix:
    """Rows by deviations, for "max" or "chain". Ties are treated alike in any column order."""
    rows, d = inputs.shape
    if bias == "max":
        largest = inputs == inputs.max(axis=1, keepdims=True)
        return sp.csr_array(largest / largest.sum(axis=1, keepdims=True))
    bits = 1 << np.arange(d)
    level_sets = [(inputs >= level[:, None]) @ bits for level in inputs.T]
    masks = np.column_stack([np.zeros(rows, dtype=np.int64), *level_sets])
    places = np.argsort(masks_in("cardinality", d))[masks]
    entries = (np.ones(places.size), (np.repeat(np.arange(rows), d + 1), places.ravel()))
    return sp.csr_array(entries, shape=(rows, 2**d)).minimum(1)

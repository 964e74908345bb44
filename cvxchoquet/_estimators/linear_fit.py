"""What the linear models need by which directions are chosen and checked."""

import numpy as np
import scipy.sparse as sp

from cvxchoquet._input.types import Floats, Matrix


def covariances(centered: Floats, others: list[Matrix], weights: Floats | None) -> Floats:
    """Of dense columns whose weighted means are 0, and then the columns of sparse matrices."""
    shares = (
        np.full(len(centered), 1 / len(centered)) if weights is None else weights / weights.sum()
    )
    weighted = centered * shares[:, None]
    if not others:
        return np.asarray(centered.T @ weighted)
    sparse = sp.hstack(others, "csr")
    means, mixed = shares @ sparse, sparse.T @ weighted
    own = (sparse.T @ sp.diags_array(shares) @ sparse).toarray() - np.outer(means, means)
    # A constant's variance is now the rounding of its square.
    varies = np.diagonal(own) > 1e-13 * means**2
    own, mixed = own * np.outer(varies, varies), mixed * varies[:, None]
    return np.block([[centered.T @ weighted, mixed.T], [mixed, own]])

"""A capacity as JSON."""

from typing import Any

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.reading import stored_basis
from cvxchoquet._input.fields import Fields, plain_name


def write_capacity(capacity: Capacity) -> dict[str, Any]:
    """Its own coordinates, as a transform would round them."""
    return {
        "criteria": [plain_name(name) for name in capacity.criteria],
        "k": capacity.k,
        _coordinates(len(capacity.criteria), capacity.k): capacity._coefficients.tolist(),
    }


def read_capacity(fields: Fields) -> Capacity:
    criteria, k = Criteria(fields.names("criteria")), fields.get("k", int)
    if not 1 <= k <= len(criteria):
        raise fields.fault("k", f"must lie between 1 and {len(criteria)}")
    basis = stored_basis(len(criteria), k)
    return Capacity._of(criteria, basis, fields.numbers(_coordinates(basis.d, k), basis.size))


def _coordinates(d: int, k: int) -> str:
    return "values_in_binary_order" if k == d else "moebius_in_cardinality_order"

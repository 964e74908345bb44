"""A capacity as JSON."""

from typing import Any

from cvxchoquet._capacity.capacity import Capacity, capacity_from
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.reading import stored_basis
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._input.fields import Fields, plain_name

_VALUES, _MASSES = "values_in_binary_order", "moebius_in_cardinality_order"


def write_capacity(capacity: Capacity) -> dict[str, Any]:
    """Its own coordinates, as a transform would round them."""
    coefficients = coordinates_of(capacity).coefficients
    return {
        "criteria": [plain_name(name) for name in capacity.criteria],
        "k": capacity.k,
        _field_name(len(capacity.criteria), capacity.k): coefficients.tolist(),
    }


def read_capacity(fields: Fields) -> Capacity:
    criteria, k = Criteria(fields.names("criteria")), fields.get("k", int)
    if not 1 <= k <= len(criteria):
        raise fields.fault("k", f"must lie between 1 and {len(criteria)}")
    basis = stored_basis(len(criteria), k)
    for other in {_VALUES, _MASSES} - {_field_name(basis.d, k)}:
        if other in fields:
            raise fields.fault(other, f"does not go with k={k} and {basis.d} criteria")
    return capacity_from(criteria, basis, fields.numbers(_field_name(basis.d, k), basis.size))


def _field_name(d: int, k: int) -> str:
    return _VALUES if k == d else _MASSES

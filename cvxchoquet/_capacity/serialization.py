"""A capacity as JSON."""

from typing import Any

from cvxchoquet._capacity.basis import Basis, chosen_basis
from cvxchoquet._capacity.capacity import Capacity, FormulaCapacity, capacity_from
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.formulas import FORMULAS, Formula
from cvxchoquet._capacity.limits import MAX_LATTICE_CRITERIA
from cvxchoquet._capacity.reading import stored_basis
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._errors import UnknownNameError
from cvxchoquet._input.fields import Fields, plain_name

_VALUES, _MASSES = "values_in_binary_order", "moebius_in_cardinality_order"


def write_capacity(capacity: Capacity) -> dict[str, Any]:
    """Its own coordinates, as a transform would round them."""
    own, names = coordinates_of(capacity), [plain_name(name) for name in capacity.criteria]
    content: dict[str, Any] = {"criteria": names, "k": capacity.k}
    if not own.basis.subsets.is_complete:
        content["subsets"] = [[names[i] for i in one] for one in own.basis.subsets.outermost()]
    return content | {_field_name(len(names), capacity.k): own.coefficients.tolist()}


def has_chosen_subsets(capacity: Capacity) -> bool:
    return not coordinates_of(capacity).basis.subsets.is_complete


def read_capacity(fields: Fields) -> Capacity:
    criteria, k = Criteria(fields.names("criteria")), fields.get("k", int)
    if not 1 <= k <= len(criteria):
        raise fields.fault("k", f"must lie between 1 and {len(criteria)}")
    basis = _chosen(fields, criteria) if "subsets" in fields else stored_basis(len(criteria), k)
    if basis.k != k:
        raise fields.fault("k", "is not the size of the largest of the subsets")
    for other in {_VALUES, _MASSES} - {_field_name(basis.d, k)}:
        if other in fields:
            raise fields.fault(other, f"does not go with k={k} and {basis.d} criteria")
    return capacity_from(criteria, basis, fields.numbers(_field_name(basis.d, k), basis.size))


def write_formula(capacity: Capacity, formula: Formula) -> dict[str, Any]:
    names = [plain_name(name) for name in capacity.criteria]
    return {"criteria": names, formula.name: formula.numbers.tolist()}


def read_formula(fields: Fields) -> Capacity | None:
    """None if the file has coefficients instead."""
    found = [key for key in (*FORMULAS, _VALUES, _MASSES) if key in fields]
    if not found or found[0] not in FORMULAS:
        return None
    criteria = Criteria(fields.names("criteria"))
    if len(found) > 1:
        raise fields.fault(found[0], f"does not go with {found[1]}")
    if len(criteria) <= MAX_LATTICE_CRITERIA:
        raise fields.fault(found[0], f"is for more than {MAX_LATTICE_CRITERIA} criteria")
    formula = FORMULAS[found[0]](fields.numbers(found[0], len(criteria)))
    return FormulaCapacity.of_formula(criteria, formula)


def _chosen(fields: Fields, criteria: Criteria) -> Basis:
    try:
        return chosen_basis(criteria, fields.names("subsets"), "subsets")
    except UnknownNameError as error:
        raise fields.fault("subsets", f"does not go with the criteria: {error.args[0]}") from None


def _field_name(d: int, k: int) -> str:
    return _VALUES if k == d else _MASSES

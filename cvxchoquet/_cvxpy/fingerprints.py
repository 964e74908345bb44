"""Telling when two problems differ only in which variables and constraints they are made of."""

from collections.abc import Hashable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.constraints import Equality, Inequality

from cvxchoquet._cvxpy.atoms import Identity, LazyProduct
from cvxchoquet._cvxpy.values import is_plain

# A larger problem costs more to solve than to compile, and too much to keep.
_MOST_ENTRIES = 200_000
# Those of CVXPY's atoms, beside the affine ones, whose `get_data` is known to tell all.
_ATOMS = (cp.abs, cp.maximum, cp.minimum, cp.norm1, cp.max, cp.min, cp.quad_over_lin, cp.QuadForm)


class _UnknownError(Exception):
    """A part that might differ in a way that the fingerprint misses."""


def fingerprint(parts: list[Any]) -> tuple[Hashable, list[cp.Variable]] | None:
    """Also the variables, in an order that equal fingerprints share."""
    seen: dict[int, int] = {}
    nodes: list[Any] = []
    variables: list[cp.Variable] = []
    entries = 0

    def visit(node: Any) -> int:
        nonlocal entries
        key = -node.id if isinstance(node, cp.Variable) else id(node)
        if key not in seen:
            entries += node.size * (node.args[0].size if isinstance(node, LazyProduct) else 1)
            if entries > _MOST_ENTRIES:
                raise _UnknownError
            nodes.append((type(node), node.shape, _content(node), *map(visit, node.args)))
            seen[key] = len(nodes)
            variables.extend([node] * isinstance(node, cp.Variable))
        return seen[key]

    try:
        return (tuple(map(visit, parts)), *nodes), variables
    except _UnknownError:
        return None


def _content(node: Any) -> Any:
    kind = type(node)
    if kind in (Equality, Inequality) or (kind is cp.Variable and is_plain(node)):
        return None
    if isinstance(node, Identity):
        return None
    if kind is cp.Constant:
        return _plain(node.value)
    if kind is LazyProduct:
        return node.operator.key or _plain(node.operator.matrix())
    if kind in _ATOMS or (isinstance(node, AffAtom) and kind.__module__.startswith("cvxpy.atoms")):
        return _plain(node.get_data())
    raise _UnknownError


def _plain(data: Any) -> Any:
    if data is None or isinstance(data, str | int | float | np.number):
        return type(data), data
    if isinstance(data, list | tuple):
        return tuple(map(_plain, data))
    if isinstance(data, slice):
        return slice, _plain([data.start, data.stop, data.step])
    if sp.issparse(data) and data.format in ("csr", "csc"):
        return data.format, data.shape, _plain([data.data, data.indices, data.indptr])
    if isinstance(data, np.ndarray) and data.dtype != object:
        return data.shape, data.dtype.str, data.tobytes()
    raise _UnknownError

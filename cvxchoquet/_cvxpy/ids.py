"""The counter from which CVXPY numbers its variables, parameters and constraints."""

from cvxpy.lin_ops.lin_utils import ID_COUNTER


def next_id() -> int:
    return int(ID_COUNTER.count)


def skip_ids_below(first: int) -> None:
    """Keep new objects apart from those that another process numbered and sent here."""
    if ID_COUNTER.count < first:
        ID_COUNTER.count = first

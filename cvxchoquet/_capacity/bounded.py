"""Criteria that are counted before they are listed."""

import sys
from collections.abc import Callable, Hashable, Iterable, Sized
from numbers import Integral

from cvxchoquet._capacity.basis import resolve_k
from cvxchoquet._capacity.criteria import Criteria


def criteria_within(
    criteria: int | Iterable[Hashable], k: int | None, check: Callable[[int, int], None]
) -> Criteria:
    """`check` is the limit on d and k. A count or a range costs nothing until it is listed."""
    counted = criteria[: sys.maxsize] if isinstance(criteria, range) else criteria  # for len
    count = len(counted) if isinstance(counted, Sized) else counted
    if isinstance(count, Integral) and int(count) > 0:
        check(int(count), resolve_k(k, int(count)))
    return Criteria(criteria)

"""Size limits, checked before anything is allocated. docs/performance.md explains them."""

from collections.abc import Callable, Iterable
from itertools import islice
from math import comb
from typing import TypeVar

from cvxchoquet._errors import TooLargeError

MAX_LATTICE_CRITERIA = 20
MAX_STORED_COEFFICIENTS = 2**MAX_LATTICE_CRITERIA
MAX_LEARNED_COEFFICIENTS = 2**13
MAX_LEARNED_PAIRWISE_COEFFICIENTS = 50_000
MAX_WORKING_SET_COEFFICIENTS = 500_500  # a thousand criteria
MAX_HESSIAN_SIDE = 8_400
MAX_COVARIATE_EFFECTS = 2_000
MAX_ADDITIVE_FEATURES = MAX_LISTED_TABLES = 1_000
MAX_TABLE_POINTS = 25_000
MAX_GRADES = 500
MAX_MATRIX_ENTRIES = 30_000_000
MAX_HELD_NUMBERS = 10**9
MAX_GRID_VALUES = 100_000
# Far past every limit. Exact counts beyond it could take minutes and megabytes.
_COUNTLESS = 2**80

Item = TypeVar("Item")


def count_subsets(d: int, k: int) -> int:
    """The number of non-empty subsets of at most k out of d criteria, capped at 2^80."""
    count = 0
    for size in range(1, min(k, d) + 1):
        count += comb(d, size)
        if count >= _COUNTLESS:
            return _COUNTLESS
    return count


def listed(items: Iterable[Item], most: int, what: str) -> list[Item]:
    """The items, of which there may be any number, unless there are more than `most`."""
    if not (isinstance(items, range) and items[most:]):
        found = list(islice(items, most + 1))
        if len(found) <= most:
            return found
    raise TooLargeError(f"{what} has more than {most:,} entries, which is the limit.")


def check_stored(d: int, k: int) -> None:
    _check_coefficients(d, k, 1, lambda _: MAX_STORED_COEFFICIENTS)


def check_learned(d: int, k: int, copies: int = 1) -> None:
    def limit(k: int) -> int:
        if k == 2 and copies == 1:
            return MAX_WORKING_SET_COEFFICIENTS
        return MAX_LEARNED_PAIRWISE_COEFFICIENTS if k <= 2 else MAX_LEARNED_COEFFICIENTS

    _check_coefficients(d, k, copies, limit)


def check_lattice(d: int, purpose: str, advice: str = "Use fewer criteria.") -> None:
    if d > MAX_LATTICE_CRITERIA:
        raise TooLargeError(
            f"{purpose} needs all 2^{d} subsets of {d} criteria; "
            f"the limit is {MAX_LATTICE_CRITERIA} criteria. {advice}"
        )


def check_entries(entries: int, purpose: str, advice: str) -> None:
    if entries > MAX_MATRIX_ENTRIES:
        raise TooLargeError(
            f"{purpose} needs a matrix of {entries:,} entries; "
            f"the limit is {MAX_MATRIX_ENTRIES:,}. {advice}"
        )


def check_held(numbers: int, purpose: str, advice: str) -> None:
    if numbers > MAX_HELD_NUMBERS:
        raise TooLargeError(
            f"{purpose} needs {numbers:,} numbers in memory; "
            f"the limit is {MAX_HELD_NUMBERS:,}. {advice}"
        )


def _check_coefficients(d: int, k: int, copies: int, limit: Callable[[int], int]) -> None:
    fitting = 0
    while fitting < k and copies * count_subsets(d, fitting + 1) <= limit(fitting + 1):
        fitting += 1
    if fitting == k:
        return
    if d > MAX_LATTICE_CRITERIA:
        fitting = min(fitting, 2)  # a higher k could not be kept monotone
    count = count_subsets(d, k)
    size = f"{count:,}" if count < _COUNTLESS else f"2^{d} - 1" if k == d else "over 2^80"
    each = f" in each of {copies} levels" if copies > 1 else ""
    advice = f"k={fitting} fits." if fitting else "Use fewer criteria."
    if copies > 1 and count <= limit(k):
        advice = f"{advice if fitting else ''} levels={limit(k) // count} fits.".lstrip()
    raise TooLargeError(
        f"A capacity on {d} criteria with k={k} has {size} coefficients{each}; "
        f"the limit is {limit(k):,} in all. {advice}"
    )


def check_grades(count: int) -> None:
    if count > MAX_GRADES:
        raise TooLargeError(
            f"y has {count:,} grades; the limit is {MAX_GRADES}. Merge some, or use a regressor."
        )

"""Size limits, which are checked before anything large is allocated.

docs/performance.md lists the main ones. Each check raises `TooLargeError`. In its message,
`purpose` names the operation and `advice` says what to do instead.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from math import comb
from typing import TypeVar

from cvxchoquet._errors import TooLargeError

# Criteria, in any operation that lists all 2^d subsets.
MAX_LATTICE_CRITERIA = 20
# Coefficients of a `Capacity`.
MAX_STORED_COEFFICIENTS = 2**MAX_LATTICE_CRITERIA
# Coefficients of a learned capacity with k >= 3, summed over its bands.
MAX_LEARNED_COEFFICIENTS = 2**13
# Coefficients of a learned capacity with k <= 2, summed over its bands.
MAX_LEARNED_PAIRWISE_COEFFICIENTS = 50_000
# Coefficients of one capacity with k = 2 that is learned on a working set: 1,000 criteria.
MAX_WORKING_SET_COEFFICIENTS = 500_500
# Unknowns for which a dense Hessian is formed.
MAX_HESSIAN_SIDE = 8_400
# Slopes and levels of all covariates together, and levels in an additive model's dense Hessian.
MAX_COVARIATE_EFFECTS = 2_000
# Levels of one feature of an additive model, not counting that of missing values.
MAX_LEVELS = 50_000
# Levels of all features of an additive model.
MAX_TOTAL_LEVELS = 250_000
# Features of an additive model.
MAX_ADDITIVE_FEATURES = 1_000
# Interaction tables that a user lists for an additive model.
MAX_LISTED_TABLES = 1_000
# Grid points of one table of an additive model.
MAX_TABLE_POINTS = 25_000
# Ordered classes.
MAX_GRADES = 500
# Unordered classes of an additive model.
MAX_ADDITIVE_CLASSES = 30
# Features times unordered classes of an additive model.
MAX_CLASS_FEATURES = 3_000
# Classes whose scores are fused.
MAX_FUSED_CLASSES = 200
# Non-zeros of a matrix that is formed for a solver.
MAX_MATRIX_ENTRIES = 30_000_000
# Numbers that one operation keeps in memory.
MAX_NUMBERS_IN_MEMORY = 10**9
# Candidate values of one hyperparameter in a search.
MAX_SEARCH_VALUES = 100_000
# Counting subsets stops here, far above every limit, because an exact count could take minutes.
_MAX_SUBSET_COUNT = 2**80

Item = TypeVar("Item")


def count_subsets(d: int, k: int) -> int:
    """The number of non-empty subsets of at most k out of d criteria, capped at 2^80."""
    count = 0
    for size in range(1, min(k, d) + 1):
        count += comb(d, size)
        if count >= _MAX_SUBSET_COUNT:
            return _MAX_SUBSET_COUNT
    return count


def bounded_list(items: Iterable[Item], limit: int, what: str) -> list[Item]:
    """The items as a list, unless there are more than `limit`. The iterable may be infinite."""
    if not (isinstance(items, range) and items[limit:]):
        found = list(islice(items, limit + 1))
        if len(found) <= limit:
            return found
    raise TooLargeError(f"{what} has more than {limit:,} entries, which is the limit.")


def check_stored(d: int, k: int) -> None:
    """Check the number of coefficients of a k-additive `Capacity`."""
    _check_coefficients(d, k, 1, lambda _: MAX_STORED_COEFFICIENTS)


def check_learned(d: int, k: int, copies: int = 1) -> None:
    """Check the number of coefficients of `copies` unknown k-additive capacities, one per band."""

    def limit(k: int) -> int:
        if k == 2 and copies == 1:
            return MAX_WORKING_SET_COEFFICIENTS
        return MAX_LEARNED_PAIRWISE_COEFFICIENTS if k <= 2 else MAX_LEARNED_COEFFICIENTS

    _check_coefficients(d, k, copies, limit)


def check_lattice(d: int, purpose: str, advice: str = "Use fewer criteria.") -> None:
    """Check that all 2^d subsets may be listed."""
    if d > MAX_LATTICE_CRITERIA:
        raise TooLargeError(
            f"{purpose} needs all 2^{d} subsets of {d} criteria; "
            f"the limit is {MAX_LATTICE_CRITERIA} criteria. {advice}"
        )


def check_entries(entries: int, purpose: str, advice: str) -> None:
    """Check the number of non-zeros of a matrix."""
    if entries > MAX_MATRIX_ENTRIES:
        raise TooLargeError(
            f"{purpose} needs a matrix of {entries:,} entries; "
            f"the limit is {MAX_MATRIX_ENTRIES:,}. {advice}"
        )


def check_memory(numbers: int, purpose: str, advice: str) -> None:
    """Check how many numbers an operation would keep in memory."""
    if numbers > MAX_NUMBERS_IN_MEMORY:
        raise TooLargeError(
            f"{purpose} needs {numbers:,} numbers in memory; "
            f"the limit is {MAX_NUMBERS_IN_MEMORY:,}. {advice}"
        )


def _check_coefficients(d: int, k: int, copies: int, limit: Callable[[int], int]) -> None:
    """Check the count against ``limit(k)``. The error suggests a k or `levels` within the limit."""
    largest_k = 0
    while largest_k < k and copies * count_subsets(d, largest_k + 1) <= limit(largest_k + 1):
        largest_k += 1
    if largest_k == k:
        return
    if d > MAX_LATTICE_CRITERIA:
        largest_k = min(largest_k, 2)  # monotonicity with k > 2 needs all 2^d subsets
    count = count_subsets(d, k)
    size = f"{count:,}" if count < _MAX_SUBSET_COUNT else f"2^{d} - 1" if k == d else "over 2^80"
    each = f" in each of {copies} bands" if copies > 1 else ""
    advice = f"k={largest_k} fits." if largest_k else "Use fewer criteria."
    if copies > 1 and count <= limit(k):
        advice = f"{advice if largest_k else ''} levels={limit(k) // count} fits.".lstrip()
    raise TooLargeError(
        f"A capacity on {d} criteria with k={k} has {size} coefficients{each}; "
        f"the limit is {limit(k):,} in all. {advice}"
    )


def check_grades(count: int) -> None:
    if count > MAX_GRADES:
        raise TooLargeError(
            f"y has {count:,} grades; the limit is {MAX_GRADES}. Merge some, or use a regressor."
        )

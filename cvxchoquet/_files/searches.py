"""The record of a search as JSON."""

from typing import Any

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._estimators.selection.estimators import Selection, search_attributes
from cvxchoquet._input.fields import Fields

_COUNTS = ("k", "levels")
_OPTIONAL = "penalty_weight"
_COLUMNS = (*_COUNTS, "alpha", _OPTIONAL, "mean_test_score", "std_test_score")


def write_selection(model: Selection) -> dict[str, Any]:
    results = {key: column.tolist() for key, column in model.cv_results_.items()}
    return {"best_index": model.best_index_, **results}


def read_selection(selection: Fields, bands: list[Capacity]) -> dict[str, Any]:
    """The fitted attributes. `bands` are those of the final fit."""
    count, best = len(selection.get("k", list)), selection.get("best_index", int)
    if not 0 <= best < count:
        raise selection.fault("best_index", "is out of range")
    keys = [key for key in _COLUMNS if key != _OPTIONAL or key in selection]
    results = {key: selection.numbers(key, count) for key in keys}
    for key, most in zip(_COUNTS, (len(bands[0].criteria), 2**53), strict=True):
        if (results[key] != results[key].round().clip(1, most)).any():
            raise selection.fault(key, f"must hold whole numbers from 1 to {most:,}")
        results[key] = results[key].astype(int)
    for key in ("alpha", _OPTIONAL, "std_test_score"):
        if key in results and (results[key] < 0).any():
            raise selection.fault(key, "must not be negative")
    k, levels, scores = results["k"], results["levels"], results["mean_test_score"]
    if k[best] != bands[0].k:
        raise selection.fault("k", "at best_index is not the k of the capacity")
    if levels[best] < len(bands):
        raise selection.fault("levels", "at best_index is less than the number of level_capacities")
    # Only a larger model can score better and yet lose.
    if scores[(k <= k[best]) & (levels <= levels[best])].max() > scores[best]:
        raise selection.fault("best_index", "is not the best by mean_test_score")
    return search_attributes(results, best)

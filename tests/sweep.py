"""Random fits, each checked against the guarantees and an independent optimum.

The tests run the first cases. For a long run: python tests/sweep.py units 10000 [first seed],
or the same with probabilities in place of units.
"""

import sys
import warnings
from collections import Counter

import compositions
import probabilities
import random_models
from joblib import Parallel, delayed

import cvxchoquet as cc

LIMITS = {
    "negative gain": 1e-12,
    "total": 1e-12,
    "constraint": 1e-6,
    "gap": 1e-6,
    "objective": 1e-5,
    "extreme row": 1e-6,
    "tie-break": 1e-5,
    "range": 1e-5,
}


def check(family, seed):
    """The solver, the outcome, and for a fit its measured errors."""
    if family == "probabilities":
        case, measure = probabilities.draw(seed), probabilities.measure
        solver = case.solver
    elif seed % 4:
        case, measure = compositions.draw(seed), compositions.measure
        solver = case.solver
    else:
        case, measure = random_models.draw(seed // 4), random_models.measure
        solver = case["solver"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            errors = measure(case)
        except cc.SolverFailedError as error:
            return solver, f"refused: {error.status}", {}
        except (cc.InfeasibleError, cc.UnboundedError) as error:
            return solver, f"WRONG: {type(error).__name__}", {}
        except probabilities.UnsolvedError:
            return solver, "not solved by plain CVXPY", {}
    broken = [name for name in errors if not errors[name] <= LIMITS[name]]
    notes = sorted({str(w.message)[:27] for w in caught if w.category is cc.FitWarning})
    return solver, "; ".join([f"WRONG: {broken}" if broken else "right", *notes]), errors


def main(family, count, first=0):
    seeds = range(first, first + count)
    results = Parallel(n_jobs=-1)(delayed(check)(family, seed) for seed in seeds)
    for kind, times in sorted(Counter(result[:2] for result in results).items()):
        found = [seed for seed, result in zip(seeds, results, strict=True) if result[:2] == kind]
        print(f"{times:5d}  {kind[0]:<9}{kind[1]}  (first seeds: {found[:8]})")
    for name in LIMITS:
        print(f"worst {name}: {max(errors.get(name, 0) for *_, errors in results):.1e}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

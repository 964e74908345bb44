"""Random fits, each checked against the guarantees and an independent optimum.

The tests run the first cases. For a long run: python tests/sweep.py 10000
"""

import sys
import warnings
from collections import Counter

import compositions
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
}


def check(seed):
    """The solver, the outcome, and for a fit its measured errors. One in four is a plain model."""
    if seed % 4:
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
    broken = [name for name in errors if not errors[name] <= LIMITS[name]]
    notes = sorted({str(w.message)[:27] for w in caught if w.category is cc.FitWarning})
    return solver, "; ".join([f"WRONG: {broken}" if broken else "right", *notes]), errors


def main(count, first=0):
    seeds = range(first, first + count)
    results = Parallel(n_jobs=-1)(delayed(check)(seed) for seed in seeds)
    for kind, times in sorted(Counter(result[:2] for result in results).items()):
        found = [seed for seed, result in zip(seeds, results, strict=True) if result[:2] == kind]
        print(f"{times:5d}  {kind[0]:<9}{kind[1]}  (first seeds: {found[:8]})")
    for name in LIMITS:
        print(f"worst {name}: {max(errors.get(name, 0) for *_, errors in results):.1e}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Fits with the defaults to random tables, each against a cross-validated linear model.

The tests run the first cases. For a long run: python tests/defaults_sweep.py 2000 [first seed].
"""

import sys
from collections import defaultdict

import numpy as np
from joblib import Parallel, delayed
from planted import check, draw


def describe(seed):
    named = vars(draw(seed)).items()
    shown = (f"{k}={getattr(v, '__name__', v)}" for k, v in named if np.ndim(v) == 0 and v)
    return " ".join(shown)


def main(count, first=0):
    seeds, by_model = range(first, first + count), defaultdict(list)
    calls = (delayed(check)(seed, with_unit=seed % 3 == 0) for seed in seeds)
    for seed, found in zip(seeds, Parallel(-1, return_as="generator")(calls), strict=True):
        by_model[draw(seed).model.__name__].append(found)
        if not (found["ratio"] <= 1.25 and found.get("unit", 0) <= 0.01):
            print(seed, {k: round(float(v), 3) for k, v in found.items()}, describe(seed))
    by_model["all"] = [found for results in by_model.values() for found in results]
    for name, results in by_model.items():
        ratios, coverages, units = (
            np.array([found[key] for found in results if key in found] or [0])
            for key in ("ratio", "coverage", "unit")
        )
        print(
            f"{name}: {ratios.size} fits, mean ratio {np.exp(np.log(ratios).mean()):.3f}, "
            f"{np.sum(~(ratios <= 1.25))} over 1.25, worst {ratios.max():.2f}; coverage beyond "
            f"the level {coverages.mean():+.3f}; worst change with the unit {units.max():.0e}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

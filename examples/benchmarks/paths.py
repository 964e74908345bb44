"""A path over 50 values of a Parameter, beside plain CVXPY's re-solves of the same problem."""

import time

import cvxpy as cp
import numpy as np

import cvxchoquet as cc

STEPS = 50


def path(kind, n, d):
    """A fuzzy-measure problem with k=2, its Parameter, and the values to give that."""
    rng = np.random.default_rng(0)
    X, mu = rng.random((n, d)), cc.CapacityVariable(d, k=2)
    y = cc.Capacity.random(d, 2, random_state=0).integral(X) + rng.normal(0, 0.05, n)
    problem = cc.Problem(
        {"loss": cc.squared_error(mu, X, y)},
        {"monotone": cc.monotone(mu), "normalized": mu.total == 1},
    )
    parameter = cp.Parameter(n) if kind == "y" else cp.Parameter(nonneg=True)
    if kind == "y":
        problem.objective["loss"] = cc.squared_error(mu, X, parameter)
        return problem, parameter, y + rng.normal(0, 0.05, (STEPS, n))
    if kind == "lasso's weight":
        problem.objective["lasso"] = parameter * cc.lasso(mu)
        return problem, parameter, np.geomspace(1e-3, 1, STEPS)
    problem.constraints["share"] = mu.shapley(0) >= parameter
    return problem, parameter, np.linspace(0.1, 0.8, STEPS)


def main():
    for n, d in [(100, 4), (200, 5), (1_000, 6), (10_000, 6)]:
        for kind in ["lasso's weight", "bound", "y"]:
            problem, parameter, values = path(kind, n, d)
            plain, times, error = problem.to_cvxpy(), np.zeros(2), 0.0
            for value in values:
                parameter.value = value
                start = time.process_time()
                ours = problem.solve().objective
                middle = time.process_time()
                theirs = plain.solve(solver="CLARABEL")
                times += middle - start, time.process_time() - middle
                error = max(error, abs(ours / theirs - 1))
            print(
                f"n={n:,}, d={d}, {kind}: {times[0]:.2f} s, {times[0] / times[1]:.2f} of plain "
                f"CVXPY's time; the objectives differ by {error:.0e}"
            )


if __name__ == "__main__":
    main()

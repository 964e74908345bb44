"""The speed of robust conclusions and of sampling, and the questions that settle the best."""

import time

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed
from workloads import moebius_model

import cvxchoquet as cc

SIMULATIONS = 50


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def decision_maker(n, d, seed):
    """A table, and the scores that a random capacity gives it."""
    rng = np.random.default_rng(seed)
    table = rng.random((n, d))
    return table, cc.Capacity.random(d, k=2, random_state=rng).integral(table)


def pair_by_pair(table, pairs):
    """The necessary relation from a linear program for each pair, compiled once by CVXPY."""
    design, _, total = moebius_model(table, 2)
    mu, weights = cc.CapacityVariable(table.shape[1], k=2), cp.Parameter(total.size)
    design, rules = design.toarray(), [*cc.monotone(mu), mu.total == 1]
    rules += [(design[a] - design[b]) @ mu.moebius() >= 1e-5 for a, b in pairs]
    problem, necessary = cp.Problem(cp.Minimize(weights @ mu.moebius()), rules), np.eye(len(table))
    for a, b in np.argwhere(necessary == 0):
        weights.value = design[a] - design[b]
        necessary[a, b] = problem.solve("CLARABEL") >= -1e-7
    return necessary > 0


def speed(statements):
    table, truth = decision_maker(40, 8, 0)
    e = cc.Elicitation(table, scaling=None)
    pairs = [sorted((i, i + 1), key=lambda j: -truth[j]) for i in range(statements)]
    for pair in pairs:
        e.prefer(*pair)
    (found, ours), (expected, plain) = timed(e.preferences), timed(pair_by_pair, table, pairs)
    assert (found.necessary == expected).all()
    (draws, sampling), (_, ranks) = timed(e.sample, 10_000, 0), timed(e.rank_range, 39)
    print(
        f"{statements} statements: preferences {ours:.2f} s, {plain / ours:.0f}x; a range of ranks "
        f"{ranks:.1f} s; 10,000 draws {sampling:.1f} s, worth {draws.effective_sample_size:,.0f}"
    )


def questions(choice, seed):
    """How many answers it takes until one of 15 alternatives is necessarily the best."""
    (table, truth), rng = decision_maker(15, 5, seed), np.random.default_rng(seed)
    e = cc.Elicitation(table, scaling=None)
    while not (necessary := e.preferences().necessary).all(axis=1).any():
        if choice == "next_question":
            pair = e.next_question()
        else:
            pair = rng.choice(np.argwhere(np.triu(~(necessary | necessary.T)))).tolist()
        e.prefer(*sorted(pair, key=lambda i: -truth[i]))
    return len(e.statements)


if __name__ == "__main__":
    for count in (0, 10, 30):
        speed(count)
    for choice in ("next_question", "an open pair"):
        counts = Parallel(n_jobs=-1)(delayed(questions)(choice, s) for s in range(SIMULATIONS))
        error = np.std(counts) / np.sqrt(SIMULATIONS)
        print(f"{choice}: {np.mean(counts):.1f} ± {error:.1f} questions, at most {max(counts)}")

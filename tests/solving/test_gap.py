"""The measurement itself, on points of a known excess and under sizes that are wrong on purpose."""

from dataclasses import replace
from functools import cache

import cvxpy as cp
import numpy as np
import probabilities
import pytest

import cvxchoquet as cc
from cvxchoquet._cvxpy.compiled import Compiled
from cvxchoquet._cvxpy.conic_form import Point
from cvxchoquet._solving.conic import drivers
from cvxchoquet._solving.conic.answer import Estimates
from cvxchoquet._solving.conic.refinement import measured_answer
from cvxchoquet._solving.conic.scaling import ProgramScaling, guesses
from cvxchoquet._solving.solvers import Solver

LOSSES = {
    "hinge": lambda p, y: cp.sum(cp.pos(0.1 - cp.multiply(2 * y - 1, p - 0.5))),
    "absolute": lambda p, y: cp.norm1(p - y),
    "largest": lambda p, y: cp.norm_inf(cp.multiply(y, p - 0.3)),
    "squares": lambda p, y: cp.sum_squares(p - y),
    "huber": lambda p, y: cp.sum(cp.huber(p - y, 0.1)),
    "norm2": lambda p, y: cp.norm2(p - y),
    "fourth": lambda p, y: cp.sum((p - y) ** 4),
    "softmax": lambda p, y: cp.sum(cp.log_sum_exp(p, axis=1)) - cp.sum(cp.multiply(y, p)),
}
SOURCES = ["softmax", "memberships", "stray", "ordinary"]


def solved(program):
    return drivers.run(program, 1.0, Solver()).point


def value(program, x):
    return x @ program.gradient(x / 2)


@cache
def points(loss, source):
    """The program, its least value by plain CVXPY, and feasible points with all kinds of duals."""
    rng = np.random.default_rng(0)
    scores, labels = probabilities.scores(rng, source, 10, 3)
    mu = cc.CapacityVariable(3, 2)
    objective = LOSSES[loss](mu.integral(scores), np.eye(3)[labels])
    problem = cc.Problem({"loss": objective}, {"m": cc.monotone(mu), "total": mu.total == 1})
    whole = problem.to_cvxpy()
    compiled = Compiled(whole.objective.expr, whole.constraints, {})
    program, found = compiled.program, []
    best = solved(program)
    tilt = rng.normal(size=program.c.size) * program.columns.declared
    for size in (0.3, 30, -30):  # the optimum of another objective is feasible
        x, z = solved(replace(program, c=program.c + size * tilt))
        for share in (1, 1e-3):
            between = best.x + share * (x - best.x)
            found += [Point(between, duals) for duals in (z, best.z, 0 * z)]
    return program, probabilities.plain(whole) - compiled.constant, found


def wrong_sizes(program, rng):
    columns = program.columns
    yield np.ones(program.c.size)
    yield np.where(columns.declared, 1, 1e-10)
    yield np.where(columns.declared, 1e-10, 1)
    yield np.full(program.c.size, 1e10)
    yield 10 ** rng.uniform(-10, 10, program.c.size)


def answer_under(program, sizes, point):
    scaling, units = ProgramScaling(program, sizes), np.eye(point.z.size)
    to_original = np.column_stack([scaling.original(Point(point.x, unit)).z for unit in units])
    own = Point(point.x / sizes, np.linalg.solve(to_original, point.z))
    least = guesses(program, np.zeros(sizes.size))[1]
    return measured_answer(program, Estimates([sizes], least), scaling, own, Solver(), 1.0)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("loss", LOSSES)
def test_no_scaling_hides_an_excess(loss, source):
    program, least, found = points(loss, source)
    excesses = [value(program, point.x) - least for point in found]
    assert max(excesses) > 1e-4
    for point, excess in zip(found, excesses, strict=True):
        for sizes in wrong_sizes(program, np.random.default_rng(1)):
            answer = answer_under(program, sizes, point)
            true = excess - 1e-7 * max(abs(least), 1)  # the accuracy of plain CVXPY
            assert answer.errors.suboptimality >= true
            assert answer.gap * max(abs(least + excess), 1) >= true

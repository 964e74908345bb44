"""A table's interpolation against the definition of the k-ary Choquet integral."""

from itertools import product

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from cvxchoquet._capacity.k_ary import Axis, Points


def by_sorting(knots, values, row):
    """Start at the cell's lowest corner, and raise the features by descending fraction."""
    row = [np.clip(x, own[0], own[-1]) for x, own in zip(row, knots, strict=True)]
    corner = [min(np.sum(own <= x), own.size - 1) - 1 for x, own in zip(row, knots, strict=True)]
    fractions = [(x - k[c]) / (k[c + 1] - k[c]) for x, k, c in zip(row, knots, corner, strict=True)]
    total = values[tuple(corner)]
    for i in np.argsort(fractions)[::-1]:
        before = values[tuple(corner)]
        corner[i] += 1
        total += fractions[i] * (values[tuple(corner)] - before)
    return total


def by_masses(knots, values, row):
    """Each grid point's Möbius mass, times the least of the ramps that lead up to it."""
    masses = values
    for axis in range(values.ndim):
        masses = np.diff(masses, axis=axis, prepend=0)
    ramps = [
        [1, *np.clip((x - k[:-1]) / np.diff(k), 0, 1)] for x, k in zip(row, knots, strict=True)
    ]
    return masses.ravel() @ [min(point) for point in product(*ramps)]


def interpolated(knots, values, rows):
    return Points(rows).weights([Axis(i, own) for i, own in enumerate(knots)]) @ values.ravel()


@pytest.mark.parametrize("definition", [by_sorting, by_masses])
@pytest.mark.parametrize("shape", [(5,), (4, 3), (2, 5, 3), (3, 2, 2, 3)])
def test_interpolation(shape, definition):
    rng = np.random.default_rng(len(shape))
    knots, values = [np.sort(rng.normal(size=n)) for n in shape], rng.normal(size=shape)
    rows = np.vstack([rng.normal(size=(60, len(shape))), list(product(*knots))])
    expected = [definition(knots, values, row) for row in rows]
    assert_allclose(interpolated(knots, values, rows), expected, atol=1e-12)


def test_one_cell_a_feature_is_the_ordinary_integral():
    rng = np.random.default_rng(0)
    values, rows = rng.normal(size=(2, 2, 2)), rng.random((30, 3))
    values[0, 0, 0] = 0
    game = {frozenset(np.flatnonzero(c).tolist()): values[c] for c in product((0, 1), repeat=3)}
    expected = [reference.choquet(game, row) for row in rows]
    assert_allclose(interpolated([np.array([0.0, 1.0])] * 3, values, rows), expected, atol=1e-12)


def test_levels_and_gaps_choose_a_slice_and_unknown_entries_none():
    axes = [
        Axis(0, np.zeros(0), 2),
        Axis(1, np.array([0.0, 2.0]), 1),
        Axis(2, np.array([0.0, 1.0])),
    ]
    values = np.random.default_rng(0).normal(size=(2, 3, 2))
    rows = np.array([[1, 0.5, 0], [0, np.nan, 0.5], [-1, 1, 1], [0, 1, np.nan], [0, np.inf, 0]])
    expected = [0.75 * values[1, 0, 0] + 0.25 * values[1, 1, 0], values[0, 2].mean(), 0, 0, 0]
    assert_allclose(Points(rows).weights(axes) @ values.ravel(), expected)

"""OWA and lambda-measures past the lattice, against tables of values and exact arithmetic."""

import json
import pickle
from decimal import Decimal, localcontext
from math import prod

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cvxchoquet as cc
from cvxchoquet._capacity import capacity as capacity_module

RNG = np.random.default_rng(0)
WEIGHTS, DENSITIES = RNG.dirichlet(np.ones(1000)), RNG.random(1000)
SMALL = {
    "owa": lambda: cc.Capacity.owa([0.1, 0.5, 0, 0.3, 0.9, 0.2, 0.4]),
    "below 0": lambda: cc.Capacity.sugeno_lambda(DENSITIES[:7]),
    "above 0": lambda: cc.Capacity.sugeno_lambda(DENSITIES[:7] / 30),
    "huge": lambda: cc.Capacity.sugeno_lambda(DENSITIES[:7] / 1e9),
    "0": lambda: cc.Capacity.sugeno_lambda([0.25, 0.25, 0.125, 0, 0.125, 0.125, 0.125]),
    "-1": lambda: cc.Capacity.sugeno_lambda([1, 0.2, 0, 0.5, 1, 0.3, 0.1]),
}
LARGE = {
    "owa": cc.Capacity.owa(WEIGHTS),
    "lambda": cc.Capacity.sugeno_lambda(DENSITIES / 900),
    "conjugate": cc.Capacity.sugeno_lambda(DENSITIES).conjugate(),
}


@pytest.mark.parametrize("make", SMALL.values(), ids=SMALL)
@pytest.mark.parametrize("conjugations", [0, 1, 2])
def test_a_formula_answers_as_the_table_does(make, conjugations, monkeypatch):
    table, rows = make(), np.random.default_rng(0).integers(-3, 6, (2, 20, 7)) / 5
    monkeypatch.setattr(capacity_module, "MAX_LATTICE_CRITERIA", 0)
    formula = make()
    assert type(formula) is not type(table)
    for _ in range(conjugations):
        table, formula = table.conjugate(), formula.conjugate()
    for ask in [
        lambda m: (m.k, m.total, m[()], m[2], m[0, 3, 5], m.is_monotone()),
        lambda m: m.integral(rows),
        lambda m: (m.integral(rows[0, 0]), m.sugeno(abs(rows[0, 0]))),
        lambda m: m.sipos(rows),
        lambda m: m.sugeno(abs(rows)),
        lambda m: (m.shapley(), m.banzhaf(), m.veto(), m.favor()),
        lambda m: (m.shapley(1), m.banzhaf(1), m.veto(1), m.favor(1)),
        lambda m: (m.orness(), m.entropy(), m.variance()),
        lambda m: m.interaction(),
        lambda m: (
            m.interaction(()),
            m.interaction(1),
            m.interaction(0, 5),
            m.interaction(1, 3, 6),
        ),
        lambda m: (m.moebius(()), m.moebius(1), m.moebius(0, 5), m.moebius(0, 1, 3, 6)),
        lambda m: m.moebius(min_size=2, max_size=3, containing=1),
        lambda m: m.moebius(max_size=7),
        lambda m: m.normalized().shapley(),
        lambda m: m.renamed(list("abcdefg"))["b", "f"],
        lambda m: m.grouped({"a": [0, 6], "b": [1, 2, 3], "c": [4, 5]}).values(order="binary"),
    ]:
        assert_allclose(ask(formula), ask(table), atol=1e-12)


def test_owa_of_a_thousand():
    mu, rows = LARGE["owa"], np.random.default_rng(0).normal(size=(3000, 1000))
    assert isinstance(mu, cc.Capacity)
    assert_allclose(mu.integral(rows), np.sort(rows) @ WEIGHTS[::-1], atol=1e-12)
    assert_allclose([mu[range(100, 400)], mu.total], [WEIGHTS[:300].sum(), 1])
    assert_allclose(mu.shapley(), 0.001)
    assert_allclose(mu.orness(), WEIGHTS @ np.linspace(1, 0, 1000))
    assert "1000 criteria, k=1000, total 1, monotone" in mu.summary()
    assert not cc.Capacity.owa(WEIGHTS - 0.001).is_monotone()


@pytest.mark.parametrize("scale", [1, 1e-2, 1e-3, 1e-8])
def test_a_lambda_measure_of_a_thousand(scale):
    densities = scale * DENSITIES
    mu, row = cc.Capacity.sugeno_lambda(densities), np.random.default_rng(0).normal(size=1000)
    lam = (mu[0, 1] - mu[0] - mu[1]) / (mu[0] * mu[1])
    assert_allclose(mu.moebius(0, 1), lam * densities[0] * densities[1], rtol=1e-7)
    lam, value, integral = mu.moebius(0, 1) / (densities[0] * densities[1]), 0.0, 0.0
    for i in np.argsort(-row):
        gain = densities[i] * (1 + lam * value)
        value, integral = value + gain, integral + gain * row[i]
    assert_allclose([mu.total, value, mu.shapley().sum()], 1, rtol=1e-11)
    assert_allclose(mu.integral(row), integral, rtol=1e-11)
    assert_allclose(mu.conjugate().integral(-row), -integral, rtol=1e-11)
    with localcontext(prec=400):  # the masses, summed by size, cancel in hundreds of digits
        sums = [Decimal(1)]
        for factor in (Decimal(lam) * Decimal(density) for density in densities[1:]):
            sums = [a + factor * b for a, b in zip([*sums, 0], [0, *sums], strict=True)]
        shapley = densities[0] * float(sum(mass / size for size, mass in enumerate(sums, 1)))
    assert_allclose(mu.shapley(0), shapley, rtol=1e-10)
    assert_allclose(mu.banzhaf(0), densities[0] * prod(1 + lam * densities[1:] / 2), rtol=1e-10)


def test_names_and_equality():
    weights = pd.Series(DENSITIES[:25], [f"x{i}" for i in range(25)])
    mu, row = cc.Capacity.sugeno_lambda(weights), weights * 2
    assert mu.integral(row[::-1]) == mu.integral(row.to_numpy())
    assert mu == mu.conjugate().conjugate() != mu.conjugate()
    assert len({mu, cc.Capacity.sugeno_lambda(weights), cc.Capacity.additive(weights)}) == 2
    assert mu != cc.Capacity.owa(weights) != cc.Capacity.additive(weights)
    assert mu.additive([1, 2]) == cc.Capacity.additive([1, 2])
    with pytest.raises(AttributeError, match="immutable"):
        mu.k = 2


@pytest.mark.parametrize("mu", LARGE.values(), ids=LARGE)
def test_files_and_pickles(mu, tmp_path):
    cc.save(mu, tmp_path / "mu.json")
    for copy in (cc.load(tmp_path / "mu.json"), pickle.loads(pickle.dumps(mu))):
        assert copy == mu
        assert copy.integral(DENSITIES) == mu.integral(DENSITIES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"coefficients": [0.5] * 999}, "999 entries where 1000"),
        ({"coefficients": [2] * 1000}, r"must lie in \[0, 1\]"),
        ({"formula": "owa_weights"}, "checksum"),
        ({"formula": "other"}, "unknown"),
    ],
)
def test_damaged_files_are_named(change, message, tmp_path):
    cc.save(LARGE["lambda"], path := tmp_path / "mu.json")
    content = json.loads(path.read_bytes())
    path.write_text(json.dumps(content | {"capacity": content["capacity"] | change}))
    with pytest.raises(ValueError, match=message):
        cc.load(path)


@pytest.mark.parametrize("mu", LARGE.values(), ids=LARGE)
def test_what_needs_the_lattice_is_refused(mu):
    variable = cc.CapacityVariable(1000, k=1)
    for call in [
        lambda: mu.values(order="binary"),
        lambda: mu.subsets,
        mu.moebius,
        mu.to_dict,
        lambda: cc.distance(variable, mu),
        lambda: setattr(variable, "value", mu),
    ]:
        with pytest.raises(cc.TooLargeError, match=r"all 2\^1000 subsets"):
            call()
    with pytest.raises(cc.TooLargeError, match="fewer groups"):
        mu.grouped({i: range(i, 1000, 50) for i in range(50)})

import json
import pickle
from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import cvxchoquet as cc

CARS = pd.DataFrame(
    {
        "price": [24_000, 31_000, 19_500, 42_000, 27_500, 33_000],
        "power": [85, 130, 66, 190, 110, 100],
        "boot": [380, 520, 290, 480, 450, 400],
    },
    index=["Aria", "Bolt", "Cleo", "Dune", "Echo", "Fern"],
)
GRADES = ["poor", "fair", "good"]


def cars(table=CARS, **options):
    return cc.Elicitation(table, directions={"price": -1}, grades=GRADES, **options)


def random_case(seed):
    """An elicitation, and the same in plain rows: minima of the table, and rows that are >= 0."""
    rng = np.random.default_rng(seed)
    table, k = rng.integers(0, 6, (6, 3)) / 5, [1, 2, 3][seed % 3]
    e, design = cc.Elicitation(table, scaling=None, k=k, grades=GRADES), reference.minima(table, k)
    truth = cc.Capacity.random(3, k, random_state=rng).integral(table)
    grades, leads = np.digitize(truth, np.quantile(truth, [0.3, 0.7])), []
    examples = {i: grades[i] for i in rng.choice(6, 3, replace=False).tolist()}
    for i, grade in examples.items():
        e.assign(i, GRADES[grade])
    for a, b in rng.choice(6, (3, 2)).tolist():
        if truth[a] > truth[b] + 1e-3:
            e.prefer(a, b)
            leads.append(design[a] - design[b])
    leads += [design[a] - design[b] for a in examples for b in examples if grades[a] > grades[b]]

    def can(strict=(), weak=()):
        rows = np.array([*leads, *strict, *weak, *reference.edge_rows(3, k)[0]])
        margins = 1e-5 * (np.arange(len(rows)) < len(leads) + len(strict))
        zeros = np.zeros(design.shape[1])
        return linprog(zeros, -rows, -margins, [zeros + 1], [1], bounds=(None, None)).success

    return e, design, examples, can


@pytest.mark.parametrize("seed", range(9))
def test_conclusions_agree_with_one_program_for_each_question(seed):
    e, design, examples, can = random_case(seed)
    necessary, possible = e.preferences()
    for a, b in product(range(6), repeat=2):
        assert possible[a, b] == can(weak=[design[a] - design[b]])
        assert necessary[a, b] != can(strict=[design[b] - design[a]])
    draws = e.sample(500, random_state=0)
    for a in range(0, 6, 2):
        leads = np.delete(design - design[a], a, axis=0)
        dominators = (leads[:, :3] >= 0).all(axis=1) & (leads[:, :3] > 0).any(axis=1)
        ranks = [
            1 + sum(ahead | dominators)
            for ahead in product([False, True], repeat=5)
            if can(leads[[*ahead]], -leads[~np.array(ahead)])
        ]
        assert e.rank_range(a) == (min(ranks), max(ranks))
        assert set(1 + np.flatnonzero(draws.rank_acceptability[a])) <= set(ranks)
        grades = [
            GRADES[own]
            for own in range(3)
            if can(
                [
                    np.sign(own - g) * (design[a] - design[i])
                    for i, g in examples.items()
                    if g != own
                ]
            )
        ]
        assert e.possible_grades(a) == grades
        assert {GRADES[g] for g in np.flatnonzero(draws.grade_acceptability[a])} <= set(grades)


def test_published_rank_acceptabilities(data_folder):
    known = json.loads((data_folder / "references.json").read_bytes())["rank_acceptability"]
    table = pd.DataFrame(known["table"], known["criteria"]).T
    draws = cc.Elicitation(table, k=None, scaling=None).sample(20_000, random_state=0)
    assert_allclose(draws.rank_acceptability, [*known["expected"].values()], atol=0.015)


def test_every_draw_meets_every_statement():
    e = cars()
    e.prefer("Aria", "Dune"), e.indifferent("Bolt", "Cleo"), e.assign("Echo", "fair")
    e.require("price first", lambda mu: mu.shapley("price") >= mu.shapley())
    draws, inputs = e.sample(1000, random_state=0), e.problem.capacity.scale(CARS)
    scores = np.array([mu.integral(inputs) for mu in draws.capacities])
    assert (scores[:, 0] > scores[:, 3]).all()
    assert_allclose(scores[:, 1], scores[:, 2], atol=1e-12)
    assert all(mu.shapley().argmax() == 0 and mu.is_monotone() for mu in draws.capacities)
    assert_array_equal(draws.pairwise, (scores[:, :, None] > scores[:, None] + 1e-9).mean(axis=0))
    assert_array_equal(draws.rank_acceptability[1], draws.rank_acceptability[2])
    assert draws.grade_acceptability[4].tolist() == [0, 1, 0]


def test_thresholds_are_uniform_on_what_the_examples_leave():
    e = cc.Elicitation([[0], [2], [3], [6], [10]], grades=GRADES)
    e.assign(1, "poor"), e.assign(4, "good")
    shares = e.sample(20_000, random_state=0).grade_acceptability
    # Two thresholds are uniform from 2 to 10.
    assert_allclose(shares[2:4], [[49 / 64, 14 / 64, 1 / 64], [0.25, 0.5, 0.25]], atol=0.015)
    assert e.solve().thresholds == pytest.approx({"fair": 0.2 + 0.8 / 3, "good": 0.2 + 1.6 / 3})


def test_the_solution_has_the_widest_margin_and_then_the_least_variance():
    e = cars()
    assert_allclose(e.solve().capacity.moebius(), [1 / 3] * 3 + [0] * 3, atol=1e-7)
    e.prefer("Aria", "Dune"), e.prefer("Bolt", "Aria")
    found, book = e.solve(), reference.Textbook(3, 2)
    scores = book.integral(
        ((CARS - CARS.min()) / (CARS.max() - CARS.min())).values * [-1, 1, 1] + [1, 0, 0]
    )
    margin, rules = (
        cp.minimum(scores[0] - scores[3], scores[1] - scores[0]),
        [book.monotone, book.total == 1],
    )
    widest = -reference.minimum(-margin, rules)
    reference.minimum(book.ridge, [*rules, margin >= widest - 1e-8])
    assert_allclose([found.scores[name] for name in CARS.index], scores.value, atol=1e-4)
    assert_allclose(
        [found.scores[name] for name in found.ranking], -np.sort(-scores.value), atol=1e-4
    )


def test_a_lead_is_explained_by_shapley_values():
    e = cars()
    e.prefer("Aria", "Dune")
    found, (aria, _, _, dune, *_) = e.solve(), e.problem.capacity.scale(CARS)

    def game(present):
        return found.capacity.integral([(aria if i in present else dune)[i] for i in range(3)])

    why = found.explain("Aria", "Dune")
    assert_allclose(why.values[0], reference.shapley(game, 3), atol=1e-8)
    assert why.values.sum() == pytest.approx(found.scores["Aria"] - found.scores["Dune"])
    assert why.reasons() == [["price"]]


def test_a_preference_is_strict_and_can_be_retracted():
    e = cars()
    name = e.prefer("Aria", "Dune")
    assert e.prefer("Aria", "Dune") == name
    assert e.statements == [name]
    assert not e.preferences().possible[3, 0]
    assert not e.problem.preferences(e.problem.scores).possible[3, 0]
    e.retract(name)
    assert e.preferences().possible[3, 0]


def test_an_example_that_is_deleted_from_the_problem_is_gone():
    e = cars()
    del e.problem.constraints[e.assign("Echo", "poor")]
    assert e.sample(500, random_state=0).grade_acceptability[4, 0] < 0.5


QUESTIONS = [
    cc.Elicitation.solve,
    cc.Elicitation.preferences,
    cc.Elicitation.sample,
    cc.Elicitation.next_question,
    lambda e: e.rank_range("Aria"),
    lambda e: e.possible_grades("Aria"),
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_clash_names_the_statements(question):
    e = cars()
    e.assign("Echo", "good")
    circle = [e.prefer(a, b) for a, b in [("Aria", "Bolt"), ("Bolt", "Cleo"), ("Cleo", "Aria")]]
    with pytest.raises(cc.InfeasibleError, match="statements 'Aria > Bolt'") as caught:
        question(e)
    assert caught.value.conflict == circle
    assert "dominance" not in str(caught.value)


@pytest.mark.parametrize(
    "state",
    [
        lambda e: [e.prefer("Fern", "Echo")],
        lambda e: [e.indifferent("Echo", "Fern")],
        lambda e: [e.assign("Fern", "good"), e.assign("Echo", "poor")],
        lambda e: [e.prefer("Fern", "Cleo"), e.indifferent("Cleo", "Echo")],
    ],
)
def test_a_statement_against_dominance_is_called_so(state):
    e = cars()
    names = state(e)
    with pytest.raises(cc.InfeasibleError, match="dominance: 'Echo' is at least") as caught:
        e.solve()
    assert caught.value.conflict == names


def test_curved_and_integer_requirements():
    e = cars(k=None)
    e.require("even", lambda mu: mu.variance() <= 1e-4)
    ranking = [CARS.index.get_loc(name) for name in e.solve().ranking]
    assert e.preferences().necessary[ranking[0], ranking[-1]]
    assert e.possible_grades("Aria") == GRADES
    with pytest.raises(ValueError, match="'even'"):
        e.sample()
    e.retract("even")
    e.require("maxitive", lambda mu: cc.k_maxitive(mu, 1))
    mu = e.solve().capacity
    assert mu["price", "boot"] == pytest.approx(max(mu["price"], mu["boot"]), abs=1e-7)
    assert e.rank_range("Cleo")[0] == 1
    with pytest.raises(cc.SolverFailedError, match="HIGHS"):
        e.problem.bounds(e.problem.capacity.shapley())


@pytest.mark.parametrize("k", [2, None])
def test_a_constant_criterion_changes_nothing(k):
    plain, more = cars(k=k), cars(CARS.assign(doors=5), k=k)
    for e in (plain, more):
        e.prefer("Aria", "Dune")
    assert_array_equal(plain.preferences(), more.preferences())
    assert plain.rank_range("Fern") == more.rank_range("Fern")
    assert plain.solve().scores == pytest.approx(more.solve().scores, abs=1e-6)
    assert_allclose(*(e.sample(random_state=0).pairwise for e in (plain, more)), atol=0.03)
    with pytest.warns(cc.FitWarning, match="'doors' is constant"):
        more.require("doors count", lambda mu: mu.shapley("doors") >= 0.1)
    with pytest.raises(cc.InfeasibleError, match=r"'doors count' cannot hold\. doors is constant"):
        more.solve()


def test_a_near_copy_is_ranked_below():
    table = pd.concat([CARS, CARS[:1].rename({"Aria": "Copy"}) + np.array([0.1, 0, 0])])
    e = cars(table)
    for name, shares in zip(table.index, e.sample(2000, 0).rank_acceptability, strict=True):
        best, worst = e.rank_range(name)
        assert shares[best - 1 : worst].sum() == pytest.approx(1)


def test_units_and_forms_of_the_table_do_not_matter():
    def scores(e):
        e.prefer("Aria", "Dune")
        return pytest.approx(e.solve().scores, abs=1e-6)

    expected, named = scores(cars()).expected, CARS.rename_axis("car").reset_index()
    assert expected == scores(cars(CARS * [1e-6, 1e6, 1] + 7))
    assert expected == scores(cars(named, alternatives="car"))
    assert expected == scores(cars(pl.from_pandas(named), alternatives="car"))
    assert expected == scores(
        cc.Elicitation(CARS.values, alternatives=CARS.index, directions=[-1, 1, 1])
    )


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_common_scale_of_any_size(unit):
    table = np.random.default_rng(0).random((6, 3))
    plain, other = (cc.Elicitation(rows, scaling=None) for rows in (table, unit * (table + 5)))
    for e in (plain, other):
        e.prefer(0, 1)
    assert_array_equal(plain.preferences(), other.preferences())
    assert plain.solve().ranks == other.solve().ranks


def test_raw_units_without_scaling_get_a_warning():
    with pytest.warns(cc.FitWarning, match="'power' is always below 'price'"):
        cc.Elicitation(CARS, scaling=None)
    mu = cars().problem.capacity
    with pytest.warns(cc.FitWarning, match="raw units"):
        cc.ranking_loss(mu, CARS[:1], CARS[1:2])
    with pytest.warns(cc.FitWarning, match="saved index"):
        cars(CARS.assign(**{"Unnamed: 0": range(6)}))


def test_names_from_several_levels_and_grades_from_a_categorical():
    grades = pd.Categorical(["good", "poor", "fair"], GRADES, ordered=True)
    e = cc.Elicitation(CARS.set_index([list("aabbcc"), [1, 2] * 3]), grades=grades)
    e.prefer(("b", 2), ("a", 1))
    assert e.grades == GRADES
    assert e.solve().ranks["a", 1] > e.solve().ranks["b", 2]


def test_a_lead_too_small_to_be_strict_is_explained():
    e = cc.Elicitation([[3e11, 1], [2e6, 5], [1e6, 5]])
    e.prefer(1, 2)
    with pytest.raises(cc.InfeasibleError, match="scaling='quantile'"):
        e.solve()


def test_questions_are_open_and_even_until_none_is_left():
    e, truth = cars(), cc.Capacity.random(list(CARS), 2, random_state=0)
    scores = dict(zip(CARS.index, truth.integral(e.problem.capacity.scale(CARS)), strict=True))
    shares = e.sample(random_state=1).pairwise.to_frame()
    assert abs(shares.loc[e.next_question()] - 0.5) < (shares - 0.5).abs().values.min() + 0.05
    while pair := e.next_question():
        assert not e.preferences().necessary.to_frame().loc[pair]
        e.prefer(*sorted(pair, key=scores.get, reverse=True))
    necessary = e.preferences().necessary
    assert all(necessary[a, b] or necessary[b, a] for a, b in combinations(range(6), 2))
    assert e.solve().ranking == sorted(scores, key=scores.get, reverse=True)


def test_results_print_with_names_and_convert_to_frames():
    e = cars()
    e.assign("Dune", "good")
    solution, draws, relations = e.solve(), e.sample(100), e.preferences()
    for result in (solution, draws, draws.pairwise, draws.grade_acceptability, *relations):
        assert all(name in repr(result) for name in CARS.index)
        assert set(result.to_frame().index) == set(CARS.index)
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert solution.to_frame().loc["Dune", "grade"] == "good"
    assert "price (reversed)" in solution.capacity.summary()
    for derived in (draws.pairwise.T, draws.pairwise[::-1], 1 - draws.pairwise):
        assert "Aria" not in repr(derived)
    assert isinstance(draws.pairwise.sum(), float)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: cars().prefer("Aria", "Zed"), "Unknown alternative 'Zed'.*'Aria'"),
        (lambda: cars().rank_range(["Aria"]), "Unknown alternative"),
        (lambda: cars().prefer("Aria", "Aria"), "itself"),
        (lambda: cars().assign("Aria", "fine"), "Unknown grade 'fine'"),
        (lambda: cars().retract("monotone"), "Unknown statement"),
        (lambda: cars().require("normalized", cc.belief), "built-in"),
        (lambda: (e := cars()).require(e.require("a", cc.belief), cc.belief), "already"),
        (lambda: cc.Elicitation(CARS).possible_grades("Aria"), "no grades"),
        (lambda: cc.Elicitation(CARS, grades=["a", "a"]), "Duplicate grades"),
        (lambda: cc.Elicitation(CARS, grades={"a", "b"}), "worst to best"),
        (lambda: cc.Elicitation(CARS, directions="auto"), "1 or -1"),
        (lambda: cc.Elicitation(CARS, directions={"cost": -1}), "'cost'"),
        (lambda: cars(CARS.rename({"Bolt": "Aria"})), "Duplicate.*'Aria'"),
        (lambda: cars(CARS.rename({"Bolt": np.nan})), "row 1 has no name"),
        (lambda: cars(alternatives=["a"]), "1 names for 6 rows"),
        (lambda: cars(alternatives="car"), "'car'"),
        (lambda: cars(alternatives={*"abcdef"}), "no order"),
        (lambda: cars(CARS.assign(boot=[1, 2, None, 4, 5, 6])), "'boot'.*missing"),
        (lambda: cars(CARS.assign(colour="red")), "'colour'.*text"),
        (lambda: cars(CARS[:1]), "No criterion varies"),
        (lambda: cc.Elicitation(np.eye(1001, 2)), "limit is 1,000"),
    ],
)
def test_bad_input_is_named(act, message):
    with pytest.raises(ValueError, match=message):
        act()


RANGES = {"price": (10e3, 40e3), "safety": ("low", "high"), "seats": (2, 7)}


def offers(*more):
    rows = [("a", 15e3, "low", 5), ("b", 30e3, "mid", 5), ("c", 22e3, "mid", 5), *more]
    frame = pd.DataFrame(rows, columns=["name", *RANGES]).set_index("name")
    return frame.astype({"safety": pd.CategoricalDtype(["low", "mid", "high"], ordered=True)})


def test_with_ranges_a_new_alternative_moves_no_score():
    solutions = []
    for frame in (offers(), offers(("d", 10e3, "high", 7), ("e", 39e3, "low", 2))):
        e = cc.Elicitation(frame, directions={"price": -1}, grades=["no", "yes"], ranges=RANGES)
        e.prefer("a", "b")
        e.assign("b", "no")
        solutions.append(e.solve())
    few, many = solutions
    inputs = [[25 / 30, 0, 0.6], [10 / 30, 0.5, 0.6], [18 / 30, 0.5, 0.6]]
    expected = few.capacity.integral(inputs)
    for solution in solutions:
        np.testing.assert_allclose([solution.scores[name] for name in "abc"], expected, atol=1e-6)
    assert few.thresholds == pytest.approx(many.thresholds, abs=1e-6)


def test_a_range_gives_a_constant_criterion_a_meaning_and_leaves_the_others_alone():
    e = cc.Elicitation(offers(), ranges={"seats": (2, 7)})
    assert e.solve().capacity.shapley("seats") == pytest.approx(1 / 3, abs=1e-6)
    np.testing.assert_allclose(e.problem.capacity.scale(offers())[:2], [[0, 0, 0.6], [1, 1, 0.6]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranges": {"price": (20e3, 40e3)}}, "leaves out the alternatives 'a'"),
        ({"ranges": {"price": (40e3, 10e3)}}, "from a lower to a higher"),
        ({"ranges": {"price": 40e3}}, "must be a pair"),
        ({"ranges": {"price": (0, np.inf)}}, "infinity"),
        ({"ranges": {"cost": (0, 1)}}, "Unknown criterion 'cost'"),
        ({"ranges": {"safety": ("low", "top")}}, "holds 'top'"),
        ({"ranges": RANGES, "scaling": "quantile"}, "needs scaling='minmax'"),
    ],
)
def test_bad_ranges(options, message):
    with pytest.raises(ValueError, match=message):
        cc.Elicitation(offers(), **options)

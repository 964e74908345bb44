import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import reference
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.pipeline import make_pipeline

import cvxchoquet as cc
from cvxchoquet import plot

X, Y, LABELS = reference.sample()
FRAME = pd.DataFrame(X, columns=["price in $", "$ a year", "space", "a very long name " * 4])
RAW = pd.DataFrame(1000 * X[:, :2], columns=["pay", "debt"]).assign(
    owner=X[:, 2] > 0.5, town=["north", "south", None, "south"] * 50
)
RAW.loc[::10, "pay"] = np.nan


@pytest.fixture(autouse=True)
def draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture
def ax():
    return plt.subplots()[1]


@pytest.fixture(scope="module")
def model():
    return cc.ChoquetRegressor(levels=2).fit(FRAME, Y)


def test_importance_bars(model, ax):
    assert plot.importances(model, ax) is ax
    shapley = model.capacity_.shapley()
    assert_allclose([bar.get_width() for bar in ax.patches], np.sort(shapley)[::-1])
    assert ax.get_yticklabels()[list(np.argsort(-shapley)).index(2)].get_text() == "space"


def test_interaction_map(model, ax):
    assert plot.interactions(model.capacity_, ax) is ax
    assert_allclose(ax.images[0].get_array().filled(0), model.capacity_.interaction())


def test_lattice_diagram(ax):
    assert plot.lattice(cc.Capacity.from_moebius({"a": 0.25, ("a", "b"): 0.5}), ax) is ax
    assert [text.get_text() for text in ax.texts] == [
        "∅\n0.000",
        "a\n0.250",
        "b\n0.000",
        "a,b\n0.750",
    ]
    with pytest.raises(cc.TooLargeError, match="6 criteria"):
        plot.lattice(cc.Capacity.random(20, k=2))


def test_contribution_bars(model, ax):
    assert plot.contributions(model, FRAME.iloc[5], ax) is ax
    assert_allclose(
        sorted(bar.get_width() for bar in ax.patches), sorted(model.contributions(FRAME)[5])
    )


def test_effects_of_an_additive_model_are_its_slopes(ax):
    model = cc.ChoquetRegressor(k=1).fit(X, Y)
    assert plot.effects(model, X, ax) is ax
    assert_allclose(
        [np.polyfit(*line.get_data(), 1)[0] for line in ax.lines], model.capacity_.shapley()
    )


def test_regularization_path(ax):
    assert plot.regularization_path(cc.ChoquetRegressor(k=None), X, Y, [1, 1e6], ax) is ax
    values = cc.ChoquetRegressor(k=None).fit(X, Y).capacity_.values(order="binary")
    assert_allclose(ax.lines[0].get_ydata(), [values.max(), 0], atol=1e-3)
    assert len(ax.get_legend().get_texts()) == 12


@pytest.fixture(scope="module")
def additive():
    return cc.ChoquetGAMRegressor(interactions=[("pay", "debt")]).fit(RAW, Y)


def ticks_of(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def mean_with(model, rows, **entries):
    return model.predict(rows.assign(**entries)).mean()


def test_shapes_are_partial_dependences_in_raw_units(additive):
    pay, owner, town = plot.shapes(additive, RAW, ["pay", "owner", "town"])
    curve, gap = pay.lines[:2]
    expected = [mean_with(additive, RAW, pay=x) for x in [*curve.get_xdata(), np.nan]]
    assert_allclose(np.diff([*curve.get_ydata(), *gap.get_ydata()]), np.diff(expected), atol=1e-10)
    assert_allclose(curve.get_xdata()[[0, -1]], [RAW.pay.min(), RAW.pay.max()])
    assert ticks_of(pay.xaxis)[-1] == "missing"
    assert ticks_of(owner.xaxis) == ["False", "True"]
    assert sorted(ticks_of(town.xaxis)) == ["missing", "north", "south"]
    step = mean_with(additive, RAW, owner=True) - mean_with(additive, RAW, owner=False)
    assert_allclose(np.diff([bar.get_height() for bar in owner.patches]), step)


def test_shapes_agree_with_scikit_learn_on_a_classifier():
    model = cc.ChoquisticClassifier(levels=3, ordered=[1, 0]).fit(X, LABELS)
    points, effect = plot.shapes(model, X, 1)[0].lines[0].get_data()
    options = {"custom_values": {1: points}, "response_method": "decision_function"}
    expected = partial_dependence(model, X, [1], **options).average[0]
    assert_allclose(np.diff(effect), np.diff(expected), atol=1e-10)


def test_one_far_row_and_a_rare_flag_do_not_stretch_the_axes():
    rows = np.column_stack([X[:, :3], np.arange(200) == 7])
    rows[0, 0] = 30
    model = cc.ChoquetRegressor().fit(rows, Y)
    panel = plot.shapes(model, rows, 0)[0]
    assert panel.get_xlim()[1] < 1.2
    assert "not shown" in panel.get_xlabel()
    assert plot.effects(model, rows).get_xlim()[1] < 3


def test_bands_are_the_bootstraps_intervals():
    model = cc.ChoquetRegressor(k=1).fit(X, Y)
    refits = cc.bootstrap(model, X, Y, 20, random_state=0)
    panel = plot.shapes(model, X, [0], bootstrap=refits, level=0.8)[0]
    corners = panel.collections[0].get_paths()[0].vertices
    at_end = corners[corners[:, 0] == X[:, 0].max(), 1]

    def rise(fit):
        return fit.predict(np.c_[[X[:, 0].max()] * 200, X[:, 1:]]).mean() - fit.predict(X).mean()

    assert_allclose([at_end.min(), at_end.max()], refits.interval(rise, 0.8), rtol=0.01)


def test_a_pairs_map_has_the_first_feature_across(additive, ax):
    assert plot.pair(additive, RAW[:150], "town", "owner", ax) is ax
    towns = [None if town == "missing" else town for town in ticks_of(ax.xaxis)]
    expected = [[mean_with(additive, RAW[:150], town=t, owner=o) for t in towns] for o in (0, 1)]
    assert np.ptp(ax.collections[0].get_array() - expected) < 1e-10


def test_explanation_bars(additive):
    found = additive.explain(RAW)
    ax = plot.explanation(found, 10)
    assert_allclose(sorted(bar.get_width() for bar in ax.patches), sorted(found.values[10]))
    assert {"pay = missing", "town = missing"} <= set(ticks_of(ax.yaxis))
    ax = plot.explanation(found)
    assert ticks_of(ax.yaxis) == list(found.importances())
    assert_allclose([bar.get_width() for bar in ax.patches], [*found.importances().values()])


def test_bad_input_is_named(additive, model):
    with pytest.raises(NotFittedError):
        plot.shapes(cc.ChoquetRegressor(), X)
    with pytest.raises(ValueError, match=r"Unknown feature 'wage'.*'pay'"):
        plot.shapes(additive, RAW, ["wage"])
    with pytest.raises(ValueError, match="Unknown feature 'wage'"):
        plot.pair(additive, RAW, "pay", "wage")
    with pytest.raises(ValueError, match="'pay'"):
        plot.pair(additive, RAW, "pay", "pay")
    with pytest.raises(ValueError, match="X is empty"):
        plot.shapes(additive, RAW[:0])
    with pytest.raises(ValueError, match="row must be a position from 0 to 199"):
        plot.explanation(additive.explain(RAW), 200)
    with pytest.raises(ValueError, match="other columns"):
        plot.shapes(additive, RAW, bootstrap=cc.bootstrap(model, FRAME, Y, 2))
    with pytest.raises(ValueError, match="another model"):
        plot.shapes(model, FRAME, bootstrap=cc.bootstrap(cc.ChoquetRegressor(k=1), FRAME, Y, 2))
    with pytest.raises(TypeError, match="alpha"):
        plot.regularization_path(additive, RAW, Y, [1, 2])
    with pytest.raises(TypeError, match="bootstrap the last step"):
        plot.shapes(model, FRAME, bootstrap=cc.bootstrap(make_pipeline(model), FRAME, Y, 2))


PICTURES = {
    "importances": lambda model, rows: plot.importances(model),
    "interactions": lambda model, rows: plot.interactions(model),
    "lattice": lambda model, rows: plot.lattice(model),
    "contributions": lambda model, rows: plot.contributions(model, rows.iloc[0]),
    "effects": plot.effects,
    "path": lambda model, rows: plot.regularization_path(model, rows, Y, [1, 9], show="shapley"),
    "shapes": lambda model, rows: plot.shapes(model, rows)[0],
    "pair": lambda model, rows: plot.pair(model, rows, *rows.columns[:2]),
    "explanation": lambda model, rows: plot.explanation(model.explain(rows), 0),
}
IN_RAW_UNITS = ("shapes", "pair", "explanation")


@pytest.mark.parametrize("picture", PICTURES)
def test_names_stay_text_and_reversed_ones_are_marked(picture):
    rows = pd.DataFrame(X[:, :3], columns=["_id", r"$\nope{$ <b>", "cost"])
    figure = PICTURES[picture](
        cc.ChoquetRegressor(directions={"cost": -1}).fit(rows, Y), rows
    ).figure
    figure.canvas.draw()
    shown = "\n".join(text.get_text() for text in figure.findobj(Text))
    assert "_id" in shown
    assert r"\$\nope{\$ <b>" in shown
    assert ("cost (reversed)" in shown) == (picture not in IN_RAW_UNITS)
    assert "_id (reversed)" not in shown


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize("count", [3, 40])
def test_nothing_is_clipped(picture, count):
    count = min(count, 6) if picture == "lattice" else count
    names = [f"{i} months' average balance of all current accounts, in euros" for i in range(count)]
    rows = pd.DataFrame(np.random.default_rng(0).normal(1e7, 1e6, (200, count)), columns=names)
    figure = PICTURES[picture](cc.ChoquetRegressor(directions=-1).fit(rows, Y), rows).figure
    figure.canvas.draw()
    drawn = figure.get_tightbbox()
    assert (drawn.min >= -0.01).all()
    assert (drawn.max <= figure.get_size_inches() + 0.01).all()


@pytest.fixture(scope="module")
def elicitation():
    table = {"_top": [9, 9], r"$\a{$": [8, 2], "left": [2, 8], "twin": [2, 8], "low": [1, 1]}
    return cc.Elicitation(pd.DataFrame(table).T, grades=["bad", "good"])


def test_acceptabilities_run_from_the_best_down(elicitation, ax):
    draws = elicitation.sample(200, random_state=0)
    assert plot.acceptabilities(draws, ax) is ax
    names = [name.replace(r"\$", "$") for name in ticks_of(ax.yaxis)]
    assert (names[0], names[-1]) == ("_top", "low")
    assert_allclose(ax.images[0].get_array(), draws.to_frame().loc[names])
    assert ticks_of(plot.acceptabilities(draws.grade_acceptability).xaxis) == ["bad", "good"]
    pairs = plot.acceptabilities(draws.pairwise)
    assert ticks_of(pairs.xaxis) == ticks_of(pairs.yaxis)
    with pytest.raises(TypeError, match="unsliced"):
        plot.acceptabilities(draws.pairwise[:2])


def test_a_hasse_diagram_has_the_covering_pairs_alone(elicitation, ax):
    assert plot.hasse(elicitation.preferences(), ax) is ax
    boxes = {text.get_position(): text.get_text() for text in ax.texts}
    edges = {tuple(boxes[tuple(end)] for end in line.get_xydata()[[0, -1]]) for line in ax.lines}
    middle = [r"\$\a{\$", "left =\ntwin"]
    assert edges == {("_top", name) for name in middle} | {(name, "low") for name in middle}
    with pytest.raises(ValueError, match="necessary"):
        plot.hasse(np.array([[1, 1, 0], [0, 1, 1], [0, 0, 1]]) > 0)

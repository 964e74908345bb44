"""Objects that users may have stored, and what each one answers.

`python tests/released/stored.py FOLDER`, run on a release, freezes them: a saved file of each that
has one, a pickle of all, and their answers. Such a folder is never written again.
"""

import json
import pickle
import sys
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

import cvxchoquet as cc

GRADES = ["poor", "fair", "good"]


class RootLoss(cc.Loss):
    def expression(self, prediction, y):
        return cp.square(prediction - np.sqrt(np.abs(y)))

    def inverse_link(self, prediction):
        return prediction**2


class OwnRegressor(cc.ChoquetRegressor):
    pass


def first_is_important(mu):
    return [mu.shapley("a") >= 0.4 * mu.total, mu.shapley() >= 0]


def floor(problem, X, y):
    problem.constraints["floor"] = problem.prediction(X[:3]) >= 0.5


def make_table(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((rows, 3)).round(3), columns=["a", "b", "c"])
    signal = table.a + np.minimum(table.a, 1 - table.b) + 2 * table.c * (table.b > 0.5)
    table["size"] = pd.cut(rng.random(rows), [0, 0.3, 0.6, 1], labels=["S", "M", "L"])
    table["town"] = rng.choice(["north", "süd", "west", None], rows)
    table["age"] = np.where(rng.random(rows) < 0.2, np.nan, rng.integers(18, 80, rows))
    signal += 0.4 * (table.town == "west") + 0.2 * table["size"].cat.codes + 0.5 * table.age.isna()
    return table, (signal + 0.2 * rng.normal(size=rows)).to_numpy()


TABLE, Y = make_table(120, 0)
NEW = make_table(6, 1)[0].assign(town=["north", "east", None, "süd", "west", "west"])
NEW.loc[0, ["a", "c"]] = 1.7, -0.4
TARGETS = {
    "numbers": Y,
    "counts": np.exp(Y).round(),
    "scores": (Y - Y.min()) / np.ptp(Y),
    "words": np.where(np.median(Y) < Y, "yes", "no"),
    "flags": np.median(Y) < Y,
    "grades": np.array(GRADES)[np.digitize(Y, np.quantile(Y, [0.3, 0.7]))],
    "intervals": pd.qcut(Y, 3),
}
COLUMNS = {
    "array": lambda table: table[["a", "b", "c"]].to_numpy(),
    "frame": lambda table: table[["a", "b", "c"]],
    "ordered": lambda table: table[["a", "b", "size"]],
    "tuples": lambda table: table[["a", "b"]].set_axis([("x", 1), ("x", 2)], axis=1),
    "dates": lambda table: table[["a", "b"]].set_axis(pd.date_range("2020", periods=2), axis=1),
    "raw": lambda table: table,
}
RAW = {"covariates": ["town", "age", "size"], "missing": "learn"}
MODELS = {
    "ridge": (cc.ChoquetRegressor(alpha=1.0), "array", "numbers"),
    "max_bias": (
        cc.ChoquetRegressor(alpha=0.5, levels=3, bias="max", directions={"b": -1}),
        "ordered",
        "numbers",
    ),
    "chain_bias": (
        cc.ChoquetRegressor(alpha=2.0, k=None, bias="chain", scaling="quantile"),
        "frame",
        "numbers",
    ),
    "covariates": (
        cc.ChoquetRegressor(alpha=1.0, bias=None, scaling="minmax", **RAW),
        "raw",
        "numbers",
    ),
    "poisson": (
        cc.ChoquetRegressor(
            alpha=1.0,
            loss="poisson",
            interactions=[("a", "b")],
            constraints={"rising": partial(cc.monotone, criteria=["a"])},
            penalty=cc.lasso,
            edit=floor,
        ),
        "frame",
        "counts",
    ),
    "tuples": (cc.ChoquetRegressor(alpha=1.0, loss=cc.HuberLoss(0.5)), "tuples", "numbers"),
    "fuzzy": (
        cc.FuzzyMeasureRegressor(loss=cc.QuantileLoss(0.4), constraints=[first_is_important]),
        "frame",
        "scores",
    ),
    "classifier": (cc.ChoquisticClassifier(levels=2, class_weight={"yes": 2}), "ordered", "words"),
    "reversed_classes": (cc.ChoquisticClassifier(ordered=["yes", "no"]), "array", "words"),
    "grades": (cc.ChoquisticClassifier(ordered=GRADES, scaling="standard", **RAW), "raw", "grades"),
    "regressor_search": (cc.ChoquetRegressorCV(ks=(1, 2), alphas=[0.1, 1]), "frame", "numbers"),
    "classifier_search": (
        cc.ChoquisticClassifierCV(
            ks=2, levels=1, alphas=[0.1], penalty=cc.gain_lasso, penalty_weights=[0.01, 1]
        ),
        "array",
        "flags",
    ),
    "additive": (cc.ChoquetGAMRegressor(interactions=[("a", "b", "town")]), "raw", "numbers"),
    "additive_poisson": (
        cc.ChoquetGAMRegressor(loss=cc.PoissonLoss(), monotone={"a": 1}, k=2),
        "frame",
        "counts",
    ),
    "additive_classifier": (cc.ChoquetGAMClassifier(monotone={"size": 1}, k=2), "ordered", "words"),
    "additive_grades": (cc.ChoquetGAMClassifier(ordered=GRADES, k=1), "raw", "grades"),
    # No file can hold these.
    "own_link": (cc.ChoquetRegressor(alpha=1.0, loss=RootLoss()), "array", "numbers"),
    "own_class": (OwnRegressor(alpha=1.0), "array", "numbers"),
    "dates_as_names": (cc.ChoquetRegressor(alpha=1.0), "dates", "numbers"),
    "intervals_as_grades": (cc.ChoquisticClassifier(ordered=True), "array", "intervals"),
}
PICKLED_ONLY = list(MODELS)[-4:]
ATTRIBUTES = """intercept_ bias_ precision_ thresholds_ level_edges_ directions_ classes_ grades_
covariate_effects_ missing_effects_ terms_ feature_names_in_ n_features_in_ best_params_
best_score_ best_index_ cv_results_ k_ levels_ alpha_ penalty_weight_""".split()  # noqa: SIM905


def plain(value):
    """As JSON. Keys and labels become text."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, float | int | None) else str(value)


def fields_of(report):
    """Those that every frozen folder has recorded."""
    names = "solver status objective terms violations seconds duals gap"
    return {name: getattr(report, name) for name in names.split()}


def answers_of(name, model):
    rows, training = (COLUMNS[MODELS[name][1]](table) for table in (NEW, TABLE))
    found = {key: getattr(model, key) for key in ATTRIBUTES if hasattr(model, key)}
    found |= {"predict": model.predict(rows), "report": fields_of(model.report_)}
    if hasattr(model, "predict_proba"):
        found["predict_proba"] = model.predict_proba(rows)
    for key, background in (("explain", None), ("explain_beside", training[:5])):
        explanation = model.explain(rows, background)
        found[key] = [explanation.values, explanation.base_values, explanation.output]
    if hasattr(model, "capacity_"):
        found["masses"] = [mu.moebius() for mu in [model.capacity_, *model.level_capacities_]]
        found["capacity"] = model.capacity_.summary()
        found["inputs"] = model.scaler_.transform(rows)
        found["contributions"] = model.contributions(rows, training[:1])
    else:
        found["between"] = model.capacity_between(rows[:1], rows[3:4]).shapley()
    lines = model.summary(training).splitlines()
    found["monotone"] = [line.count("held") + 2 * line.count("as fitted") for line in lines[3:6]]
    return plain(found)


def other_objects(models):
    frame = COLUMNS["frame"](TABLE)
    choice = cc.Elicitation(frame[:5].set_axis(list("vwxyz")), directions={"b": -1}, grades=GRADES)
    choice.prefer("v", "x")
    choice.assign("w", "fair")
    choice.require("first", first_is_important)
    mu = cc.CapacityVariable(["a", "b"])
    problem = cc.Problem({}, {"monotone": cc.monotone(mu), "normalized": mu.total == 1})
    errors = []
    for attempt in (lambda: mu["c"], lambda: problem.solve(max_iter="many")):
        try:
            attempt()
        except ValueError as error:
            errors.append(error)
    return {
        "capacities": [
            cc.Capacity.random(3, random_state=0),
            models["poisson"].capacity_,
            models["max_bias"].capacity_,
            cc.Capacity.owa(np.arange(21) / 210),
            cc.Capacity.sugeno_lambda(np.linspace(0.01, 0.1, 21)).conjugate(),
        ],
        "scaler": models["covariates"].scaler_,
        "coverage": models["chain_bias"].coverage(frame[:3]),
        "explanation": models["additive"].explain(NEW),
        "summary": models["ridge"].summary(),
        "report": models["fuzzy"].report_,
        "bootstrap": cc.bootstrap(cc.ChoquetRegressor(alpha=1.0), frame, Y, 3, random_state=0),
        "elicitation": choice,
        "solution": choice.solve(),
        "preferences": choice.preferences(),
        "acceptabilities": choice.sample(200, random_state=0),
        "draws": problem.sample(mu, 20, random_state=0),
        "errors": [cc.InfeasibleError("clash", ["a", "b"]), *errors],
        "names": [getattr(cc, name) for name in cc.__all__],
        "unfitted": cc.ChoquetGAMRegressor(k=2, loss=cc.QuantileLoss(0.9)),
    }


def answers_of_others(found):
    names, solution = found["names"], found["solution"]
    answers = {
        "capacities": [[mu.shapley(), mu.k, mu.summary()] for mu in found["capacities"]],
        "scaler": found["scaler"].transform(NEW),
        "coverage": [found["coverage"].unreached_share(NEW), found["coverage"].counts],
        "explanation": [found["explanation"].to_frame().to_numpy(), found["explanation"].reasons()],
        "summary": [found["summary"], found["summary"].to_html()],
        "report": fields_of(found["report"]),
        "bootstrap": found["bootstrap"].interval(lambda model: model.predict(NEW)),
        "elicitation": [found["elicitation"].statements, found["elicitation"].rank_range("y")],
        "solution": [solution.to_frame().to_numpy(), solution.explain("v", "x").values],
        "preferences": [relation.to_frame().to_dict() for relation in found["preferences"]],
        "acceptabilities": found["acceptabilities"].to_frame().to_dict(),
        "draws": [found["draws"].effective_sample_size, found["draws"][0].moebius()],
        "errors": [found["errors"][0].conflict, *map(str, found["errors"])],
        "names": [item is getattr(cc, item.__name__) for item in names],
        "unfitted": [found["unfitted"].k, found["unfitted"].loss.quantile],
    }
    return plain(answers)


def freeze(folder):
    folder.mkdir()
    models = {
        name: model.fit(COLUMNS[columns](TABLE), TARGETS[target])
        for name, (model, columns, target) in MODELS.items()
    }
    for name in models.keys() - PICKLED_ONLY:
        cc.save(models[name], folder / f"{name}.json")
    others = other_objects(models)
    loaded = cc.load(folder / "poisson.json")  # which has stand-ins for its functions
    (folder / "objects.pickle").write_bytes(pickle.dumps([models, others, loaded], protocol=4))
    answers = {name: answers_of(name, model) for name, model in models.items()}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    last = f'"others": {json.dumps(answers_of_others(others))}'
    (folder / "answers.json").write_text("{\n" + ",\n".join([*lines, last]) + "\n}\n", "utf-8")


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from released import stored  # so that the pickle names this module, and not __main__

    stored.freeze(Path(sys.argv[1]))

"""Programs written against the first release, and what is recorded of them.

`python tests/released/programs.py` wrote the files beside this one, with that release installed.
They are never rewritten: a later release adds files of its own.
"""

import inspect
import json
import pickle
from pathlib import Path

import cvxpy as cp
import msgspec
import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import cvxchoquet as cc
from cvxchoquet import plot
from cvxchoquet._estimators.base import fitted_model, with_model

HERE = Path(__file__).parent
# The legacy generator's stream is the same in every NumPy.
_random = np.random.RandomState(0)
X = pd.DataFrame(_random.random_sample((120, 4)), columns=list("abcd"))
NEW = pd.DataFrame(_random.random_sample((8, 4)), columns=list("abcd"))
WIDE = _random.random_sample((200, 9))
Y = (X[["a", "b"]].min(axis=1) + X[["c", "d"]].max(axis=1)) / 2 + 0.1 * _random.randn(120)
LABELS = np.where(Y + 0.1 * _random.randn(120) > 0.5, "yes", "no")
WEIGHTS = 1.0 + np.arange(120) % 3

SHARE = {"share": lambda mu: mu.shapley("a") >= 0.4 * mu.total}
MODELS = {
    "ridge": cc.ChoquetRegressor(),
    "levels": cc.ChoquetRegressor(levels=3, constraints={"monotone": cc.monotone, **SHARE}),
    "max bias": cc.ChoquetRegressor(k=None, bias="max", scaling="minmax", directions="auto"),
    "chain bias": cc.ChoquetRegressor(alpha=0, bias="chain", scaling="quantile"),
    "no bias": cc.ChoquetRegressor(k=3, bias=None, scaling=None, penalty=cc.lasso, solver="OSQP"),
    "absolute": cc.ChoquetRegressor(alpha=1.0, loss="absolute", constraints=[cc.monotone]),
    "function loss": cc.ChoquetRegressor(loss=lambda r: cp.huber(r, 0.05), alpha=0),
    "fuzzy": cc.FuzzyMeasureRegressor(k=None),
    "fuzzy family": cc.FuzzyMeasureRegressor(alpha=0.1, constraints=[cc.submodular]),
    "fuzzy heavy": cc.FuzzyMeasureRegressor(penalty=cc.group_lasso, penalty_weight=1e6),
    "choquistic": cc.ChoquisticClassifier(),
    "choquistic levels": cc.ChoquisticClassifier(levels=2, constraints=SHARE, solver="OSQP"),
    "choquistic bounded": cc.ChoquisticClassifier(
        k=None, bounded_threshold=True, class_weight="balanced", penalty=cc.lasso
    ),
    "leave-one-out": cc.ChoquetRegressorCV(),
    "search": cc.ChoquetRegressorCV(ks=(1, 2), levels=1, cv=3, constraints=[cc.monotone]),
    "absolute search": cc.ChoquetRegressorCV(
        ks=(1, 2), levels=1, cv=2, loss="absolute", alphas=np.logspace(-2, 4, 7)
    ),
    "choquistic search": cc.ChoquisticClassifierCV(ks=(1, 2), levels=(1, 2), cv=2),
}
PICKLED = [
    "ridge",
    "max bias",
    "chain bias",
    "absolute",
    "fuzzy family",
    "choquistic bounded",
    "leave-one-out",
    "choquistic search",
]


def fit(model):
    return model.fit(X, LABELS if is_classifier(model) else Y, WEIGHTS)


def contributions_from_zero(model):
    """The release measured them from there, as a model still does that has no typical row."""
    fitted = msgspec.structs.replace(fitted_model(model), typical_row=None)
    return with_model(model, fitted).contributions(NEW[:2])


def describe(model):
    found = {
        "output": model.predict_proba(NEW)[:, 1] if is_classifier(model) else model.predict(NEW),
        "contributions": contributions_from_zero(model),
        "masses": model.capacity_.moebius(),
        "terms": list(model.report_.terms.values()),
    }
    if hasattr(model, "cv_results_"):
        found["choice"] = [model.k_, model.levels_, model.alpha_, model.best_score_]
    return found


def edited_problem():
    problem = cc.ChoquisticClassifier(levels=2).problem(X, LABELS)
    problem.constraints["cap"] = problem.prediction(NEW) <= 1
    problem.constraints["rows"] = problem.capacity.integral([0.9, 0.1, 0.5, 0.5]) >= 0.5
    objective = problem.solve().objective
    bounds = problem.bounds(problem.capacity.shapley())
    return {"objective": objective, "masses": problem.capacity.value.moebius(), "bounds": bounds}


def hand_built_problem():
    mu, shift = cc.CapacityVariable(list("abcd"), k=2), cp.Variable()
    terms = {
        "fit": cc.squared_error(mu, X, Y, offset=shift, sample_weight=WEIGHTS),
        "labels": cc.logistic_loss(mu, X, LABELS == "yes", offset=cp.Variable()),
        "robust": cc.absolute_error(mu, X[:20], Y[:20]),
        "ranking": cc.ranking_loss(mu, NEW[:4], NEW[4:]),
        "prior": cc.distance(mu, cc.Capacity.owa([0.1, 0.2, 0.3, 0.4], list("abcd"))),
    }
    problem = cc.Problem(terms, {"measure": [*cc.monotone(mu), mu.total == 1]})
    terms, relations = problem.solve().terms, problem.preferences(mu.integral(NEW[:4]))
    return {"terms": list(terms.values()), "masses": mu.value.moebius(), "relations": relations}


def generated_constraints():
    model = cc.FuzzyMeasureRegressor(k=3).fit(WIDE, WIDE[:, :3].min(axis=1) + WIDE[:, 3] / 5)
    return {"objective": model.report_.objective, "shapley": model.capacity_.shapley()}


PROGRAMS = {name: lambda model=model: describe(fit(model)) for name, model in MODELS.items()}
PROGRAMS |= {f.__name__: f for f in (edited_problem, hand_built_problem, generated_constraints)}


def public_objects():
    """Everything that a program can name, with the types that it meets only as results."""
    model = fit(cc.ChoquisticClassifier(k=1))
    found = {name: getattr(cc, name) for name in cc.__all__}
    found |= {f"plot.{name}": getattr(plot, name) for name in plot.__all__}
    results = {
        "problem": model.problem(X, LABELS),
        "coverage": model.coverage(X),
        "scaler": model.scaler_,
        "report": model.report_,
        "classifier": model,
        "regressor": fit(cc.ChoquetRegressorCV(ks=1)),
    }
    owners = {name: item for name, item in found.items() if inspect.isclass(item)} | results
    for owner, item in owners.items():
        names = [name for name in dir(item) if not name.startswith("_")]
        inherited = dir(Exception) if owner.endswith(("Error", "Warning")) else []
        found |= {f"{owner}.{n}": getattr(item, n) for n in names if n not in inherited}
    return found


def signature(item):
    """Names, kinds and defaults of the parameters; None for what is not the package's callable."""
    module = getattr(item, "__module__", None) or ""
    if not (inspect.isroutine(item) or inspect.isclass(item)) or "cvxchoquet" not in module:
        return None
    try:
        parameters = inspect.signature(item).parameters.values()
    except ValueError:  # an exception without an __init__ of its own
        return None
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters
    ]


def write_lines(name, entries):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (HERE / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    results = {
        name: {key: np.asarray(value, float).tolist() for key, value in program().items()}
        for name, program in PROGRAMS.items()
    }
    write_lines("results.json", results)
    write_lines("signatures.json", {k: signature(v) for k, v in public_objects().items()})
    pickled = {name: MODELS[name] for name in PICKLED}
    pickled["capacity"] = cc.Capacity.owa([0.5, 0.3, 0.2], list("xyz"))
    pickled["coverage"] = MODELS["ridge"].coverage(X)
    (HERE / "objects.pickle").write_bytes(pickle.dumps(pickled, protocol=4))

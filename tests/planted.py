"""Random tables with a planted truth, and a cross-validated linear model to compare fits with."""

import warnings
from types import SimpleNamespace

import numpy as np
from scipy.special import expit, xlogy

import cvxchoquet as cc

NEW_ROWS = 4_000
SIZES = {30: 4, 60: 4, 120: 4, 250: 4, 500: 2, 1_000: 0.6, 3_000: 0.5, 20_000: 0.2}
MODELS = {
    cc.ChoquetGAMRegressor: 5,
    cc.ChoquetGAMClassifier: 3,
    cc.ChoquetRegressorCV: 2,
    cc.ChoquisticClassifierCV: 1,
    cc.ChoquetRegressor: 1,
    cc.FuzzyMeasureRegressor: 0.5,
}


def draw(seed):
    rng = np.random.default_rng([seed, 23])

    def pick(*options):
        return options[rng.integers(len(options))]

    def weighed(options):
        shares = np.array([*options.values()])
        return [*options][rng.choice(len(options), p=shares / shares.sum())]

    case = SimpleNamespace(model=weighed(MODELS), n=weighed(SIZES), d=pick(2, 3, 4, 6))
    case.is_classifier = "Classifier" in case.model.__name__
    is_measure = case.model is cc.FuzzyMeasureRegressor
    losses = [
        "squared",
        "squared",
        "absolute",
        "huber",
        "quantile",
        *["poisson"] * (not is_measure),
    ]
    case.loss = "logistic" if case.is_classifier else pick(*losses)
    case.level = pick(0.1, 0.25, 0.9) if case.loss == "quantile" and not is_measure else 0.5
    case.features = pick("discrete", "discrete", "continuous", "mixed", "heavy")
    case.truth, case.signal = pick("linear", "curved", "interacting"), pick(0.3, 1, 2)
    case.noise = pick("normal", "normal", "heavy")
    case.weighting = pick(None, None, "survey", "whole", "fractional", "exposure")
    case.weight_scale = pick(1, 1, 10 ** rng.uniform(-6, 6))
    case.class_weight = pick(None, None, 10, 0.2) if case.is_classifier else None
    case.copies = pick(None, None, None, "threefold", "drawn")
    case.unit = 1 if case.is_classifier or is_measure else 10 ** rng.uniform(-6, 6)
    fill(case, rng, is_measure)
    return case


def fill(case, rng, is_measure):
    """The training rows come first, and then the new ones."""
    n, d, rows = case.n, case.d, case.n + NEW_ROWS
    Z = rng.normal(size=(rows, d)) + 0.5 * rng.normal(size=(rows, 1))
    discrete = {"discrete": d, "mixed": d // 2}.get(case.features, 0)
    Z[:, :discrete] = rng.integers(0, rng.choice([2, 3, 5], discrete), (rows, discrete))
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    X = np.exp(Z) if case.features == "heavy" else Z * 10 ** rng.uniform(-2, 2, d)
    slopes = rng.normal(size=d) * (np.arange(d) < 4)
    mean = (np.tanh(1.5 * Z) if case.truth == "curved" else Z) @ slopes
    mean += (case.truth == "interacting") * np.minimum(Z[:, 0], Z[:, 1])
    mean *= case.signal / mean.std()
    weights = {
        "survey": rng.integers(500, 3000, rows),
        "whole": rng.integers(1, 5, rows),
        "fractional": rng.lognormal(0, 0.5, rows),
        "exposure": rng.integers(10, 366, rows),
    }.get(case.weighting, np.ones(rows))
    precisions = weights / weights.mean() if case.weighting == "exposure" else np.ones(rows)
    noise = rng.standard_t(3, rows) if case.noise == "heavy" else rng.normal(size=rows)
    case.spread = 0.05 if is_measure else case.unit
    if is_measure:
        X = expit(Z)
        y = 0.5 * X[:, :2].min(axis=1) + 0.5 * X[:, -1] + case.spread * noise
    elif case.is_classifier:
        y = 1 * (rng.random(rows) < expit(mean - rng.choice([0, 1])))
        y[:8] = [0, 1] * 4
    elif case.loss == "poisson":
        rates = rng.choice([0.5, 5]) * np.exp(0.4 * mean)
        y = case.unit * rng.poisson(rates * precisions) / precisions
    else:
        y = case.unit * (3 + mean + noise / np.sqrt(precisions))
    counts = {"threefold": 3, "drawn": 1 + rng.poisson(1, n)}.get(case.copies, 1)
    case.rows = rng.permutation(np.repeat(np.arange(n), counts))
    case.X, case.y, case.weights = X, y, case.weight_scale * weights


def row_losses(case, linear, y):
    """Above the least that each row can have. `linear` is the prediction before any link."""
    if case.loss == "logistic":
        return np.logaddexp(0, linear * (1 - 2 * y))
    if case.loss == "poisson":
        return np.exp(linear) - y - y * linear + xlogy(y, y)
    residuals = y - linear
    if case.loss == "huber":
        inner = np.minimum(np.abs(residuals), 1.345 * case.spread)
        return inner * (2 * np.abs(residuals) - inner)
    pinball = np.maximum(case.level * residuals, (case.level - 1) * residuals)
    return residuals**2 if case.loss == "squared" else pinball


def ridge_fit(case, design, y, weights, alpha):
    """By iteratively reweighted least squares. `alpha` is relative to the mean curvature."""
    start = {"poisson": np.log(np.average(y, weights=weights) + 1e-300), "logistic": 0}
    linear = np.full(y.size, start.get(case.loss, np.median(y)))
    penalty = None
    for _ in range({"squared": 1, "logistic": 8, "poisson": 8}.get(case.loss, 25)):
        distances, curvatures, response = np.abs(y - linear), np.ones(y.size), y
        if case.loss in start:
            means = expit(linear) if case.loss == "logistic" else np.exp(linear)
            curvatures = means * (1 - means * (case.loss == "logistic")) + 1e-12 * np.mean(means)
            response = linear + ((y - means) / curvatures).clip(-30, 30)
        elif case.loss != "squared":
            distances = distances.clip((1.345 if case.loss == "huber" else 0.02) * case.spread)
            curvatures, response = case.spread / distances, y + (2 * case.level - 1) * distances
        if penalty is None:
            penalty = alpha * np.median(curvatures) * np.diag(np.arange(design.shape[1]) > 0)
        weighted = design.T * weights * curvatures
        slopes = np.linalg.solve(weighted @ design + penalty, weighted @ response)
        linear = design @ slopes
    return slopes


def linear_model(case, weights):
    """Its linear predictor for the new rows. It is told the copies, and the noise's scale."""
    n, X = case.n, case.X
    design = np.c_[np.ones(len(X)), (X - X[:n].mean(axis=0)) / (X[:n].std(axis=0) + 1e-12)]
    weights = weights[:n] * np.bincount(case.rows)
    own, y, weights = design[:n], case.y[:n], weights / weights.mean()

    def error(alpha):
        tests = [np.arange(n) % 5 == fold for fold in range(5)]
        fits = [ridge_fit(case, own[~t], y[~t], weights[~t], alpha) for t in tests]
        pairs = zip(tests, fits, strict=True)
        return sum(weights[t] @ row_losses(case, own[t] @ fit, y[t]) for t, fit in pairs)

    alpha = min(np.logspace(-1, 3, 5), key=error) if n < 3_000 else 1
    return design[n:] @ ridge_fit(case, own, y, weights, alpha)


def fitted(case, factor=1):
    losses = {"huber": cc.HuberLoss(), "quantile": cc.QuantileLoss(case.level)}
    given = {"loss": losses.get(case.loss, case.loss)}
    if case.is_classifier:
        given = {"class_weight": case.class_weight and {0: 1, 1: case.class_weight}}
    rows, has_weights = case.rows, case.weighting or case.weight_scale != 1
    weights = case.weights[rows] if has_weights else None
    return case.model(**given).fit(case.X[rows], factor * case.y[rows], weights)


def check(seed, with_unit=True):
    """The ratio of the two models' losses on new rows, and where they apply two more errors."""
    case = draw(seed)
    new, y = case.X[case.n :], case.y[case.n :]
    weights = case.weights * np.where(case.y == 1, case.class_weight or 1, 1)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", cc.FitWarning)
        model = fitted(case)
        ours, theirs = (
            weights[case.n :] @ row_losses(case, linear, y)
            for linear in (model.linear_predictor(new), linear_model(case, weights))
        )
        found = {"ratio": ours / theirs}
        if case.level != 0.5 and case.n >= 200:
            covered = np.average(y <= model.predict(new), weights=weights[case.n :])
            found["coverage"] = (covered - case.level) * np.sign(case.level - 0.5)
        if with_unit and case.unit != 1:
            change = fitted(case, 1 / case.unit).predict(new) * case.unit - model.predict(new)
            found["unit"] = np.abs(change).max() / y.std()
    return found

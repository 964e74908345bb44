"""The deviance of a model on given rows, and its actual over expected totals."""

import numpy as np
from sklearn.metrics import mean_tweedie_deviance

from cvxchoquet._fitted.links import ClassLink, Log
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.labels import label_array
from cvxchoquet._input.names import check_same_rows
from cvxchoquet._input.tables import read_vector, read_weights
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._inspection.document import Section, TextColumn

# The names of deviances, by the power of the mean to which the variance is proportional.
_DEVIANCES = {0.0: "squared error", 1.0: "Poisson", 2.0: "gamma"}


def goodness_of_fit(
    model: FittedModel, rows: Floats, X: Table, y: Table, sample_weight: Table
) -> Section:
    """The deviance is twice the weighted sum of the losses, less that of a perfect prediction.

    Without a log link or classes, it is the sum of the squared errors.
    """
    check_same_rows({"X": X, "y": y, "sample_weight": sample_weight})
    link, linear, count = model.link, model.linear_predictor(rows), len(rows)
    weights = np.ones(count) if (given := read_weights(sample_weight, count)) is None else given
    if isinstance(link, ClassLink):
        labels = label_array(y, count).tolist()
        if unknown := set(labels) - set(link.labels):
            raise ValueError(
                f"y holds {listing(unknown, 5)}, but the classes are {listing(link.labels)}."
            )
        positions = {label: position for position, label in enumerate(link.labels)}
        actual = np.eye(len(positions))[[positions[label] for label in labels]]
        expected, names, kind = link.probabilities(linear), list(map(str, link.labels)), ""
        deviance = -2 * weights @ np.log(np.maximum(expected[actual > 0], np.finfo(float).tiny))
    else:
        targets, rates = read_vector(y, "y", count, grades=True), link.predict(linear)
        exposures = np.ones(count) if (own := model.schema.exposures(X)) is None else own
        power, used = link.power if isinstance(link, Log) else 0, weights * exposures > 0
        names, kind = (
            ["y"],
            _DEVIANCES.get(power, f"Tweedie {power:g}"),
        )
        kind, each = f" ({kind})", (weights * exposures)[used]
        mean = mean_tweedie_deviance(
            targets[used] / exposures[used], rates[used], sample_weight=each, power=power
        )
        actual, expected, deviance = (
            targets[:, None],
            (rates * exposures)[:, None],
            mean * each.sum(),
        )
    totals = weights @ actual, weights @ expected
    columns = [TextColumn("total", names)]
    columns += [
        TextColumn(n, [f"{x:,.6g}" for x in t], True)
        for n, t in zip(("actual", "expected"), totals, strict=True)
    ]
    if actual.min() >= 0 and totals[1].min() > 0:  # a ratio of sums near 0 would say nothing
        ratios = [f"{ratio:.3f}" for ratio in totals[0] / totals[1]]
        columns.append(TextColumn("actual over expected", ratios, True))
    mean = deviance / weights.sum()
    note = f"Deviance{kind}: {deviance:,.6g} on the {count:,} rows given, or {mean:.4g} a row."
    return Section(columns, [note])

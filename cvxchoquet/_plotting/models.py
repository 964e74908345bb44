"""Plots of fitted estimators and of their explanations."""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import clone

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.summary import format_numbers, marked_names
from cvxchoquet._estimators.base import fitted_model
from cvxchoquet._estimators.integral.base import baseline_of, inputs_of, integral_of
from cvxchoquet._fitted.blocks import ColumnBlock
from cvxchoquet._input.arguments import check_choice
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._inspection.dependence import usual_range
from cvxchoquet._inspection.explanation import Explanation, mean_deviations
from cvxchoquet._inspection.rows import value_text
from cvxchoquet._plotting.style import (
    NEUTRAL,
    axes_for,
    criteria_labels,
    fit_height_to_legend,
    label,
    labels,
    legend_beside,
    line_style,
    ranked_bars,
)

# The most lines in a regularization path.
_MAX_LINES = 12
# The most rows over which `effects` averages.
_MAX_ROWS = 500
# The most bars in the plot of an explanation.
_MAX_BARS = 40


def contributions(
    model: Any, row: Table, ax: Axes | None = None, *, baseline: Table = None
) -> Axes:
    """Bars of each criterion's contribution to one prediction, and of the other effects.

    Parameters
    ----------
    model : fitted estimator
    row : one raw row
        A vector, a Series, a dict, or a DataFrame with one row.
    ax : matplotlib.axes.Axes, optional
    baseline : one raw row, optional
        As in the estimator's `contributions`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    integral, fitted = integral_of(model), fitted_model(model)
    rows = np.atleast_2d(fitted.schema.read(row))
    if rows.shape[:-1] != (1,):
        raise ValueError(f"row must be one row, got {rows[..., 0].size}.")
    blocks = [block for block in fitted.blocks if isinstance(block, ColumnBlock)]
    blocks = [block for block in blocks if block.predict(rows).any()]
    own = integral.contributions(integral.inputs(rows), baseline_of(model, baseline))[0]
    parts = np.concatenate([own, *(block.predict(rows) for block in blocks)])
    names = [*criteria_labels(integral.capacity), *labels(b.label(fitted.schema) for b in blocks)]
    ax = ranked_bars(ax, names, parts, f"contribution to the {label(fitted.link.output.name, 40)}")
    output = fitted.linear_predictor(rows).item()
    rest = output - parts.sum()
    ax.set_title(f"{output:.3g}, from {rest:z.3g} at the baseline", size="medium")
    return ax


def effects(model: Any, X: Table, ax: Axes | None = None) -> Axes:
    """Each criterion's effect along the common scale: its partial dependence, less the mean.

    Dotted lines mark the edges between bands. Biases and covariates are left out, and a thin,
    long tail is cut. `shapes` shows the whole model, in raw units.

    Parameters
    ----------
    model : fitted estimator
    X : array-like or DataFrame of shape (n, d)
        Raw rows. They give each curve's range, and the other criteria's values.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs, edges = inputs_of(model, X), model.level_edges_[1:-1]
    integral = integral_of(model)

    def mean_at(points: Floats) -> float:
        return float(np.mean(integral.at_inputs(points)))

    sample = inputs[:: 1 + len(inputs) // _MAX_ROWS]
    mean, names = mean_at(sample), criteria_labels(integral.capacity, 40)
    is_new, ax, lines = ax is None, axes_for(ax, 9, 4.5), []
    shared = usual_range(inputs.ravel())  # or a rare 0/1 feature would stretch the axis
    for position in range(len(names)):
        low, high = np.clip(usual_range(inputs[:, position]), *shared)
        grid = np.union1d(np.linspace(low, high, 50), edges.clip(low, high))
        chosen = np.arange(len(names)) == position
        curve = [mean_at(np.where(chosen, x, sample)) - mean for x in grid]
        lines += ax.plot(grid, curve, label=names[position], **line_style(position))
    for edge in edges:
        ax.axvline(edge, color=NEUTRAL, linestyle=":", linewidth=0.8)
    ax.set(
        xlabel="input on the common scale",
        ylabel=f"effect on the {label(fitted_model(model).link.output.name, 40)}",
    )
    legend_beside(ax, lines, names)
    if is_new:
        fit_height_to_legend(ax)
    return ax


def regularization_path(
    model: Any,
    X: Table,
    y: Table,
    weights: Iterable[float],
    ax: Axes | None = None,
    *,
    parameter: str = "alpha",
    show: str = "values",
) -> Axes:
    """How a capacity shrinks as a regularizer gains weight. The model is fitted for each weight.

    The twelve lines with the largest absolute values are drawn.

    Parameters
    ----------
    model : estimator
        It is cloned, and so left as it is.
    X, y
        The training data.
    weights : sequence of positive floats
    ax : matplotlib.axes.Axes, optional
    parameter : {"alpha", "penalty_weight"}, default="alpha"
    show : {"values", "moebius", "shapley"}, default="values"
        The values or the masses of the capacity's `subsets`, or the importances.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_choice(parameter, "parameter", ("alpha", "penalty_weight"))
    check_choice(show, "show", ("values", "moebius", "shapley"))
    if not hasattr(model, parameter):
        raise TypeError(f"A {type(model).__name__} has no {parameter} that could vary.")
    grid = np.sort(np.array([*weights], dtype=np.float64))
    if not grid.size or grid[0] <= 0:
        raise ValueError("weights must be positive, as the axis is logarithmic.")
    if parameter == "penalty_weight" and model.penalty is None:
        raise ValueError("The model has no penalty whose weight could vary.")
    path = [clone(model).set_params(**{parameter: weight}).fit(X, y).capacity_ for weight in grid]
    lines = np.array([_quantities(capacity, show) for capacity in path])
    strongest = np.argsort(-np.abs(lines).max(axis=0), kind="stable")[:_MAX_LINES]
    subsets = path[0].subsets
    names, key = _subset_labels([subsets[i] for i in strongest], path[0])
    is_new, ax, drawn = ax is None, axes_for(ax, 11 if key else 8.5, 4.5), []
    for index, (column, name) in enumerate(zip(strongest, names, strict=True)):
        drawn += ax.semilogx(grid, lines[:, column], label=name, **line_style(index))
    ax.axhline(0, color=NEUTRAL, linewidth=0.8)
    quantity = {"values": "value", "moebius": "Möbius mass", "shapley": "Shapley importance"}[show]
    ax.set(xlabel=parameter, ylabel=quantity)
    for entry in key:
        drawn += ax.plot([], [], linestyle="", label=entry)
    title = f"largest {_MAX_LINES} of {lines.shape[1]}" if lines.shape[1] > _MAX_LINES else None
    legend_beside(ax, drawn, [*names, *key], title, 1 + bool(key))
    if is_new:
        fit_height_to_legend(ax)
    return ax


def _subset_labels(
    subsets: list[tuple[Hashable, ...]], capacity: Capacity
) -> tuple[list[str], list[str]]:
    """The subsets' labels, and a key for the legend's second column.

    Labels list the members' names. If one is too long, all list numbers, which the key explains.
    """
    criteria = capacity.criteria
    marked = dict(zip(criteria, marked_names(capacity), strict=True))
    names = [", ".join(marked[name] for name in subset) for subset in subsets]
    if max(map(len, names)) <= 40:
        return labels(names, 40), []
    used = [name for name in criteria if any(name in subset for subset in subsets)]
    codes = [", ".join(str(used.index(name) + 1) for name in subset) for subset in subsets]
    shown = dict(zip(criteria, criteria_labels(capacity, 32), strict=True))
    key = [f"{number}: {shown[name]}" for number, name in enumerate(used, 1)]
    rows = max(len(codes), len(key))  # the legend's two columns must be equally long
    return codes, [" "] * (rows - len(codes)) + key + [" "] * (rows - len(key))


def _quantities(capacity: Capacity, show: str) -> Floats:
    if show == "values":
        return np.array([capacity[subset] for subset in capacity.subsets])
    return capacity.shapley() if show == "shapley" else capacity.moebius()


def explanation(explanation: Explanation, row: int | None = None, ax: Axes | None = None) -> Axes:
    """Bars of one row's Shapley values, or of the importances over all rows.

    Parameters
    ----------
    explanation : Explanation
        From an estimator's `explain`. Past 40 features, the weakest share one bar.
    row : int, optional
        A position among the explained rows. An explanation of one row needs none. With unordered
        classes, the bars are for the row's predicted class.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(explanation, Explanation):
        raise TypeError(
            f"Expected what model.explain(X) returns, got {type(explanation).__name__}."
        )
    count, output = len(explanation.values), label(explanation.output, 40)
    if row is None and count > 1:
        names, values = labels(explanation.feature_names), mean_deviations(explanation.values)
        quantity, title = (
            f"mean absolute deviation in the {output}",
            f"Importances over {count:,} rows",
        )
    else:
        row = 0 if row is None else row
        if isinstance(row, bool) or not isinstance(row, Integral) or not -count <= row < count:
            raise ValueError(f"row must be a position from 0 to {count - 1}, got {row!r}.")
        if classes := explanation.classes:
            logits = explanation.values[row].sum(axis=0) + explanation.base_values[row]
            explanation = explanation.of_class(classes[logits.argmax()])
            output = label(explanation.output, 40)
        named = zip(labels(explanation.feature_names), explanation.data[row], strict=True)
        names = [f"{name} = {label(value_text(entry), 20, lines=1)}" for name, entry in named]
        values, base = explanation.values[row], explanation.base_values[row]
        start, end = format_numbers(np.array([base, base + values.sum()]), beside=values)
        quantity, title = f"effect on the {output}", f"{end}, from {start} for the background"
    if len(names) > _MAX_BARS:
        kept, others = np.split(np.argsort(-np.abs(values), kind="stable"), [_MAX_BARS - 1])
        names = [*(names[i] for i in kept), f"{others.size} others, summed"]
        values = np.append(values[kept], values[others].sum())
    ax = ranked_bars(ax, names, values, quantity)
    ax.set_title(title, size="medium")
    return ax

"""Partial dependence plots, in the features' raw units."""

from collections.abc import Hashable, Iterable
from math import ceil
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator
from sklearn.pipeline import Pipeline

from cvxchoquet._errors import TooLargeError, UnknownNameError
from cvxchoquet._estimators.base import fitted_model
from cvxchoquet._estimators.selection.bootstrap import Bootstrap
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.arguments import check_between, is_collection, listing, refuse_duplicates
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._inspection.dependence import FeatureGrid, grid_of, partial_dependence
from cvxchoquet._inspection.explanation import importances
from cvxchoquet._inspection.rows import (
    entry_text,
    read_many_rows,
    sample_of,
    typical_row,
    with_flags,
)
from cvxchoquet._plotting.style import (
    NEUTRAL,
    POSITIVE,
    axes_for,
    colorbar_beside,
    label,
    labels,
    slant_ticks,
)

# The most features in one figure.
_MAX_PANELS = 60
# The most categories on one axis.
_MAX_LEVELS = 12
# The most rows over which a curve is averaged.
_CURVE_ROWS = 300
# The most grid points of a curve.
_CURVE_POINTS = 50
# The most rows over which a heat map is averaged.
_MAP_ROWS = 150
# The most grid points on each axis of a heat map.
_MAP_POINTS = 36
# The most rows on which the features are ranked by importance.
_RANKING_ROWS = 2_000
# The most rows that are drawn as dots on a heat map.
_DOTTED_ROWS = 2_000
# A histogram is grouped into about this many bins, if it has more distinct values.
_HISTOGRAM_BINS = 30
# The number of characters of tick labels that fit across a panel.
_PANEL_CHARACTERS = 36
# The share of a panel's height that the data's distribution may fill.
_DISTRIBUTION_HEIGHT = 0.22


def shapes(
    model: Any,
    X: Table,
    features: Iterable[Hashable] | None = None,
    *,
    bootstrap: Bootstrap | None = None,
    level: float = 0.9,
) -> Any:
    """A panel for each feature: its partial dependence in raw units, above the data's distribution.

    The curve is the output that `explain` decomposes, averaged over a sample of the rows with the
    feature set to each value in turn. Each effect averages 0, and all panels have one scale.
    A thin, long tail is cut. Unordered classes get a colour each.

    Parameters
    ----------
    model : fitted estimator
    X : array-like or DataFrame of shape (n, d)
        Raw rows, such as the training rows.
    features : name or list of names, optional
        At most 60. By default all, or the 60 most important, by falling importance.
    bootstrap : Bootstrap, optional
        Refits of this model to this table, which give pointwise confidence intervals.
    level : float, default=0.9
        The confidence level of the intervals.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        One for each feature, on a new figure.
    """
    fitted = fitted_model(model)
    rows, schema = read_many_rows(fitted.schema, X), with_flags(fitted.schema, X)
    check_between(level, "level", 0, 1)
    if bootstrap is not None:
        _check_bootstrap(bootstrap, model)
    positions, sample = _chosen(fitted, rows, features), sample_of(rows, _CURVE_ROWS)
    lines = ceil(len(positions) / (4 if len(positions) <= 24 else 5))
    columns = ceil(len(positions) / lines)
    figure = plt.figure(
        figsize=(max(1 + 3.2 * columns, 6), 1 + 2.7 * lines),
        layout="constrained",
    )
    panels: list[Axes] = []
    titles = labels(schema.names, 32)
    for panel, position in enumerate(positions):
        name = schema.names[position]
        grid = grid_of(schema, name, rows, _CURVE_POINTS, _MAX_LEVELS)

        def effect_in(fit: Any, position: int = position, grid: FeatureGrid = grid) -> Floats:
            return partial_dependence(fitted_model(fit), sample, [position], [grid]).reshape(
                grid.points_with_missing.size, -1
            )

        effect = effect_in(model)
        interval = None if bootstrap is None else np.array(bootstrap.interval(effect_in, level))
        ax = figure.add_subplot(lines, columns, panel + 1, sharey=panels[0] if panels else None)
        if grid.is_discrete:
            _draw_bars(ax, grid, effect, interval, _tick_texts(schema, name, grid))
        else:
            _label_numbers(ax.xaxis, schema, name, grid, schema.values(rows, name))
            _draw_curve(ax, grid, effect, interval, schema.values(rows, name))
        ax.axhline(0, color=NEUTRAL, linewidth=0.6, zorder=1)
        ax.set_title(titles[position], size="medium")
        ax.set_xlabel(_hidden_text(grid), size="x-small", color="#555555")
        ax.tick_params(labelsize="small", labelleft=panel % columns == 0)
        ax.spines[["top", "right"]].set_visible(False)
        panels.append(ax)
    low, high = panels[0].get_ylim()
    panels[0].set_ylim(low - _DISTRIBUTION_HEIGHT * (high - low), high)
    if classes := fitted.link.output_classes:
        keys = [Patch(color=_color(index, len(classes))) for index in range(len(classes))]
        legend = figure.legend(
            keys,
            ["-"] * len(keys),
            loc="outside lower center",
            ncols=min(len(keys), 6),
            frameon=False,
        )
        for text, name in zip(legend.get_texts(), labels(classes, 20), strict=True):
            text.set_text(name)  # matplotlib may drop a label that starts with an underscore
    notes = ["grey: the data"]
    if bootstrap is not None:
        notes.append(f"bands: {100 * level:.4g}% intervals")
    if features is None and len(positions) == _MAX_PANELS < len(schema.names):
        notes.append(f"{len(positions)} of {len(schema.names)} features")
    figure.suptitle(
        f"Effect on the {label(fitted.link.output.reported, 50)}\n{'; '.join(notes)}", size="medium"
    )
    return np.array(panels, dtype=object)


def pair(
    model: Any,
    X: Table,
    a: Hashable,
    b: Hashable,
    ax: Axes | None = None,
    *,
    of_class: Hashable = None,
) -> Axes:
    """A heat map of two features' joint partial dependence, in raw units, with the rows as dots.

    It holds their own effects as well as their interaction. Where there are no dots, the model
    extrapolates.

    Parameters
    ----------
    model : fitted estimator
    X : array-like or DataFrame of shape (n, d)
    a, b : names
        The features on the horizontal and the vertical axis.
    ax : matplotlib.axes.Axes, optional
    of_class : optional
        One of three or more unordered classes. By default the one that the two affect most.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = fitted_model(model)
    rows, schema = read_many_rows(fitted.schema, X), with_flags(fitted.schema, X)
    positions = _positions(schema, [a, b])
    grids = [grid_of(schema, name, rows, _MAP_POINTS, _MAX_LEVELS) for name in (a, b)]
    effect = partial_dependence(fitted, sample_of(rows, _MAP_ROWS), positions, grids)
    output, classes = fitted.link.output.reported, fitted.link.output_classes
    if of_class is not None and of_class not in classes:
        raise UnknownNameError(
            f"of_class is {of_class!r}, but the unordered classes are {listing(classes) or 'none'}."
        )
    if classes:
        chosen = (
            int(effect.std(axis=(0, 1)).argmax()) if of_class is None else classes.index(of_class)
        )
        effect, output = effect[..., chosen], f"logit of {classes[chosen]}"
    ax, dotted, dots, edges = axes_for(ax, 8, 6), sample_of(rows, _DOTTED_ROWS), [], []
    jitter = np.random.default_rng(0).uniform(-0.35, 0.35, (2, len(dotted)))
    for index, (axis, name, grid) in enumerate(
        zip((ax.xaxis, ax.yaxis), (a, b), grids, strict=True)
    ):
        column = schema.values(dotted, name)
        if grid.is_discrete:
            cells = np.arange(grid.points_with_missing.size)
            edges.append(np.append(cells, cells.size) - 0.5)
            matches = np.isclose(column[:, None], grid.points_with_missing, 0, 0, equal_nan=True)
            dots.append(
                np.where(matches.any(axis=1), matches.argmax(axis=1), np.nan) + jitter[index]
            )
            axis.set_ticks(cells, _tick_texts(schema, name, grid))
        else:
            points, margin = grid.points, np.ptp(grid.points) / _MAP_POINTS
            edges.append(
                np.r_[points[0] - margin, (points[1:] + points[:-1]) / 2, points[-1] + margin]
            )
            dots.append(np.where((column < points[0]) | (column > points[-1]), np.nan, column))
            _label_numbers(axis, schema, name, grid, column)
            if grid.missing_share:  # missing values get a strip, after a blank one
                edges[-1] = np.append(edges[-1], points[-1] + margin * np.array([3, 6]))
                effect = np.insert(effect, -1, np.nan, axis=index)
                middle = points[-1] + 4.5 * margin
                dots[-1] = np.where(np.isnan(column), middle + 3 * margin * jitter[index], dots[-1])
                _add_missing_tick(axis, points, middle)
        axis.set_label_text("\n".join(filter(None, [label(name, 50), _hidden_text(grid)])))
    limit = np.nanmax(np.abs(effect)) or 1.0
    mesh = ax.pcolormesh(*edges, effect.T, cmap="RdBu", vmin=-limit, vmax=limit)
    ax.plot(*dots, ".", color="black", markersize=2, alpha=0.3)
    ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    if grids[0].is_discrete:
        _slant_if_crowded(ax, 2 * _PANEL_CHARACTERS)
    colorbar_beside(ax, mesh, f"effect on the {label(output, 40)}")
    return ax


def _color(index: int, count: int) -> Any:
    if count == 1:
        return POSITIVE
    return f"C{index}" if count <= 10 else plt.get_cmap("turbo")(index / (count - 1))


def _positions(schema: Schema, names: list[Hashable]) -> list[int]:
    unknown = [n for n in names if is_collection(n) and not isinstance(n, tuple)]
    if unknown := unknown or [name for name in names if name not in schema.names]:
        raise UnknownNameError(
            f"Unknown feature {listing(unknown)}. The features are {listing(schema.names)}."
        )
    refuse_duplicates(names, "features")
    return [schema.names.index(name) for name in names]


def _chosen(fitted: FittedModel, rows: Floats, features: Any) -> list[int]:
    """The positions of the features to plot: those given, or else the most important."""
    schema = fitted.schema
    if features is None:
        rows = sample_of(rows, _RANKING_ROWS)
        sizes = importances(fitted, rows, typical_row(schema, rows, None))
        order = np.argsort(-sizes, kind="stable").tolist()
        return [i for i in order if schema.columns[i].role != "offset"][:_MAX_PANELS]
    is_one = not is_collection(features) or (
        isinstance(features, tuple) and features in schema.names
    )
    positions = _positions(schema, [features] if is_one else list(features))
    if not positions:
        raise ValueError("features is empty: at least one is needed.")
    if len(positions) > _MAX_PANELS:
        raise TooLargeError(f"features has {len(positions)} names; the limit is {_MAX_PANELS}.")
    return positions


def _check_bootstrap(bootstrap: Bootstrap, model: Any) -> None:
    schema = fitted_model(model).schema
    if not isinstance(bootstrap, Bootstrap):
        raise TypeError(
            f"bootstrap must be what cvxchoquet.bootstrap returns, got {type(bootstrap).__name__}."
        )
    for refit in bootstrap.models:
        if isinstance(refit, Pipeline):
            raise TypeError(
                "bootstrap holds pipelines, whose steps may give other units in each refit. "
                "For intervals, bootstrap the last step alone, on the transformed rows."
            )
        own = fitted_model(refit).schema
        if (own.names, own.levels, own.categories) != (
            schema.names,
            schema.levels,
            schema.categories,
        ):
            raise ValueError(
                "bootstrap's models have other columns or levels than this one. "
                "Make it from the table to which the model was fitted."
            )
        if _settings(refit) != _settings(model):
            raise ValueError(f"bootstrap is of another model than this one: {refit!r}.")


def _settings(model: Any) -> tuple[type, dict[str, Any]]:
    """The model's class and scalar parameters, ignoring `verbose`, `n_jobs` and `solver`."""
    given = model.get_params(deep=False).items()
    plain = {name: value for name, value in given if isinstance(value, str | float | int | None)}
    return type(model), plain | dict.fromkeys(("verbose", "n_jobs", "solver"))


def _draw_curve(
    ax: Axes, grid: FeatureGrid, effect: Floats, interval: Floats | None, column: Floats
) -> None:
    points, span = grid.points, np.ptp(grid.points)
    missing_x = points[-1] + 0.22 * span
    for index, own in enumerate(effect.T):
        color = _color(index, effect.shape[1])
        ax.plot(points, own[: points.size], color=color)
        if interval is not None:
            ends = interval[:, : points.size, index]
            ax.fill_between(points, *ends, color=color, alpha=0.2, linewidth=0)
        if grid.missing_share:
            ax.plot([missing_x], own[-1:], "D", color=color, markersize=5)
        if grid.missing_share and interval is not None:
            ax.vlines(missing_x, *interval[:, -1, index], color=color)
    shown = column[(column >= points[0]) & (column <= points[-1])]
    centers, counts = np.unique(shown, return_counts=True)
    width = max(0.6 * np.diff(centers).min(), span / 100)
    if centers.size > _HISTOGRAM_BINS:
        # The width is a multiple of the data's spacing, so that each bin spans as many values.
        step = np.diff(centers).min()
        width = step * np.ceil(span / _HISTOGRAM_BINS / step)
        counts = np.bincount(((shown - points[0] + step / 2) // width).astype(np.intp))
        centers = points[0] + (width - step) / 2 + width * np.arange(counts.size)
    if grid.missing_share:
        _add_missing_tick(ax.xaxis, points, missing_x)
        centers, counts = (
            np.append(centers, missing_x),
            np.append(counts, grid.missing_share * column.size),
        )
    _draw_distribution(ax, centers, counts, width)


def _draw_bars(
    ax: Axes, grid: FeatureGrid, effect: Floats, interval: Floats | None, texts: list[str]
) -> None:
    positions, count = np.arange(len(effect)), effect.shape[1]
    for index, own in enumerate(effect.T):
        centers = positions + 0.6 * (index - (count - 1) / 2) / count
        ax.bar(centers, own, 0.6 / count, color=_color(index, count), zorder=2)
        if interval is not None:
            ax.vlines(centers, *interval[..., index], color="black", linewidth=1, zorder=3)
    ax.set_xticks(positions, texts)
    ax.use_sticky_edges = False
    _slant_if_crowded(ax, _PANEL_CHARACTERS)
    _draw_distribution(ax, positions, grid.shares_with_missing, 0.6)


def _draw_distribution(ax: Axes, centers: Any, counts: Any, width: float) -> None:
    """Draw a histogram along the bottom, in axes units so as not to alter the y limits."""
    heights = 0.8 * _DISTRIBUTION_HEIGHT * counts / counts.max()
    heights = np.where(counts > 0, heights.clip(0.008), 0)  # a few rows must not look like none
    corners = [
        [(x - width / 2, 0), (x - width / 2, y), (x + width / 2, y), (x + width / 2, 0)]
        for x, y in zip(centers, heights, strict=True)
    ]
    bars = PolyCollection(
        corners, transform=ax.get_xaxis_transform(), facecolor="#c8c8c8", zorder=0
    )
    ax.add_collection(bars, autolim=False)
    ax.update_datalim([(centers.min() - width / 2, 0), (centers.max() + width / 2, 0)])


def _label_numbers(
    axis: Any, schema: Schema, name: Hashable, grid: FeatureGrid, column: Floats
) -> None:
    """Set ticks that show whole values, as an offset or exponent is easily overlooked."""

    def text(x: float, _: object = None) -> str:
        if name in schema.times:
            return entry_text(schema, name, x)
        return label(entry_text(schema, name, x), 12) if name in schema.categories else f"{x:z.12g}"

    is_whole = not (column[np.isfinite(column)] % 1).any()
    for count in range(5, 1, -1):
        locator = MaxNLocator(count, steps=[1, 2, 5, 10], integer=is_whole)
        ticks = locator.tick_values(grid.points[0], grid.points[-1])
        if count * max(len(text(x)) + 2 for x in ticks) <= _PANEL_CHARACTERS:
            break
    axis.set_major_locator(locator)
    axis.set_major_formatter(FuncFormatter(text))


def _add_missing_tick(axis: Any, points: Floats, missing_x: float) -> None:
    ticks = axis.get_major_locator().tick_values(points[0], points[-1])
    ticks = ticks[(ticks >= points[0]) & (ticks <= points[-1] - 0.03 * np.ptp(points))]
    formatter = axis.get_major_formatter()
    axis.set_ticks([*ticks, missing_x], [*map(formatter, ticks), "missing"])


def _tick_texts(schema: Schema, name: Hashable, grid: FeatureGrid) -> list[str]:
    return labels(
        (entry_text(schema, name, code) for code in grid.points_with_missing), 20, lines=1
    )


def _slant_if_crowded(ax: Axes, characters: int) -> None:
    ticks = ax.get_xticklabels()
    if len(ticks) * max(len(tick.get_text()) + 1 for tick in ticks) > characters:
        slant_ticks(ax)


def _hidden_text(grid: FeatureGrid) -> str:
    rows = f"{grid.hidden:,} {'rows' if grid.hidden > 1 else 'row'}"
    where = "of other levels" if grid.is_discrete else "beyond this range"
    return f"not shown: {rows} {where}" if grid.hidden else ""

"""Pictures of an explanation."""

from numbers import Integral

import numpy as np
from matplotlib.axes import Axes

from cvxchoquet._capacity.tabulation import numbers
from cvxchoquet._estimators.explaining.explanation import Explanation, mean_deviations
from cvxchoquet._estimators.explaining.rows import value_text
from cvxchoquet._plotting.style import label, labels, ranked_bars

_MOST_BARS = 40


def explanation(explanation: Explanation, row: int | None = None, ax: Axes | None = None) -> Axes:
    """Bars of one row's Shapley values, or of the importances over all rows.

    Parameters
    ----------
    explanation : Explanation
        From an estimator's `explain`. Past 40 features, the weakest share one bar.
    row : int, optional
        A position among the explained rows. An explanation of one row needs none.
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
        named = zip(labels(explanation.feature_names), explanation.data[row], strict=True)
        names = [f"{name} = {label(value_text(entry), 20, lines=1)}" for name, entry in named]
        values, base = explanation.values[row], explanation.base_values[row]
        start, end = numbers(np.array([base, base + values.sum()]), beside=values)
        quantity, title = f"effect on the {output}", f"{end}, from {start} for the background"
    if len(names) > _MOST_BARS:
        kept, others = np.split(np.argsort(-np.abs(values), kind="stable"), [_MOST_BARS - 1])
        names = [*(names[i] for i in kept), f"{others.size} others, summed"]
        values = np.append(values[kept], values[others].sum())
    ax = ranked_bars(ax, names, values, quantity)
    ax.set_title(title, size="medium")
    return ax

"""Shapley values of predictions, and the importances and reasons that are derived from them."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from cvxchoquet._capacity.summary import format_numbers, text_table
from cvxchoquet._errors import warn
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.arguments import check_count, check_flag, listing
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._inspection.rows import as_given, read_some_rows, row_labels

# A Shapley value of at most this fraction of its row's largest is solver error, and not a reason.
_MIN_REASON_FRACTION = 1e-7


class Explanation:
    """The Shapley values of predictions, as an estimator's `explain` returns them.

    Attributes
    ----------
    values : ndarray of shape (n, d)
        Shapley values. A row's sum, plus its base value, is the model's `output` for it.
    base_values : ndarray of shape (n,)
        The mean output over the background, for each row.
    data : ndarray of shape (n, d)
        The rows that are explained: numbers, or objects if any column holds labels.
    feature_names : list
    output : str
        What the values add up to, such as ``"logit of bad"``.
    """

    def __init__(
        self,
        values: Floats,
        base_values: Floats,
        data: Any,
        feature_names: list[Hashable],
        output: str = "prediction",
        index: Any = None,
    ) -> None:
        self.values, self.base_values, self.data = values, base_values, data
        self.feature_names, self.output, self._index = feature_names, output, index

    def importances(self) -> dict[Hashable, float]:
        """How much each column moves the predictions of these rows.

        Returns
        -------
        dict
            From names to the mean absolute deviation of their `values`, largest first.
        """
        if len(self.values) == 1:
            warn("Importances are spreads over rows, so those of one row are 0. Read its values.")
        sizes = mean_deviations(self.values)
        return {self.feature_names[i]: float(sizes[i]) for i in np.argsort(-sizes, kind="stable")}

    def reasons(self, top: int = 4, *, lower: bool = False) -> list[list[Hashable]]:
        """For each row, the columns that raise its output most.

        Parameters
        ----------
        top : int, default=4
            The maximum number of names per row. Only columns that raise the output are listed.
        lower : bool, default=False
            Give those that lower it instead, as when the output is the logit of a good outcome.

        Returns
        -------
        list of lists of names
            Strongest first.
        """
        values = -self.values if check_flag(lower, "lower") else self.values
        order = np.argsort(-values, axis=1, kind="stable")[:, : check_count(top, "top")]
        least = _MIN_REASON_FRACTION * np.abs(values).max(axis=1, keepdims=True)
        counts = (values > least).sum(axis=1)
        rows = zip(order.tolist(), counts.tolist(), strict=True)
        return [[self.feature_names[i] for i in row[:count]] for row, count in rows]

    def to_frame(self) -> Any:
        """The `values` as a table. It needs pandas.

        Returns
        -------
        pandas.DataFrame
            With the index of the rows that were explained, if they had one.
        """
        import pandas as pd

        return pd.DataFrame(self.values, self._index, self.feature_names, copy=True)

    def __repr__(self) -> str:
        rows, names = len(self.values), listing(self.feature_names, 8)
        if rows == 1:
            order, shown = (
                np.argsort(-self.values[0], kind="stable"),
                format_numbers(self.values[0]),
            )
            lines = [(str(self.feature_names[i]), shown[i]) for i in order]
            return f"Effects on the {self.output}\n{text_table(lines, '<>')}"
        return f"Explanation(output={self.output!r}, rows={rows}, feature_names=[{names}])"


def explain(model: FittedModel, X: Table, background: Table) -> Explanation:
    schema, output, rows = model.schema, model.link.output, read_some_rows(model.schema, X, "X")
    if background is not None:
        others = read_some_rows(schema, background, "background")
    elif model.typical_row is not None:
        others = model.typical_row[None]
    else:
        raise ValueError(
            "This model is from a file or pickle of an earlier format, which has no typical "
            "row. Pass background, such as the training rows."
        )
    return Explanation(
        output.sign * model.shapley_values(rows, others)[..., 0] + 0.0,  # adding 0 removes -0.0
        np.full(len(rows), output.sign * model.linear_predictor(others).mean()),
        as_given(schema, X, rows),
        list(schema.names),
        output.reported,
        row_labels(X),
    )


def importances(model: FittedModel, rows: Floats, typical: Floats) -> Floats:
    """For each column, the mean absolute deviation of its Shapley values over `rows`.

    The background is the single row `typical`.
    """
    return mean_deviations(model.shapley_values(rows, typical[None])[..., 0])


def mean_deviations(values: Floats) -> Floats:
    """Each column's mean absolute deviation from its mean.

    Subtracting the first row makes the result exactly 0 for a constant column.
    """
    shifted = values - values[0]
    return np.asarray(np.abs(shifted - shifted.mean(axis=0)).mean(axis=0))

"""Shapley values of predictions, and the importances and reasons that are derived from them."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from cvxchoquet._capacity.summary import format_numbers, text_table
from cvxchoquet._errors import UnknownNameError, warn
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
    values : ndarray of shape (n, d), or (n, d, classes)
        Shapley values. A row's sum, plus its base value, is the model's `output` for it. There is
        a last axis for three or more unordered classes.
    base_values : ndarray of shape (n,), or (n, classes)
        The mean output over the background, for each row.
    data : ndarray of shape (n, d)
        The rows that are explained: numbers, or objects if any column holds labels.
    feature_names : list
    output : str
        What the values add up to, such as ``"logit of bad"``.
    classes : list
        The classes along the last axis. It is empty if there is no such axis.
    """

    classes: Sequence[Hashable] = ()

    def __init__(
        self,
        values: Floats,
        base_values: Floats,
        data: Any,
        feature_names: list[Hashable],
        output: str = "prediction",
        index: Any = None,
        classes: Sequence[Hashable] = (),
    ) -> None:
        self.classes = list(classes)
        self.values, self.base_values, self.data = values, base_values, data
        self.feature_names, self.output, self._index = feature_names, output, index

    def of_class(self, label: Hashable = None) -> "Explanation":
        """The values for one of three or more unordered classes, without the last axis.

        Parameters
        ----------
        label : one of `classes`, optional
            By default each row gets those of its predicted class.

        Returns
        -------
        Explanation
        """
        if label is None and not self.classes:
            return self
        if label is not None and label not in self.classes:
            known = (
                f"The classes are {listing(self.classes)}"
                if self.classes
                else f"It has only the {self.output}"
            )
            raise UnknownNameError(f"This explanation has no values for {label!r}. {known}.")
        chosen = (self.values.sum(axis=1) + self.base_values).argmax(axis=1)
        if label is not None:
            chosen[:] = self.classes.index(label)
        rows, names = np.arange(chosen.size), {self.classes[i] for i in chosen.tolist()}
        output = f"logit of {names.pop() if len(names) == 1 else 'the predicted class'}"
        values, bases = self.values[rows, :, chosen], self.base_values[rows, chosen]
        return Explanation(values, bases, self.data, self.feature_names, output, self._index)

    def importances(self) -> dict[Hashable, float]:
        """How much each column moves the predictions of these rows.

        Returns
        -------
        dict
            From names to the mean absolute deviation of their `values`, largest first. With
            unordered classes it is the mean over those.
        """
        if len(self.values) == 1:
            warn("Importances are spreads over rows, so those of one row are 0. Read its values.")
        sizes = mean_deviations(self.values)
        return {self.feature_names[i]: float(sizes[i]) for i in np.argsort(-sizes, kind="stable")}

    def reasons(self, top: int = 4, *, lower: bool = False) -> list[list[Hashable]]:
        """For each row, the columns that raise its output most.

        With unordered classes, the output is the logit of the row's predicted class.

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
        values = self.of_class().values * (-1 if check_flag(lower, "lower") else 1)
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
            With the index of the rows that were explained, if they had one. With unordered
            classes, the columns are pairs of a feature and a class.
        """
        import pandas as pd

        names: Any = self.feature_names
        if self.classes:
            names = pd.MultiIndex.from_product([names, self.classes])
        return pd.DataFrame(
            self.values.reshape(len(self.values), -1), self._index, names, copy=True
        )

    def __repr__(self) -> str:
        rows, names = len(self.values), listing(self.feature_names, 8)
        if rows == 1 and self.classes:
            return repr(self.of_class())
        if rows == 1:
            order, shown = (
                np.argsort(-self.values[0], kind="stable"),
                format_numbers(self.values[0]),
            )
            lines = [(str(self.feature_names[i]), shown[i]) for i in order]
            return f"Effects on the {self.output}\n{text_table(lines, '<>')}"
        return f"Explanation(output={self.output!r}, rows={rows}, feature_names=[{names}])"


def explain(model: FittedModel, X: Table, background: Table) -> Explanation:
    schema, link, rows = model.schema, model.link, read_some_rows(model.schema, X, "X")
    if background is not None:
        others = read_some_rows(schema, background, "background")
    elif model.typical_row is not None:
        others = model.typical_row[None]
    else:
        raise ValueError(
            "This model is from a file or pickle of an earlier format, which has no typical "
            "row. Pass background, such as the training rows."
        )
    base = link.reported(model.linear_predictor(others).mean(axis=0, keepdims=True))
    return Explanation(
        link.contrasted(model.shapley_values(rows, others)),
        base.repeat(len(rows), axis=0),
        as_given(schema, X, rows),
        list(schema.names),
        link.output.reported,
        row_labels(X),
        link.output_classes,
    )


def importances(model: FittedModel, rows: Floats, typical: Floats) -> Floats:
    """For each column, the mean absolute deviation of its Shapley values over `rows`.

    The background is the single row `typical`.
    """
    return mean_deviations(model.link.contrasted(model.shapley_values(rows, typical[None])))


def mean_deviations(values: Floats) -> Floats:
    """Each column's mean absolute deviation from its mean, averaged over any last axis of classes.

    Subtracting the first row makes the result exactly 0 for a constant column.
    """
    shifted = values - values[0]
    return np.asarray(np.abs(shifted - shifted.mean(axis=0)).mean(axis=(0, *range(2, values.ndim))))

"""Links: from the linear predictor, of shape (n, outputs), to what a model predicts."""

from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit

from cvxchoquet._input.records import Record, require, require_ascending, require_size
from cvxchoquet._input.tables import as_row_numbers
from cvxchoquet._input.types import Floats, Ints

# The score of a class whose rows all had weight zero: the logit of the least positive double.
_ABSENT_SCORE = -745.0


class Output(NamedTuple):
    """Labels for display. `name` describes the sum of the blocks.

    `linear_predictor` and `explain` return `sign` times that sum, which `reported` describes. The
    sign is -1 only if `ordered` reverses the sorted order of two classes.
    """

    name: str
    reported: str
    sign: int = 1


class Link(Record, frozen=True, tag_field="link"):
    """A subclass gives a `tag`, which is its name in files."""

    @abstractmethod
    def predict(self, linear: Floats) -> Any:
        """A prediction for each row."""

    @property
    def output(self) -> Output:
        return Output("linear predictor", "linear predictor")


class Identity(Link, frozen=True, tag="identity"):
    def predict(self, linear: Floats) -> Floats:
        return linear[:, 0]

    @property
    def output(self) -> Output:
        return Output("prediction", "prediction")


class Log(Link, frozen=True, tag="log"):
    def predict(self, linear: Floats) -> Floats:
        return np.asarray(np.exp(linear[:, 0]))


class UserLink(Link, frozen=True, tag="user"):
    """The `inverse_link` of a user's loss. A pickle can hold it, and a file cannot."""

    loss: Any

    def __post_init__(self) -> None:
        require(hasattr(self.loss, "inverse_link"), "loss must be a Loss")

    def predict(self, linear: Floats) -> Floats:
        what = f"{type(self.loss).__name__}.inverse_link"
        return as_row_numbers(self.loss.inverse_link(linear[:, 0]), len(linear), what)


class CumulativeLogit(Link, frozen=True, tag="cumulative_logit"):
    """``P(grade > c) = sigmoid(linear - cutpoints[c])``. Two classes are two grades.

    Attributes
    ----------
    labels, dtype
        The sorted classes, and the name of their NumPy type without a length.
    grades
        The positions in `labels` of the classes that had positive weight, from worst to best.
    cutpoints
        One fewer than the grades. The first is 0, since the linear predictor has an intercept.
    """

    labels: list[Hashable]
    dtype: str
    grades: Ints
    cutpoints: Floats

    def __post_init__(self) -> None:
        valid = set(self.grades.tolist()) & set(range(len(self.labels)))
        require(len(valid) == self.grades.size >= 2, "grades must be two or more distinct classes")
        require_size(self.cutpoints, self.grades.size - 1, "cutpoints")
        require_ascending(self.cutpoints, "cutpoints")
        require_ascending(self.classes, "the classes")

    @classmethod
    def of(cls, classes: Any, grades: Ints, later_cutpoints: Floats) -> Self:
        """From an array of the classes, and all cutpoints but the first."""
        dtype = {"U": "str", "T": "str", "S": "bytes"}.get(classes.dtype.kind, classes.dtype.name)
        return cls(classes.tolist(), dtype, grades, np.concatenate([[0.0], later_cutpoints]))

    @cached_property
    def classes(self) -> Any:
        """The labels as an array."""
        try:
            dtype = np.dtype(self.dtype)
            require(dtype.name == self.dtype and dtype.kind != "V", "it could have any length")
            classes = np.fromiter(self.labels, object).astype(dtype)
        except (TypeError, ValueError, OverflowError, SyntaxError):
            classes = np.zeros(0)
        require(classes.tolist() == self.labels, "the classes must have the type that dtype names")
        return classes

    @property
    def output(self) -> Output:
        grades = self.classes[self.grades]
        if len(self.labels) > 2:
            name = f"logit of a grade above {grades[0]}"
            return Output(name, name)
        sign = -1 if self.grades[0] else 1
        return Output(f"logit of {grades[1]}", f"logit of {self.classes[1]}", sign)

    def predict(self, linear: Floats) -> Any:
        """The median grade."""
        return self.classes[self.grades[np.searchsorted(self.cutpoints, linear[:, 0])]]

    def probabilities(self, linear: Floats) -> Floats:
        """Of shape (n, classes). `log_probabilities` explains the formula."""
        lower, upper = grade_intervals(self.cutpoints)
        product = expit(linear - lower) * expit(upper - linear) * -np.expm1(lower - upper)
        return self._by_class(product, 0.0)

    def scores(self, linear: Floats) -> Floats:
        """Of shape (n, classes): the distance to the grade's nearer cutpoint, negative outside."""
        lower, upper = grade_intervals(self.cutpoints)
        return self._by_class(np.minimum(linear - lower, upper - linear), _ABSENT_SCORE)

    def _by_class(self, by_grade: Floats, absent: float) -> Floats:
        result = np.full((len(by_grade), len(self.labels)), absent)
        result[:, self.grades] = by_grade
        return result


def grade_intervals(cutpoints: Floats) -> tuple[Floats, Floats]:
    """Each grade's lower and upper end on the scale of the linear predictor."""
    return np.append(-np.inf, cutpoints), np.append(cutpoints, np.inf)


def log_probabilities(linear: Floats, cutpoints: Floats, grades: Ints) -> Floats:
    """The logarithm of the probability of each row's grade.

    With the linear predictor z and the sigmoid s, that probability is
    ``s(z - lower) - s(z - upper) = s(z - lower) * s(upper - z) * (1 - exp(lower - upper))``.
    The product keeps its precision where the difference would cancel.
    """
    lower, upper = (ends[grades] for ends in grade_intervals(cutpoints))
    inside = log_expit(linear - lower) + log_expit(upper - linear)
    return np.asarray(inside + np.log(-np.expm1(lower - upper)))

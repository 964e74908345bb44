"""Links: from the linear predictor, of shape (n, outputs), to what a model predicts."""

import operator
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit, softmax

from cvxchoquet._input.records import Record, require, require_ascending, require_size
from cvxchoquet._input.tables import as_row_numbers
from cvxchoquet._input.types import Floats, Ints

# The score of a class whose rows all had weight zero: the logit of the least positive double.
_ABSENT_SCORE = -745.0


class Output(NamedTuple):
    """Labels for display, of the link itself and of what it gets.

    `name` describes the sum of the blocks, and `reported` what `linear_predictor` and `explain`
    return. They differ if `ordered` reverses the sorted order of two classes.
    """

    link: str
    name: str = "linear predictor"
    reported: str = "linear predictor"


class Link(Record, frozen=True, tag_field="link"):
    """A subclass gives a `tag`, which is its name in files."""

    @abstractmethod
    def predict(self, linear: Floats) -> Any:
        """A prediction for each row."""

    @property
    @abstractmethod
    def output(self) -> Output: ...

    @property
    def contrasts(self) -> Floats:
        """The matrix from the outputs to the columns that users see."""
        return np.ones((1, 1))

    @property
    def output_classes(self) -> list[Hashable]:
        """The class of each column of `contrasts`, or none if there is only one column."""
        return []

    def contrasted(self, values: Floats) -> Floats:
        """`contrasts` along the last axis, which is dropped if only one column is left."""
        found = values @ self.contrasts + 0.0  # adding 0 removes -0.0
        return np.asarray(found[..., 0] if found.shape[-1] == 1 else found)

    def by_class(self, items: Sequence[Any]) -> Any:
        """The only item, or a dict by class. There is one for each column of `contrasts`."""
        classes = self.output_classes
        return dict(zip(classes, items, strict=True)) if classes else items[0]

    def combined(self, outputs: Sequence[Any]) -> Any:
        """`by_class` of the contrasts of one function, or one capacity, for each output."""
        products = (map(operator.mul, weights, outputs) for weights in self.contrasts.T.tolist())
        return self.by_class([reduce(operator.add, parts) for parts in products])

    def reported(self, linear: Floats) -> Floats:
        """An estimator's `linear_predictor`."""
        return self.contrasted(linear)


class Identity(Link, frozen=True, tag="identity"):
    def predict(self, linear: Floats) -> Floats:
        return linear[:, 0]

    @property
    def output(self) -> Output:
        return Output("identity", "prediction", "prediction")


class Log(Link, frozen=True, tag="log"):
    """The variance is proportional to the mean to this `power`: 1 for Poisson, 2 for gamma."""

    power: float = 1.0

    def __post_init__(self) -> None:
        require(1 <= self.power <= 2, "power must be from 1 to 2")

    def predict(self, linear: Floats) -> Floats:
        return np.asarray(np.exp(linear[:, 0]))

    @property
    def output(self) -> Output:
        return Output("log")


class UserLink(Link, frozen=True, tag="user"):
    """The `inverse_link` of a user's loss. A pickle can hold it, and a file cannot."""

    loss: Any

    def __post_init__(self) -> None:
        require(hasattr(self.loss, "inverse_link"), "loss must be a Loss")

    def predict(self, linear: Floats) -> Floats:
        what = f"{type(self.loss).__name__}.inverse_link"
        return as_row_numbers(self.loss.inverse_link(linear[:, 0]), len(linear), what)

    @property
    def output(self) -> Output:
        return Output(f"that of {type(self.loss).__name__}")


class ClassLink(Link, frozen=True):
    """The link of a classifier.

    Attributes
    ----------
    labels, dtype
        The sorted classes, and the name of their NumPy type without a length.
    grades
        The positions in `labels` of the classes that had positive weight. If the classes have an
        order, these are from worst to best.
    """

    labels: list[Hashable]
    dtype: str
    grades: Ints

    def __post_init__(self) -> None:
        valid = set(self.grades.tolist()) & set(range(len(self.labels)))
        require(len(valid) == self.grades.size >= 2, "grades must be two or more distinct classes")
        require_ascending(self.classes, "the classes")

    @classmethod
    def of(cls, classes: Any, *fields: Any) -> Self:
        """From an array of the classes, and the fields after `dtype`."""
        dtype = {"U": "str", "T": "str", "S": "bytes"}.get(classes.dtype.kind, classes.dtype.name)
        return cls(classes.tolist(), dtype, *fields)

    @abstractmethod
    def probabilities(self, linear: Floats) -> Floats:
        """Of shape (n, classes)."""

    @abstractmethod
    def scores(self, linear: Floats) -> Floats:
        """Of shape (n, classes). The predicted class has the highest."""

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

    def _by_class(self, by_grade: Floats, absent: float) -> Floats:
        result = np.full((len(by_grade), len(self.labels)), absent)
        result[:, self.grades] = by_grade
        return result


class Softmax(ClassLink, frozen=True, tag="softmax"):
    """``P(class c) = exp(linear[c]) / sum(exp(linear))``, with an output for each of the `grades`.

    Only differences between the outputs matter. So users see them less their mean, or for two
    classes their difference.
    """

    @property
    def output(self) -> Output:
        name = f"logit of {self.classes[1]}" if len(self.labels) == 2 else "logit of each class"
        return Output("softmax", name, name)

    @property
    def contrasts(self) -> Floats:
        if len(self.labels) == 2:
            return np.array([[-1.0], [1.0]])
        return self._by_class(np.eye(self.grades.size) - 1 / self.grades.size, 0.0)

    @property
    def output_classes(self) -> list[Hashable]:
        return self.labels if len(self.labels) > 2 else []

    def reported(self, linear: Floats) -> Floats:
        return self.contrasted(linear) if len(self.labels) == 2 else self.scores(linear)

    def predict(self, linear: Floats) -> Any:
        return self.classes[self.grades[linear.argmax(axis=1)]]

    def probabilities(self, linear: Floats) -> Floats:
        return self._by_class(softmax(linear, axis=1), 0.0)

    def scores(self, linear: Floats) -> Floats:
        return self._by_class(linear - linear.mean(axis=1, keepdims=True), _ABSENT_SCORE)


class CumulativeLogit(ClassLink, frozen=True, tag="cumulative_logit"):
    """``P(grade > c) = sigmoid(linear - cutpoints[c])``. Two classes are two grades.

    There is one cutpoint fewer than grades. The first is 0, since there is an intercept.
    """

    cutpoints: Floats

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size(self.cutpoints, self.grades.size - 1, "cutpoints")
        require_ascending(self.cutpoints, "cutpoints")

    @property
    def output(self) -> Output:
        grades = self.classes[self.grades]
        if len(self.labels) > 2:
            name = f"logit of a grade above {grades[0]}"
            return Output("cumulative logit", name, name)
        return Output("logit", f"logit of {grades[1]}", f"logit of {self.classes[1]}")

    @property
    def contrasts(self) -> Floats:
        return np.full((1, 1), -1.0 if len(self.labels) == 2 and self.grades[0] else 1.0)

    def predict(self, linear: Floats) -> Any:
        """The median grade."""
        return self.classes[self.grades[np.searchsorted(self.cutpoints, linear[:, 0])]]

    def probabilities(self, linear: Floats) -> Floats:
        """`log_probabilities` explains the formula."""
        lower, upper = grade_intervals(self.cutpoints)
        product = expit(linear - lower) * expit(upper - linear) * -np.expm1(lower - upper)
        return self._by_class(product, 0.0)

    def scores(self, linear: Floats) -> Floats:
        """The distance to the grade's nearer cutpoint, negative outside."""
        lower, upper = grade_intervals(self.cutpoints)
        return self._by_class(np.minimum(linear - lower, upper - linear), _ABSENT_SCORE)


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

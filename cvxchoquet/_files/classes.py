"""A classifier's classes and their order as JSON."""

from typing import Any

import numpy as np

from cvxchoquet._estimators.classification import Classification, class_attributes, grade_positions
from cvxchoquet._input.fields import Fields, plain_name


def has_grades(model: Any) -> bool:
    """Whether the model is more than one of two sorted classes."""
    if not isinstance(model, Classification):
        return False
    return bool(model.classes_.size > 2 or grade_positions(model)[0])


def write_classes(model: Classification) -> dict[str, Any]:
    dtype = model.classes_.dtype
    fitted = {
        "classes": [plain_name(label) for label in model.classes_],
        "classes_dtype": "text" if dtype.kind in "UT" else dtype.name,
    }
    grades = {"grades": [plain_name(grade) for grade in model.grades_]}
    return fitted | grades if has_grades(model) else fitted


def read_classes(fitted: Fields) -> dict[str, Any]:
    """The fitted attributes."""
    classes = _read_labels(fitted)
    labels = classes.tolist()
    if "grades" not in fitted and len(labels) != 2:
        raise fitted.fault("classes", "must be two labels, unless there are grades")
    grades = fitted.names("grades") if "grades" in fitted else labels
    if len(set(grades) & set(labels)) < max(len(grades), 2):
        raise fitted.fault("grades", "must be two or more distinct classes")
    if len(grades) > 2 or "cutpoints" in fitted:
        fitted.numbers("cutpoints", len(grades) - 2)
    return class_attributes(classes, np.array([labels.index(grade) for grade in grades]))


def _read_labels(fitted: Fields) -> Any:
    labels, name = fitted.names("classes"), fitted.get("classes_dtype", str)
    try:
        dtype = np.dtype(str if name == "text" else name)
        if name not in ("text", dtype.name) or dtype.kind == "V":  # which could be of any size
            raise TypeError(name)
        classes = np.array(labels, dtype=dtype)
    except (TypeError, ValueError, OverflowError, SyntaxError) as error:
        raise fitted.fault("classes_dtype", "does not fit the classes") from error
    same_type = len({isinstance(label, str) for label in labels}) == 1
    if classes.tolist() != labels or not same_type:
        raise fitted.fault("classes", "must be labels of the type classes_dtype")
    if not (classes[:-1] < classes[1:]).all():
        raise fitted.fault("classes", "must ascend")
    return classes

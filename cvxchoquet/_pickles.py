"""The names by which pickles know the package's types. This module must keep its place.

A pickle names each class and function by its ``__module__``. That is ``cvxchoquet`` for the public
names, and this module for the other types that users meet. So all other modules are free to move.
"""

from cvxchoquet._capacity.capacity import capacity_from_record
from cvxchoquet._decisions.results import LabelledArray
from cvxchoquet._decisions.table import Alternatives
from cvxchoquet._errors import (
    HeavyRowsError,
    LimitReachedError,
    RefusedOptionsError,
    UnknownNameError,
    UnsuitableSolverError,
)
from cvxchoquet._estimators.parameters import Unsaved
from cvxchoquet._fitted.scaling import Scaler
from cvxchoquet._input.columns import MissingValueError, NotNumericError, UnorderedError
from cvxchoquet._input.records import restore_record
from cvxchoquet._inspection.coverage import Coverage
from cvxchoquet._inspection.document import Document
from cvxchoquet._solving.named import NotAConstraintError
from cvxchoquet._solving.report import Preferences
from cvxchoquet._solving.sampling import Draws

for _item in (
    capacity_from_record,
    restore_record,
    Alternatives,
    Coverage,
    Document,
    Draws,
    HeavyRowsError,
    LabelledArray,
    LimitReachedError,
    MissingValueError,
    NotAConstraintError,
    NotNumericError,
    Preferences,
    RefusedOptionsError,
    Scaler,
    UnknownNameError,
    UnorderedError,
    Unsaved,
    UnsuitableSolverError,
):
    _item.__module__ = __name__

"""A fitted model in a form that runs without Python: a SQL query, or an ONNX graph."""

from typing import Any

from cvxchoquet._estimators.base import fitted_model
from cvxchoquet._export.scoring import check_exportable

__all__ = ["to_onnx", "to_sql"]


def to_sql(model: Any, table: str | tuple[str, ...], dialect: str = "duckdb") -> str:
    """A query that scores a table. It needs the ``sql`` extra.

    It selects the table's columns and ``prediction``. For a classifier it also selects
    ``probability_0``, ``probability_1`` and so on, in the order of `classes_`. They are NULL for a
    row that `predict` would refuse, as for a negative exposure.

    Parameters
    ----------
    model : fitted estimator
    table : str, or tuple such as (schema, table)
        The table's name, without quotes. Its columns must have the names that X had.
    dialect : {"duckdb", "sqlite", "postgres"}, default="duckdb"

    Returns
    -------
    str

    Raises
    ------
    ValueError
        If the model needs a link of your own, or has names that the engine cannot tell apart.
    TooLargeError
        If the query would exceed a limit of the engine.
    """
    fitted = check_exportable(fitted_model(model))
    try:
        from cvxchoquet._export.sql import query
    except ImportError as error:
        raise ImportError("to_sql needs sqlglot. Install cvxchoquet with its sql extra.") from error
    return query(fitted, table, dialect)


def to_onnx(model: Any) -> Any:
    """A graph that scores rows. It needs the ``onnx`` extra.

    It has an input of shape (n,) for each column of X, named after it. A column of text takes
    strings, with the empty one for a missing value. Any other takes doubles, with NaN for a missing
    value; a date is the number of days since 1970.

    Its outputs are ``prediction`` and, for a classifier, ``probabilities``, with a column for each
    of `classes_`. Their numbers are NaN for a row that `predict` would refuse, as for a negative
    exposure.

    Parameters
    ----------
    model : fitted estimator

    Returns
    -------
    onnx.ModelProto

    Raises
    ------
    ValueError
        If the model needs a link of your own, or a column has the name of an output.
    """
    fitted = check_exportable(fitted_model(model))
    try:
        from cvxchoquet._export.graph import graph
    except ImportError as error:
        raise ImportError("to_onnx needs onnx. Install cvxchoquet with its onnx extra.") from error
    return graph(fitted)

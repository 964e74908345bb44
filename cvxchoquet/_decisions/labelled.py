"""A matrix that prints with the names of its rows and columns."""

from typing import Any, Self

import numpy as np

from cvxchoquet._capacity.tabulation import text_table
from cvxchoquet._input.names import Names


class LabelledArray(np.ndarray[Any, Any]):
    """What is computed from it has no names, as they might no longer fit."""

    rows: Names = ()
    columns: Names = ()
    heading = ""

    @classmethod
    def of(cls, values: Any, rows: Names, columns: Names, heading: str) -> Self:
        array = np.asarray(values).view(cls)
        array.rows, array.columns, array.heading = rows, columns, heading
        return array

    def to_frame(self) -> Any:
        """As a pandas DataFrame."""
        import pandas as pd

        if not self.rows:
            return pd.DataFrame(np.array(self))
        return pd.DataFrame(np.array(self), list(self.rows), list(self.columns))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (np.array(self), self.rows, self.columns, self.heading)

    def __repr__(self) -> str:
        return str(self) if self.rows else repr(np.asarray(self))

    def __str__(self) -> str:
        if not self.rows:
            return str(np.asarray(self))
        lines = [
            [str(name), *(("yes" if x else ".") if self.dtype == bool else f"{x:.2f}" for x in row)]
            for name, row in zip(self.rows, self.tolist(), strict=True)
        ]
        head = [self.heading, *map(str, self.columns)]
        return text_table([head, *lines], "<" + ">" * len(self.columns))

"""Checked access to the fields of a JSON document."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from cvxchoquet._input.types import Floats


class Fields:
    """One JSON object. Every fault is a ValueError that gives the field's path."""

    def __init__(self, content: Any, path: str = "") -> None:
        if not isinstance(content, dict):
            raise ValueError(f"{path or 'the content'} must be an object")
        self._content, self._path = content, path

    def __contains__(self, key: str) -> bool:
        return key in self._content

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def fault(self, key: str, complaint: str) -> ValueError:
        return ValueError(f"{self._where(key)} {complaint}")

    def get(self, key: str, kind: Any = object) -> Any:
        if key not in self._content:
            raise self.fault(key, "is missing")
        value = self._content[key]
        if not isinstance(value, kind) or (isinstance(value, bool) and kind is not object):
            raise self.fault(key, f"has the wrong type ({type(value).__name__})")
        return value

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key), self._where(key))

    def children(self, key: str) -> list["Fields"]:
        return [
            Fields(item, f"{self._where(key)}[{i}]") for i, item in enumerate(self.get(key, list))
        ]

    def items(self, key: str) -> "Fields":
        """A list's items, as fields that are named by their places."""
        return Fields(
            {str(i): item for i, item in enumerate(self.get(key, list))}, self._where(key)
        )

    def number(self, key: str) -> float:
        return float(self._finite(key, [self.get(key)])[0])

    def numbers(self, key: str, length: int | None = None) -> Floats:
        values = self.get(key, list)
        if length is not None and len(values) != length:
            raise self.fault(key, f"has {len(values)} entries where {length} are needed")
        return self._finite(key, values)

    def name(self, key: str) -> Hashable:
        name: Hashable = self._name(key, self.get(key))
        return name

    def names(self, key: str) -> list[Hashable]:
        return [self._name(key, name) for name in self.get(key, list)]

    def _name(self, key: str, name: Any) -> Any:
        if name is None or isinstance(name, dict):
            raise self.fault(key, "must hold text or numbers")
        return tuple(self._name(key, part) for part in name) if isinstance(name, list) else name

    def _finite(self, key: str, values: list[Any]) -> Floats:
        if not all(type(value) in (int, float) and abs(value) < 1.7e308 for value in values):
            raise self.fault(key, "must hold finite numbers")
        return np.array(values, dtype=np.float64)

    def _where(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key


def plain_name(name: Any) -> Any:
    """A criterion, category or class as JSON."""
    name = name.item() if isinstance(name, np.generic) else name
    if isinstance(name, tuple):
        return [plain_name(part) for part in name]
    if not isinstance(name, str | int | float):
        raise ValueError(
            f"Cannot save the label {name!r}: names of criteria, categories and classes "
            "must be text, numbers or tuples of them. Convert them, as with .astype(str), or "
            ".cat.rename_categories(str) to keep an order."
        )
    return name

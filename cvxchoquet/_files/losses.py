"""Built-in losses as JSON: as a parameter, and as the link of a fitted model."""

from dataclasses import fields as fields_of
from typing import Any

from cvxchoquet._input.fields import Fields
from cvxchoquet._modeling.losses.base import Loss, link_of
from cvxchoquet._modeling.losses.built_in import BUILT_IN

_IDENTITY = "identity"


def write_loss(loss: Loss, kind: Any) -> dict[str, Any]:
    """The loss as an instance of the built-in class `kind`."""
    given = {field.name: getattr(loss, field.name) for field in fields_of(kind)}
    arguments = {name: None if value is None else float(value) for name, value in given.items()}
    return {"loss": kind.__name__, "arguments": arguments}


def read_loss(fields: Fields) -> Loss:
    name, arguments = fields.get("loss", str), fields.child("arguments")
    if name not in BUILT_IN:
        raise fields.fault("loss", f"is unknown: {name!r}")
    kind: Any = BUILT_IN[name]
    given = [f.name for f in fields_of(kind) if not (f.default is arguments.get(f.name) is None)]
    loss: Loss = kind(**{name: arguments.number(name) for name in given})
    return loss


def write_link(link: Loss | None) -> Any:
    if link is None:
        return _IDENTITY
    own = getattr(link.inverse_link, "__func__", None)
    for kind in BUILT_IN.values():
        if isinstance(link, kind) and own is kind.inverse_link:
            return write_loss(link, kind)
    raise ValueError(
        f"Cannot save this model: it needs {type(link).__name__}.inverse_link to predict, and a "
        "file holds no code. Pickle it, or fit with a loss that has no inverse_link and apply "
        "that function to the predictions yourself."
    )


def read_link(fitted: Fields) -> Loss | None:
    if fitted.get("link") == _IDENTITY:
        return None
    link = link_of(read_loss(fitted.child("link")))
    if link is None:
        raise fitted.fault("link", "names a loss that has none")
    return link

"""The pictures behind `cvxchoquet.plot`."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "cvxchoquet.plot needs matplotlib. Install it, or cvxchoquet with its plot extra."
    ) from error

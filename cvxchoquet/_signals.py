"""Exceptions from signal handlers, such as Ctrl-C's or a timeout's."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Unwinding(BaseException):
    """Stands in for a handler's error, which an ``except ValueError`` could take for its own."""


@contextmanager
def caught_signals(at_once: bool = True) -> Iterator[list[BaseException]]:
    """Handlers run as usual, but what they raise is collected, and raised on leaving.

    With `at_once`, the first such error ends the block.
    """
    raised: list[BaseException] = []
    numbers = (
        signal.valid_signals() if threading.current_thread() is threading.main_thread() else ()
    )
    handlers: dict[int, Any] = {n: h for n in numbers if callable(h := signal.getsignal(n))}

    def collect(number: int, frame: Any) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as error:
            raised.append(error)
            if at_once:
                raise _Unwinding from None

    try:
        for number in handlers:
            signal.signal(number, collect)
        yield raised
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is collect:
                signal.signal(number, handler)
        if raised:
            raise raised[0] from None

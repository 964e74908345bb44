"""Keeping exceptions from signal handlers (Ctrl-C, timeouts) apart from a solver's errors."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Unwinding(BaseException):
    """Raised in place of a handler's exception, so that no ``except Exception`` catches it."""


@contextmanager
def caught_signals(at_once: bool = True) -> Iterator[list[BaseException]]:
    """Collect the exceptions that signal handlers raise, and raise the first one on exit.

    With `at_once`, the first such exception ends the block. Otherwise the block goes on, and can
    poll the yielded list. Outside the main thread this does nothing, since Python runs handlers
    only there.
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

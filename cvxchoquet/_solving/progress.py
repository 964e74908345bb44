"""Progress lines for long solves, and bars for searches."""

import sys
import time
from typing import Any

from tqdm import tqdm


class Progress:
    """Prints messages with the time elapsed, if it is switched on."""

    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._start = self._last = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def say(self, message: str) -> None:
        if self._verbose:
            self._last = time.perf_counter()
            print(f"[cvxchoquet {self.seconds:6.1f} s] {message}", flush=True)

    def tick(self, message: str) -> None:
        """Say it only after a second of silence."""
        if self._verbose and time.perf_counter() - self._last > 1:
            self.say(message)


def progress_bar(label: str, steps: int, verbose: bool) -> Any:
    return tqdm(
        total=steps,
        desc=label,
        bar_format="[{bar:20}] {desc}{postfix}",
        ascii=".#",
        file=sys.stdout,
        disable=not verbose,
    )

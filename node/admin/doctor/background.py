"""Work that may never return, as on a dead mount or with a frozen node."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """It starts at once, on a thread that the process does not wait for when it ends."""

    def __init__(self, work: Callable[[], T], seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._outcome: Future[T] = Future()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def result(self) -> T:
        """Raises what the work raised, or TimeoutError."""
        return self._outcome.result(max(self._deadline - time.monotonic(), 0))

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._outcome.set_result(work())
        except Exception as error:
            self._outcome.set_exception(error)

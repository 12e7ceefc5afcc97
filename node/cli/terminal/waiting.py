"""Says on stderr what a wait is for, unless it is over before anyone could wonder."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from meshpost.client.steps import OnWait
from meshpost.units import show_duration
from node.cli.terminal.output import note

QUIET = 1.0  # Seconds.


def waiting(seconds: float | None, what: str) -> AbstractContextManager[OnWait | None]:
    """For a wait whose length the caller chose."""
    if seconds is None or seconds <= QUIET:
        return nullcontext()
    return slow(f"Waiting up to {show_duration(seconds)} for {what}.")


@contextmanager
def slow(sentence: str, quiet: float = QUIET) -> Iterator[OnWait]:
    """Yields the function to tell of each new reason for the wait."""
    lock = threading.Lock()
    latest: str | None = None
    speaking = False

    def speak() -> None:
        nonlocal speaking
        with lock:
            speaking = True
            note(f"{sentence.removesuffix('.')}: {latest}." if latest else sentence)

    def on_wait(reason: str) -> None:
        nonlocal latest
        reason = reason.removesuffix(".")
        with lock:
            if speaking and reason != latest:
                note(f"Still waiting: {reason}.")
            latest = reason

    timer = threading.Timer(quiet, speak)
    timer.daemon = True
    timer.start()
    try:
        yield on_wait
    finally:
        timer.cancel()
        timer.join()

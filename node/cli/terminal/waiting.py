"""Says on stderr what a wait is for, unless it is over before anyone could wonder."""

from _thread import allocate_lock, start_new_thread  # Without the time to import threading.

from meshpost.client.steps import OnWait
from meshpost.units import show_duration
from node.cli.terminal.output import note

QUIET = 1.0  # Seconds.


def waiting(seconds: float | None, what: str) -> "_Wait | _ShortWait":
    """For a wait whose length the caller chose."""
    if seconds is None or seconds <= QUIET:
        return _ShortWait()
    return slow(f"Waiting up to {show_duration(seconds)} for {what}.")


def slow(sentence: str, quiet: float = QUIET) -> "_Wait":
    """Entering it gives the function to tell of each new reason for the wait."""
    return _Wait(sentence, quiet)


class _ShortWait:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass


class _Wait:
    def __init__(self, sentence: str, quiet: float) -> None:
        self._sentence, self._quiet = sentence, quiet
        self._lock, self._going_on = allocate_lock(), allocate_lock()
        self._latest: str | None = None
        self._is_speaking = self._is_over = False

    def __enter__(self) -> OnWait:
        self._going_on.acquire()
        start_new_thread(self._speak_in_time, ())
        return self._on_wait

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_over = True
        self._going_on.release()

    def _speak_in_time(self) -> None:
        self._going_on.acquire(timeout=self._quiet)
        with self._lock:
            if not self._is_over:
                self._is_speaking = True
                sentence, latest = self._sentence, self._latest
                note(f"{sentence.removesuffix('.')}: {latest}." if latest else sentence)

    def _on_wait(self, reason: str) -> None:
        reason = reason.removesuffix(".")
        with self._lock:
            if self._is_speaking and reason != self._latest:
                note(f"Still waiting: {reason}.")
            self._latest = reason

"""`--fail-on`: finding the first line of a job's output that matches."""

import re
import signal

from scheduler import plain_text

LONGEST_LINE, OVERLAP = 64 * 1024, 4 * 1024  # A longer one is matched in pieces.
BUDGET = 2  # Seconds of CPU for one read of output.


class FailOn:
    def __init__(self, pattern: str) -> None:
        self.line: str | None = None
        self.warning: str | None = None
        self._pattern, self._unfinished = re.compile(pattern), b""
        signal.signal(signal.SIGVTALRM, _time_is_up)

    def feed(self, data: bytes) -> bool:
        data = self._unfinished + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > LONGEST_LINE:
            self._unfinished = data[-OVERLAP:]
            return self._search(data)
        self._unfinished = data[end:]
        return self._search(data[:end])

    def try_unfinished(self) -> bool:
        return self._search(self._unfinished)

    def _search(self, data: bytes) -> bool:
        if self.line is None and self.warning is None:
            lines = plain_text.split(data.decode(errors="replace"))
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, BUDGET)
                if match := next(filter(None, map(self._pattern.search, lines)), None):
                    self.line = plain_text.excerpt(match.string, match.start())
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            except TimeoutError:
                self.warning = (
                    "The pattern of --fail-on was too costly, so the job went on without it. "
                    "Avoid a repeat inside a repeat, and a leading `.*`."
                )
        return self.line is not None


def _time_is_up(*_: object) -> None:
    raise TimeoutError

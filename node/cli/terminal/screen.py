"""The full screen of `review` and `top`. The terminal is restored however they end."""

import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from node.cli.terminal.keys import Key, Keyboard
from node.cli.terminal.output import is_terminal, write
from node.cli.terminal.spans import Line, fitted

ESCAPE_PAUSE = 0.05  # Seconds.

# The alternate screen, no cursor, bracketed paste, and no wrapping: a terminal that finds a
# character wider than we do must not carry a body's text to the start of a line.
_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?2004h\x1b[?7l"
_LEAVE = "\x1b[?7h\x1b[?2004l\x1b[?25h\x1b[?1049l"


def is_available() -> bool:
    return is_terminal(sys.stdin) and is_terminal(sys.stdout) and os.environ.get("TERM") != "dumb"


class FullScreen:
    def __init__(self, woken: int, waker: int) -> None:
        self._woken, self._waker = woken, waker
        self._input = sys.stdin.fileno()
        self._modes = termios.tcgetattr(self._input)
        self._keyboard = Keyboard()
        self._drawn = ""
        self._must_suspend = False

    @property
    def size(self) -> tuple[int, int]:
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
        return columns or 80, rows or 24

    def draw(self, lines: Sequence[Line]) -> None:
        columns, rows = self.size
        shown = [*lines, *[[]] * rows][:rows]
        frame = "".join(
            f"\x1b[{row}H\x1b[2K{fitted(line, columns)}" for row, line in enumerate(shown, 1)
        )
        if frame != self._drawn:
            self._drawn = frame
            write(frame)

    def wake(self) -> None:
        """End a wait in `presses`. Any thread may."""
        with suppress(OSError):
            os.write(self._waker, b".")

    def presses(self, seconds: float | None = None) -> list[Key]:
        """Empty when the time is up, or when it is time to draw again."""
        ready = select.select([self._input, self._woken], [], [], seconds)[0]
        if self._woken in ready:
            os.read(self._woken, 4_096)
        if self._must_suspend:
            self._suspend()
            return []
        if self._input not in ready:
            return []
        keys = self._read()
        while self._keyboard.may_be_escape:
            keys += self._read() if self._has_input(ESCAPE_PAUSE) else self._keyboard.pause()
        return keys

    def await_quiet(self, seconds: float) -> bool:
        """Throw input away until there has been none for this long. True if there was any."""
        dropped = False
        while self._has_input(seconds):
            self._read()
            dropped = True
        self._keyboard.pause()
        return dropped

    def enter(self) -> None:
        tty.setcbreak(self._input)
        write(_ENTER)
        self.refresh()

    def leave(self) -> None:
        with suppress(OSError, termios.error):  # The terminal may be gone.
            termios.tcsetattr(self._input, termios.TCSAFLUSH, self._modes)
            write(_LEAVE)

    def refresh(self, *_: object) -> None:
        self._drawn = ""
        self.wake()

    def suspend(self, *_: object) -> None:
        """At the next wait, since a signal may come in the middle of a write."""
        self._must_suspend = True
        self.wake()

    def _suspend(self) -> None:
        self._must_suspend = False
        self.leave()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self.suspend)
        self.enter()

    def _has_input(self, seconds: float) -> bool:
        return bool(select.select([self._input], [], [], seconds)[0])

    def _read(self) -> list[Key]:
        if not (data := os.read(self._input, 65_536)):
            raise SystemExit(128 + signal.SIGHUP)
        return self._keyboard.feed(data)


def _stop(number: int, _: object) -> None:
    raise SystemExit(128 + number)


@contextmanager
def full_screen() -> Iterator[FullScreen]:
    with ExitStack() as stack:
        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        screen = FullScreen(woken, waker)
        for end in (woken, waker):
            stack.callback(os.close, end)
        for number, handler in (
            (signal.SIGWINCH, screen.refresh),
            (signal.SIGTSTP, screen.suspend),
            (signal.SIGTERM, _stop),
            (signal.SIGQUIT, _stop),
            (signal.SIGHUP, _stop),
        ):
            stack.callback(signal.signal, number, signal.signal(number, handler))
        stack.callback(screen.leave)
        screen.enter()
        yield screen

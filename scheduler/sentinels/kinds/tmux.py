"""Waits for a new line in a tmux pane."""

from typing import NamedTuple

from meshpost.errors import BadInput
from meshpost.text import quoted
from scheduler.plain_text import SHOWN, excerpt
from scheduler.runners import short_command
from scheduler.sentinels import screen
from scheduler.sentinels.line_probe import Hit, LineParams, LineProbe
from scheduler.sentinels.pattern import aside
from scheduler.sentinels.probe import MISSED, Evidence, ProbeFailed
from scheduler.sentinels.screen import Screen

MAX_HISTORY = 50_000  # Lines.
_STATE = (
    "#{pane_id} #{pid}.#{start_time} #{pane_dead} #{pane_height} #{cursor_x} #{cursor_y} "
    "#{history_size} #{history_limit} #{history_bytes} #{socket_path}"
)


class TmuxParams(LineParams):
    target: str


class _Capture(NamedTuple):
    pane: str
    server: str  # A later server gives out the same ids.
    socket: str
    is_dead: bool
    is_full: bool
    cursor_row: int | None  # If a line is being written there.
    rows: list[str]
    glance: str  # Changes with any output.
    joined: str


class TmuxProbe(LineProbe[TmuxParams]):
    params_type = TmuxParams
    every = 0.5
    _glance = ""

    def words(self) -> list[str]:
        return self.words_for(self.params.target)

    def describe(self) -> str:
        target, pattern = self.params.target, quoted(self.params.pattern)
        return f"a line in the tmux pane {target} that matches {pattern}"

    async def arm(self, every: float) -> list[str]:
        target = self.params.target
        try:
            # tmux takes a last `;` as the end of a command, and no name, or `-…`, as any pane.
            if target.strip()[:1] in ("", "-") or target.endswith(";") or "\0" in target:
                raise ProbeFailed("that is not the name of one.")
            capture = await self._capture(target)
            if capture is None or capture.is_dead:
                raise ProbeFailed("its program has ended." if capture else "tmux does not answer.")
        except ProbeFailed as error:
            raise BadInput(
                f"Cannot watch the tmux pane {quoted(target)}: {error} See `tmux list-panes -a`."
            ) from None
        warnings = await self.check()
        _, _, known = await self._sift(capture._replace(cursor_row=None))
        self.memory.update(known, pane=capture.pane, server=capture.server, socket=capture.socket)
        return warnings

    async def look(self) -> Evidence | None:
        pane = self.memory["pane"]
        capture = await self._capture(pane, with_history=False)
        if capture is None or capture.glance == self._glance:
            return None
        if (capture := await self._capture(pane)) is None:
            return None
        if capture.server != self.memory["server"]:
            raise ProbeFailed("its tmux server has ended.")
        lines, hits, known = await self._sift(capture)
        self.seen = excerpt(lines[-1]) if lines else "The pane is empty."
        evidence = await self.judge(lines, hits, f"the tmux pane {self.params.target}", pane=pane)
        if capture.is_dead and not evidence:
            raise ProbeFailed("the pane's program has ended.")
        self.memory.update(known)
        self._glance = capture.glance
        return evidence

    async def _sift(self, capture: _Capture) -> tuple[list[str], list[Hit], dict[str, object]]:
        seen = await aside(lambda: Screen.of(capture.joined, capture.rows, capture.cursor_row))
        # The first line of a full history may have lost its start.
        partial = (seen.unfinished, 0 if capture.is_full else None)
        hits = [hit for hit in await self.pattern.search(seen.lines) if hit[0] not in partial]
        starts = {index: match.start() for index, match in hits}
        new, known = await aside(lambda: screen.sift(seen, starts, self.memory))
        # The last line of the history no longer changes, so it is gone only if it scrolled out.
        mark = self.memory.get("mark")
        if capture.is_full and mark is not None and not (mark and mark in capture.joined):
            self.memory.setdefault(MISSED, {})["scrolled"] = (
                "Some lines may have been missed: the pane's whole history scrolled by between "
                "two looks. Raise tmux's history-limit, or watch a log."
            )
        known["mark"] = seen.lines[max(seen.top - 1, 0)][-SHOWN:] if seen.lines else ""
        return seen.lines, [hit for hit in hits if hit[0] in new], known

    async def _capture(self, target: str, with_history: bool = True) -> _Capture | None:
        """One list of commands, so that no output comes between them. None if tmux is stuck."""
        words = ["tmux", "-u", *(["-S", self.memory["socket"]] if self.memory else [])]
        words += ["display-message", "-p", "-t", target, _STATE]
        words += [";", "capture-pane", "-p", "-t", target]
        if with_history:
            words += [";", "capture-pane", "-p", "-J", "-S", f"-{MAX_HISTORY}", "-t", target]
        try:
            result = await short_command.run(words, self.context.env)
        except FileNotFoundError:
            raise ProbeFailed("tmux is not installed, or is not on PATH.") from None
        if result.status is None:
            self.seen = "tmux does not answer."
            return None
        result.raise_if_passing()
        if result.status:
            raise ProbeFailed(f"the pane is not there ({result.complaint}).")
        if not result.output.startswith("%"):
            raise ProbeFailed("its history is too big to read. Watch a log file instead.")
        state, _, text = result.output.partition("\n")
        pane, server, dead, height, x, y, size, limit, _, socket = state.split(" ", 9)
        *rows, joined = text.split("\n", int(height))
        is_full = int(size) > 0 and int(size) >= min(0.9 * int(limit), MAX_HISTORY)
        cursor_row = int(y) if int(x) and dead != "1" else None
        glance = "\n".join([state, *rows])
        return _Capture(
            pane, server, socket, dead == "1", is_full, cursor_row, rows, glance, joined
        )


KIND = TmuxProbe

"""What log and tmux sentinels share: which of the new lines is the signal."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from meshpost.errors import BadInput, Refused
from meshpost.text import quoted
from scheduler.config.section import Section
from scheduler.plain_text import SHOWN, excerpt
from scheduler.sentinels import echo, slips
from scheduler.sentinels.lines import squeeze
from scheduler.sentinels.pattern import Match, Pattern, aside
from scheduler.sentinels.probe import Evidence, Probe, ProbeContext
from scheduler.sentinels.repository import Repository

MAX_GROUPS = 10  # That a notice reports.
MAX_PROMPT = 100  # Characters before an echo on its line.
_HASH = re.compile(r"\b[0-9a-f]{7,64}\b")
_WORD = re.compile(r"\b\w")

Hit = tuple[int, Match]  # With the index of its line.


class LineParams(Section):
    pattern: str
    repo: str | None = None
    ignore: list[str] | None = None


Params = TypeVar("Params", bound=LineParams)


class LineProbe(Probe[Params]):
    is_event = True
    a_line = "A new line"  # How a notice starts.

    def __init__(self, params: Params, context: ProbeContext, memory: dict[str, Any]) -> None:
        super().__init__(params, context, memory)
        self.pattern, self._repository = Pattern(params.pattern), None
        self._ignored = [text for text in params.ignore or () if text.strip()]
        if params.repo is not None:
            if context.scope.mounts is not None:
                raise Refused("--repo runs git outside this agent's folders. Leave it out.")
            self._repository = Repository(context.scope.resolve(params.repo), context.env)

    def words_for(self, source: str) -> list[str]:
        options = ["--repo", self._repository.shown] if self._repository else []
        options += [f"--ignore={text}" for text in self._ignored]
        given = [source, self.params.pattern] if self.params.pattern else [source]
        if any(word.startswith("-") for word in given):
            return [*options, "--", *given]
        return given + options

    async def check(self) -> list[str]:
        """The part of arming that concerns the pattern. Returns warnings."""
        shown = quoted(self.params.pattern)
        if await self.pattern.search([""]):
            raise BadInput(f"The pattern {shown} needs no text to match. Name what the line says.")
        if self._repository:
            await self._repository.check()
        typed = self.params.pattern
        warnings = slips.of_pattern(typed)
        if not self.pattern.varies:
            tasks = self.context.instructions()
            is_asked_for = self._repository or self._ignored or await self.pattern.search(tasks)
            warnings += slips.of_fixed_pattern(typed, bool(is_asked_for))
        return warnings

    async def judge(
        self, lines: Sequence[str], hits: list[Hit], source: str, **facts: str
    ) -> Evidence | None:
        """The first of `hits` that is a true signal. `seen` says why another was not."""
        if not hits:
            return None
        texts = [*self._ignored, *self.context.instructions()]
        real = await aside(lambda: self._without_echoes(lines, hits, texts))
        if not real:
            self.seen = f"{_line(hits[-1][1])} (taken for the echo of an instruction)"
            return None
        match = real[0]
        if self._repository:
            commits = await self._repository.commits(set(filter(None, map(_hash, real))))
            proven = [each for each in real if _hash(each) in commits]
            if not proven:
                self.seen = f"{_line(real[-1])} (names no commit of {self._repository.shown})"
                return None
            match = proven[0]
            facts["commit"] = commits[_hash(match)]
        named = list(match.groupdict().items())[:MAX_GROUPS]
        captured = {
            "line": _line(match),
            "groups": [text and text[:SHOWN] for text in match.groups()[:MAX_GROUPS]],
            "named": {name: text and text[:SHOWN] for name, text in named},
        }
        return Evidence(f"{self.a_line} in {source} matches: {_line(match)}", facts | captured)

    def _without_echoes(
        self, lines: Sequence[str], hits: list[Hit], texts: list[str]
    ) -> list[Match]:
        instructions = list(filter(None, map(squeeze, texts)))
        return [
            match
            for index, match in hits
            if not any(text in match.string for text in self._ignored)
            and not (instructions and self._is_echo(lines, index, match, instructions))
        ]

    def _is_echo(self, lines: Sequence[str], index: int, match: Match, texts: list[str]) -> bool:
        line, (start, end) = lines[index], match.span()
        if not squeeze(match[0]):
            start, end = 0, len(line)
        above, below = lines[max(index - 2, 0) : index], lines[index + 1 : index + 3]
        # A pattern that starts with `.*` takes in the prompt, which is no part of the instruction.
        words = _WORD.finditer(line, start + 1, min(end, start + MAX_PROMPT))
        for at in (start, *(word.start() for word in words)):
            parts = line[max(at - SHOWN, 0) : at], line[at:end], line[end : end + SHOWN]
            occurrences = echo.occurrences(above, *parts, below)
            if any(echo.is_echo(seen, text) for seen in occurrences for text in texts):
                return at == start or bool(self.pattern.search_here([line[at:]]))
        return False


def _line(match: Match) -> str:
    return excerpt(match.string, match.start())


def _hash(match: Match) -> str:
    found = (_HASH.search(text.lower()) for text in (*match.groups(), match[0]) if text)
    return next((each[0] for each in found if each), "")

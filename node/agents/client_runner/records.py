"""The records of one run of a client: what it is given, and what has come of it so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from node.agents.cost import Cost

Event = Mapping[str, Any]


class RunInput(NamedTuple):
    prompt: str
    session: str | None
    args: list[str]  # The operator's own.
    scratch: Path  # A private folder, which is removed after the run.
    files: Path | None  # The folder with the files of its mail, which it must be able to read.
    tasks: Path | None  # The folder of its runs, where it may do what it may in its own.
    cwd: Path = Path()
    permissions: str = "deny"
    auth: str | None = None
    dollars: float = 0  # What the client last said that the conversation has cost.


class CommandLine(NamedTuple):
    args: list[str]
    stdin: str
    env: Mapping[str, str] = {}


@dataclass
class RunProgress:
    session: str | None = None
    answer: str = ""
    answer_began: str = ""  # What came before `answer`, and was cut by the limit on output.
    tokens: Cost = field(default_factory=Cost)  # Of this run, perhaps without subagents'.
    totals: Cost | None = None  # The client's own count, over the whole conversation.
    dollars: float | None = None  # The same, for one that counts only the price so.
    model: str | None = None
    # By id, each request's model and what it is known to have used, until there are totals.
    requests: dict[str, tuple[str, Cost]] = field(default_factory=dict)
    calls: set[str] = field(default_factory=set)  # The ids of those that have been noted.
    model_has_acted: bool = False
    finished: bool = False
    error: str | None = None
    notes: list[str] = field(default_factory=list)  # Steps that the history does not have yet.

    def tokens_used(self, before: Cost | None) -> Cost:
        """So far in this run. `before` is what the totals were at its start, if that is known."""
        if self.totals is None or (before is None and any(self.tokens)):
            return self.tokens
        # Less than this run alone used means that the client began its count again.
        least = self.tokens.plus(before or Cost())
        is_anew = self.totals.input < least.input or self.totals.output < least.output
        return self.totals if is_anew else self.totals.beyond(before or Cost())

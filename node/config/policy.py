"""One rule under `policy:` in node.yaml, as a person writes it."""

import fnmatch
import re
from typing import Annotated, Any, Literal

from pydantic import Field

from meshpost.text import did_you_mean, quoted
from meshpost.units import show_size
from node.mail.kinds import KINDS
from node.mail.policy import MAX_REASON
from scheduler.config.section import Fault, Section, Source
from scheduler.config.values import FOLDED, ONE_OR_LIST, NamedPriority, Size, from_text

MAX_GLOB = 128  # For each name in a pattern.
_GLOB = rf"(?:[a-z0-9._*?-]|\[!?[a-z0-9._-]{{1,{MAX_GLOB}}}\]){{1,{MAX_GLOB}}}"
_FROM = re.compile(rf"(?:{_GLOB}/)?#?{_GLOB}(?:@{_GLOB})?")
_TO = re.compile(rf"(?:{_GLOB}/)?#?{_GLOB}")


def _from_pattern(typed: str) -> str:
    pattern = typed.strip().lower()
    if not _FROM.fullmatch(pattern):
        raise Fault(
            f'{quoted(typed)} matches no sender. Write one pattern, such as pm@alpha, "*@alpha" '
            'for a whole node, or "*" for everyone.'
        )
    return pattern


def _to_pattern(typed: str) -> str:
    pattern = typed.strip().lower()
    if "@" in pattern:
        raise Fault("A rule's recipient is always on this node. Remove the @ and the node's name.")
    if not _TO.fullmatch(pattern):
        raise Fault(
            f"{quoted(typed)} matches no recipient. Write one pattern, such as worker-*, "
            'release/pm or "#project".'
        )
    return pattern


def _kind_pattern(typed: str) -> str:
    pattern = typed.strip().lower()
    if not re.fullmatch(_GLOB, pattern) or not fnmatch.filter(KINDS, pattern):
        advice = did_you_mean(pattern, KINDS, f"The kinds are {', '.join(KINDS)}.")
        raise Fault(f"{quoted(typed)} matches no kind of message. {advice}")
    return pattern


class RuleSpec(Section):
    """One entry under `policy:`. It matches a message that meets all of its conditions."""

    needs_value = frozenset(
        {"from", "to", "priority", "kind", "attachments", "largerThan", "maxPriority"}
    )

    from_: Annotated[Annotated[str, from_text(_from_pattern)] | None, Field(alias="from")] = None
    to: Annotated[str, from_text(_to_pattern)] | None = None
    priority: Annotated[list[NamedPriority], Field(min_length=1), ONE_OR_LIST] | None = None
    kind: Annotated[str, from_text(_kind_pattern)] | None = None
    attachments: bool | None = None
    larger_than: Size | None = None
    action: Annotated[Literal["accept", "hold", "refuse"], FOLDED]
    max_priority: NamedPriority | None = None
    reason: Annotated[str, Field(max_length=MAX_REASON), from_text(str.strip)] | None = None

    @classmethod
    def prepare(cls, given: dict[str, Any], source: Source | None) -> dict[str, Any]:
        for key, value in given.items():
            if source and value is None:
                raise Fault("It has no value. Give it one, or remove the key.", key)
        return given

    def conditions(self) -> str:
        priorities = " or ".join(priority.name for priority in self.priority or ())
        written = {"from": self.from_, "to": self.to, "priority": priorities, "kind": self.kind}
        if self.attachments is not None:
            written["attachments"] = str(self.attachments).lower()
        if self.larger_than is not None:
            written["largerThan"] = show_size(self.larger_than)
        return ", ".join(f"{key}: {text}" for key, text in written.items() if text) or "all mail"

"""The rules that accept, hold or refuse a message, and cap its priority. No I/O."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from envelope.address import split_local_part
from envelope.errors import did_you_mean, quoted
from envelope.priority import Priority
from scheduler.section import Fault, Section, Source
from scheduler.values import FOLDED, ONE_OR_LIST, NamedPriority, from_text

ACCEPT, HOLD, REFUSE = "accept", "hold", "refuse"
REMOTE_CAP = Priority.P1  # Interrupting an agent is a right that only a rule grants.
MAX_REASON = 500
MAX_GLOB = 128  # For each name in a pattern.
CACHED_DECISIONS = 4096  # Peers choose the names, so the cache must not grow with them.

_GLOB = rf"(?:[a-z0-9._*?-]|\[!?[a-z0-9._-]{{1,{MAX_GLOB}}}\]){{1,{MAX_GLOB}}}"
_FROM = re.compile(rf"(?:{_GLOB}/)?#?{_GLOB}(?:@{_GLOB})?")
_TO = re.compile(rf"(?:{_GLOB}/)?#?{_GLOB}")
KINDS = (
    "message",
    "bounce",
    "task",
    "timer",
    "sentinel.matched",
    "sentinel.exhausted",
    "sentinel.killed",
    "channel.join",
    "channel.dropped",
)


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


class Rule(Section):
    """One entry under `policy:`. It matches a message that meets all of its conditions."""

    needs_value = frozenset({"from", "to", "priority", "kind", "maxPriority"})

    from_: Annotated[Annotated[str, from_text(_from_pattern)] | None, Field(alias="from")] = None
    to: Annotated[str, from_text(_to_pattern)] | None = None
    priority: Annotated[list[NamedPriority], Field(min_length=1), ONE_OR_LIST] | None = None
    kind: Annotated[str, from_text(_kind_pattern)] | None = None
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
        return ", ".join(f"{key}: {text}" for key, text in written.items() if text) or "all mail"


class Decision(NamedTuple):
    action: str
    priority: int
    reason: str
    rule: int | None  # Counted from 1; None when no rule matched.


def _glob(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(pattern)).match


def _local_glob(pattern: str) -> Callable[[str], object]:
    """A pattern with a project sees `x` as `default/x`; one without sees it as plain `x`."""
    matches = _glob(pattern)
    if "/" in pattern:
        return lambda local: matches("/".join(split_local_part(local)))
    return lambda local: matches(local.removeprefix("default/"))


class _Matcher:
    def __init__(self, rule: Rule, own_name: str) -> None:
        pattern = "*@*" if rule.from_ in (None, "*") else str(rule.from_)
        sender, _, node = pattern.partition("@")
        self.rule = rule
        self._sender = _local_glob(sender)
        self._node = _glob(node or own_name)
        self._recipient = _local_glob(rule.to or "*")
        self._kind = _glob(rule.kind or "*")

    def matches(self, sender: str, node: str, recipient: str, priority: int, kind: str) -> bool:
        return bool(
            self._node(node)
            and self._sender(sender)
            and self._recipient(recipient)
            and self._kind(kind)
            and (self.rule.priority is None or priority in self.rule.priority)
        )


class Policy:
    def __init__(self, rules: Sequence[Rule], own_name: str) -> None:
        self._matchers = [_Matcher(rule, own_name) for rule in rules]
        self._cached = lru_cache(CACHED_DECISIONS)(self._decide)

    def decide(
        self,
        source: str,
        recipient: str,
        priority: int,
        kind: str,
        standing: str | None,
        awaited: bool = False,
    ) -> Decision:
        """`standing` is None for local mail. `awaited` marks a reply that this node asked for."""
        return self._cached(source, recipient, int(priority), kind, standing, awaited)

    def _decide(
        self,
        source: str,
        recipient: str,
        priority: int,
        kind: str,
        standing: str | None,
        awaited: bool,
    ) -> Decision:
        sender, _, node = source.partition("@")
        capped = priority if standing is None else max(priority, int(REMOTE_CAP))
        for number, matcher in enumerate(self._matchers, 1):
            if matcher.matches(sender, node, recipient, priority, kind):
                rule = matcher.rule
                if rule.max_priority is not None:
                    capped = max(priority, int(rule.max_priority))
                reason = rule.reason or f"policy rule {number} ({rule.conditions()})"
                return Decision(rule.action, capped, reason, number)
        if standing is None:
            return Decision(ACCEPT, capped, "local mail is accepted", None)
        if standing == HOLD and awaited:
            return Decision(ACCEPT, capped, f"this node asked {node} for this reply", None)
        return Decision(standing, capped, f"{node}'s standing is {standing}", None)

"""The rules that accept, hold or refuse a message, and cap its priority. No I/O."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from envelope.address import split_local_part
from envelope.priority import Priority

ACCEPT, HOLD, REFUSE = "accept", "hold", "refuse"
REMOTE_CAP = Priority.P1  # Interrupting an agent is a right that only a rule grants.
MAX_REASON = 500
CACHED_DECISIONS = 4096  # Peers choose the names, so the cache must not grow with them.


class Rule(Protocol):
    """It matches a message that meets all of its conditions. `node/config/policy.py` reads one."""

    from_: str | None
    to: str | None
    priority: list[Priority] | None
    kind: str | None
    attachments: bool | None
    larger_than: int | None
    max_priority: Priority | None
    reason: str | None

    @property
    def action(self) -> str: ...

    def conditions(self) -> str: ...


class Contents(NamedTuple):
    has_files: bool = False
    size: int = 0  # Of the whole message, with its files.


EMPTY = Contents()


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

    def matches(
        self, sender: str, node: str, recipient: str, priority: int, kind: str, contents: Contents
    ) -> bool:
        return bool(
            self._node(node)
            and self._sender(sender)
            and self._recipient(recipient)
            and self._kind(kind)
            and (self.rule.priority is None or priority in self.rule.priority)
            and self.rule.attachments in (None, contents.has_files)
            and (self.rule.larger_than is None or contents.size > self.rule.larger_than)
        )


class Policy:
    def __init__(self, rules: Sequence[Rule], own_name: str) -> None:
        self.rules = rules
        self._matchers = [_Matcher(rule, own_name) for rule in rules]
        self.has_sizes = any(rule.larger_than is not None for rule in rules)
        self._cached = lru_cache(CACHED_DECISIONS)(self._decide)

    def decide(
        self,
        source: str,
        recipient: str,
        priority: int,
        kind: str,
        standing: str | None,
        awaited: bool = False,
        contents: Contents = EMPTY,
    ) -> Decision:
        """`standing` is None for local mail. `awaited` marks a reply that this node asked for."""
        contents = contents if self.has_sizes else Contents(contents.has_files)
        return self._cached(source, recipient, int(priority), kind, standing, awaited, contents)

    def _decide(
        self,
        source: str,
        recipient: str,
        priority: int,
        kind: str,
        standing: str | None,
        awaited: bool,
        contents: Contents,
    ) -> Decision:
        sender, _, node = source.partition("@")
        capped = priority if standing is None else max(priority, int(REMOTE_CAP))
        for number, matcher in enumerate(self._matchers, 1):
            if matcher.matches(sender, node, recipient, priority, kind, contents):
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

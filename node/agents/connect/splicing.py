"""Rewriting only the parts of a JSON text that changed, so its layout and comments stay. No I/O."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_STRING_OR_COMMENT = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*"?)|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.S)
_GAP = re.compile(r"[\s:]*")
_DECODER = json.JSONDecoder()
_GONE = object()


class _Member(NamedTuple):
    key: str | None
    value: Any
    lead: str  # Space and comments since the bracket or comma before it.
    name: str  # The key and its colon, as written.
    text: str
    trail: str


def without_comments(text: str) -> str:
    """Each becomes spaces, so all else keeps its line and column."""
    return _STRING_OR_COMMENT.sub(lambda m: m[1] or re.sub(r"[^\r\n]", " ", m[0]), text)


def splice(text: str, new: Any) -> str:
    """`text`, which holds one object or nothing, edited to hold `new`."""
    plain = without_comments(text)
    if not plain.strip():
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
        plain = without_comments(text)
    start, end = plain.index("{"), plain.rindex("}") + 1
    first = re.search(r'^[ \t]+(?=")', plain, re.MULTILINE)
    edited = _edit(text[start:end], json.loads(plain), new, "", first[0] if first else "  ")
    return text[:start] + edited + text[end:]


def _edit(text: str, old: Any, new: Any, margin: str | None, step: str) -> str:
    """`margin` is the indent of the line on which it starts; None within a single line."""
    if old == new:
        return text
    if type(old) is not type(new) or not isinstance(new, dict | list):
        return _render(new, margin, step)
    members = list(_members(text))
    last = members[-1].trail if members else text[1:-1]
    if members:
        _, newline, indent = members[0].lead.rpartition("\n")
        inner = indent if newline and not indent.strip() else None
    else:
        inner = None if margin is None else margin + step
    kept, added = _pair(members, new)
    items, comments = [], ""
    for member, value in zip(members, kept, strict=True):
        trail = "" if member is members[-1] else member.trail
        if value is _GONE:
            comments += (member.lead + trail).rstrip()
            continue
        edited = _edit(member.text, member.value, value, inner, step)
        items.append(_after(comments, member.lead) + member.name + edited + trail)
        comments = ""
    comments += last.rstrip()
    for name, value in added:
        lead = (" " if items else "") if inner is None else f"\n{inner}"
        items.append(_after(comments, lead) + name + _render(value, inner, step))
        comments = ""
    closing = last[len(last.rstrip()) :] if members or margin is None else f"\n{margin}"
    return text[0] + ",".join(items) + _after(comments, closing if items else "") + text[-1]


def _pair(members: list[_Member], new: Any) -> tuple[list[Any], list[tuple[str, Any]]]:
    """What each member is to be, and what comes after them."""
    if isinstance(new, dict):
        known = {member.key for member in members}
        added = [(f"{json.dumps(key)}: ", new[key]) for key in new if key not in known]
        return [new.get(member.key, _GONE) for member in members], added
    if len(new) == len(members):
        return new, []
    rest = new[::-1]
    kept = [rest.pop() if rest and rest[-1] == member.value else _GONE for member in members]
    return kept, [("", value) for value in reversed(rest)]


def _members(text: str) -> Iterator[_Member]:
    plain, begin = without_comments(text), 1

    def skip(at: int) -> int:
        gap = _GAP.match(plain, at)
        return gap.end() if gap else at

    while (first := skip(begin)) < len(text) - 1:
        key, start = None, first
        if text[0] == "{":
            key, after_key = _DECODER.raw_decode(plain, first)
            start = skip(after_key)
        value, end = _DECODER.raw_decode(plain, start)
        comma = skip(end)
        parts = text[begin:first], text[first:start], text[start:end], text[end:comma]
        yield _Member(key, value, *parts)
        begin = comma + 1


def _after(comments: str, space: str) -> str:
    """A comment may run to the end of its line, so that line must end."""
    return comments + ("\n" if comments and not space.startswith(("\n", "\r")) else "") + space


def _render(value: Any, margin: str | None, step: str) -> str:
    if margin is None:
        return json.dumps(value, ensure_ascii=False)
    return json.dumps(value, indent=step, ensure_ascii=False).replace("\n", f"\n{margin}")

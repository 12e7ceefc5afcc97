"""What a sentinel's notice says. No I/O."""

import shlex
from typing import Any, NamedTuple

from envelope.priority import Priority
from meshpost.errors import BadInput
from meshpost.protocol.data import data_to_text
from meshpost.units import exact_duration, show_duration
from scheduler.sentinels import registry
from scheduler.sentinels.probe import Evidence
from scheduler.sentinels.registry import Sentinel

_CUT = "\n[cut at the limit on a message's body]"


class Ending(NamedTuple):
    state: str
    evidence: Evidence


def matched(evidence: Evidence) -> Ending:
    return Ending(registry.MATCHED, evidence)


def killed(sentinel: Sentinel, reason: str) -> Ending:
    summary = f"No longer waiting for {sentinel.waiting_for}: {reason}"
    return Ending(registry.KILLED, Evidence(summary, {"reason": reason}))


def exhausted(sentinel: Sentinel, seen: str | None, words: list[str]) -> Ending:
    terms = sentinel.terms
    lines = [f"Waited {show_duration(terms.lifetime)} for {sentinel.waiting_for}, in vain."]
    if seen:
        lines.append(f"Last seen: {seen}")
    facts: dict[str, Any] = {"lastSeen": seen}
    if not sentinel.task:
        facts["rearm"] = command = _command(sentinel, words)
        lines.append("It is armed again." if terms.rearm else f"To wait again: {command}")
    return Ending(registry.EXHAUSTED, Evidence("\n".join(lines), facts))


def body(evidence: Evidence, limit: int) -> str:
    text = "\n\n".join(filter(None, (evidence.summary, evidence.attachment)))
    encoded = text.encode(errors="replace")
    if len(encoded) <= limit:
        return encoded.decode()
    return (encoded[: max(limit - len(_CUT), 0)].decode(errors="ignore") + _CUT)[:limit]


def data(sentinel: Sentinel, evidence: Evidence, **more: Any) -> str | None:
    """The node's own fields come last, so that no watched file can replace them."""
    own = {"sentinel": sentinel.id, "watch": sentinel.terms.kind}
    own |= {name: value for name, value in more.items() if value}
    try:
        found = {name: value for name, value in evidence.facts.items() if name not in more}
        return data_to_text(found | own)
    except BadInput as error:  # The notice must go all the same.
        # A blocked task must not pass for one that is done.
        kept = {"status": evidence.facts.get("status")} if sentinel.terms.kind == "done" else {}
        return data_to_text(kept | own | {"dropped": str(error)})


def _command(sentinel: Sentinel, words: list[str]) -> str:
    terms = sentinel.terms
    options = {
        "--for": exact_duration(terms.lifetime),
        "--notify": terms.notify,
        "-p": terms.priority != Priority.P2 and f"P{terms.priority}",
        "--every": terms.every and exact_duration(terms.every),
        "--and-file": terms.and_file,
    }
    given = [word for name, value in options.items() if value for word in (name, str(value))]
    split = words.index("--") if "--" in words else len(words)
    return shlex.join(["meshpost", "watch", terms.kind, *words[:split], *given, *words[split:]])

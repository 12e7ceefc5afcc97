"""What a sentinel's notice says. No I/O."""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from envelope.message import utf8_size
from envelope.priority import Priority
from meshpost.errors import BadInput
from meshpost.protocol.data import data_to_text
from meshpost.units import exact_duration, show_duration
from scheduler.ports import Collected
from scheduler.sentinels import registry
from scheduler.sentinels.probe import Evidence
from scheduler.sentinels.registry import Sentinel

LEFT_OUT = "leftOut"  # In a task's notice: sentences on the files that did not come with it.
_CUT = "\n[cut at the limit on a message's body]"


class SentinelEnd(NamedTuple):
    state: str
    evidence: Evidence
    files: str | None = None  # A manifest.
    is_stall: bool = False  # Then it is not armed again.


def matched(evidence: Evidence) -> SentinelEnd:
    return SentinelEnd(registry.MATCHED, evidence)


def with_files(end: SentinelEnd, collected: Collected) -> SentinelEnd:
    """What was left out comes before the report, which may be cut."""
    (summary, facts, report), attached = end.evidence, collected.files
    facts = {name: value for name, value in facts.items() if name != LEFT_OUT}
    facts |= collected.facts
    if attached.warnings:
        summary += "\n" + " ".join(attached.warnings)
        facts[LEFT_OUT] = list(attached.warnings)
    return SentinelEnd(end.state, Evidence(summary, facts, report), attached.manifest)


def killed(sentinel: Sentinel, reason: str) -> SentinelEnd:
    summary = f"No longer waiting for {sentinel.waiting_for}: {reason}"
    return SentinelEnd(registry.KILLED, Evidence(summary, {"reason": reason}))


def exhausted(
    sentinel: Sentinel,
    seen: str | None,
    words: list[str],
    missed: list[str],
    silence: float | None = None,
) -> SentinelEnd:
    """With `silence`, in seconds, it is a stall. That must not pass for a match, on any peer."""
    spec, is_stall = sentinel.spec, silence is not None
    lines = [f"Waited {show_duration(spec.lifetime)} for {sentinel.waiting_for}, in vain.", *missed]
    if seen:
        lines.append(f"Last seen: {seen}")
    facts: dict[str, Any] = {"lastSeen": seen} | ({"missed": missed} if missed else {})
    if silence is not None:
        lines[0] = (
            f"Stalled: nothing was written for {show_duration(silence)}. This is not a match. "
            f"It waited for {sentinel.waiting_for}."
        )
        facts |= {"stalled": True, "silentSeconds": round(silence, 3)}
    if not sentinel.task:
        facts["rearm"] = command = _command(sentinel, words)
        goes_on = spec.rearm and not is_stall
        lines.append("It is armed again." if goes_on else f"To wait again: {command}")
    return SentinelEnd(registry.EXHAUSTED, Evidence("\n".join(lines), facts), is_stall=is_stall)


def body(evidence: Evidence, limit: int) -> str:
    text = "\n\n".join(filter(None, (evidence.summary, evidence.attachment)))
    encoded = text.encode(errors="replace")
    if len(encoded) <= limit:
        return encoded.decode()
    return (encoded[: max(limit - len(_CUT), 0)].decode(errors="ignore") + _CUT)[:limit]


def together(sections: Sequence[tuple[str, str]], room: int) -> str:
    """Each text under its heading. Short ones stay whole, and the long ones share what is left."""
    headings, texts = [f"\n\n{heading}\n" for heading, _ in sections], {}
    room -= sum(map(utf8_size, headings))
    by_size = sorted(range(len(sections)), key=lambda at: utf8_size(sections[at][1]))
    for done, at in enumerate(by_size):
        texts[at] = body(Evidence(sections[at][1], {}), max(room // (len(sections) - done), 0))
        room -= utf8_size(texts[at])
    return "".join(heading + texts[at] for at, heading in enumerate(headings))


def data(sentinel: Sentinel, evidence: Evidence, **more: Any) -> str | None:
    """The node's own fields come last, so that no watched file can replace them."""
    own = {"sentinel": sentinel.id, "watch": sentinel.spec.kind}
    own |= {name: value for name, value in more.items() if value}
    try:
        found = {name: value for name, value in evidence.facts.items() if name not in more}
        return data_to_text(found | own)
    except BadInput as error:  # The notice must go all the same.
        # A blocked task must not pass for one that is done.
        kept = {"status": evidence.facts.get("status")} if sentinel.spec.kind == "done" else {}
        return data_to_text(kept | own | {"dropped": str(error)})


def _command(sentinel: Sentinel, words: list[str]) -> str:
    spec = sentinel.spec
    options = {
        "--for": exact_duration(spec.lifetime),
        "--on": spec.on,
        "--notify": None if spec.on else spec.notify,
        "-p": spec.priority != Priority.P2 and f"P{spec.priority}",
        "--every": spec.every and exact_duration(spec.every),
        "--and-file": spec.and_file,
    }
    given = [word for name, value in options.items() if value for word in (name, str(value))]
    split = words.index("--") if "--" in words else len(words)
    return shlex.join(["meshpost", "watch", spec.kind, *words[:split], *given, *words[split:]])

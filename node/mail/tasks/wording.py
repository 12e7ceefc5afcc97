"""What a task's giver and its worker read about it. No I/O."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from envelope.files import attachments
from envelope.message import Message, utf8_size
from envelope.priority import Priority
from meshpost.protocol.data import data_from_text
from meshpost.text import counted, flattened, shortened
from meshpost.units import show_duration
from node.mail import reports
from node.mail.tasks import contract, lifecycle
from scheduler.sentinels import notices

MAX_TITLE = 72
EARLIER = "\n\n-- Results of the tasks that this one comes after --"
NO_RESUME = "Its worker's node is too old to resume it. Give a new task, with your answer."

_HEADLINES = {
    lifecycle.DONE: "Done",
    lifecycle.BLOCKED: "Blocked",
    lifecycle.STALLED: "Stalled",
    lifecycle.CANCELLED: "Cancelled",
    lifecycle.EXHAUSTED: "Out of time",
    lifecycle.KILLED: "Ended",
}
# One that ends a sentence, and so not that of a URL's query or of `a?.b`.
_QUESTION_MARK = re.compile(r"\?(?![\w=&%/]|\.\w)|[\uff1f\u061f]")
# How a worker's node opens its notice, or how the giver's has opened it since.
_OPENING = re.compile(
    rf"^(The work in .* is (done|blocked)\."
    rf"|({'|'.join(_HEADLINES.values())}): .{{,200}} \(.{{,400}}\))$\n?",
    re.M,
)
_ADVICE = re.compile(r"\n(To answer|It stays open\. To go on): meshpost tasks .*$")


class Result(NamedTuple):
    """Of a task that another comes after."""

    id: str
    notice: Message


def title(task: Message) -> str:
    first = contract.instruction(task).strip().partition("\n")[0]
    return shortened(flattened(first), MAX_TITLE).rstrip(".") or task.id


def facts_of(message: Message) -> dict[str, Any]:
    data = data_from_text(message.data)
    return data if isinstance(data, dict) else {}


def state_after(end: Message) -> str:
    if end.kind != lifecycle.RESULT:
        return end.kind.partition(".")[2]
    is_blocked = facts_of(end).get("status") == lifecycle.BLOCKED
    return lifecycle.BLOCKED if is_blocked else lifecycle.DONE


def headline(state: str, task: Message, seconds: float, worker: str, more: str = "") -> str:
    details = [show_duration(max(round(seconds), 1)), worker]
    details += [more] if more else []
    return f"{_HEADLINES[state]}: {title(task)} ({', '.join(details)})"


def as_news(notice: Message, task: Message, seconds: float, can_resume: bool) -> str:
    """Its headline and its details; then, after the first blank line, the report or the log."""
    body, facts, state = notice.body, facts_of(notice), state_after(notice)
    opening, notes = _OPENING.search(body), f"Notes: {facts.get('notes')}"
    details_end = max(opening.end() - 1 if opening else 0, 0)
    if (at := body.find(notes, details_end)) >= 0 and "\n\n" not in body[details_end:at]:
        details_end = at + len(notes)
    rest, gap, report = body[details_end:].partition("\n\n")
    details = _OPENING.sub("", body[:details_end] + rest, count=1).splitlines()
    first = headline(state, task, seconds, notice.source, _what_came_back(notice))
    answer = f"To answer: meshpost tasks resume {task.id} ANSWER" if can_resume else NO_RESUME
    advice = {
        lifecycle.BLOCKED: [answer],
        lifecycle.STALLED: [f"It stays open. To go on: meshpost tasks retry {task.id}"],
    }.get(state, [])
    lines = [first, *(line for line in details if line.strip() and line not in advice), *advice]
    return "\n".join(lines) + gap + report


def _what_came_back(notice: Message) -> str:
    if isinstance(changed := facts_of(notice).get("filesChanged"), int):
        return f"{counted(changed, 'file')} changed" if changed else "no changes"
    return counted(len(attachments(notice.files)), "file") if notice.files else ""


def without_advice(details: str) -> str:
    """For a place that has buttons instead of commands."""
    return _ADVICE.sub("", details)


def is_question(text: str) -> bool:
    return _QUESTION_MARK.search(text) is not None


def report_in(notice: Message) -> str:
    return notice.body.partition("\n\n")[2]


def own_notice(task: Message, worker: str, state: str, reason: str, now: float) -> Message:
    """From the giver's own node. It is in the worker's name, as all of a task's notices are."""
    text = f"{headline(state, task, now - task.created_at, worker)}\n{reason}"
    facts = {"task": task.id, "watch": "done", "reason": reason, "by": task.sender_node}
    name, _, node = worker.rpartition("@")
    notice = reports.about(task, "")._replace(
        kind="sentinel.exhausted" if state == lifecycle.EXHAUSTED else "sentinel.killed",
        priority=int(Priority.P2),
        data=json.dumps(facts),
        body=text,
    )
    is_agent = name and ":" not in name
    return notice._replace(sender=name, sender_node=node) if is_agent else notice


def with_results(instruction: str, results: Sequence[Result], limit: int) -> str:
    sections = [
        (f"[{name}, with its files under {name}/]" if notice.files else f"[{name}]", notice.body)
        for name, notice in results
    ]
    start = instruction + EARLIER
    return start + notices.together(sections, limit - utf8_size(start))

"""What one notice says, however many events it merges. No I/O."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from meshpost.text import counted, flattened, printable, shortened
from meshpost.units import show_size, show_time
from node.notices.event_log import Details, NoticeEvent
from node.notices.spec import FAILED, HELD, MAIL, SUBMITTED, TOPICS

MAX_ITEMS = 20  # Listed in one notice. The rest are counted.
IN_TEXT = 3  # Named in its one line.
PREVIEW = 200  # Characters of a body in the plain form.
MAX_PLAIN = 4_000  # Bytes. Past 4,096, ntfy makes an attachment of it.

_TITLES = {
    HELD: ("1 message held", "{:,} messages held"),
    MAIL: ("1 message for you", "{:,} messages for you"),
    FAILED: ("1 agent failure", "{:,} agent failures"),
    SUBMITTED: ("1 project submitted", "{:,} projects submitted"),
}
_SENTENCES = {
    HELD: "Mail from {from} to {to}{files} is held.",
    MAIL: "Mail from {from}{files} is in your inbox.",
    FAILED: "The agent {agent} failed.",
    SUBMITTED: "The project {project} awaits approval.",
}
_NEXT = {HELD: "review", MAIL: "recv", FAILED: "agents", SUBMITTED: "project list"}


class Summary:
    """The title and the text have only counts and checked names, so they are safe anywhere."""

    def __init__(self, node: str, bodies: bool, test: bool = False) -> None:
        self._node, self._bodies, self._test = node, bodies, test
        self.counts: Counter[str] = Counter()
        self._items: list[dict[str, Any]] = []

    def add(self, events: Iterable[NoticeEvent], look_up: Callable[[NoticeEvent], Details]) -> None:
        for each in events:
            self.counts[each.topic] += 1
            # A flood of one kind leaves room for the first of each other.
            room = MAX_ITEMS - (len(TOPICS) - len(self.counts))
            if len(self._items) < room:
                self._items.append(self._item(each, look_up(each)))

    @property
    def title(self) -> str:
        parts = (
            _TITLES[topic][number > 1].format(number)
            for topic in TOPICS
            if (number := self.counts[topic])
        )
        return f"{'Test from ' if self._test else ''}{self._node}: {', '.join(parts)}"

    @property
    def text(self) -> str:
        said = Counter(map(_sentence, self._items))
        named = list(said)[:IN_TEXT]
        return " ".join([*named, self._ending(sum(said[each] for each in named))])

    def as_json(self) -> bytes:
        document = {
            "node": self._node,
            "title": self.title,
            "text": self.text,
            "test": self._test,
            "counts": {topic: self.counts[topic] for topic in TOPICS},
            "items": self._items,
        }
        return json.dumps(document).encode() + b"\n"

    def as_text(self) -> bytes:
        if not self._bodies:
            return f"{self.text}\n".encode()
        lines, listed = "", 0
        for item in self._items:
            quote = f"> {_one_line(item['body'])}\n" if item["body"] else ""
            longer = f"{lines}{_sentence(item)}\n{quote}"
            if len((longer + self._ending(listed)).encode()) >= MAX_PLAIN:
                break
            lines, listed = longer, listed + 1
        return f"{lines}{self._ending(listed)}\n".encode()

    def _ending(self, listed: int) -> str:
        more = self.counts.total() - listed
        first = next(topic for topic in TOPICS if self.counts[topic])
        return f"{f'And {more:,} more. ' if more else ''}Run: meshpost {_NEXT[first]}"

    def _item(self, event: NoticeEvent, details: Details) -> dict[str, Any]:
        item: dict[str, Any] = {"on": event.topic, "at": show_time(event.at)}
        if event.topic == FAILED:
            item["agent"] = f"{event.subject}@{self._node}"
        elif event.topic == SUBMITTED:
            item["project"] = event.subject
        else:
            item |= {"id": event.subject, "from": details.sender, "to": details.to}
            item |= {"priority": details.priority, "reason": details.reason}
            if details.task:
                item["task"] = details.task
            if details.job:
                item["job"] = details.job
            if details.is_request:
                item["permission"] = True
            if details.files:
                item["files"] = {"count": details.files, "bytes": details.files_size}
        return item | {"body": details.body} if self._bodies else item


def sample(node: str, bodies: bool, topic: str, now: float) -> Summary:
    subject = "0" * 26 if topic in (HELD, MAIL) else "example"
    details = Details(f"example@{node}", f"user@{node}", "P3", None, "This is a test.")
    summary = Summary(node, bodies, test=True)
    summary.add([NoticeEvent(0, now, topic, subject)], lambda _: details)
    return summary


def _sentence(item: dict[str, Any]) -> str:
    if "task" in item:
        return f"Your task for {item['from']} is {item['task']}."
    if "permission" in item:
        return f"{item['from']} asks to use a tool, and waits for you."
    if "job" in item:
        return f"A job of {item['from']} did not succeed: {item['job']}."
    some = item.get("files")
    files = f", with {counted(some['count'], 'file')} ({show_size(some['bytes'])})," if some else ""
    return _SENTENCES[item["on"]].format_map(item | {"files": files})


def _one_line(body: str) -> str:
    return shortened(printable(flattened(body)), PREVIEW)

"""The digest: what failed, waits, goes on and finished on a node, and its words for one screen."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import USER
from meshpost.text import counted, flattened, printable, shortened
from meshpost.units import show_duration, show_usd
from node.mail import listings, mailbox, messages
from node.mail.tasks import browsing, lifecycle, wording
from scheduler.jobs import jobs
from scheduler.state import agents, budgets, projects
from scheduler.state.usage import Used

MAX_ITEMS = 20  # Of each kind in each group, on one node. The rest are counted.
MAX_TEXT = 300  # Characters of an item.
LINES, WIDTH = 14, 100  # The items on the screen, and the characters of each.
COSTLIEST = 3

FAILED, WAITING, UNDERWAY, FINISHED = GROUPS = ("failed", "waiting", "underway", "finished")
_HEADINGS = {
    FAILED: "Failed",
    WAITING: "Waiting for you",
    UNDERWAY: "Under way",
    FINISHED: "Finished",
}
_TASKS = {
    FAILED: lifecycle.GIVEN_UP - {lifecycle.CANCELLED},
    WAITING: {lifecycle.STALLED, lifecycle.BLOCKED},
    UNDERWAY: {lifecycle.WAITING, lifecycle.OPEN},
    FINISHED: {lifecycle.DONE, lifecycle.CANCELLED},
}
_JOBS = {
    FAILED: set(jobs.OUTCOMES) - {jobs.SUCCEEDED, jobs.CANCELLED},
    UNDERWAY: {jobs.QUEUED, jobs.RUNNING},
    FINISHED: {jobs.SUCCEEDED, jobs.CANCELLED},
}


class Item(NamedTuple):
    node: str
    group: str
    kind: str  # task, job, agent, mail, inbox, budget or project.
    id: str  # Or its name.
    state: str
    text: str


class Digest(NamedTuple):
    counts: Counter[str]  # By group.
    items: list[Item]
    used: dict[str, Used]  # By agent, with its node. Only the costliest need be there.
    total: Used


_Found = tuple[str, str, int, Iterable[tuple[str, str, str | None]]]  # Group, kind, how many, some.


def items_of(db: Connection, node: str, since: float) -> tuple[Counter[str], list[Item]]:
    """What waits or is failed now is there however old it is."""
    counts, items = Counter[str](), list[Item]()
    for group, kind, count, some in _look(db, since):
        counts[group] += count
        items += [
            Item(node, group, kind, name, state, shortened(flattened(text), MAX_TEXT))
            for name, state, text in islice(some, MAX_ITEMS)
        ]
    return counts, items


def _look(db: Connection, since: float) -> Iterator[_Found]:
    failed = [each for each in agents.everyone(db) if each.state == agents.FAILED]
    yield FAILED, "agent", len(failed), [(each.address, each.state, each.error) for each in failed]
    spent = budgets.spent(db)
    yield WAITING, "budget", len(spent), [(e.name, "spent", e.until_when) for e in spent]
    submitted = sorted(projects.names_in_state(db, projects.SUBMITTED))
    yield WAITING, "project", len(submitted), [(e, projects.SUBMITTED, None) for e in submitted]
    for group, states in _TASKS.items():
        count, some = browsing.in_states(db, states, 0 if group == WAITING else since, MAX_ITEMS)
        told = []
        for task in some:
            title = wording.title(messages.get(db, task.message))
            told.append((task.id, task.state, f"{title} ({task.address}). {task.reason or ''}"))
        yield group, "task", count, told
    for group, states in _JOBS.items():
        count, ran = jobs.in_states(db, states, since, MAX_ITEMS)
        told = [(e.id, e.state, f"{e.spec.name} ({e.owner}). {e.result.reason or ''}") for e in ran]
        yield group, "job", count, told
    # No word of a body: nobody has approved it, and a digest may be sent on.
    held = listings.summaries(db, listings.held(db, 0, MAX_ITEMS))
    told = [(each.id, "held", f"from {each.source} to {each.destination}") for each in held]
    yield WAITING, "mail", mailbox.total(db, mailbox.HELD), told
    if unread := mailbox.usage(db, (mailbox.UNREAD, USER))[0]:
        yield WAITING, "inbox", 1, [(USER, "unread", counted(unread, "message"))]


def as_text(digest: Digest, node: str, span: float, unreached: Mapping[str, str]) -> str:
    """The first line says it all, since a phone's notice shows little more. No I/O."""
    counts, total = digest.counts, digest.total
    said = [f"{counts[group]:,} {_HEADINGS[group].lower()}" for group in GROUPS if counts[group]]
    cost = show_usd(total.known_usd, total.unpriced)
    first = f"Last {show_duration(span)}: {', '.join(said) or 'nothing to report'}. Cost: {cost}."
    lines = [first + (f" Not reached: {', '.join(unreached)}." if unreached else "")]
    for group, shown in _for_one_screen(digest.items).items():
        more = f" ({len(shown)} of {counts[group]:,})" if counts[group] > len(shown) else ""
        lines += [f"{_HEADINGS[group]}{more}:", *(_line(each, node) for each in shown)]
    if total.tokens:
        some = ", ".join(
            f"{name.removesuffix(f'@{node}')} {show_usd(used.known_usd, used.unpriced)}"
            for name, used in costliest(digest.used).items()
        )
        lines.append(f"Used {counted(total.tokens, 'token')}. Most: {some}.")
    lines += [shortened(f"{name}: {why}", WIDTH) for name, why in islice(unreached.items(), 3)]
    return "\n".join(map(printable, lines))


def costliest(used: Mapping[str, Used]) -> dict[str, Used]:
    return dict(sorted(used.items(), key=lambda e: (-e[1].usd, -e[1].tokens))[:COSTLIEST])


def _for_one_screen(items: list[Item]) -> dict[str, list[Item]]:
    """Groups take turns, and within each so do its nodes and kinds: a flood hides nothing else."""
    turns: dict[Item, int] = {}
    seen = Counter[tuple[str, ...]]()
    for each in items:
        seen[each[:3]] += 1
        turns[each] = seen[each[:3]]
    queues = [sorted((e for e in turns if e.group == g), key=turns.__getitem__) for g in GROUPS]
    in_turn = (queue[n] for n in range(LINES) for queue in queues if n < len(queue))
    chosen = set(islice(in_turn, LINES))
    shown = {group: [e for e in turns if e in chosen and e.group == group] for group in GROUPS}
    return {group: some for group, some in shown.items() if some}


def _line(item: Item, node: str) -> str:
    name = item.id[-8:] if item.kind in ("task", "job", "mail") else item.id
    where = "" if item.node == node else f" on {item.node}"
    line = flattened(f"{item.kind} {name}{where}, {item.state}{item.text and ': '}{item.text}")
    return "  " + shortened(line, WIDTH - 2)

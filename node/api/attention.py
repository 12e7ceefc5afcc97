"""All that needs the operator, on this node and on those that it administers."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from sqlite3 import Connection
from typing import Any, Literal, NotRequired, TypedDict, cast

from envelope.address import DEFAULT_PROJECT, USER
from envelope.files import attachments
from meshpost.errors import MeshpostError, NotFound
from meshpost.text import flattened, printable, shortened
from meshpost.units import KIB, show_time
from node.api import shapes
from node.api.arguments import Arguments, Json
from node.api.call import Call, operation
from node.api.remote import NodeAnswer, Remote
from node.mail import listings, mailbox
from node.mail.context import MailContext
from node.mail.listings import Summary
from node.mail.permissions import requests
from node.mail.tasks import attempts, browsing, giving, lifecycle, tasks, wording
from node.upkeep.stuck.rules import Stall
from node.upkeep.stuck.watch import StallWatch
from scheduler.jobs import jobs
from scheduler.state import agents, budgets, projects, signals

MOST = 20  # Items of one kind.
MOST_OF_A_NODE = 400  # A newer node may have more kinds.
SORTED = 200  # Unread messages that are looked through for the notices of jobs and tasks.
TITLE, TEXT, MAX_ERROR = 200, 2_000, 500  # Characters.
LAST_LINES = 4  # Of a job's output.
JOB_FACTS = 256 * KIB  # The most data that a job's notice is taken to have.
PART = 32 * KIB + 4  # Bytes of a body at a time: a screen, and the rest of its last character.


class NeedRecord(TypedDict):
    """`kind` is `held`, `task`, `agent`, `job`, `budget`, `project`, `stuck` or `unread`. `id` is
    what the operations on that kind take. `text` is up to 2,000 characters, and `isWhole` says that
    there is no more to read. `message` is for `attention.message`, and `notice` for `ack`. `run` is
    the activation that failed, and `ranOn` a job's node.
    """

    kind: str
    id: str
    state: str
    title: str
    why: str | None
    text: str
    isWhole: bool
    sinceAt: str
    message: int | None
    notice: str | None
    run: str | None
    ranOn: str | None
    canResume: bool


class AttentionRecord(TypedDict):
    """`needs` has the first 20 of each kind, and `totals` counts all, by kind. With an `error`, the
    node did not answer, and both are empty.
    """

    node: str
    error: str | None
    totals: Json
    needs: list[NeedRecord]


class Where(Arguments):
    everywhere: bool = False


class Attention(TypedDict):
    nodes: list[AttentionRecord]


@operation("attention", operator=True)
async def attention(
    call: Call, args: Where, mail: MailContext, watch: StallWatch, remote: Remote
) -> Attention:
    """What needs the operator on this node. With `everywhere`, then on each node that it
    administers, which takes up to 6 s.
    """
    others = await remote.everywhere(call, "attention") if args.everywhere else []
    return {"nodes": [of_this_node(call, mail, watch), *map(of_other_node, others)]}


def of_this_node(call: Call, mail: MailContext, watch: StallWatch) -> AttentionRecord:
    db = call.db
    failed, spent = agents.failed(db), budgets.spent(db)
    listed = {("agent", agent.address) for agent in failed}
    stalls = [each for each in watch.stalls() if (each.kind, each.subject) not in listed]
    submitted = [each for each in projects.everyone(db) if each.state == projects.SUBMITTED]
    failed_jobs, unread, unread_total = _unread(db)
    held = listings.summaries(db, listings.held(db, 0, MOST))
    found = {
        "held": (mailbox.total(db, mailbox.HELD), (_mail(db, "held", each) for each in held)),
        "task": (browsing.count_in_trouble(db), _tasks(db, mail)),
        "agent": (len(failed), map(_agent, failed)),
        "job": (len(failed_jobs), (_job(*each) for each in failed_jobs)),
        "budget": (len(spent), map(_budget, spent)),
        "project": (len(submitted), (_project(db, each) for each in submitted)),
        "stuck": (len(stalls), (_stall(call, each) for each in stalls)),
        "unread": (unread_total, (_mail(db, "unread", each) for each in unread)),
    }
    return {
        "node": call.node_name,
        "error": None,
        "totals": {kind: total for kind, (total, _) in found.items() if total},
        "needs": [need for _, needs in found.values() for need in islice(needs, MOST)],
    }


def of_other_node(answer: NodeAnswer) -> AttentionRecord:
    """It is checked and bounded again here, and goes under the name that we know the node by."""
    node, error = answer.node, answer.error
    if error is None:
        try:
            for own in shapes.checked(node, Attention, answer.result)["nodes"][:1]:
                totals = {
                    shortened(str(kind), TITLE): max(shapes.checked(node, int, total), 0)
                    for kind, total in islice(own["totals"].items(), MOST)
                }
                needs = list(map(_bounded, own["needs"][:MOST_OF_A_NODE]))
                return {"node": node, "error": None, "totals": totals, "needs": needs}
        except MeshpostError as fault:
            error = str(fault)
    error = why_unanswered(error or f"{node} said nothing of itself.")
    return {"node": node, "error": error, "totals": {}, "needs": []}


def why_unanswered(error: str) -> str:
    """The error of a call that only reads, without what is said for one that changes things."""
    return shortened(re.sub(", (so|and) nothing was done", "", error), MAX_ERROR)


class Reading(Arguments):
    number: int
    after: int = 0
    data_after: int = 0


class PartRecord(TypedDict):
    """Up to 32 KiB of a text of `size` bytes, from the byte `start`."""

    bytes: bytes
    start: int
    size: int


class NamedFile(TypedDict):
    name: str
    size: int


class Opened(TypedDict):
    id: str
    source: str
    destination: str
    author: str | None
    kind: str
    priority: str
    state: str
    reason: str | None
    isUnread: bool
    createdAt: str
    body: PartRecord
    data: NotRequired[PartRecord]
    files: list[NamedFile]


@operation("attention.message", operator=True)
async def opened(call: Call, args: Reading) -> Opened:
    """The `message` of a need, with a part of its body and of its data. It is not marked read."""
    db = call.db
    if not (found := listings.summaries(db, [args.number])):
        raise NotFound("There is no such message. It may have been pruned.")
    message, item = found[0], mailbox.item(db, args.number)

    def part(name: Literal["body", "data"], start: int) -> PartRecord:
        data, start, size = listings.read_part(db, message.number, name, max(start, 0), PART)
        return {"bytes": data, "start": start, "size": size}

    files = attachments(listings.manifest(db, message.number))
    shown: Opened = {
        "id": message.id,
        "source": message.source,
        "destination": message.destination,
        "author": message.author,
        "kind": message.kind,
        "priority": f"P{message.priority}",
        "state": message.state or "",
        "reason": message.reason,
        "isUnread": item is not None and (item.state, item.recipient) == ("delivered", USER),
        "createdAt": show_time(message.created_at),
        "body": part("body", args.after),
        "files": [{"name": each.name, "size": each.size} for each in files],
    }
    return {**shown, "data": part("data", args.data_after)} if message.has_data else shown


def start_of(db: Connection, number: int, most: int = TEXT) -> tuple[str, bool]:
    """Of a message's body, and whether that is all of it."""
    data, _, size = listings.read_part(db, number, "body", 0, most)
    return data.decode(errors="ignore"), size <= most


def first_line(text: str) -> str:
    return shortened(flattened(text.strip().partition("\n")[0]), TITLE)


def _need(kind: str, id_: str, state: str, title: str, since: float, **more: Any) -> NeedRecord:
    need = dict.fromkeys(("why", "message", "notice", "run", "ranOn")) | {
        "kind": kind,
        "id": id_,
        "state": state,
        "title": title,
        "sinceAt": show_time(since),
        "text": "",
        "isWhole": True,
        "canResume": False,
    }
    return _bounded(cast(NeedRecord, need | more))


def _bounded(need: NeedRecord) -> NeedRecord:
    cut = {name: shortened(value, TEXT) for name, value in need.items() if isinstance(value, str)}
    is_whole = need["isWhole"] and len(need["text"]) <= TEXT
    return cast(NeedRecord, {**need, **cut, "isWhole": is_whole})


def _mail(db: Connection, kind: str, message: Summary) -> NeedRecord:
    text, is_whole = start_of(db, message.number)
    extras = {"files": message.has_files, "data": message.has_data}
    beside = " and ".join(name for name, has in extras.items() if has)
    title = f"{message.source} → {message.destination}"
    what = "request to use a tool" if message.kind == requests.KIND else message.kind
    title += "" if message.kind == "message" else f", a {what}"
    title += f", with {beside}" if beside else ""
    more = {"text": text, "isWhole": is_whole and not beside, "message": message.number}
    more |= {"why": message.reason} if kind == "held" else {"notice": message.id}
    return _need(kind, message.id, kind, title, message.created_at, **more)


def _tasks(db: Connection, mail: MailContext) -> Iterator[NeedRecord]:
    for task in browsing.in_trouble(db, MOST):
        attempt = attempts.get(db, task.attempt)
        [own, *notices] = listings.summaries(db, [task.message, task.notice or 0])
        more: Json = {"why": f"{own.source} → {attempt.worker if attempt else task.address}"}
        more |= {"text": task.reason or "", "canResume": giving.can_resume(db, mail, task)}
        for notice in notices:
            text, is_whole = start_of(db, notice.number)
            details, _, report = text.partition("\n\n")
            if task.state == lifecycle.STALLED or not report:
                report = wording.without_advice(details).partition("\n")[2] + f"\n{report}"
            more |= {"text": report.strip(), "isWhole": is_whole, "message": notice.number}
            more["notice"] = notice.id if notice.destination == f"{USER}@{mail.name}" else None
        title = first_line(start_of(db, task.message)[0]).rstrip(".") or task.id
        yield _need("task", task.id, task.state, title, [own, *notices][-1].created_at, **more)


def _agent(agent: agents.Agent) -> NeedRecord:
    more = {"text": agent.error or "", "run": agent.activation}
    return _need("agent", agent.address, agent.state, agent.address, agent.since, **more)


def _job(notice: Summary, facts: Json) -> NeedRecord:
    name, reason, tail = (str(facts.get(each) or "") for each in ("name", "reason", "tail"))
    last_lines = tail.strip().splitlines()[-LAST_LINES:]
    more = {"message": notice.number, "notice": notice.id, "isWhole": False}
    more |= {"ranOn": notice.source.rpartition("@")[2], "text": "\n".join([reason, *last_lines])}
    return _need("job", facts["job"], facts["outcome"], name, notice.created_at, **more)


def _budget(budget: budgets.Standing) -> NeedRecord:
    is_in_node = budget.project == DEFAULT_PROJECT
    how = "node.yaml, and run `meshpost reload`" if is_in_node else "its file, and add that again"
    more = {"text": budget.until_when, "why": f"Its mail waits. To go on now, raise it in {how}."}
    name, since = f"{budget.scope} {budget.name}", budget.told_at or budget.checked_at
    return _need("budget", name, "spent", "T" + budget.title[1:], since, **more)


def _project(db: Connection, project: projects.Project) -> NeedRecord:
    name, report = project.name, projects.report(db, project.name) or ""
    return _need("project", name, project.state, name, project.since, text=report)


def _stall(call: Call, stall: Stall) -> NeedRecord:
    name, since = printable(f"{stall.kind} {stall.subject or ''}"), call.clock.now() - stall.seconds
    more = {"text": printable(stall.reason or ""), "why": stall.fix}
    return _need("stuck", name.strip(), "stuck", printable(stall.what), round(since), **more)


def _unread(db: Connection) -> tuple[list[tuple[Summary, Json]], list[Summary], int]:
    """The operator's mail: the notices of jobs that failed, the rest, and how many the rest are.

    What says that a task is in trouble is left out, since the task itself is listed.
    """
    numbers = [each.message for each in islice(signals.unread(db, USER), SORTED) if each.message]
    failed, rest, found = [], [], listings.summaries(db, numbers)
    for message in found:
        task = tasks.by_notice(db, message.number) if message.kind != "message" else None
        if failure := _failure_in(db, message):
            failed.append((message, failure))
        elif not (task and task.state in (lifecycle.STALLED, lifecycle.BLOCKED)):
            rest.append(message)
    return failed, rest, mailbox.usage(db, (mailbox.UNREAD, USER))[0] - len(found) + len(rest)


def _failure_in(db: Connection, notice: Summary) -> Json | None:
    """What a notice says of a job that went wrong. Whoever cancelled one knows of it."""
    if notice.kind == jobs.NOTICE and notice.has_data:
        with suppress(ValueError, RecursionError):
            facts = json.loads(listings.read_part(db, notice.number, "data", 0, JOB_FACTS)[0])
            match facts:
                case {"job": str(), "outcome": str(outcome)} if outcome in jobs.OUTCOMES:
                    return None if outcome in (jobs.SUCCEEDED, jobs.CANCELLED) else dict(facts)
    return None

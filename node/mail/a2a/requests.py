"""A caller's requests: judging and storing each, and passing it to its agent once it is let in.

A request is judged here, on the gateway's node, wherever its agent is. Another node knows only this
node's standing, and not the caller's.
"""

from contextlib import suppress
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import whole_address
from envelope.message import TASK, Draft, Message
from envelope.ports import NEVER, Transaction
from envelope.priority import Priority
from mesh.delivery import outbox
from mesh.peers.peers import SELF
from meshpost.errors import CannotStore, MeshpostError, Refused
from meshpost.protocol.data import data_to_text
from meshpost.protocol.ids import new_id
from meshpost.protocol.lifecycle import State
from meshpost.protocol.outside import OUTSIDE
from meshpost.units import MAX_DURATION, MIB, show_size
from node.mail import delivery, messages, policy, sending, verdicts
from node.mail.a2a import callers, following, records, states
from node.mail.a2a.callers import Caller
from node.mail.a2a.records import OutsideTask, Turn
from node.mail.a2a.states import Status
from node.mail.context import MailContext
from node.mail.policy import Contents, Decision
from node.mail.sending import NoRoom
from node.mail.tasks import attempts, contract, giving, lifecycle, tasks
from node.mail.tasks.tasks import Task
from node.mail.verdicts import Facts

KIND = "request.a2a"  # It never travels, and with its digit no peer could send one.
MAX_OPEN, MAX_OPEN_BYTES = 100, 256 * MIB  # For each caller.
MAX_TURNS = 200  # In one task.


class Request(NamedTuple):
    body: str
    files: str | None  # A manifest, whose blobs are in the node's store.
    message_id: str  # The caller's own.
    digest: str  # The same for a request that is sent again.


def cutoff(mail: MailContext, now: float) -> float:
    """A task that has not changed since then is forgotten, unless it is moving."""
    return now - mail.limits.retention


def begin(
    tx: Transaction, mail: MailContext, caller: Caller, agent: str, context: str, request: Request
) -> OutsideTask:
    if len(records.open_of(tx.db, caller.name, cutoff(mail, tx.now))) >= MAX_OPEN:
        raise NoRoom(f"You have {MAX_OPEN} open tasks. Cancel one, or wait for one to end.")
    heading = (messages.next_number(tx.db), new_id(), caller.name, agent, context or new_id())
    tx.touch(records.ADDED)
    return _store(tx, mail, caller, OutsideTask(*heading, tx.now, states.SUBMITTED), request, True)


def go_on(
    tx: Transaction, mail: MailContext, caller: Caller, task: OutsideTask, request: Request
) -> OutsideTask:
    turns = records.turns(tx.db, task.message)
    if task.state not in states.OPEN:
        raise Refused(f"That task has ended as {task.state}. Leave out taskId to start another.")
    if task.state == states.SUBMITTED:
        raise Refused("Your last message has yet to reach the agent. Wait for that, or cancel.")
    if len(turns) >= MAX_TURNS:
        raise Refused(f"A task has at most {MAX_TURNS} messages. Cancel it, and start another.")
    return _store(tx, mail, caller, task, request, False)


def cancel(tx: Transaction, mail: MailContext, task: OutsideTask) -> OutsideTask:
    if task.state not in states.OPEN:
        raise Refused(f"That task has already ended as {task.state}.")
    if given := tasks.get(tx.db, task.message):
        giving.cancel(tx, mail, given)
    note = "The agent is told to stop. What it has done by then is not undone." if given else None
    return following.move(tx, mail, task._replace(digest=None), Status(states.CANCELED, note))


def remove_caller(tx: Transaction, mail: MailContext, caller: Caller) -> int:
    """Returns how many tasks that cancelled. Whoever gets the name next sees none of its tasks."""
    cancelled = 0
    for task in records.open_of(tx.db, caller.name, -NEVER):
        with suppress(Refused):  # It has just ended, or its worker's node is too old to stop it.
            cancel(tx, mail, following.refresh(tx, mail, task))
            cancelled += 1
    records.forget_caller(tx, caller.name)
    callers.remove(tx, caller)
    return cancelled


def worker_of(db: Connection, task: OutsideTask) -> str:
    """Its agent, unless the operator has had another take it over."""
    given = tasks.get(db, task.message)
    attempt = attempts.get(db, given.attempt) if given else None
    return attempt.worker if attempt else task.agent


def check_retry(db: Connection, given: Task) -> None:
    if (task := records.get(db, given.message)) and task.state not in states.OPEN:
        raise Refused(
            f"Its caller was told that it has ended ({task.state}), and would never see another "
            "result. The caller can send it again."
        )


def decide(mail: MailContext, caller: Caller, recipient: str, contents: Contents) -> Decision:
    """A rule that accepts this node's own mail was not written for callers, unless it says so."""
    source = f"{caller.address}@{mail.name}"
    ruled = mail.policy.decide(source, recipient, Priority.P3, TASK, None, False, contents)
    if ruled.rule:
        is_for_callers = (mail.policy.rules[ruled.rule - 1].from_ or "").startswith(f"{OUTSIDE}/")
        if is_for_callers or ruled.action != policy.ACCEPT:
            return ruled
    reason = f"{caller.name} is an outside caller over A2A, and its standing is {caller.standing}"
    return Decision(caller.standing, Priority.P3, reason, None)


def pass_on(tx: Transaction, mail: MailContext, number: int) -> None:
    """It was accepted or approved. A fault fails this request, and not the approval of others."""
    request = messages.get(tx.db, number)
    task = records.by_id(tx.db, request.thread, -NEVER)
    assert task is not None  # The end of a task withdraws what is held of it.
    tx.db.execute("SAVEPOINT request")
    try:
        _give(tx, mail, task, number, request)
    except MeshpostError as error:
        tx.db.execute("ROLLBACK TO request")
        delivery.settle(tx, mail, [number], State.FAILED, str(error))
    else:
        went = f"It was passed on. See `meshpost tasks show {task.id}`."
        delivery.settle(tx, mail, [number], State.READ, went)
    tx.db.execute("RELEASE request")


def _give(
    tx: Transaction, mail: MailContext, task: OutsideTask, number: int, request: Message
) -> None:
    given = tasks.get(tx.db, task.message)
    if given is None:
        heading = (number, task.id, request.sender, task.agent, tx.now + mail.limits.lifetime)
        tasks.add(tx, Task(*heading, lifecycle.WAITING, quiet=True, heartbeat=MAX_DURATION))
    elif given.state == lifecycle.BLOCKED:
        giving.resume(tx, mail, given, request.body, request.files, request.data)
    else:
        to = whole_address(*worker_of(tx.db, task).split("@"))
        answered = messages.get(tx.db, _last_of_agent(tx.db, task) or given.attempt or number)
        draft = Draft(request.sender, to, request.body, answers=answered, data=request.data)
        sent = sending.notify(tx, mail, draft._replace(files=request.files))
        copy = messages.numbers_of(tx.db, [sent], SELF)[sent]
        records.put_turn(tx, Turn(number, task.message, states.REQUEST, copy))


def _last_of_agent(db: Connection, task: OutsideTask) -> int | None:
    """An answer must be a reply to it, for an `ask` to return."""
    turns = reversed(records.turns(db, task.message))
    return next((t.message for t in turns if t.kind in (states.QUESTION, states.REMARK)), None)


def _store(
    tx: Transaction,
    mail: MailContext,
    caller: Caller,
    task: OutsideTask,
    request: Request,
    is_first: bool,
) -> OutsideTask:
    message = _written(tx, mail, caller, task, request, is_first)
    size = message.size + message.files_size
    if mail.disk_is_low:
        raise CannotStore("The node's disk is nearly full.")
    others = records.open_of(tx.db, caller.name, cutoff(mail, tx.now))
    if sum(each.size for each in others) + size > MAX_OPEN_BYTES:
        most = show_size(MAX_OPEN_BYTES)
        raise NoRoom(f"Your open tasks may have {most} in all. Wait for one to end.")
    decision = decide(mail, caller, message.recipient, Contents(bool(message.files), size))
    verdict = verdicts.decide(message, decision, Facts(), mail.limits, tx.now)
    kept = message if verdict.is_kept else message.without_contents()
    [number] = numbered = messages.add(tx, SELF, [kept])
    outbox.add(tx, SELF, 0, numbered)
    task = task._replace(digest=request.digest, size=task.size + size * verdict.is_kept)
    records.put(tx, task)
    records.put_turn(tx, Turn(number, task.message, states.REQUEST))
    # It is in nobody's mailbox but its caller's, since its agent need not be on this node.
    delivery.store(tx, mail, SELF, {number: kept._replace(recipient=caller.address)}, [verdict])
    return following.refresh(tx, mail, task)


def _written(
    tx: Transaction,
    mail: MailContext,
    caller: Caller,
    task: OutsideTask,
    request: Request,
    is_first: bool,
) -> Message:
    recipient, _, node = task.agent.partition("@")
    return Message(
        id=task.id if is_first else new_id(),
        kind=KIND,
        sender=caller.address,
        sender_node=mail.name,
        recipient=recipient,
        recipient_node=node,
        priority=int(Priority.P3),
        created_at=tx.now,
        expires_at=tx.now + mail.limits.lifetime,
        thread=task.id,
        reply_to=None if is_first else task.id,
        chain_root=None,
        chain_depth=0,
        automatic=False,
        data=data_to_text({OUTSIDE: {"messageId": request.message_id, "contextId": task.context}}),
        # Only a node writes that line, and what follows it is taken to be the node's.
        body=request.body.replace(contract.MARKER, contract.MARKER.replace("-- How", "> -- How")),
        files=request.files,
    )

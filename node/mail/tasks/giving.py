"""What a giver does with a task: have it wait, send it to a worker, cancel, retry and resume it."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from envelope import files
from envelope.address import (
    POSTMASTER,
    Address,
    is_channel,
    is_role,
    split_local_part,
    whole_address,
)
from envelope.letter import Receipt
from envelope.message import TASK, Draft, Message
from envelope.ports import Transaction
from mesh.delivery import outbox
from mesh.peers import peers
from mesh.peers.peers import SELF
from meshpost.errors import BadInput, Refused
from meshpost.protocol import features
from meshpost.protocol.data import data_to_text
from meshpost.protocol.ids import new_id
from meshpost.protocol.lifecycle import PENDING, UNACKED, State
from node.mail import delivery, ending, messages, sending
from node.mail.context import MailContext
from node.mail.tasks import attempts, contract, lifecycle, tasks, wording
from node.mail.tasks.attempts import Attempt
from node.mail.tasks.lifecycle import BLOCKED, CANCELLED, CONTROL, GIVEN_UP, OPEN, STALLED, WAITING
from node.mail.tasks.repo import outgoing, records
from node.mail.tasks.repo.outgoing import Cargo
from node.mail.tasks.tasks import Task
from node.mail.tasks.wording import Result

_FOR_ANOTHER = "It came after "  # How the reason starts when another task's end has cancelled it.


class Terms(NamedTuple):
    queue: bool
    quiet: bool
    heartbeat: float | None


def add_waiting(
    tx: Transaction, mail: MailContext, draft: Draft, terms: Terms, after: Sequence[Task]
) -> tuple[int, Message]:
    """Its message is only a record. Each attempt is a copy, made once its worker is known."""
    address = checked_address(tx.db, mail, draft.sender, draft.to or "", terms.queue, draft)
    _check_can_follow(tx.db, after)
    if tasks.count_waiting(tx.db) >= mail.limits.waiting_tasks:
        raise Refused(
            f"{mail.limits.waiting_tasks:,} tasks are waiting on this node, so this one was not "
            "given. Give it once some have started, or raise limits.waitingTasks."
        )
    number, record = sending.keep(tx, mail, draft)
    heading = (number, record.id, record.sender, address, record.expires_at)
    tasks.add(tx, Task(*heading, WAITING, record.priority, *terms), after)
    return number, record


def checked_address(
    db: Connection, mail: MailContext, giver: str, typed: str, queue: bool, draft: Draft | None
) -> str:
    """Checked now, while there is a caller to tell. A role stays one."""
    draft = draft or Draft(giver, typed, "")
    local, node = sending.destination(mail, draft)
    if is_channel(local):
        raise BadInput("A task is for one agent, and not for a channel. Name the agent.")
    address = mail.mailer.resolve(db, split_local_part(giver)[0], typed or f"{local}@{node}")
    if queue and node != mail.name:
        require_control(db, mail, node)
    return address if is_role(local) else f"{local}@{node}"


def require_control(db: Connection, mail: MailContext, node: str) -> None:
    if node != mail.name:
        features.require(node, [CONTROL], peers.named(db, node).card.features)


def has_control(db: Connection, mail: MailContext, node: str) -> bool:
    peer = peers.by_name(db, node)
    return node == mail.name or (peer is not None and CONTROL in peer.card.features)


def can_resume(db: Connection, mail: MailContext, task: Task) -> bool:
    attempt = attempts.get(db, task.attempt) if task.state in (BLOCKED, STALLED) else None
    return attempt is not None and has_control(db, mail, attempt.node) and not _is_pruned(db, task)


def send(tx: Transaction, mail: MailContext, task: Task, worker: str, code: Cargo | None) -> Task:
    """Make an attempt. With --queue and a role on one node, `worker` is only its first choice."""
    record, after = messages.get(tx.db, task.message), tasks.earlier(tx.db, task)
    body, manifest = contract.instruction(record), record.files
    terms: dict[str, Any] = {"queue": True} if task.queue else {}
    if code:
        manifest, terms["repo"] = code.files, code.terms
        records.put(tx, code.sent._replace(attempt=messages.next_number(tx.db)))
    if after:
        results = [Result(e.id, messages.get(tx.db, e.notice)) for e in after if e.notice]
        body = wording.with_results(body, results, mail.limits.body)
        manifest = _with_files_of(results, manifest)
        terms["after"] = [each.id for each in after]
    address, shown = Address.parse(task.address), worker
    if task.queue and address.role and address.node:
        terms["role"], shown = task.address.partition("@")[0], task.address
    task = _attempt(
        tx, mail, task, record._replace(body=body, files=manifest), worker, shown, terms
    )
    if (
        (entry := outbox.entry(tx.db, task.message))
        and entry.peer == SELF
        and entry.state in UNACKED
    ):
        went = Receipt(task.id, State.READ.value, f"It went to {shown}. See `meshpost tasks show`.")
        delivery.learn(tx, mail, SELF, [(task.message, went)])
    return task


def cancel(tx: Transaction, mail: MailContext, task: Task, by: str | None = None) -> Task:
    """`by` is who does it, unless that is its giver, who then needs no notice."""
    if task.state not in (*lifecycle.UNFINISHED, BLOCKED):
        raise Refused(f"That task has already ended ({task.state}), so there is nothing to cancel.")
    _stop(tx, mail, task, "Its giver cancelled it.", is_final=True)
    reason = f"{by or task.giver} cancelled it."
    return give_up(tx, mail, task, CANCELLED, reason, tell=by is not None)


def abandon(tx: Transaction, mail: MailContext, task: Task, reason: str) -> None:
    """Its giver can do nothing about its trouble, and has been told that it failed."""
    _stop(tx, mail, task, "Its giver has given up on it.", is_final=True)
    give_up(tx, mail, task, lifecycle.FAILED, reason, tell=False)


def cancel_for_earlier(tx: Transaction, mail: MailContext, task: Task) -> None:
    lost = next(each for each in tasks.earlier(tx.db, task) if each.state in GIVEN_UP)
    reason = (
        f"{_FOR_ANOTHER}{lost.id}, which ended as {lost.state}. "
        f"`meshpost tasks retry {lost.id}` takes up both again."
    )
    _stop(tx, mail, task, reason)
    give_up(tx, mail, task, CANCELLED, reason)


def give_up(
    tx: Transaction, mail: MailContext, task: Task, state: str, reason: str, tell: bool = True
) -> Task:
    """End it with no word from its worker. A report that comes later still gets through."""
    task = tasks.move(tx, task._replace(notice=None), state, reason)
    if (
        (entry := outbox.entry(tx.db, task.message))
        and entry.peer == SELF
        and entry.state in UNACKED
    ):
        ended = State.EXPIRED if state == lifecycle.EXHAUSTED else State.CANCELLED
        outbox.record(tx, SELF, [(task.message, Receipt(task.id, ended.value, reason))])
    if not tell:
        return task
    record, attempt = messages.get(tx.db, task.message), attempts.get(tx.db, task.attempt)
    worker = attempt.worker if attempt else task.address
    notice = wording.own_notice(record, worker, state, reason, tx.now)
    if notice.source != worker:
        notice = notice._replace(sender=POSTMASTER)
    number = delivery.report(tx, mail, notice)
    return tasks.move(tx, task._replace(notice=number), state, reason)


def retry(tx: Transaction, mail: MailContext, task: Task, to: str | None) -> Task:
    """It waits until the last attempt has stopped, or its node is out of reach."""
    if task.state == lifecycle.DONE:
        raise Refused("That task is done. To have it done again, give a new one.")
    if task.state == WAITING and to is None and not attempts.get(tx.db, task.attempt):
        raise Refused("That task has yet to start. To give it to someone else, add --to ADDRESS.")
    _check_has_text(tx.db, task)
    _check_can_follow(tx.db, tasks.earlier(tx.db, task))
    if to is not None:
        address = checked_address(tx.db, mail, task.giver, to, task.queue, None)
        task = task._replace(address=address)
        outgoing.check_address(tx.db, mail, task.message, address)
    _stop(tx, mail, task, "Its giver has had it started again.")
    task = _wait_again(tx, task)
    revived = [task]
    for each in revived:  # Those that were cancelled for its sake.
        for later in tasks.later(tx.db, each):
            has_hope = all(e.state not in GIVEN_UP for e in tasks.earlier(tx.db, later))
            is_for_its_sake = (later.reason or "").startswith(_FOR_ANOTHER)
            if has_hope and is_for_its_sake and not _is_pruned(tx.db, later):
                revived.append(_wait_again(tx, later))
    return task


def resume(
    tx: Transaction,
    mail: MailContext,
    task: Task,
    answer: str,
    manifest: str | None,
    data: str | None = None,
) -> Task:
    attempt = attempts.get(tx.db, task.attempt)
    if attempt is None or task.state not in (BLOCKED, STALLED):
        advice = (
            "`meshpost tasks retry` starts it anew" if task.state in GIVEN_UP else "Use `reply`"
        )
        raise Refused(f"That task is {task.state}, and not blocked or stalled. {advice}.")
    _check_has_text(tx.db, task)
    sending.check_body(mail, answer)
    require_control(tx.db, mail, attempt.node)
    # A stalled run is stopped by mail of its own, since the answer may be held or refused.
    _stop(tx, mail, task, "Its giver's answer follows, with a new run.")
    record = messages.get(tx.db, task.message)
    message = record._replace(body=answer, files=manifest, data=data or record.data)
    terms = {"resume": True} | ({"queue": True} if task.queue else {})
    task = task._replace(deadline=tx.now + _lifetime(message))
    return _attempt(tx, mail, task, message, attempt.worker, attempt.worker, terms)


def take_back(tx: Transaction, mail: MailContext, task: Task) -> None:
    """For a queued task whose attempt has never left this node."""
    _stop(tx, mail, task, "")
    tasks.move(tx, task, WAITING)


def _attempt(
    tx: Transaction,
    mail: MailContext,
    task: Task,
    record: Message,
    worker: str,
    shown: str,
    terms: dict[str, Any],
) -> Task:
    recipient, _, node = worker.rpartition("@")
    heartbeat = task.heartbeat
    terms = {"task": task.id, **terms} | ({"heartbeat": heartbeat} if heartbeat else {})
    terms |= contract.callers_ids(wording.facts_of(record))
    message = record._replace(
        id=new_id(),
        kind=TASK,
        recipient=recipient,
        recipient_node=node,
        created_at=min(record.created_at, tx.now),  # A clock set back must not cut its time.
        expires_at=task.deadline,
        reply_to=task.id,
        data=data_to_text(terms),
    )
    # Recorded first, since local mail is delivered, or bounces, before `pass_on` returns.
    number = messages.next_number(tx.db)
    may_wait = "queue" in terms and has_control(
        tx.db, mail, node
    )  # Then it will say when it starts.
    attempts.put(tx, Attempt(number, message.id, task.message, shown, None if may_wait else tx.now))
    tx.log("task.sent", task.message, to=shown, attempt=message.id)
    waits_there = may_wait and shown == task.address and "resume" not in terms
    tasks.move(tx, task._replace(attempt=number, notice=None), WAITING if waits_there else OPEN)
    sending.pass_on(tx, mail, message)
    return tasks.get(tx.db, task.message) or task


def _stop(tx: Transaction, mail: MailContext, task: Task, why: str, is_final: bool = False) -> None:
    """Withdraw its attempt, and in case it has got through, tell the worker's node to end it.

    `is_final` says that no other attempt follows. That is news even for a blocked task's node,
    since an `a2a` agent's outside task is still open.
    """
    attempt = attempts.get(tx.db, task.attempt)
    if attempt is None or attempt.dropped:
        return
    entry, can_stop = outbox.entry(tx.db, attempt.message), has_control(tx.db, mail, attempt.node)
    is_running = (
        entry is not None and not (attempt.over or attempt.heard) and tx.now < task.deadline
    )
    is_known = attempt.node == mail.name or peers.by_name(tx.db, attempt.node) is not None
    if is_running and is_known and entry and entry.state in (State.DELIVERED, State.READ):
        require_control(tx.db, mail, attempt.node)
    has_left = entry is not None and bool(entry.transmissions or entry.peer == SELF)
    attempts.put(
        tx, attempt._replace(dropped=True, over=attempt.over or not (has_left and can_stop))
    )
    if entry is None or (attempt.over and not (is_final and task.state == BLOCKED)):
        return
    can_withdraw = entry.state in PENDING and not attempt.over
    if can_withdraw and not ending.cancel(tx, mail, entry, attempt.id):
        return
    if has_left and can_stop:
        sent = messages.get(tx.db, attempt.message)
        to, text = (
            whole_address(sent.recipient, attempt.node),
            f"Stop work on the task {task.id}. {why}",
        )
        draft = Draft(task.giver, to, text, sent.priority, lifecycle.CANCEL, sent, automatic=True)
        facts: dict[str, Any] = {"task": task.id} | ({"final": True} if is_final else {})
        sending.notify(tx, mail, draft._replace(data=data_to_text(facts)))


def _wait_again(tx: Transaction, task: Task) -> Task:
    record = messages.get(tx.db, task.message)
    return tasks.move(tx, task._replace(deadline=tx.now + _lifetime(record), notice=None), WAITING)


def _lifetime(record: Message) -> float:
    return record.expires_at - record.created_at


def _is_pruned(db: Connection, task: Task) -> bool:
    """A task's record stays for its lifetime, which can be longer than its text is kept."""
    return outbox.size_of(db, task.message) > 0 and not messages.has_contents(db, task.message)


def _check_has_text(db: Connection, task: Task) -> None:
    if _is_pruned(db, task):
        raise Refused("That task's text has been pruned. Give it again.")


def _check_can_follow(db: Connection, after: Sequence[Task]) -> None:
    for each in after:
        if not messages.has_contents(db, each.notice) if each.notice else _is_pruned(db, each):
            raise Refused(
                f"The task {each.id} has been pruned, so its report cannot be passed on. "
                "Leave it out of --after."
            )
        if each.state in GIVEN_UP:
            raise Refused(
                f"The task {each.id} ended as {each.state}, so nothing can come after it. "
                "Retry that one first."
            )


def _with_files_of(results: Sequence[Result], manifest: str | None) -> str | None:
    together = list(files.attachments(manifest))
    for task_id, notice in results:
        together += [
            e._replace(name=f"{task_id}/{e.name}") for e in files.attachments(notice.files)
        ]
    if len(together) > files.FILES_CEILING:
        raise BadInput(f"Its files and those results' are over {files.FILES_CEILING:,} together.")
    files.check_names([each.name for each in together])
    return files.manifest_of(together)

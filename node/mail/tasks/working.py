"""The worker's node takes an attempt: it queues it, starts it, and stops it when told to."""

from collections.abc import Sequence
from pathlib import Path
from sqlite3 import Connection

from envelope.address import USER, Address, whole_address
from envelope.message import TASK, Draft, Message
from envelope.ports import Transaction
from envelope.priority import Priority
from envelope.status import IDLE
from mesh.peers import peers
from meshpost.errors import MeshpostError
from meshpost.protocol.data import data_to_text
from meshpost.protocol.ids import is_id
from meshpost.protocol.lifecycle import State
from node.mail import delivery, mailbox, messages, policy
from node.mail.context import MailContext
from node.mail.tasks import contract, giving, printed, result, runs, ways, wording
from node.mail.tasks.lifecycle import HAS_STOPPED, STARTED, STOPPED
from node.mail.tasks.repo import checkout, checkouts, records
from node.mail.tasks.repo.checkouts import Checkouts
from node.mail.tasks.runs import Run
from scheduler.attached import sessions
from scheduler.jobs import jobs
from scheduler.sentinels import ending, registry
from scheduler.state import activations, agents, signals
from scheduler.waking import arrivals


def task_id(task: Message) -> str:
    named = wording.facts_of(task).get("task")
    return named if isinstance(named, str) and is_id(named) else task.id


def way_of(db: Connection, mail: MailContext, agent: str) -> ways.Way | None:
    connected = [each.client for each in sessions.of(db, agent) if not each.nested]
    return ways.of(mail.plans.agent(db, agent), connected)


def why_unable(db: Connection, mail: MailContext, task: Message) -> str | None:
    """None if its recipient can do it, or another who may take it from the queue."""
    terms = wording.facts_of(task)
    role = terms.get("role") if terms.get("queue") else None
    others = _holders(db, mail, role) if isinstance(role, str) else {}
    if any(_is_able(db, mail, task, each) for each in (task.recipient, *others)):
        return None
    can_finish = way_of(db, mail, task.recipient)
    return (ways.why_no_code if can_finish else ways.why_none)(task.destination)


def _is_able(db: Connection, mail: MailContext, task: Message, agent: str) -> bool:
    """A task that comes after others gets their code unasked, and may need only their reports."""
    way, terms = way_of(db, mail, agent), wording.facts_of(task)
    needs_code = terms.get("repo") and not terms.get("after")
    return way is not None and (way.has_folder or way.reads_files or not needs_code)


def take(tx: Transaction, mail: MailContext, number: int, task: Message) -> Message | None:
    """Returns it as its worker gets it, unless it has to wait for one."""
    terms = wording.facts_of(task)
    role = terms.get("role") if terms.get("queue") else None
    heading = (number, task_id(task), task.source, task.recipient, task.priority, task.expires_at)
    run = runs.put(tx, Run(*heading, role if isinstance(role, str) else None))
    checkouts.note(tx, number, task)
    if not (terms.get("queue") or records.checkout(tx.db, number)):
        return _start(tx, mail, run, task)
    tx.log("task.queued", number)
    return None


def start_queued(
    tx: Transaction, mail: MailContext, unfinished: Sequence[Run], making: Checkouts
) -> None:
    busy = {each.worker for each in unfinished if each.state in (runs.WORKING, runs.STOPPING)}
    busy |= set(making.preparing.values())
    holders: dict[str, dict[str, bool]] = {}
    for run in unfinished:
        if run.state != runs.QUEUED or run.message in making.preparing:
            continue
        if (code := records.checkout(tx.db, run.message)) and not code.is_queued:
            busy.add(run.worker)
            making.prepare(tx, run, code, run.worker)
            continue
        if run.role and run.role not in holders:
            holders[run.role] = _holders(tx.db, mail, run.role)
        # An agent that it was meant for has it in any state. If that is a bad one, it stalls.
        able = holders[run.role] if run.role else {run.worker: True}
        if not (able and (run.role or run.worker == USER or agents.get(tx.db, run.worker))):
            drop(tx, mail, run, f"{run.role or run.worker} is no longer on {mail.name}.")
        elif free := [agent for agent, is_idle in able.items() if is_idle and agent not in busy]:
            task = messages.get(tx.db, run.message)
            if run.role:
                free = [each for each in free if _is_able(tx.db, mail, task, each)]
            if worker := next((each for each in free if _may_have(tx.db, mail, task, each)), None):
                busy.add(worker)
                if code:
                    making.prepare(tx, run, code, worker)
                else:
                    start_waiting(tx, mail, run, worker)


def start_waiting(
    tx: Transaction, mail: MailContext, run: Run, worker: str, code: Path | None = None
) -> None:
    """`code` is a checkout that has been made for it."""
    if worker != USER and agents.get(tx.db, worker) is None:
        return drop(tx, mail, run, f"{worker} is no longer on {mail.name}.")
    task = delivery.readdress(tx, run.message, worker)
    is_queued = wording.facts_of(task).get("queue")
    task = _start(tx, mail, run._replace(worker=worker), task)
    if code:
        sentinel = registry.get(tx.db, wording.facts_of(task)["run"])
        checkout.hand_over(code, result.folder_of(mail, tx.db, sentinel))
    arrivals.signal(tx, mail.name, {run.message: task}, None, {})
    if is_queued:
        tell_started(tx, mail, task)
    return None


def drop(tx: Transaction, mail: MailContext, run: Run, why: str) -> None:
    """For one that never started."""
    runs.move(tx, run, runs.ENDED)
    delivery.settle(tx, mail, [run.message], State.FAILED, why)


def named_in(db: Connection, origin: int, cancel: Message) -> Run | None:
    """The run that this is to stop, if it is from that run's giver."""
    if (run := _givers_own(db, origin, cancel)) is None:
        return None
    # One whose time is up may still be in an activation, or be about to start one.
    return run if run.state != runs.ENDED or signals.unfinished(db, [run.message]) else None


def left_outside(db: Connection, mail: MailContext, origin: int, cancel: Message) -> Run | None:
    """The run that this ends for good, if only its `a2a` agent can end the outside task."""
    run = _givers_own(db, origin, cancel) if wording.facts_of(cancel).get("final") else None
    spec = mail.plans.agent(db, run.worker) if run and run.sentinel else None
    return run if spec and spec.a2a else None


def _givers_own(db: Connection, origin: int, cancel: Message) -> Run | None:
    number = messages.numbers_of(db, [cancel.reply_to or ""], origin).get(cancel.reply_to or "")
    run = runs.get(db, number)
    return run if run and run.giver == cancel.source and run.state != runs.STOPPING else None


def withdraw_attempt(tx: Transaction, mail: MailContext, origin: int, cancel: Message) -> None:
    """The cancel may pass the attempt's withdrawal, and the attempt may be approved, or be brought
    by a slower route, between the two. Its giver would then take it for stopped while it runs.
    """
    found = messages.numbers_of(tx.db, [cancel.reply_to or ""], origin).values()
    if cancel.reply_to and not found:
        mailbox.note_withdrawn(tx, origin, cancel.reply_to)
    own = [
        n for n, each in messages.load(tx.db, list(found)).items() if each.source == cancel.source
    ]
    held = [item.message for item in mailbox.items(tx.db, own) if item.state == State.HELD]
    delivery.settle(tx, mail, held, State.CANCELLED)


def stop(tx: Transaction, mail: MailContext, run: Run, why: str = HAS_STOPPED) -> bool:
    """Its one notice goes once its activation is gone. True if its worker must be told instead."""
    if run.state == runs.QUEUED:
        # Its giver's node ignores the receipt if the attempt has expired there.
        tell(tx, mail, messages.get(tx.db, run.message), STOPPED, why, {"reason": why})
        drop(tx, mail, run, why)
        return False
    jobs.cancel_for_task(tx, run.message, "Its task was cancelled.")
    own, agent = signals.unfinished(tx.db, [run.message]), agents.get(tx.db, run.worker)
    was_seen = not own or any(each.handouts for each in own)
    activation = activations.running_for(tx.db, run.worker)
    is_on_it = activation and was_seen and _is_on(tx.db, activation.id, run, own)
    delivery.read_without_waking(tx, mail, [run.message])
    if activation and is_on_it:
        mail.mailer.end_activation(tx, activation.id, "Its task was cancelled.")
        runs.move(tx, run._replace(activation=activation.id), runs.STOPPING)
        return False
    finish_stopping(tx, mail, run, why)
    has_more = next(signals.waiting(tx.db, run.worker), None)
    if agent and agent.state == agents.FAILED and not has_more:  # It failed on this task.
        agents.move(tx, agent, agents.QUIET)
    elif agent and agent.state == agents.QUIET and not runs.any_unfinished(tx.db, run.worker):
        agents.remember(tx, agent._replace(alarm_at=None))  # No nudge is due for it.
    return was_seen and agent is not None and (agent.runner == agents.ATTACHED or bool(activation))


def only_task_of(db: Connection, worker: str, activation: str | None) -> int | None:
    """The message of the task that this activation is working on, if that is beyond doubt."""
    found = tasks_of(db, worker, activation) if activation else []
    return found[0].message if len(found) == 1 else None


def tasks_of(db: Connection, worker: str, activation: str) -> list[Run]:
    return [
        run
        for run in runs.started_by(db, worker)
        if _is_on(db, activation, run, signals.unfinished(db, [run.message]))
    ]


def finish_stopping(tx: Transaction, mail: MailContext, run: Run, why: str = HAS_STOPPED) -> None:
    if run.state != runs.ENDED:
        runs.move(tx, run, runs.ENDED)
    watching = registry.for_tasks(tx.db, [run.message])
    if any(each.state in (registry.ARMED, registry.MATCHED) for each in watching):
        ending.kill(tx, mail.mailer, watching, why)
    else:  # Its sentinel has had its one notice, which did not say that the work had stopped.
        tell(tx, mail, messages.get(tx.db, run.message), STOPPED, why, {"reason": why})


def take_back(tx: Transaction, mail: MailContext, number: int, task: Message) -> None:
    """It has gone back to held, and starts anew if it is approved."""
    armed = [each for each in registry.for_tasks(tx.db, [number]) if each.state == registry.ARMED]
    ending.kill(tx, mail.mailer, armed, "The task went back to held.")
    if (run := runs.get(tx.db, number)) and run.state != runs.ENDED:
        runs.move(tx, run, runs.ENDED)
    for each in armed:  # Its notice cannot leave, and that must not wake the worker.
        bounces = messages.replies_to(tx.db, registry.get(tx.db, each.id).notice or "")
        delivery.read_without_waking(tx, mail, bounces)
        terms = data_to_text({"task": run.task}) if run and run.task != task.id else None
        messages.rewrite(tx, number, task._replace(body=contract.instruction(task), data=terms))


def adopt_older(tx: Transaction) -> None:
    """Tasks that were open when the first release was upgraded have only their sentinel."""
    for sentinel in registry.open_tasks(tx.db):
        if sentinel.task and runs.get(tx.db, sentinel.task) is None:
            task = messages.get(tx.db, sentinel.task)
            heading = (sentinel.task, task.id, task.source, sentinel.owner, task.priority)
            runs.put(tx, Run(*heading, task.expires_at, None, runs.WORKING, sentinel.id))


def tell_started(tx: Transaction, mail: MailContext, task: Message) -> None:
    if giving.has_control(tx.db, mail, task.sender_node):
        tell(tx, mail, task, STARTED, f"{task.destination} is working on the task.", {})


def tell(
    tx: Transaction,
    mail: MailContext,
    task: Message,
    kind: str,
    text: str,
    facts: dict[str, object],
) -> None:
    """In the lane of its end, so that none passes another."""
    giver, data = whole_address(task.sender, task.sender_node), {"task": task_id(task), **facts}
    draft = Draft(task.recipient, giver, text, Priority.P2, kind, task, automatic=True)
    mail.mailer.notify(tx, draft._replace(data=data_to_text(data)))


def _start(tx: Transaction, mail: MailContext, run: Run, task: Message) -> Message:
    earlier = None
    if wording.facts_of(task).get("resume"):
        last = runs.before(tx.db, run.task, run.giver, run.worker, run.message)
        if last and last.state in (runs.WORKING, runs.STALLED):
            stop(tx, mail, last, "Its giver has resumed it.")
        if last and (found := registry.for_tasks(tx.db, [last.message])):
            earlier = found[-1], messages.get(tx.db, last.message)
            if code := records.checkout(tx.db, last.message):
                records.put(tx, code._replace(run=run.message, bundle=None))
    workplace = mail.workplaces.for_tasks(tx.db, task.recipient)
    way = way_of(tx.db, mail, task.recipient) or ways.BY_FILE  # Its tools may have changed since.
    has_code = records.checkout(tx.db, run.message) is not None
    text = task.body
    task = contract.accept(tx, run.message, task, run.task, workplace, way, earlier, has_code)
    if printed.takes_only_text(tx.db, mail, task):
        task = task._replace(body=text)
    messages.rewrite(tx, run.message, task)
    runs.move(tx, run._replace(sentinel=wording.facts_of(task)["run"]), runs.WORKING)
    return task


def _is_on(db: Connection, activation: str, run: Run, own: Sequence[signals.Signal]) -> bool:
    """Whether it has this task; or else, having no other and no other sender's mail, goes on."""
    if own:
        return any(each.stage != signals.PENDING for each in own)
    others = [e for e in runs.unfinished(db) if e.worker == run.worker and e.state == runs.WORKING]
    held = messages.load(db, signals.messages_of(signals.held_by(db, activation))).values()
    is_for_another = any(
        each.kind == TASK or not (each.automatic or each.source == run.giver) for each in held
    )
    return not is_for_another and all(each.message == run.message for each in others)


def _holders(db: Connection, mail: MailContext, role: str) -> dict[str, bool]:
    """This node's agents with that role that can finish a task, and whether each is idle."""
    try:
        found = mail.roles.holders(db, mail.name, Address.parse(f"{role}@{mail.name}"))
    except MeshpostError:
        return {}
    able = (each for _, each in found if way_of(db, mail, each.agent))
    return {each.agent: each.status == IDLE and not each.paused for each in able}


def _may_have(db: Connection, mail: MailContext, task: Message, agent: str) -> bool:
    """The policy has judged it for one agent. Another may have it only if it is no stricter."""
    if agent == task.recipient:
        return True
    peer = peers.by_name(db, task.sender_node)
    standing = None if task.sender_node == mail.name else peer.standing if peer else policy.REFUSE
    contents = policy.Contents(bool(task.files), task.size + task.files_size)
    first, other = (
        mail.policy.decide(task.source, to, task.priority, TASK, standing, False, contents)
        for to in (task.recipient, agent)
    )
    is_giver = f"{agent}@{mail.name}" == task.source
    is_allowed = other.action == policy.ACCEPT or other.rule == first.rule
    return is_allowed and other.priority <= first.priority and not is_giver

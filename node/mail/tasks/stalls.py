"""G10: telling a task's giver when nothing is left that would move it on."""

import os
from collections.abc import Sequence
from itertools import islice
from sqlite3 import Connection
from typing import NamedTuple

from envelope.message import MESSAGE
from envelope.ports import Transaction
from mesh.delivery import outbox
from meshpost.done_file import DONE
from meshpost.home import Home
from meshpost.protocol.lifecycle import BOUNCING, State
from meshpost.protocol.outside import is_outside
from meshpost.text import flattened, shortened
from meshpost.units import KIB
from node.mail import messages
from node.mail.context import MailContext
from node.mail.tasks import result, runs, tasks, working
from node.mail.tasks.lifecycle import PAUSED, STALL
from node.mail.tasks.runs import Run
from scheduler.jobs import jobs
from scheduler.sentinels import notices, registry
from scheduler.sentinels.probe import Evidence
from scheduler.shim.files import LOG
from scheduler.state import agents, budgets, history, projects, signals
from scheduler.state.agents import Agent
from scheduler.state.signals import Signal
from scheduler.timers import timers

LOG_TAIL = 4 * KIB
MAX_DENIALS, MAX_DENIAL = 3, 300  # In one error, and the characters of each.
LOOKED_AT = 64  # Of an agent's waiting signals.


class Prospects(NamedTuple):
    """What may yet wake one agent."""

    agent: Agent
    halted: str | None  # Why the node will not run it.
    has_signals: bool  # It is running, or is about to.
    has_news: bool  # For something other than a task, whose turn is its own.
    is_waiting: bool  # For a nudge, a sentinel, a timer, a job or a task that it gave.
    is_unusable: bool = False  # It is halted by its settings, which no waiting mends.


def why_stalled(prospects: Prospects, stage: str | None, has_question: bool) -> str | None:
    """`stage` is that of the task's own signal, or None once it is read. No I/O."""
    agent = prospects.agent
    if stage == signals.OUT:
        return None
    if prospects.halted and agent.state != agents.RUNNING:
        return prospects.halted
    if stage == signals.PENDING or (stage == signals.DEFERRED and prospects.has_signals):
        return None
    if prospects.has_news or prospects.is_waiting or has_question:
        return None
    if agent.state == agents.FAILED:
        return agent.error or f"{agent.address} failed."
    return f"{agent.address} ended its turn without finishing the task, and waits for nothing."


def is_only_paused(prospects: Prospects, stage: str | None, has_question: bool) -> bool:
    """Whether the task goes on by itself once its worker is let run again. No I/O."""
    is_paused = prospects.halted is not None and not prospects.is_unusable
    return is_paused and not why_stalled(prospects._replace(halted=None), stage, has_question)


def look(tx: Transaction, mail: MailContext, started: Sequence[Run]) -> None:
    db = tx.db
    stages = {
        each.message: each.stage for each in signals.unfinished(db, [r.message for r in started])
    }
    known: dict[str, Prospects | None] = {}
    for run in started:
        if run.worker not in known:
            known[run.worker] = _prospects(db, mail, run.worker)
        if (prospects := known[run.worker]) is None:
            continue
        stage = stages.get(run.message)
        if run.state == runs.STALLED:
            # An outside caller waits through a pause, so it must hear of any later stall.
            goes_on = is_outside(run.giver) and not why_stalled(
                prospects, stage, _has_question(db, run)
            )
            if stage == signals.OUT or goes_on or _is_taken_up(db, run):
                runs.move(tx, run, runs.WORKING)
                working.tell_started(tx, mail, messages.get(db, run.message))
        elif why_stalled(prospects, stage, False):
            why = why_stalled(prospects, stage, has_question := _has_question(db, run))
            if why and not _has_done_file(db, mail, run):
                is_paused = is_only_paused(prospects, stage, has_question)
                _tell(tx, mail, run, prospects.agent, why + _denials(db, run), is_paused)


def is_finished(db: Connection, mail: MailContext, run: Run) -> bool:
    """Whether its worker has said that it is done or blocked."""
    states = [each.state for each in registry.for_tasks(db, [run.message])[-1:]]
    return registry.MATCHED in states or (
        registry.ARMED in states and _has_done_file(db, mail, run)
    )


def is_waited_on(db: Connection, mail: MailContext, run: Run) -> bool:
    """Whether its worker has arranged to be woken for more."""
    return _awaits_news(db, mail, run.worker) or _has_question(db, run)


def _prospects(db: Connection, mail: MailContext, worker: str) -> Prospects | None:
    """None for an attached agent: the node cannot know what it is about to do."""
    agent = agents.get(db, worker)
    if agent is None or agent.runner == agents.ATTACHED:
        return None
    project = projects.named(db, agent.project)
    halted = unusable = mail.plans.of(db, project).unusable.get(agent.name)
    if agent.state == agents.STOPPED:
        halted = f"{worker} is stopped. Its operator can run `meshpost agents start {worker}`."
    elif project.state != projects.RUNNING:
        halted = f"{worker}'s project {project.name} is {project.state}."
    pending = signals.in_stage(db, worker, signals.PENDING)
    due = [*signals.out_for(db, worker), *islice(pending, LOOKED_AT)]
    if due and not halted and (budget := budgets.holding_back(db, worker)):
        halted = f"{worker} cannot start: {budget.as_reason}. It then goes on by itself."
    is_running = agent.state == agents.RUNNING
    has_news = any(not _is_task(db, each) for each in due) or (is_running and not due)
    is_waiting = agent.alarm_at is not None or _awaits_news(db, mail, worker)
    return Prospects(agent, halted, is_running or bool(due), has_news, is_waiting, bool(unusable))


def _awaits_news(db: Connection, mail: MailContext, worker: str) -> bool:
    return bool(
        registry.count_own(db, worker, 1)
        or timers.count_own(db, worker, 1)
        or any(jobs.count_open(db, worker).values())
        or any(handler.awaits(db, worker) for handler in mail.handlers)
        or tasks.any_moving(db, worker)
    )


def _is_task(db: Connection, signal: Signal) -> bool:
    return runs.get(db, signal.message) is not None


def _is_taken_up(db: Connection, run: Run) -> bool:
    """Whether its worker is running on mail in its thread, or from its giver."""
    if not (held := signals.messages_of(signals.out_for(db, run.worker))):
        return False
    thread = messages.get(db, run.message).thread
    return any(
        each.kind == MESSAGE and (each.thread == thread or each.source == run.giver)
        for each in messages.load(db, held).values()
    )


def _has_question(db: Connection, run: Run) -> bool:
    asked = runs.questions(db, run.worker, run.message)
    entries, headings = outbox.entries(db, asked), messages.headings(db, asked)
    return any(
        entry.state not in (*BOUNCING, State.CANCELLED)
        and not messages.replies_to(db, headings[number]["id"])
        for number, entry in entries.items()
    )


def _has_done_file(db: Connection, mail: MailContext, run: Run) -> bool:
    """Its sentinel is about to see it, or is copying out/."""
    folder = result.folder_of(mail, db, registry.get(db, run.sentinel or ""))
    try:
        return folder.child(DONE).stat(of_link=True) is not None
    except OSError:
        return False


def _denials(db: Connection, run: Run) -> str:
    denied = history.denials(db, run.worker, registry.get(db, run.sentinel or "").armed_at)
    some = [shortened(flattened(each), MAX_DENIAL) for each in denied[:MAX_DENIALS]]
    return " ".join([" Some of its tool calls were denied.", *some]) if some else ""


def _tell(
    tx: Transaction, mail: MailContext, run: Run, agent: Agent, why: str, is_paused: bool
) -> None:
    runs.move(tx, run, runs.STALLED)
    tx.log("task.run_stalled", run.message, reason=why)
    log = _end_of_log(mail, agent)
    text = f"{why}\n\nThe end of its log:\n{log}" if log else why
    text = notices.body(Evidence(text, {}), mail.limits.body)
    facts: dict[str, object] = {"error": why, "log": log}
    if is_paused and is_outside(run.giver):
        facts[PAUSED] = True
    working.tell(tx, mail, messages.get(tx.db, run.message), STALL, text, facts)


def _end_of_log(mail: MailContext, agent: Agent) -> str:
    try:
        with (Home(mail.workplaces.home).runs / (agent.activation or "") / LOG).open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - LOG_TAIL, 0))
            return log.read().decode(errors="replace").strip()
    except OSError:
        return ""

"""An outside caller's task for an agent that answers by printing: its output is the report.

Such a caller cannot choose between `ask` and `task`, and only the worker's node knows which of the
two its agent can answer.
"""

import logging
from collections.abc import Sequence
from sqlite3 import Connection

from envelope.message import TASK, Message
from meshpost.done_file import write_done
from meshpost.errors import MeshpostError
from meshpost.protocol.outside import OUTSIDE
from node.mail import messages
from node.mail.context import MailContext
from node.mail.tasks import lifecycle, result, runs, stalls, wording
from scheduler.config.agent_spec import AgentSpec
from scheduler.sentinels import registry

log = logging.getLogger(__name__)


def takes_only_text(db: Connection, mail: MailContext, task: Message) -> bool:
    """Such a worker would take the instructions for finishing as more of its input."""
    spec = _printing_worker(db, mail, task)
    return spec is not None and spec.input == "body"


def needs_own_turn(db: Connection, mail: MailContext, task: Message) -> bool:
    """Its worker would get it with other mail, and print one answer for all."""
    spec = _printing_worker(db, mail, task)
    return spec is not None and spec.input != "body"


def report(
    db: Connection,
    mail: MailContext,
    unfinished: Sequence[runs.Run],
    had: Sequence[int],
    stdout: str,
) -> None:
    """An activation that `had` that mail has ended well, and has not said that these are done."""
    for run in unfinished:
        spec = _printing_worker(db, mail, messages.get(db, run.message)) if run.sentinel else None
        if not (run.sentinel and spec) or _answers_another(db, run, had):
            continue
        if _is_the_answer(db, mail, run, spec, stdout):
            folder = result.folder_of(mail, db, registry.get(db, run.sentinel))
            try:
                write_done(folder.shown, folder.open, {"status": lifecycle.DONE}, stdout)
            except MeshpostError as error:  # The task then stalls, and its giver hears of that.
                log.warning("%s", error)


def _answers_another(db: Connection, run: runs.Run, had: Sequence[int]) -> bool:
    """One output answers all of an activation's mail, and no outsider may read another's answer."""
    return any(
        each.source != run.giver and (each.kind == TASK or not (each.automatic or each.reply_to))
        for each in (messages.get(db, number) for number in had)
    )


def _is_the_answer(
    db: Connection, mail: MailContext, run: runs.Run, spec: AgentSpec, stdout: str
) -> bool:
    """A command may have nothing to say. A model says something even when it only waits."""
    has_text = bool(stdout.strip())
    if spec.command and has_text:
        return True
    return bool(spec.command or has_text) and not stalls.is_waited_on(db, mail, run)


def _printing_worker(db: Connection, mail: MailContext, task: Message) -> AgentSpec | None:
    spec = mail.plans.agent(db, task.recipient) if OUTSIDE in wording.facts_of(task) else None
    return spec if spec and spec.reply == "stdout" and not spec.a2a else None

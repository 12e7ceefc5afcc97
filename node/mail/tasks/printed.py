"""An outside caller's task for a command that answers by printing: its output is the report.

Such a caller cannot choose between `ask` and `task`, and only the worker's node knows which of the
two its agent can answer.
"""

import logging
from collections.abc import Sequence
from sqlite3 import Connection

from envelope.message import Message
from meshpost.done_file import write_done
from meshpost.errors import MeshpostError
from meshpost.protocol.outside import OUTSIDE
from node.mail import messages
from node.mail.context import MailContext
from node.mail.tasks import lifecycle, result, runs, wording
from scheduler.config.agent_spec import AgentSpec
from scheduler.sentinels import registry

log = logging.getLogger(__name__)


def takes_only_text(db: Connection, mail: MailContext, task: Message) -> bool:
    """Such a worker would take the instructions for finishing as more of its input."""
    spec = _printing_worker(db, mail, task)
    return spec is not None and spec.input == "body"


def report(db: Connection, mail: MailContext, unfinished: Sequence[runs.Run], stdout: str) -> None:
    """An activation that had these has ended well, and has not said that they are done."""
    for run in unfinished:
        if run.sentinel and _printing_worker(db, mail, messages.get(db, run.message)):
            folder = result.folder_of(mail, db, registry.get(db, run.sentinel))
            try:
                write_done(folder.shown, folder.open, {"status": lifecycle.DONE}, stdout)
            except MeshpostError as error:  # The task then stalls, and its giver hears of that.
                log.warning("%s", error)


def _printing_worker(db: Connection, mail: MailContext, task: Message) -> AgentSpec | None:
    spec = mail.plans.agent(db, task.recipient) if OUTSIDE in wording.facts_of(task) else None
    return spec if spec and spec.command and spec.reply == "stdout" else None

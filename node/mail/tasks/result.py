"""A task's result: what its worker left in out/. The report goes even if none of that can."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from sqlite3 import Connection

from envelope.files import attachments
from envelope.letter import Receipt
from envelope.message import Draft, Message
from envelope.ports import Transaction
from meshpost.done_file import OUT
from node.files.copying import Copier
from node.mail import bare_notices, messages, sending
from node.mail.context import MailContext
from node.mail.tasks.repo import checkouts
from node.mail.tasks.repo.stores import Stores
from scheduler.ports import Attached, Collected
from scheduler.sentinels import registry
from scheduler.sentinels.paths import WatchedPath
from scheduler.sentinels.registry import Sentinel


def folder_of(mail: MailContext, db: Connection, run: Sentinel) -> WatchedPath:
    """No link in it is followed, whatever the worker is: the node reads as the operator."""
    runs = mail.workplaces.for_tasks(db, run.owner).path
    return WatchedPath(run.spec.params["dir"], runs / run.folder, runs)


def check_giver(mail: MailContext, db: Connection, run: Sentinel) -> None:
    sending.check_takes_files(db, mail, Draft(run.owner, run.spec.notify, ""))


@asynccontextmanager
async def collect(
    mail: MailContext, copier: Copier, run: Sentinel, given: Attached
) -> AsyncIterator[Collected]:
    """Store the notice inside the block. `given` is what `done` was told to attach."""
    db = copier.store.db
    folder, stores = folder_of(mail, db, run), mail.handlers.part(Stores)
    out = folder.child(OUT)
    check = partial(check_giver, mail, db, run)
    async with (
        checkouts.collect(stores, run.task or 0, folder, given) as (given, facts),
        copier.gather([("", out)], attachments(given.manifest), check) as gathered,
    ):
        where = [f"See {out.shown} on {mail.name}."] if gathered.warnings else []
        warnings = [*given.warnings, *gathered.warnings, *where]
        yield Collected(Attached(gathered.manifest, warnings), facts)


def send_without_files(tx: Transaction, mail: MailContext, notice: Message, end: Receipt) -> bool:
    """For a notice that did not get through with its files. False if its task is forgotten."""
    numbers = [number for _, number in messages.with_ids(tx.db, [notice.reply_to or ""])]
    data = json.loads(notice.data or "{}")
    runs = [each for each in registry.for_tasks(tx.db, numbers) if each.id == data.get("sentinel")]
    if not runs:
        return False
    draft = bare_notices.without_files(mail, notice, end, runs[0].spec.notify)
    draft = draft._replace(answers=messages.get(tx.db, runs[0].task or 0))
    registry.set_notice(tx, runs[0].id, sending.notify(tx, mail, draft))
    return True

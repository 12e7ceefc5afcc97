"""The worker's node makes a run's checkout before it starts, and collects the work at its end."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from sqlite3 import Connection

import trio

from envelope.files import attachments, manifest_of
from envelope.message import Message
from envelope.ports import Store, Transaction
from mesh.peers import peers
from node.mail import mailbox, messages
from node.mail.context import MailContext
from node.mail.tasks import runs, wording
from node.mail.tasks.repo import checkout, records
from node.mail.tasks.repo.git import NoGit
from node.mail.tasks.repo.objects import COMMIT, Lacking, ObjectStore
from node.mail.tasks.repo.outgoing import LACKING
from node.mail.tasks.repo.records import Checkout
from node.mail.tasks.repo.stores import (
    BUNDLE,
    FAULTS,
    Stores,
    branch_of,
    cause,
    name_for,
    split_bundle,
)
from node.mail.tasks.runs import Run
from scheduler.ports import Attached, Collected
from scheduler.sentinels.paths import WatchedPath

log = logging.getLogger(__name__)


def why_bad(task: Message) -> str | None:
    match wording.facts_of(task).get("repo"):
        case None:
            return None
        case {"store": str(), "commit": str(commit)} if COMMIT.fullmatch(commit):
            return None
    return "The task does not name its commit. Give it again."


def note(tx: Transaction, number: int, task: Message) -> None:
    """If it has code. The bundle is the node's business, so its worker is not shown it."""
    terms, item = wording.facts_of(task), mailbox.item(tx.db, number)
    if not (terms.get("repo") and item) or why_bad(task) or records.checkout(tx.db, number):
        return
    peer, commit = peers.by_number(tx.db, item.origin), terms["repo"]["commit"]
    # By the giving node's key, so that no peer can ask for a commit that another has sent.
    parts = terms["repo"]["store"].encode(), bytes([len(commit)])
    store = name_for(b"taken", peer.key.hex().encode() if peer else b"", *parts)
    bundle, others = split_bundle(task.files)
    is_queued = bool(terms.get("queue"))
    records.put(tx, Checkout(number, store, commit, bundle.blob if bundle else None, is_queued))
    messages.relist(tx, number, manifest_of(others))


class Checkouts:
    def __init__(
        self,
        stores: Stores,
        start: Callable[[Transaction, MailContext, Run, str, Path], None],
        drop: Callable[[Transaction, MailContext, Run, str], None],
    ) -> None:
        self._stores, self._start, self._drop = stores, start, drop
        self.preparing: dict[int, str] = {}  # The worker of each run whose checkout is being made.

    async def run(self, store: Store, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            self._store = store
            task_status.started()
            await trio.sleep_forever()

    def prepare(self, tx: Transaction, run: Run, code: Checkout, worker: str) -> None:
        """The run stays queued until it is ready. After a restart, this is asked for again."""

        def begin() -> None:
            self.preparing[run.message] = worker
            self._nursery.start_soon(self._prepare, run, code, worker)

        tx.after_commit(begin)

    async def _prepare(self, run: Run, code: Checkout, worker: str) -> None:
        stores, here = self._stores, self._stores.mail.name

        def start(made: Path, tx: Transaction) -> None:
            if runs.get(tx.db, run.message) == run:
                self._start(tx, stores.mail, run, worker, made)

        def drop(why: str, tx: Transaction) -> None:
            if runs.get(tx.db, run.message) == run:
                self._drop(tx, stores.mail, run, why)

        try:
            with stores.git() as git:
                async with stores.open(git, code.store, code.base) as store:
                    await self._unbundle(self._store.db, store, code)
                    branch, author = branch_of(run.task), f"{worker}@{here}"
                    made = await checkout.make(store, code.base, branch, author, stores.room)
                await self._store.insist(partial(start, made))
        except FAULTS as error:
            log.warning("cannot check out the code of the task %s: %s", run.task, error)
            await self._store.insist(partial(drop, _why_not(error, run.task, here)))
        finally:
            del self.preparing[run.message]
            self._store.touch(runs.CHANGED)

    async def _unbundle(self, db: Connection, store: ObjectStore, code: Checkout) -> None:
        def bundle_of(each: Checkout) -> Path | None:
            return self._stores.mail.blobs.path(each.bundle) if each.bundle else None

        with suppress(Lacking):
            return await store.take_bundle(bundle_of(code), code.base)
        # It may build on one that came for a task which has yet to start.
        others = {each.base: each for each in records.with_bundles(db, code.store)}
        had = await store.git.present(others)
        for each in (each for each in others.values() if each.base not in had):
            with suppress(*FAULTS):
                await store.take_bundle(bundle_of(each), each.base)
        return await store.take_bundle(bundle_of(code), code.base)


@asynccontextmanager
async def collect(
    stores: Stores, number: int, folder: WatchedPath, given: Attached
) -> AsyncIterator[Collected]:
    """Add the run's work to those files, or why it is missing. Store the notice in the block."""
    mail, writer = stores.mail, stores.mail.copier.store
    code, run = records.checkout(writer.db, number), runs.get(writer.db, number)
    if code is None or run is None:
        yield Collected(given, {})
        return
    async with AsyncExitStack() as stack:
        try:
            git = stack.enter_context(stores.git())
            async with stores.open(git, code.store, code.base) as store:
                title = wording.title(messages.get(writer.db, run.message))
                message = f"{title}\n\nLeft uncommitted in the task {run.task}."
                author = f"{run.worker}@{mail.name}"
                work = await checkout.collect(
                    store, folder, code.base, code.result, author, message
                )
                bundle = await store.bundle(work.commit, [code.base])
            beside = list(attachments(given.manifest))
            files = await stack.enter_async_context(stores.attached(BUNDLE, bundle, beside))
            await writer.insist(lambda tx: records.put(tx, code._replace(result=work.commit)))
            warnings = [*given.warnings, *work.warnings]
            collected = Collected(Attached(files, warnings), {"repo": {"commit": work.commit}})
        except FAULTS as error:
            tree = folder.child(checkout.FOLDER).path
            why = f"{cause(error)}. Its checkout is {tree} on {mail.name}"
            collected = Collected(given, {"repo": {"error": why}})
        yield collected


def _why_not(error: Exception, task_id: str, here: str) -> str:
    retry = f"`meshpost tasks retry {task_id}`"
    if isinstance(error, Lacking):
        return f"{LACKING}. Run {retry}."
    if isinstance(error, NoGit):
        return f"{here} has no git, which --repo needs. Install it there, then run {retry}."
    return f"{here} cannot check out the task's code: {cause(error)}. To send it again: {retry}."

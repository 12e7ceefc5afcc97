"""The giver's node keeps a task's commit, and bundles it for each attempt."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from envelope.files import attachments
from envelope.letter import Receipt
from envelope.message import Message
from envelope.ports import Transaction
from mesh.delivery import outbox
from mesh.peers import peers
from meshpost.errors import BadInput, MeshpostError
from meshpost.protocol import features
from meshpost.protocol.lifecycle import State
from meshpost.text import quoted_path
from node.mail import messages
from node.mail.context import MailContext
from node.mail.tasks import tasks
from node.mail.tasks.attempts import Attempt
from node.mail.tasks.repo import records
from node.mail.tasks.repo.git import GitFailed, NoGit
from node.mail.tasks.repo.objects import Conflict, ObjectStore
from node.mail.tasks.repo.records import Repo, Sent
from node.mail.tasks.repo.source import Source
from node.mail.tasks.repo.stores import BUNDLE, Stores, cause, name_for
from node.mail.tasks.tasks import Task
from scheduler.sentinels.paths import WatchedPath

LACKING = "It lacks a commit that the bundle builds on"  # How a worker's node starts that reason.
COUNTED_ON = 32  # The latest attempts whose commits a bundle leaves out.


class Pinned(NamedTuple):
    repo: Repo  # With no task yet.
    is_named: bool  # By --ref.
    warnings: Sequence[str]


class Cargo(NamedTuple):
    """What an attempt takes with it."""

    sent: Sent  # With no attempt yet.
    files: str | None  # The task's own, and the bundle.

    @property
    def terms(self) -> dict[str, str]:
        return {"store": self.sent.store, "commit": self.sent.base}


def can_take(db: Connection, mail: MailContext, worker: str) -> bool:
    peer = peers.by_name(db, node := worker.rpartition("@")[2])
    return node == mail.name or (peer is not None and features.REPO in peer.card.features)


def require(db: Connection, mail: MailContext, node: str) -> None:
    if node != mail.name:
        features.require(node, [features.REPO], peers.named(db, node).card.features)


def check_address(db: Connection, mail: MailContext, task: int, address: str) -> None:
    if "@" in address and records.repo(db, task):
        require(db, mail, address.rpartition("@")[2])


@asynccontextmanager
async def pin(stores: Stores, folder: WatchedPath, ref: str | None) -> AsyncIterator[Pinned]:
    """Copy the commit into the node's own store. Store the task inside the block."""
    home, real = (Path(os.path.realpath(e)) for e in (stores.mail.workplaces.home, folder.path))
    if folder.root is None and real.is_relative_to(home):  # An agent's, whoever names it.
        folder = WatchedPath(str(real), real, home)
    async with AsyncExitStack() as stack:
        advice = "Name a folder of a git repository."
        try:
            git = stack.enter_context(stores.git())
            source = await Source.find(git, folder)
            commit, top = await source.resolve(ref), source.top
            root = str(top.root) if top.root else None
            repo = Repo(
                0, store_name(source), top.shown, str(top.path), root, source.identity, commit
            )
            if any("\ud800" <= char <= "\udfff" for char in repo.path + repo.identity):
                raise GitFailed("its whole path is not valid UTF-8")
            advice = (
                "Nothing was sent. See `git fsck` there; a partial clone needs all its objects."
            )
            store = await stack.enter_async_context(stores.open(git, repo.store, commit))
            stack.callback(stores.mail.copier.store.touch, records.FORGOTTEN)
            await source.copy_to(store, commit)
            warnings = await source.left_behind(store, commit)
        except NoGit as error:
            raise BadInput(f"--repo needs git: {error}. Install it, and try again.") from None
        except (GitFailed, OSError) as error:
            shown = quoted_path(folder.shown)
            raise BadInput(f"Cannot send the code in {shown}: {cause(error)}. {advice}") from None
        yield Pinned(repo, ref is not None, warnings)


def store_name(source: Source) -> str:
    return name_for(b"confined" if source.original else b"own", os.fsencode(source.identity))


def add(
    tx: Transaction,
    mail: MailContext,
    number: int,
    task: Message,
    pinned: Pinned | None,
    after: Sequence[Task],
) -> list[str]:
    """Without --ref, it starts from the results of those before it. Returns warnings."""
    earlier = {repo.store: repo for each in after if (repo := records.repo(tx.db, each.message))}
    if pinned:
        repo, warnings = pinned.repo, list(pinned.warnings)
        if repo.store in earlier and not pinned.is_named:
            repo, warnings = repo._replace(start=None), []
    elif len(earlier) == 1:
        repo, warnings = next(iter(earlier.values()))._replace(start=None, result=None), []
    else:
        several = (
            "It comes after work in several repositories, and gets none. Name one with --repo."
        )
        return [several] if earlier else []
    if any(each.name.partition("/")[0] == BUNDLE for each in attachments(task.files)):
        raise BadInput(f"A task's code travels as {BUNDLE}. Rename that attachment.")
    records.put(tx, repo._replace(task=number))
    check_address(tx.db, mail, number, task.destination)
    return warnings


@asynccontextmanager
async def cargo(stores: Stores, task: Task, repo: Repo, node: str) -> AsyncIterator[Cargo]:
    """Store the attempt inside the block."""
    db = stores.mail.copier.store.db
    require(db, stores.mail, node)
    earlier = (records.repo(db, each.message) for each in tasks.earlier(db, task))
    results = [e.result for e in earlier if e and e.result and e.store == repo.store]
    async with AsyncExitStack() as stack:
        try:
            if not (starts := [repo.start] if repo.start else results):
                raise GitFailed("the tasks that it comes after have left no branch")
            git = stack.enter_context(stores.git())
            store = await stack.enter_async_context(stores.open(git, repo.store, starts[0]))
            await refill(store, repo, starts)
            giver, message = f"{task.giver}@{stores.mail.name}", f"Merge the work before {task.id}"
            base = await store.merge(starts, giver, message)
            there = _commits_at(db, repo.store, node)
            bundle = await store.bundle(base, there)
        except Conflict as error:
            raise MeshpostError(
                f"The results of the tasks that it comes after cannot be merged: {error}. Merge "
                "their branches yourself, and give the task again with --repo and --ref."
            ) from None
        except (GitFailed, OSError) as error:
            raise MeshpostError(
                f"Its code cannot be bundled: {cause(error)}. Mend that, and retry the task."
            ) from None
        own = list(attachments(messages.get(db, task.message).files))
        async with stores.attached(BUNDLE, bundle, own) as files:
            yield Cargo(Sent(0, task.message, repo.store, node, base, not there), files)


async def source_of(store: ObjectStore, repo: Repo) -> Source:
    """The same repository, though the working tree that was named may be gone."""
    root = Path(repo.root) if repo.root else None
    for path in (repo.path,) if root else (repo.path, repo.identity):
        try:
            found = await Source.find(store.git, WatchedPath(repo.shown, Path(path), root))
        except NoGit:
            raise
        except GitFailed:
            continue
        if found.identity == repo.identity:
            return found
    raise GitFailed(f"the repository is no longer at {quoted_path(repo.shown)}")


async def refill(store: ObjectStore, repo: Repo, commits: Sequence[str]) -> None:
    """A backup has no stores, so after a restore the commits come from the repository again."""
    for commit in set(commits).difference(await store.git.present(commits)):
        await (await source_of(store, repo)).copy_to(store, commit)


def goes_again_whole(tx: Transaction, attempt: Attempt, end: Receipt) -> bool:
    """For an attempt that has ended badly. Its node may have been restored, or pruned."""
    sent = records.sent_for(tx.db, attempt.task, attempt.message)
    if sent is None or not (end.reason or "").startswith(LACKING):
        return False
    records.doubt(tx, sent.store, sent.node)
    return not sent.is_whole


def _commits_at(db: Connection, store: str, node: str) -> list[str]:
    """Only what is known to have arrived: the giver may be away when the bundle is opened."""
    sent = records.sent_to(db, store, node, COUNTED_ON)
    entries = outbox.entries(db, [each.attempt for each in sent]).values()
    arrived = {each.message for each in entries if each.state in (State.DELIVERED, State.READ)}
    bases = {each.base for each in sent if each.result or each.attempt in arrived}
    return sorted(bases | {each.result for each in sent if each.result})

"""The giver's node makes a result's branch, and only then lets its notice through."""

from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import trio

from envelope.files import manifest_of
from envelope.message import MESSAGE, Message
from envelope.ports import Store, Transaction
from meshpost.errors import BadInput
from meshpost.protocol.data import data_to_text
from meshpost.protocol.lifecycle import State
from meshpost.text import printable, shortened
from meshpost.units import MIB
from node.mail import mailbox, messages
from node.mail.tasks import attempts, lifecycle, wording
from node.mail.tasks.attempts import Attempt
from node.mail.tasks.repo import outgoing, records
from node.mail.tasks.repo.git import GitFailed
from node.mail.tasks.repo.objects import COMMIT, Changes, ObjectStore
from node.mail.tasks.repo.records import Repo, Sent
from node.mail.tasks.repo.stores import (
    BUNDLE,
    FAULTS,
    PATCH,
    Stores,
    branch_of,
    cause,
    split_bundle,
)
from node.mail.tasks.tasks import Task

MAX_PATCH = 16 * MIB
MAX_CAUSE = 1_000
_OURS = ("repo", "branch", "base", "filesChanged")  # In a notice's data. No worker can set them.


class Branch(NamedTuple):
    name: str
    commit: str
    changes: Changes


def holds_back(tx: Transaction, task: Task, attempt: Attempt, number: int, notice: Message) -> bool:
    """Whether it must wait for its branch. The result of an earlier attempt gets none."""
    if notice.kind != lifecycle.RESULT or attempt.heard or task.attempt != attempt.message:
        return False
    sent = records.sent_for(tx.db, task.message, attempt.message)
    if sent is None or sent.notice == number:
        return False
    records.add_arrival(tx, number, task.message)
    return True


class Branches(NamedTuple):
    stores: Stores
    deliver: Callable[[Transaction, int], None]

    async def run(self, writer: Store) -> None:
        def new(tx: Transaction) -> set[int] | None:
            return records.arrivals(tx.db).keys() - begun or None

        async def make(number: int) -> None:
            await self._add_branch(writer, number)
            begun.remove(number)
            writer.touch(records.ARRIVED)

        begun: set[int] = set()
        async with trio.open_nursery() as nursery:
            while True:
                for number in sorted(await writer.until([records.ARRIVED], new)):
                    begun.add(number)
                    nursery.start_soon(make, number)

    async def _add_branch(self, writer: Store, number: int) -> None:
        db, stores = writer.db, self.stores
        notice = messages.get(db, number)
        about = attempts.about(db, notice)
        repo = about and records.repo(db, about[0].message)
        sent = about and records.sent_for(db, about[0].message, about[1].message)
        if not (about and repo and sent):
            await writer.insist(lambda tx: self._let_through(tx, number, lambda: None))
            return
        task, attempt = about
        async with AsyncExitStack() as stack:
            store, commit, branch = None, None, None
            try:
                git = stack.enter_context(stores.git())
                store = await stack.enter_async_context(stores.open(git, repo.store, sent.base))
                commit = await self._unbundle(store, repo, sent, notice)
                changes = await store.changes(sent.base, commit)
                source, ours = await outgoing.source_of(store, repo), [repo.result or ""]
                name = await source.add_branch(store, branch_of(task.id), commit, sent.base, ours)
                branch = Branch(name, commit, changes)
                told = _with_branch(notice, task, repo, sent, branch)
            except FAULTS as error:
                told = _without_branch(notice, task, cause(error), commit is not None)
            with suppress(*FAULTS):  # The notice must go all the same.
                others = split_bundle(notice.files)[1]
                if store and commit and not (branch and PATCH in (each.name for each in others)):
                    name, path = await _to_attach(store, sent, commit, branch)
                    files = await stack.enter_async_context(stores.attached(name, path, others))
                    told = told._replace(files=files)

            def record(tx: Transaction) -> None:
                latest = records.sent_for(tx.db, task.message, attempt.message) or sent
                records.put(tx, latest._replace(notice=number, result=commit or sent.result))
                if branch:
                    records.put(tx, repo._replace(result=branch.commit))
                    tx.log("task.branch", task.message, branch=branch.name, commit=branch.commit)
                messages.relist(tx, number, told.files)
                messages.rewrite(tx, number, told if branch else _as_trouble(tx, told))

            await writer.insist(lambda tx: self._let_through(tx, number, lambda: record(tx)))

    def _let_through(self, tx: Transaction, number: int, record: Callable[[], None]) -> None:
        item = mailbox.item(tx.db, number)
        if records.remove_arrival(tx, number) and item and item.state == State.DELIVERED:
            record()
            self.deliver(tx, number)

    async def _unbundle(self, store: ObjectStore, repo: Repo, sent: Sent, notice: Message) -> str:
        bundle = split_bundle(notice.files)[0]
        match wording.facts_of(notice).get("repo"):
            case {"commit": str(commit)} if COMMIT.fullmatch(commit):
                await outgoing.refill(store, repo, [sent.base])
                if bundle is None and commit != sent.base:
                    raise GitFailed("its bundle did not come with the notice")
                await store.take_bundle(bundle and self.stores.mail.blobs.path(bundle.blob), commit)
                return commit
            case {"error": str(why)}:
                why = printable(shortened(why, MAX_CAUSE))
                raise GitFailed(f"{notice.sender_node} could not collect the work: {why}")
        raise GitFailed(f"{notice.sender_node} sent no commit")


async def _to_attach(
    store: ObjectStore, sent: Sent, commit: str, branch: Branch | None
) -> tuple[str, Path | None]:
    """The patch. With no branch, a bundle that needs no repository."""
    if branch is None:
        return BUNDLE, await store.bundle(commit, [])
    small = store._replace(git=store.git._replace(max_size=MAX_PATCH))
    return PATCH, await small.patch(sent.base, commit) if branch.changes.files else None


def _with_branch(notice: Message, task: Task, repo: Repo, sent: Sent, branch: Branch) -> Message:
    lines = [f"Branch: {branch.name}, in {repo.shown}"]
    if branch.name != branch_of(task.id):
        lines.append(f"The name {branch_of(task.id)} is in use there, so it was left alone.")
    lines += branch.changes.stat.split("\n") if branch.changes.files else ["No file was changed."]
    facts = {"branch": branch.name, "base": sent.base, "filesChanged": branch.changes.files}
    commit = wording.facts_of(notice).get("commit") or branch.commit
    files = manifest_of(split_bundle(notice.files)[1])
    return _reworded(notice, lines, facts | {"commit": commit})._replace(files=files)


def _without_branch(notice: Message, task: Task, why: str, has_work: bool) -> Message:
    state, branch = wording.state_after(notice), branch_of(task.id)
    error = f"Its worker says that it is {state}, but the branch could not be made: {why}."
    lines = [error, f"To have the work sent again: meshpost tasks resume {task.id} 'Finish again.'"]
    if has_work:
        lines.append(
            f"Or take it from this notice, in any repository: meshpost save {notice.id} && "
            f"git fetch {BUNDLE} meshpost:{branch}"
        )
    elif split_bundle(notice.files)[0]:
        lines.append(f"The bundle is attached as it came: meshpost save {notice.id}")
    return _reworded(notice, lines, {"task": task.id, "error": error, "log": ""})


def _as_trouble(tx: Transaction, notice: Message) -> Message:
    """It ends its attempt, but not the task."""
    about = attempts.about(tx.db, notice)
    if about is None:
        return notice._replace(kind=MESSAGE)
    task, attempt = about
    attempts.put(tx, attempt._replace(heard=True, over=True))
    is_open = task.attempt == attempt.message and task.state in lifecycle.UNFINISHED
    return notice._replace(kind=lifecycle.STALL if is_open and not attempt.dropped else MESSAGE)


def _reworded(notice: Message, lines: list[str], facts: dict[str, Any]) -> Message:
    theirs = {name: each for name, each in wording.facts_of(notice).items() if name not in _OURS}
    try:
        data = data_to_text(theirs | facts)
    except BadInput:  # There is no room for both.
        data = data_to_text({"status": wording.state_after(notice)} | facts)
    return notice._replace(body="\n".join([*lines, notice.body]), data=data)

"""G8: a sentinel's end and its one notice are a single transaction."""

from collections.abc import Sequence

from envelope.address import Address
from envelope.draft import Draft
from envelope.ids import new_id
from envelope.ports import Transaction
from scheduler import effects, timers
from scheduler.ports import Post
from scheduler.sentinels import notices, register
from scheduler.sentinels.notices import Ending
from scheduler.sentinels.register import Sentinel


def end(
    tx: Transaction, post: Post, sentinel_id: str, ending: Ending, quiet_for: str | None = None
) -> Sentinel:
    """The first end counts. If the notice is for `quiet_for`, it is stored as already read."""
    sentinel = register.get(tx.db, sentinel_id)
    if sentinel.state != register.ARMED:
        return sentinel
    terms, successor = sentinel.terms, None
    if ending.state == register.EXHAUSTED and terms.rearm:
        # It inherits the memory, so that nothing falls between the two.
        again, successor = terms._replace(rearm=terms.rearm - 1), new_id()
        register.add(tx, successor, sentinel.owner, again, sentinel.waiting_for, sentinel.memory)
    task = post.load(tx.db, [sentinel.task])[sentinel.task] if sentinel.task else None
    draft = Draft(
        sentinel.owner,
        terms.notify,
        notices.body(ending.evidence, post.limits.body),
        terms.priority,
        f"sentinel.{ending.state}",
        answers=task,
        data=notices.data(sentinel, ending.evidence, task=task and task.id, rearmedAs=successor),
        automatic=True,
    )
    notice = post.notify(tx, draft)
    register.close(tx, sentinel, ending.state, notice, successor)
    if sentinel.task:
        timers.stop_heartbeat(tx, sentinel.task)
        if ending.state == register.MATCHED:
            effects.credit(tx, sentinel.owner, "task.finished", {"run": sentinel.id})
    listener = Address.parse(terms.notify)
    if (listener.local_part(), listener.node) == (quiet_for, post.name):
        post.hush(tx, notice)
    return register.get(tx.db, sentinel_id)


def kill(
    tx: Transaction, post: Post, some: Sequence[Sentinel], reason: str, quiet_for: str | None = None
) -> None:
    for sentinel in some:
        end(tx, post, sentinel.id, notices.killed(sentinel, reason), quiet_for)


def forget_owner(tx: Transaction, post: Post, agent: str) -> None:
    """An agent is being removed: whoever else waits on its sentinels is told."""
    kill(tx, post, list(register.listed(tx.db, owner=agent)), f"{agent} was removed.", agent)
    for timer in list(timers.listed(tx.db, owner=agent)):
        timers.cancel(tx, timer)

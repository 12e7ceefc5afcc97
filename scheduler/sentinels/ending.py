"""G8: a sentinel's end and its one notice are a single transaction."""

from collections.abc import Sequence

from envelope.address import Address
from envelope.message import Draft
from envelope.ports import Transaction
from meshpost.protocol.ids import new_id
from scheduler import effects
from scheduler.ports import Mailer
from scheduler.sentinels import notices, registry
from scheduler.sentinels.notices import SentinelEnd
from scheduler.sentinels.probe import MISSED
from scheduler.sentinels.registry import Sentinel
from scheduler.timers import timers


def end(
    tx: Transaction,
    mailer: Mailer,
    sentinel_id: str,
    result: SentinelEnd,
    quiet_for: str | None = None,
) -> Sentinel:
    """The first end counts. If the notice is for `quiet_for`, it is stored as already read."""
    sentinel = registry.get(tx.db, sentinel_id)
    if sentinel.state != registry.ARMED:
        return sentinel
    spec, successor = sentinel.spec, None
    if result.state == registry.EXHAUSTED and spec.rearm and not result.is_stall:
        # It inherits the memory, so that nothing falls between the two.
        again, successor = spec._replace(rearm=spec.rearm - 1), new_id()
        memory = {key: value for key, value in sentinel.memory.items() if key != MISSED}
        registry.add(tx, successor, sentinel.owner, again, sentinel.waiting_for, memory)
    task = mailer.load(tx.db, [sentinel.task])[sentinel.task] if sentinel.task else None
    about: dict[str, object] = {"task": task and task.id, "rearmedAs": successor}
    about |= {"taskSeconds": round(tx.now - sentinel.armed_at, 3)} if task else {}
    draft = Draft(
        sentinel.owner,
        spec.notify,
        notices.body(result.evidence, mailer.limits.body),
        spec.priority,
        f"sentinel.{result.state}",
        answers=task,
        data=notices.data(sentinel, result.evidence, **about),
        automatic=True,
        files=result.files,
    )
    notice = mailer.notify(tx, draft)
    registry.close(tx, sentinel, result.state, notice, successor)
    if sentinel.task:
        timers.stop_heartbeat(tx, sentinel.task)
        if result.state == registry.MATCHED:
            effects.credit(tx, sentinel.owner, "task.finished", {"run": sentinel.id})
    listener = Address.parse(spec.notify)
    if (listener.local_part(), listener.node) == (quiet_for, mailer.name):
        mailer.read_without_waking(tx, notice)
    return registry.get(tx.db, sentinel_id)


def kill(
    tx: Transaction,
    mailer: Mailer,
    some: Sequence[Sentinel],
    reason: str,
    quiet_for: str | None = None,
) -> None:
    for sentinel in some:
        end(tx, mailer, sentinel.id, notices.killed(sentinel, reason), quiet_for)


def forget_owner(tx: Transaction, mailer: Mailer, agent: str) -> None:
    """An agent is being removed: whoever else waits on its sentinels is told."""
    kill(tx, mailer, list(registry.listed(tx.db, owner=agent)), f"{agent} was removed.", agent)
    for timer in list(timers.listed(tx.db, owner=agent)):
        timers.cancel(tx, timer)

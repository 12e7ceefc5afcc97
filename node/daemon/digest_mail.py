"""`digest` in node.yaml: mailing the digest to `user` on a schedule."""

import json
from collections.abc import Awaitable, Callable

import trio

from envelope.address import POSTMASTER, USER
from envelope.message import Draft
from envelope.ports import NEVER, Clock, Store, Transaction
from meshpost.units import DAY, HOUR, MINUTE
from node.api.digest import DigestReport
from node.store import database
from scheduler.ports import Mailer
from scheduler.timers.schedule import Schedule

SETTLING = MINUTE  # After a sleep or a start, for the links to come back.
_NAME = "digest"  # Of the setting, and of the topic that says that it has changed.


def configure(tx: Transaction, when: str | None) -> None:
    """The setting has the schedule, the time that it counts from, and when the last one went."""
    known = json.loads(database.setting(tx.db, _NAME) or "{}")
    if known.get("when") != when:
        _keep(tx, known | {"when": when, "from": tx.now})


async def send_next(
    store: Store, clock: Clock, mailer: Mailer, compose: Callable[[float], Awaitable[DigestReport]]
) -> None:
    """Returns once one is sent, or the setting has changed. All that were missed come as one."""
    stored = database.setting(store.db, _NAME)
    known, due = json.loads(stored or "{}"), NEVER
    if known.get("when"):
        was_set_back = known["from"] > clock.now() + HOUR
        start = clock.now() if was_set_back else known["from"]
        due = Schedule.parse(known["when"], None, start).after(start, start) or NEVER
    with clock.timeout_at(due):
        await store.until([_NAME], lambda tx: database.setting(tx.db, _NAME) != stored or None)
        return
    if clock.now() > due + SETTLING:
        await trio.sleep(SETTLING)
    now = clock.now()
    report = await compose(now - known["sent"] if known.get("sent", NEVER) < now else DAY)

    def send(tx: Transaction) -> None:
        if database.setting(tx.db, _NAME) == stored:
            data = json.dumps({"digest": report["counts"], "cost": report["cost"]})
            mailer.notify(tx, Draft(POSTMASTER, USER, report["text"], data=data, automatic=True))
            _keep(tx, known | {"from": max(now, due), "sent": now})

    await store.insist(send)


def _keep(tx: Transaction, setting: dict[str, object]) -> None:
    database.set_setting(tx.db, _NAME, json.dumps(setting))
    tx.touch(_NAME)

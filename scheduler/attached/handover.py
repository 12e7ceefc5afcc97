"""What a hook carries to its agent: whole signals while they fit, and word of the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from envelope.ports import Transaction
from envelope.priority import Priority
from scheduler import records
from scheduler.attached import doorbell, leases
from scheduler.attached.leases import Lessee
from scheduler.ports import Mailer
from scheduler.state import signals
from scheduler.state.signals import Signal
from scheduler.waking import prompt

MAX_SIGNALS = 20
ROOM_FOR_NOTES = 500  # Bytes, for the first line and the announcement.


class Handover(NamedTuple):
    text: str | None = None
    numbers: Sequence[int] = ()  # The signals in the text. They are leased.
    announced: int = 0  # The newest of those that it only speaks of.


def prepare(
    tx: Transaction,
    mailer: Mailer,
    agent: str,
    lessee: Lessee,
    room: int,
    least_urgent: int,
    known: int,
    in_activation: bool = False,
    client: str | None = None,
) -> Handover:
    """What is left over is announced, unless none of it is newer than the signal `known`."""
    waiting = records.batch(signals.waiting(tx.db, agent), MAX_SIGNALS, least_urgent)
    fitting, fenced = _fit(tx, mailer, waiting, room - ROOM_FOR_NOTES)
    leases.lend(tx, fitting, lessee)
    left = doorbell.backlog(tx.db, agent, least_urgent)
    if not fitting and left.newest <= known:
        return Handover()
    if not room:
        return Handover(doorbell.line(agent, client), (), left.newest)
    parts = []
    reply = "meshpost reply ID TEXT" + ("" if in_activation else f" --as {agent}")
    fetch = "meshpost boundary" if in_activation else f"meshpost recv --as {agent}"
    or_reply, or_fetch = (
        (f", or `{reply}`", f", or run `{fetch}`") if doorbell.has_shell(client) else ("", "")
    )
    if fitting:
        parts += [f"meshpost mail for you. Answer with the meshpost tool send{or_reply}.", fenced]
    if left.size:
        parts.append(
            f"meshpost: {left.size:,} {'urgent ' if least_urgent <= Priority.P1 else ''}"
            f"{'message does' if left.size == 1 else 'messages do'} not fit here, and "
            f"{'is' if left.size == 1 else 'are'} still unread. Use the meshpost tool receive"
            f"{or_fetch}."
        )
    return Handover("\n\n".join(parts), [each.number for each in fitting], left.newest)


def _may_fit(tx: Transaction, mailer: Mailer, signal: Signal, room: int) -> bool:
    """`size` counts data fourfold, and the whole list of files, of which a text has only a few."""
    if signal.size <= 4 * room:
        return True
    some = mailer.load(tx.db, signals.messages_of([signal])).values()
    return any(each.files and each.body_size <= room for each in some)


def _fit(
    tx: Transaction, mailer: Mailer, waiting: Sequence[Signal], room: int
) -> tuple[list[Signal], str]:
    """One that is too large does not hold up the smaller ones behind it."""
    small = [each for each in waiting if _may_fit(tx, mailer, each, room)]
    fitting: list[Signal] = []
    shown: list[prompt.Record] = []
    text = ""
    for signal, record in zip(small, records.as_records(tx.db, mailer, small), strict=True):
        longer = prompt.fenced(mailer.name, [*shown, record])
        if len(longer.encode(errors="replace")) <= room:
            text = longer
            fitting.append(signal)
            shown.append(record)
        elif len(prompt.fenced(mailer.name, [record]).encode(errors="replace")) <= room:
            break  # It goes first next time, so the order holds.
    return fitting, text

"""What becomes of the signals of a failed activation, and of those that are given up."""

from collections.abc import Sequence

from envelope.ports import Transaction
from scheduler.ports import Mailer
from scheduler.state import signals
from scheduler.state.signals import MAX_FAILURES, Signal
from scheduler.waking import nudges


def keep_for_next_time(
    tx: Transaction, mailer: Mailer, agent: str, had: Sequence[Signal], error: str
) -> None:
    """A failure counts only against a signal that ran alone. A batch is first taken apart."""
    signals.move(tx, [each for each in had if each.kind in nudges.KINDS], signals.CLOSED)
    work = [each for each in had if each.kind not in nudges.KINDS]
    # One that began alone may have taken more at a boundary. It must count, or this would not end.
    suspects = work if len(work) == 1 else [each for each in work if each.alone]
    blamed = min(suspects, key=signals.urgency, default=None)
    if others := [each for each in work if each is not blamed]:
        signals.move(tx, others, signals.PENDING)
        signals.set_alone(tx, others)
        reason = f"{agent} failed on it and other mail together, and will try it alone. {error}"
        mailer.tell_of_attempt(tx, signals.messages_of(others), reason)
    if blamed is None:
        return
    if (failures := blamed.failures + 1) >= MAX_FAILURES:
        give_up(tx, mailer, [blamed], f"{agent} failed on it {failures} times. {error}")
    else:
        signals.count_failure(tx, blamed)
        reason = f"{agent} failed on it (attempt {failures} of {MAX_FAILURES}). {error}"
        mailer.tell_of_attempt(tx, signals.messages_of([blamed]), reason)


def give_up(tx: Transaction, mailer: Mailer, lost: Sequence[Signal], reason: str) -> None:
    signals.move(tx, lost, signals.CLOSED)
    mailer.mark_failed(tx, signals.messages_of(lost), reason)

"""A timer whose mail bounces is cancelled, or its further bounces are kept quiet."""

from envelope.letter import Receipt
from envelope.message import TIMER, Message
from envelope.ports import Transaction
from meshpost.protocol.lifecycle import State
from node.mail.handler import Handler
from node.mail.reports import Bounce
from scheduler.timers import timers


class TimerHandler(Handler):
    feature = "timers"
    kinds = (TIMER,)

    def undelivered(
        self, tx: Transaction, number: int, message: Message, end: Receipt, bounce: Bounce | None
    ) -> Bounce | None:
        if bounce is None:
            return None
        advice = timers.note_bounce(tx, message, refused=end.says == State.REFUSED)
        return None if advice is None else bounce._replace(advice=advice)


HANDLER = TimerHandler

"""A job's notice travels as plain mail does. If its files cannot go, it goes without them."""

from envelope.letter import Receipt
from envelope.message import Message
from envelope.ports import Transaction
from meshpost.protocol.data import data_from_text
from meshpost.protocol.features import JOBS
from node.mail import bare_notices, sending
from node.mail.handler import Handler
from node.mail.reports import Bounce
from scheduler.jobs import jobs


class JobHandler(Handler):
    feature = "mail"  # A node that runs no jobs can still be told of one.
    more_features = (JOBS,)
    kinds = (jobs.NOTICE,)

    def undelivered(
        self, tx: Transaction, number: int, message: Message, end: Receipt, bounce: Bounce | None
    ) -> Bounce | None:
        if not (bounce and bare_notices.may_be_for_files(message, end)):
            return bounce
        if (job := jobs.by_id(tx.db, data_from_text(message.data)["job"])) is None:
            return bounce
        draft = bare_notices.without_files(self.mail, message, end, job.spec.notify)
        jobs.set_notice(tx, job.id, sending.notify(tx, self.mail, draft), instead_of=message.id)
        return None


HANDLER = JobHandler

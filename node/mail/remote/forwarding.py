"""`node.operator`: passing on the mail for `user` that was not readdressed as it was sent."""

from itertools import islice
from sqlite3 import Connection

import trio

from envelope.address import POSTMASTER, USER
from envelope.message import BOUNCE, Draft, Message
from envelope.ports import Store, Transaction
from mesh.peers import peers
from mesh.peers.peers import SELF
from meshpost.errors import BadInput
from meshpost.protocol.data import data_from_text, data_to_text
from node.mail import delivery, messages, sending
from node.mail.context import MailContext
from scheduler.sentinels import notices
from scheduler.sentinels.probe import Evidence
from scheduler.state import signals

CHANGED = "operator"  # Topic: the setting has.
LOCAL_FIRST = 1  # Seconds in which a command that waits here may take it.
AT_ONCE, LOOKED_AT = 50, 1_000


async def run(store: Store, mail: MailContext) -> None:
    def forward_some(tx: Transaction) -> None:
        for number, message in _due(tx.db, mail).items():
            copy = sending.notify(tx, mail, _copy(mail, message))
            tx.log("message.forwarded", number, to=mail.operator, copy=copy)
            delivery.read_without_waking(tx, mail, [number])

    while True:
        # With no operator, mail for `user` costs nothing here.
        await store.until([CHANGED, peers.CHANGED], lambda tx: mail.forwards_to(tx.db))
        await store.until([signals.topic(USER), CHANGED], lambda tx: _due(tx.db, mail) or None)
        await trio.sleep(LOCAL_FIRST)
        await store.insist(forward_some)


def _due(db: Connection, mail: MailContext) -> dict[int, Message]:
    if not mail.forwards_to(db):
        return {}
    pending = signals.messages_of(list(islice(signals.waiting(db, USER), LOOKED_AT)))
    some = ((number, messages.get(db, number)) for number in pending)
    return dict(islice(((n, each) for n, each in some if not _would_loop(db, each)), AT_ONCE))


def _would_loop(db: Connection, message: Message) -> bool:
    """It has been forwarded once, or says that a forward has failed."""
    if message.kind == BOUNCE and message.reply_to:
        bounced = messages.numbers_of(db, [message.reply_to], SELF).values()
        return any(messages.get(db, number).sender == POSTMASTER for number in bounced)
    data = data_from_text(message.data) if message.sender == POSTMASTER else None
    return isinstance(data, dict) and "forwarded" in data


def _copy(mail: MailContext, message: Message) -> Draft:
    """It comes from this node, which cannot vouch for another's sender."""
    short = message.id[-8:]
    line = f"For {USER}@{mail.name}, from {message.source} ({message.kind} {short})."
    if not message.automatic:
        line += f" To answer it: meshpost reply {short} --on {mail.name} TEXT"
    about = {"forwarded": {"id": message.id, "from": message.source, "kind": message.kind}}
    try:
        data = data_to_text(about | {"data": data_from_text(message.data)})
    except BadInput:  # There is no room for both.
        data = data_to_text(about)
    body = notices.body(Evidence(line, {}, message.body), mail.limits.body)
    draft = Draft(POSTMASTER, mail.operator, body, message.priority, data=data, automatic=True)
    return draft._replace(files=message.files)

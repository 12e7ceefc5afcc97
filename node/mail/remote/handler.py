"""The notice of what was armed or run with `--on` is let through, as an awaited reply is."""

from collections.abc import Mapping
from sqlite3 import Connection
from typing import ClassVar

from envelope.address import USER
from envelope.message import Message
from envelope.ports import Store, Transaction
from mesh.peers.peers import SELF
from meshpost.protocol.data import data_from_text
from meshpost.protocol.features import ADMIN
from meshpost.protocol.ids import is_id
from node.mail.handler import Handler
from node.mail.remote import expected, forwarding
from node.mail.verdicts import Facts

_NOTICES = ("sentinel.", "job.")


class RemoteHandler(Handler):
    feature = "mail"
    more_features = (ADMIN,)
    tables: ClassVar[Mapping[int, str]] = {2: expected.TABLES}

    def concerns(self, kind: str, sender: str, recipient: str) -> bool:
        return sender == USER and kind.startswith(_NOTICES)

    def examine(self, db: Connection, origin: int, message: Message, facts: Facts) -> Facts:
        return facts._replace(awaited=True) if _is_expected(db, origin, message) else facts

    def stored(
        self, tx: Transaction, origin: int, number: int, message: Message, state: str
    ) -> None:
        if _is_expected(tx.db, origin, message):
            thing, successor = _about(message) or "", _id_in(message, "rearmedAs")
            expected.end(tx, origin, message.recipient, thing, successor)

    async def run(self, store: Store) -> None:
        await forwarding.run(store, self.mail)

    def awaits(self, db: Connection, agent: str) -> bool:
        return expected.any_for(db, agent)

    def expire(self, tx: Transaction) -> float:
        return expected.expire(tx)

    def peer_removed(self, tx: Transaction, peer: int) -> None:
        expected.forget_peer(tx, peer)


def _is_expected(db: Connection, origin: int, message: Message) -> bool:
    if origin == SELF or not (thing := _about(message)):
        return False
    return expected.is_expected(db, origin, message.recipient, thing)


def _about(notice: Message) -> str | None:
    return _id_in(notice, notice.kind.partition(".")[0])


def _id_in(notice: Message, field: str) -> str | None:
    value = data.get(field) if isinstance(data := data_from_text(notice.data), dict) else None
    return value if isinstance(value, str) and is_id(value) else None


HANDLER = RemoteHandler

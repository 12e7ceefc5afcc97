"""The sender's record of how far each message's files have got. It ends with the verdict."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.letter import LATER, Receipt
from envelope.ports import Transaction
from envelope.ranges import NOTHING, Ranges
from envelope.transfer import ENOUGH, TransferStatus
from mesh.delivery import outbox

_COLUMNS = "message, id, size, round, answered, acked, carrier, carried_round, carried"


class Transfer(NamedTuple):
    message: int
    id: str
    size: int
    round: int = 0  # Of the last offer.
    answered: int = 0  # The latest round that the peer has answered.
    acked: Ranges = NOTHING
    # What a carrier has stored. It is not sent there again, until the answer to a later round
    # shows that the peer did not get it.
    carrier: str | None = None
    carried_round: int = 0
    carried: Ranges = NOTHING

    @property
    def remaining(self) -> int:
        return self.size - self.acked.union(self.carried).size

    def after(self, status: TransferStatus) -> "Transfer | None":
        """None for a status that is out of date."""
        if not self.answered <= status.round <= self.round:
            return None
        have = status.have.without(Ranges([(self.size, 2**64)]))
        # An offer's answer is the whole truth, since the peer may have lost what it had.
        is_first = status.round > self.answered
        acked = have if is_first and status.says != ENOUGH else self.acked.union(have)
        is_lost = status.round > self.carried_round or status.says == LATER
        carried = NOTHING if is_lost else self.carried
        return self._replace(answered=status.round, acked=acked, carried=carried)


def get(db: Connection, number: int) -> Transfer | None:
    return _select(db, "message = ?", number)


def next_round(tx: Transaction, peer: int, number: int, message_id: str, size: int) -> Transfer:
    """Committed before the offer leaves, so that a withdrawal is sent on to the peer."""
    if (transfer := get(tx.db, number)) is None:
        query = "INSERT INTO transfers (message, peer, id, size) VALUES (?, ?, ?, ?)"
        tx.db.execute(query, (number, peer, message_id, size))
        transfer = Transfer(number, message_id, size)
        outbox.note_transmission(tx, [number])
        tx.log("message.offered", number, bytes=size)
    return _save(tx, transfer._replace(round=transfer.round + 1))


def hear(tx: Transaction, peer: int, status: TransferStatus) -> Transfer | None:
    before = _select(tx.db, "id = ? AND peer = ?", status.id, peer)
    if (transfer := before and before.after(status)) is None:
        return None
    if status.says != LATER or status.reason:
        explain(tx, peer, transfer, status.reason)
    return _save(tx, transfer)


def note_carried(tx: Transaction, number: int, carrier: str, stored: Ranges) -> Transfer | None:
    if (transfer := get(tx.db, number)) is None:
        return None
    carried = stored.union(transfer.carried) if carrier == transfer.carrier else stored
    changed = transfer._replace(carrier=carrier, carried_round=transfer.round, carried=carried)
    return _save(tx, changed)


def explain(tx: Transaction, peer: int, transfer: Transfer, why: str | None) -> None:
    """Show its sender why it is put off, or that it no longer is."""
    if why:
        outbox.record(tx, peer, [(transfer.message, Receipt(transfer.id, LATER, why))])
    else:
        outbox.clear_reason(tx, transfer.message)


def _save(tx: Transaction, transfer: Transfer) -> Transfer:
    number, _, _, *rest = transfer
    tx.db.execute(
        """UPDATE transfers SET round = ?, answered = ?, acked = ?, carrier = ?,
                                carried_round = ?, carried = ? WHERE message = ?""",
        (*(each.to_bytes() if isinstance(each, Ranges) else each for each in rest), number),
    )
    return transfer


def _select(db: Connection, where: str, *values: object) -> Transfer | None:
    row = db.execute(f"SELECT {_COLUMNS} FROM transfers WHERE {where}", values).fetchone()
    if row is None:
        return None
    return Transfer._make(Ranges.from_bytes(v) if isinstance(v, bytes) else v for v in row)

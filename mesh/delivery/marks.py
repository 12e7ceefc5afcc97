"""The marks that this node has given each peer, and the last that it has heard from each."""

import logging
from sqlite3 import Connection
from typing import NamedTuple

from envelope.marks import Mark, Progress
from envelope.ports import Transaction
from mesh.delivery import receipts, restoring
from mesh.peers.peers import Peer
from mesh.this_node import ThisNode

KEPT_STARTS = 100  # For each peer. One that shows an older mark sends its unread mail again.

log = logging.getLogger(__name__)


class Heard(NamedTuple):
    mark: Mark | None
    losses: int  # How often that peer has lost mail.


def heard(db: Connection, peer: int) -> Heard:
    query = "SELECT heard_start, heard_number, losses FROM peers WHERE number = ?"
    start, number, losses = db.execute(query, (peer,)).fetchone() or (None, 0, 0)
    return Heard(None if start is None else Mark(start, number), losses)


def heard_from(db: Connection, key: bytes) -> Mark | None:
    query = "SELECT heard_start, heard_number FROM peers WHERE key = ? AND heard_start NOT NULL"
    row = db.execute(query, (key,)).fetchone()
    return Mark(*row) if row else None


def give(tx: Transaction, this_node: ThisNode, peer: Peer, shown: Mark | None) -> Progress:
    """For the answer to an envelope that showed this mark."""
    db, start = tx.db, this_node.card.issued
    query = "SELECT start, number FROM marks WHERE peer = ? ORDER BY number DESC LIMIT 1"
    row = db.execute(query, (peer.number,)).fetchone()
    latest = kept = Mark(*row) if row else None
    if shown is None:
        kept = None
    elif latest is None or latest.start != shown.start:
        query = "SELECT number FROM marks WHERE peer = ? AND start = ?"
        row = db.execute(query, (peer.number, shown.start)).fetchone()
        kept = Mark(shown.start, row[0] if row else 0)
    lost = bool(shown and kept and kept.number < shown.number)
    progress = Progress(latest, kept, lost)
    if lost:
        _report_loss(tx, this_node, peer)
        return advance(tx, this_node, peer, progress)
    if shown and shown.start == start:  # It has caught up, so another loss is news.
        db.execute("UPDATE peers SET loss_known = 0 WHERE number = ? AND loss_known", peer[:1])
    return progress


def advance(tx: Transaction, this_node: ThisNode, peer: Peer, progress: Progress) -> Progress:
    """The same, with a new mark."""
    start, before = this_node.card.issued, progress.latest
    latest = Mark(start, before.number + 1 if before else 1)
    tx.db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", (peer.number, *latest))
    if before is None or before.start != start:
        _forget_old(tx, peer)
    return progress._replace(latest=latest)


def hear(tx: Transaction, this_node: ThisNode, peer: Peer, progress: Progress) -> None:
    if (latest := progress.latest) is None:
        return
    before = heard(tx.db, peer.number).mark
    is_loss = progress.shows_loss_of(before)
    is_later = before is None or latest.start != before.start or latest.number > before.number
    if is_loss or (is_later and progress.continues(before)):
        tx.db.execute(
            """UPDATE peers SET heard_start = ?, heard_number = ?, losses = losses + ?
               WHERE number = ?""",
            (*latest, is_loss, peer.number),
        )
    if is_loss:
        count = this_node.local_mail.send_again(tx, peer)
        tx.log("peer.restored", subject=peer.name, resent=count)
        line = "%s has gone back to an earlier state, so unfinished mail is sent again: %d in all"
        tx.after_commit(lambda: log.warning(line, peer.name, count))


def show_soon(tx: Transaction, peer: Peer) -> None:
    """It has started anew, perhaps from a backup, and we may have nothing else to send it."""
    if heard(tx.db, peer.number).mark and not receipts.is_piling_up(tx.db, peer.number):
        receipts.add_statement(tx, peer.number, b"")  # An empty batch still shows the mark.


def _report_loss(tx: Transaction, this_node: ThisNode, peer: Peer) -> None:
    query = "UPDATE peers SET loss_known = 1 WHERE number = ? AND NOT loss_known"
    if not tx.db.execute(query, (peer.number,)).rowcount:
        return
    text = (
        f"This node no longer has mail that it took from {peer.name}: its home was put back to an "
        f"earlier state, or is a copy. {peer.name} sends again what was unread or held, and its "
        "open tasks. Whatever else happened here since is forgotten, so check `meshpost peers` "
        "and `meshpost held`."
    )
    if old := restoring.too_old_to_resend(tx.db):
        text += f" {restoring.describe_too_old(old)}"
    tx.log("node.went_back", subject=peer.name)
    this_node.local_mail.ask_for_news(tx, peer)
    this_node.local_mail.tell_operator(tx, text)
    tx.after_commit(lambda: log.warning("%s", text))


def _forget_old(tx: Transaction, peer: Peer) -> None:
    tx.db.execute(
        """DELETE FROM marks WHERE peer = ?1 AND number <= (
               SELECT number FROM marks WHERE peer = ?1 ORDER BY number DESC LIMIT 1 OFFSET ?2)""",
        (peer.number, KEPT_STARTS),
    )

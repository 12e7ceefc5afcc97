"""Keeping a second copy of a home off NATS, where the two would take each other's mail.

Before it collects, a node asks whether its key is in use. Only that key can seal an answer.
"""

import secrets
from contextlib import suppress

import trio

from envelope.envelopes import NONCE_SIZE
from envelope.sealing import Seal
from mesh.carriers.nats.connection import NatsConnection, NatsLost, Unanswered
from mesh.carriers.nats.subjects import Subjects
from mesh.peers.copies import describe
from mesh.this_node import ThisNode
from meshpost.errors import Malformed
from meshpost.units import KIB

WAIT = 2  # Seconds. The server may still count a dead connection as a listener.
MAX_UNREAD = 64 * KIB


async def claim_key(
    connection: NatsConnection,
    subjects: Subjects,
    this_node: ThisNode,
    task_status: trio.TaskStatus[None],
) -> None:
    """Raises NatsLost if a copy has it. Otherwise it answers for the key from now on."""
    card, nonce = this_node.card, secrets.token_bytes(NONCE_SIZE)
    seal, subject = Seal(this_node.keys, card), subjects.copy(card.key)
    with suppress(Unanswered, Malformed), trio.move_on_after(WAIT):
        question = seal.close({"type": "claim", "nonce": nonce, "start": card.issued})
        answer = seal.open(await connection.request(subject, question))
        if (answer.get("type", str), answer.get("nonce", bytes)) == ("claimed", nonce):
            this_node.copies.note_own(None)
            raise NatsLost(describe(card.name, "The other one is connected, so this one waits."))
    async with connection.subscribed(subject, MAX_UNREAD) as inbox:
        task_status.started()
        while True:
            message = await inbox.receive()
            with suppress(Malformed):
                asked = seal.open(message.data)
                is_other = asked.need("start", float) != card.issued
                if is_other and subjects.is_reply(message.reply):
                    this_node.copies.note_own(None)
                    claimed = {"type": "claimed", "nonce": asked.need("nonce", bytes)}
                    connection.publish(message.reply, seal.close(claimed))

"""What a node writes to its own sender when mail ends badly. No I/O."""

import json
from typing import NamedTuple

from envelope.address import POSTMASTER
from envelope.letter import Receipt
from envelope.message import BOUNCE, Message
from envelope.priority import Priority
from meshpost.protocol.ids import new_id
from meshpost.protocol.lifecycle import State

QUOTED = 200  # Characters of the original body.


class Bounce(NamedTuple):
    """The words of a bounce that depend on the kind of message."""

    what: str = "message to"
    advice: str = ""
    id: str | None = None  # The one that its sender knows, if the message is a copy.


def bounce(original: Message, end: Receipt, words: Bounce) -> Message:
    original = original._replace(id=words.id or original.id)
    how = f"has {end.says}" if end.says in (State.EXPIRED, State.FAILED) else f"was {end.says}"
    text = f"Your {words.what} {original.destination} {how}: {end.reason or 'no reason was given'}"
    if words.advice:
        text += f"\n{words.advice}"
    facts = {"id": original.id, "to": original.destination, "state": end.says, "reason": end.reason}
    report = about(original, text)._replace(kind=BOUNCE, sender=POSTMASTER, data=json.dumps(facts))
    if original.chain_root is None:
        return report
    # It stays in the chain, or an agent that answers each bounce with a new try would never stop.
    root, depth = original.next_in_chain
    return report._replace(chain_root=root, chain_depth=depth)


def about(original: Message, text: str) -> Message:
    start = original.body[:QUOTED] + ("…" if len(original.body) > QUOTED else "")
    return original._replace(
        id=new_id(),
        recipient=original.sender,
        recipient_node=original.sender_node,
        priority=max(original.priority, int(Priority.P2)),
        reply_to=original.id,
        chain_root=None,
        chain_depth=0,
        automatic=True,
        files=None,
        body=f"{text}\n\nIt began: {start}",
    )

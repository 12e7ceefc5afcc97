"""What a node writes to its own sender when mail ends badly. No I/O."""

import json

from envelope.address import POSTMASTER
from envelope.message import BOUNCE, JOIN, Message
from envelope.priority import Priority
from envelope.receipt import Receipt
from meshpost.protocol.ids import new_id
from meshpost.protocol.lifecycle import State

QUOTED = 200  # Characters of the original body.


def bounce(original: Message, end: Receipt, advice: str | None = None) -> Message:
    how = f"has {end.says}" if end.says in (State.EXPIRED, State.FAILED) else f"was {end.says}"
    what = "request to join" if original.kind == JOIN else "message to"
    text = f"Your {what} {original.destination} {how}: {end.reason or 'no reason was given'}"
    if advice:
        text += f"\n{advice}"
    facts = {"id": original.id, "to": original.destination, "state": end.says, "reason": end.reason}
    report = _about(original, text)._replace(kind=BOUNCE, sender=POSTMASTER, data=json.dumps(facts))
    if original.chain_root is None:
        return report
    # It stays in the chain, or an agent that answers each bounce with a new try would never stop.
    root, depth = original.next_in_chain
    return report._replace(chain_root=root, chain_depth=depth)


def overdue(task: Message, reason: str) -> Message:
    """In the worker's name, as all of a task's notices are. `by` says who wrote it."""
    text = f"The time for the task {task.id} is up, with no word from {task.destination}. {reason}"
    facts = {"task": task.id, "watch": "done", "reason": reason, "by": task.sender_node}
    return _about(task, text)._replace(
        kind="sentinel.exhausted",
        sender=task.recipient,
        sender_node=task.recipient_node,
        priority=int(Priority.P2),
        data=json.dumps(facts),
    )


def _about(original: Message, text: str) -> Message:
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
        body=f"{text}\n\nIt began: {start}",
    )

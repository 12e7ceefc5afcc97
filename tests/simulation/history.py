"""What the users of one run did and saw, in order. The checks read nothing else."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import trio

SECRET = "secret-"  # Every body that a user writes starts so.


@dataclass
class Letter:
    """A message or a task from the agent `pm`."""

    body: str
    origin: str
    agent: str
    node: str
    priority: str
    kind: str
    ttl: float | None
    id: str | None = None
    told: str | None = None  # The state that the sending call reported.
    cancelled_by: str | None = None  # Who asked, whether or not in time.
    at_sender: dict | None = None  # Its traces, at the end.
    at_receiver: dict | None = None

    @property
    def lane(self):
        return self.origin, self.agent, self.node, self.priority


class Handover(NamedTuple):
    step: int
    node: str
    agent: str
    message: dict
    as_interrupted: bool  # Shown to an activation as what the last one was cut short on.


class History:
    def __init__(self):
        self.trace, self.seen = [], Counter()
        self.letters = {}  # By body, in the order sent.
        self.handovers = defaultdict(list)  # By id.
        self.acked, self.approved, self.denied = {}, {}, {}  # By id, the step.
        self.failures = Counter()  # By id, the activations that failed on it.
        self.held_lists = defaultdict(list)  # By node, each answer of `held`.
        self.sentinels = {}  # By id, as `watch.list` shows them at the end.
        self.armed, self.flags = [], set()
        self.overlaps, self.faults = [], []

    def note(self, node, what, *detail):
        """Returns the number of this step."""
        self.seen[what] += 1
        self.trace.append(" ".join(map(str, (f"{trio.current_time():.6f}", node, what, *detail))))
        return len(self.trace)

    def hand_over(self, node, agent, message, as_interrupted=False):
        again = "shown as interrupted" if as_interrupted else "redelivered"
        what = again if as_interrupted or message["redelivered"] else f"got {message['kind']}"
        step = self.note(node, what, agent, message["id"], message["replyTo"] or "")
        self.handovers[message["id"]].append(Handover(step, node, agent, message, as_interrupted))

    def received(self):
        """Each message that any agent got, once."""
        return [handovers[0] for handovers in self.handovers.values()]

"""`any:role`: finding the agents of the mesh that have a role, and what each has been given."""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from sqlite3 import Connection

from envelope.address import Address, split_local_part
from envelope.message import Draft, Message
from envelope.status import OFFLINE, AgentStatus
from mesh.delivery import outbox
from mesh.peers import peers, presence
from mesh.peers.peers import Peer
from meshpost.errors import NotFound
from meshpost.protocol.lifecycle import MOVES
from meshpost.text import did_you_mean
from node.mail.roles import choice, loads
from node.mail.roles.choice import Candidate
from scheduler.state import agents

REMEMBERED = 100_000  # Unread messages to one agent. Past this, its node's own count must do.


@dataclass
class _Given:
    """What we have sent to one agent by its role. Presence comes too late to spread a burst."""

    turn: int = 0
    unread: deque[int] = field(default_factory=lambda: deque(maxlen=REMEMBERED))
    heard: AgentStatus | None = None
    others: int = 0  # The part of the load in `heard` that was not ours.

    def load(self, db: Connection, heard: AgentStatus) -> int:
        while self.unread and not _is_unread(db, self.unread[0]):
            self.unread.popleft()
        if heard is not self.heard:
            self.heard, self.others = heard, max(heard.load - len(self.unread), 0)
        return self.others + len(self.unread)


class Roles:
    """All that it keeps is a hint, so none of it needs to outlive the process."""

    def __init__(self) -> None:
        self.seen: Callable[[Peer, str], AgentStatus | None] = lambda peer, agent: None
        self._given: dict[tuple[str, str], _Given] = {}
        self._turns = itertools.count(1)

    def choose(self, db: Connection, here: str, draft: Draft, count: int) -> list[tuple[str, str]]:
        """A local part and a node for each of `count` messages."""
        candidates = []
        for node, status in self.holders(db, here, Address.parse(draft.to or "")):
            given = self._given.setdefault((status.agent, node), _Given())
            if node != here:
                status = status._replace(load=given.load(db, status))
            is_sender = (status.agent, node) == (draft.sender, here)
            readiness = choice.readiness(status, is_sender, draft.automatic)
            candidates.append(Candidate(node, status, readiness, given.turn))
        return [(each.status.agent, each.node) for each in choice.spread(candidates, count)]

    def note(self, number: int, message: Message) -> None:
        given = self._given[message.recipient, message.recipient_node]
        given.turn = next(self._turns)
        if message.recipient_node != message.sender_node:
            given.unread.append(number)

    def holders(self, db: Connection, here: str, address: Address) -> list[tuple[str, AgentStatus]]:
        """Each with its node, ours first. Raises if there is none."""
        if address.node not in (None, here):
            peers.named(db, str(address.node))
        found = [(here, loads.described(db, a.status)) for a in agents.in_role(db, address.role)]
        for number, group in itertools.groupby(
            presence.in_role(db, address.role or ""), lambda row: row[0]
        ):
            peer = peers.by_number(db, number)
            if peer and peer.standing != peers.REFUSE:  # We would refuse its answer.
                for _, agent in group:
                    away = AgentStatus(agent, address.role, OFFLINE, 0)
                    found.append((peer.name, self.seen(peer, agent) or away))
        within = [
            (node, status)
            for node, status in found
            if address.node in (None, node)
            and address.project in (None, split_local_part(status.agent)[0])
        ]
        if not within:
            raise NotFound(_nobody(db, address, found))
        return within


def _is_unread(db: Connection, number: int) -> bool:
    entry = outbox.entry(db, number)
    return entry is not None and bool(MOVES[entry.state])


def _nobody(db: Connection, address: Address, elsewhere: list[tuple[str, AgentStatus]]) -> str:
    project = f" in the project {address.project}" if address.project else ""
    node = f" on {address.node}" if address.node else ""
    if elsewhere:
        advice = f"{elsewhere[0][1].agent}@{elsewhere[0][0]} has it: try {address.name}."
    else:
        known = sorted({*agents.roles(db), *presence.roles(db)} - {address.role or ""})
        near = did_you_mean(address.role or "", known)
        advice = near or "`meshpost agents` lists the roles; a refused peer's do not count."
    return f"No agent{project}{node} has the role {address.role!r}. {advice}"

"""Who is busy or idle on the other nodes. Names are stored; statuses last as long as a route."""

from sqlite3 import Connection
from typing import Any

from envelope.ports import Store, Transaction
from envelope.status import MAX_AGENTS, OFFLINE, OWN_STATUS, PEER_STATUS, AgentStatus, StatusNews
from mesh.delivery.transmitter import SendEnvelope
from mesh.peers import peers
from mesh.peers.peers import Peer
from mesh.ports import LocalMail
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields

_HIDDEN = StatusNews(revision=-1, whole=True, agents=[])


class Presence:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._live: dict[int, dict[str, AgentStatus]] = {}

    def status(self, peer: Peer, agent: str) -> AgentStatus | None:
        return self._live.get(peer.number, {}).get(agent)

    def is_live(self, peer: Peer) -> bool:
        return peer.number in self._live

    def agents(self, db: Connection, peer: Peer) -> list[AgentStatus]:
        if peer.number in self._live:
            return sorted(self._live[peer.number].values())
        rows = db.execute(
            "SELECT agent, role FROM peer_agents WHERE peer = ? ORDER BY agent", (peer.number,)
        )
        return [AgentStatus(agent, role, OFFLINE, peer.last_seen or 0) for agent, role in rows]

    def hear(self, tx: Transaction, peer: Peer, contents: Fields) -> None:
        heard = [AgentStatus.from_wire(each) for each in contents.maps("agents", MAX_AGENTS)]
        before = self._live.get(peer.number)
        # A route's first news counts as whole, or names could pile up from one link to the next.
        if before is None:
            tx.db.execute("DELETE FROM peer_agents WHERE peer = ?", (peer.number,))
        known = before or {}
        news = {each.agent: each for each in heard}
        gone = known.keys() - news.keys() if contents.get("whole", bool) else set()
        if len(known) - len(gone) + sum(agent not in known for agent in news) > MAX_AGENTS:
            raise Malformed(f"A node may have at most {MAX_AGENTS:,} agents.")
        changed = [each for each in news.values() if known.get(each.agent) != each]
        # A mere change of status writes nothing, and so costs no sync.
        tx.db.executemany(
            "DELETE FROM peer_agents WHERE peer = ? AND agent = ?",
            [(peer.number, agent) for agent in gone],
        )
        tx.db.executemany(
            "INSERT OR REPLACE INTO peer_agents VALUES (?, ?, ?)",
            [
                (peer.number, each.agent, each.role)
                for each in changed
                if each.agent not in known or known[each.agent].role != each.role
            ],
        )
        for agent in gone:
            del known[agent]
        known.update(news)
        self._live[peer.number] = known
        if before is None or changed or gone:
            tx.touch(PEER_STATUS)

    def forget(self, peer: int) -> None:
        self._live.pop(peer, None)
        self._store.touch(PEER_STATUS)


def in_role(db: Connection, role: str) -> list[tuple[int, str]]:
    """The peers' agents that have this role: each one's peer and name, in that order."""
    query = "SELECT peer, agent FROM peer_agents WHERE role = ? ORDER BY peer, agent"
    return db.execute(query, (role,)).fetchall()


def roles(db: Connection) -> list[str]:
    """Every role that some peer's agent has."""
    query = "SELECT DISTINCT role FROM peer_agents WHERE role IS NOT NULL ORDER BY role"
    return [role for (role,) in db.execute(query)]


def news_for(
    db: Connection, local_mail: LocalMail, key: bytes, told: int | None
) -> StatusNews | None:
    """What one peer has yet to hear, after the revision `told`. A refused one sees no agents."""
    peer = peers.by_key(db, key)
    if peer is None or peer.standing == peers.REFUSE:
        return None if told == _HIDDEN.revision else _HIDDEN
    return local_mail.status_news(db, None if told == _HIDDEN.revision else told)


def to_wire(news: StatusNews) -> dict[str, Any]:
    agents = [each.to_wire() for each in news.agents]
    return {"type": "presence", "whole": news.whole, "agents": agents}


async def announce(store: Store, local_mail: LocalMail, key: bytes, post: SendEnvelope) -> None:
    """Tell a linked peer about our agents: all of them first, then each change."""
    told: int | None = None

    def look(tx: Transaction) -> StatusNews | None:
        return news_for(tx.db, local_mail, key, told)

    while True:
        news = await store.until([OWN_STATUS], look)
        told = news.revision
        post(to_wire(news))

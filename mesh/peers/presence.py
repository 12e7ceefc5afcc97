"""Who is busy or idle on the other nodes. Names are stored; statuses last as long as a route."""

from collections.abc import Callable
from sqlite3 import Connection

from envelope.envelopes import Statuses
from envelope.ports import Store, Transaction
from envelope.status import MAX_AGENTS, OFFLINE, PEER_STATUS, AgentStatus, StatusNews
from mesh.peers import peers
from mesh.peers.peers import Peer
from meshpost.errors import Malformed

# What changed among our own agents after a revision; everything when that is None.
OwnNews = Callable[[Connection, int | None], StatusNews | None]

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

    def hear(self, tx: Transaction, peer: Peer, statuses: Statuses) -> None:
        before = self._live.get(peer.number)
        # A route's first news counts as whole, or names could pile up from one link to the next.
        if before is None:
            tx.db.execute("DELETE FROM peer_agents WHERE peer = ?", (peer.number,))
        known = before or {}
        news = {each.agent: each for each in statuses.agents}
        gone = known.keys() - news.keys() if statuses.whole else set()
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


def news_for(db: Connection, own_news: OwnNews, key: bytes, told: int | None) -> StatusNews | None:
    """What one peer has yet to hear, after the revision `told`. A refused one sees no agents."""
    peer = peers.by_key(db, key)
    if peer is None or peer.standing == peers.REFUSE:
        return None if told == _HIDDEN.revision else _HIDDEN
    return own_news(db, None if told == _HIDDEN.revision else told)

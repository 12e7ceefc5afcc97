"""Who is busy or idle on the other nodes. Names are stored; statuses last as long as a route."""

from sqlite3 import Connection

from envelope.codec import Fields
from envelope.errors import Malformed
from envelope.ports import Store, Transaction
from envelope.status import MAX_AGENTS, OFFLINE, OWN_STATUS, PEER_STATUS, AgentStatus, StatusNews
from mesh import peers
from mesh.courier import Post
from mesh.mailroom import Mailroom
from mesh.peers import Peer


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
        # A route's first news counts as whole, or names could pile up from one link to the next.
        if contents.get("whole", bool) or peer.number not in self._live:
            tx.db.execute("DELETE FROM peer_agents WHERE peer = ?", (peer.number,))
            self._live[peer.number] = {}
        live = self._live[peer.number]
        if len(live) + sum(each.agent not in live for each in heard) > MAX_AGENTS:
            raise Malformed(f"A node may have at most {MAX_AGENTS:,} agents.")
        # A mere change of status writes nothing, and so costs no sync.
        tx.db.executemany(
            "INSERT OR REPLACE INTO peer_agents VALUES (?, ?, ?)",
            [
                (peer.number, each.agent, each.role)
                for each in heard
                if each.agent not in live or live[each.agent].role != each.role
            ],
        )
        live.update((each.agent, each) for each in heard)
        tx.touch(PEER_STATUS)

    def forget(self, peer: int) -> None:
        self._live.pop(peer, None)
        self._store.touch(PEER_STATUS)


async def announce(store: Store, mailroom: Mailroom, peer_key: bytes, post: Post) -> None:
    """Tell one peer about our agents: all of them first, then each change."""
    hidden = StatusNews(revision=-1, whole=True, agents=[])
    told: StatusNews | None = None

    def news(tx: Transaction) -> StatusNews | None:
        peer = peers.by_key(tx.db, peer_key)
        if peer is None or peer.standing == peers.REFUSE:
            return None if told is hidden else hidden
        return mailroom.status_news(tx.db, told.revision if told and told is not hidden else None)

    while True:
        told = await store.until([OWN_STATUS], news)
        agents = [each.to_wire() for each in told.agents]
        post({"type": "presence", "whole": told.whole, "agents": agents})

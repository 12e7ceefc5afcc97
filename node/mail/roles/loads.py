"""How much mail waits for each agent with a role, as presence tells it to the other nodes."""

from collections.abc import Callable, Mapping
from sqlite3 import Connection

import trio

from envelope.ports import Store, Transaction
from envelope.status import AgentStatus, StatusNews
from node.mail import mailbox
from node.store import events
from scheduler.ports import TICK
from scheduler.state import agents

# Seconds between looks, however much mail there is: no message causes a presence update itself.
INTERVAL = 0.5

_Facts = tuple[int, bool, bool, int]  # The last four fields of a status.


def described(db: Connection, status: AgentStatus, tasks: Mapping[str, int] = {}) -> AgentStatus:
    """One of our own agents, with what a sender needs to choose among those of its role."""
    return AgentStatus(*status[:4], *_facts(db, tasks, status.agent)[status.agent])


class LoadReporter:
    def __init__(self, open_work: Callable[[Connection], Mapping[str, int]]) -> None:
        self._open_work = open_work
        # What every peer has been told, or will be. None when they may differ.
        self._told: dict[str, _Facts | None] = {}

    def news(self, db: Connection, after: int | None) -> StatusNews | None:
        news = agents.news(db, after)
        if news is None:
            return None
        tasks = self._open_work(db) if any(each.role for each in news.agents) else {}
        told = [described(db, each, tasks) if each.role else each for each in news.agents]
        for each in told:
            facts = (each.load, each.paused, each.attached, each.tasks)
            if each.role and self._told.setdefault(each.agent, facts) != facts:
                self._told[each.agent] = None
        return news._replace(agents=told)

    async def run(self, store: Store) -> None:
        while True:
            await self._look_until_a_change(store)
            await trio.sleep(INTERVAL)

    async def _look_until_a_change(self, store: Store) -> None:
        looks = 0

        def look(tx: Transaction) -> bool | None:
            nonlocal looks
            looks += 1
            return self._publish(tx) or looks > 1 or None

        await store.until([TICK, events.LOGGED], look)

    def _publish(self, tx: Transaction) -> bool:
        if not self._told:  # No peer has heard of an agent with a role.
            return False
        now = _facts(tx.db, self._open_work(tx.db))
        changed = [agent for agent, facts in now.items() if self._told.get(agent, facts) != facts]
        agents.announce(tx, changed)
        self._told = {agent: facts for agent, facts in now.items() if agent in self._told}
        return bool(changed)


def _facts(
    db: Connection, tasks: Mapping[str, int], address: str | None = None
) -> dict[str, _Facts]:
    holders = agents.with_roles(db, address)
    unread = mailbox.unread_counts(db, [each.address for each in holders])
    return {
        agent: (unread.get(agent, 0), paused, attached, tasks.get(agent, 0))
        for agent, paused, attached in holders
    }

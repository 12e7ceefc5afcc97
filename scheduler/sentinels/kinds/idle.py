"""Waits for an agent, on any node, to be idle."""

import trio

from envelope.status import IDLE, OFFLINE, OWN_STATUS, PEER_STATUS, AgentStatus
from meshpost.units import show_time
from scheduler.config.section import Section
from scheduler.sentinels.probe import Evidence, Probe, Trigger
from scheduler.state import agents, signals

# Seconds. A remote agent must stay idle this long, since we cannot see whether it has mail.
SETTLE = 0.25


class IdleParams(Section):
    address: str


class IdleProbe(Probe[IdleParams]):
    params_type = IdleParams
    every = 60
    is_confined = True

    def words(self) -> list[str]:
        return [self.params.address]

    def describe(self) -> str:
        return f"{self.params.address} to be idle"

    async def arm(self, every: float) -> list[str]:
        status = self._status()
        if status is None or status.status == OFFLINE:
            return [f"{self.params.address} is not online. Check its name in `meshpost agents`."]
        return []

    async def look(self) -> Evidence | None:
        address, db, status = self.params.address, self.context.store.db, self._status()
        if status is None or status.status != IDLE:
            self.seen = f"{address} is {status.status if status else OFFLINE}."
            return None
        agent = agents.get(db, status.agent)
        if agent is None or agent.status != status:
            await trio.sleep(SETTLE)
            if self._status() != status:
                return None
        elif self._is_about_to_wake(agent):
            self.seen = f"{address} has mail that is about to wake it."
            return None
        facts = {"address": address, "since": show_time(status.since)}
        return Evidence(f"{address} is idle.", facts)

    async def listen(self, trigger: Trigger) -> None:
        await self.context.store.until([OWN_STATUS, PEER_STATUS], lambda tx: trigger())

    def _status(self) -> AgentStatus | None:
        return self.context.status_of(self.params.address)

    def _is_about_to_wake(self, agent: agents.Agent) -> bool:
        pending = signals.in_stage(self.context.store.db, agent.address, signals.PENDING)
        return agent.runner != agents.ATTACHED and bool(agent.due) and any(pending)


KIND = IdleProbe

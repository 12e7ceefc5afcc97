"""`mcp --auto`: each call acts as the agent that its session is at that moment."""

import os
from contextlib import AsyncExitStack

import anyio

from meshpost.client.asynchronous import AsyncClient
from meshpost.errors import Refused
from node.agents.hooks.node_socket import NOBODY
from node.agents.tools import Source, Toolbox
from node.agents.tools.toolbox import LONGEST_LISTING


class SessionToolboxes:
    """One for each agent, since a client keeps its server when it resumes another session."""

    def __init__(self, home: str | os.PathLike[str] | None, owned: AsyncExitStack) -> None:
        self._home, self._owned = home, owned
        self._made: dict[str, Toolbox] = {}

    async def of(self, source: Source) -> Toolbox:
        found = {"agent": None, "why": "The node did not answer. Check it with: meshpost status"}
        with anyio.move_on_after(LONGEST_LISTING):
            async with AsyncClient(NOBODY, self._home) as node:
                found = await node.call("hook.agent", session=source.session)
        if (agent := found["agent"]) is None:
            raise Refused(str(found["why"]))
        if agent not in self._made:
            self._made[agent] = Toolbox(agent, self._home)
            self._owned.push_async_exit(self._made[agent])
        return self._made[agent]

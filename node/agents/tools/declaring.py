"""How one of meshpost's own tools is declared, and the table that it is entered in."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import ClassVar, NamedTuple, TypeVar

from envelope.address import USER
from meshpost.client.asynchronous import AsyncClient
from meshpost.errors import MeshpostError, Refused
from meshpost.records import Json
from node.agents.hooks.dialects import TOOL
from node.agents.tools.arguments import Arguments, Unlisted
from node.agents.tools.reading import Answer
from scheduler.config import tools


class ToolUser(NamedTuple):
    client: AsyncClient
    agent: str
    node: str
    in_activation: bool
    allowed: Sequence[str]

    def is_own(self, address: str) -> bool:
        """The node shows `user` what every agent owns. A model gets no such right."""
        return self.agent != USER or address in (USER, f"{USER}@{self.node}")

    async def add_urgent(self, answer: Answer) -> None:
        if answer.reader.has_only_copy:
            answer.add_owed(only_copies=True)
        elif self._has_boundary:
            await answer.add_urgent()

    async def announce_urgent(self, answer: Answer) -> None:
        """For what may be a subagent. The client's hook brings the signals to the agent itself."""
        if self._has_boundary:
            with suppress(MeshpostError):  # The tool's own result matters more.
                if line := (await self.client.call("hook", moment=TOOL, room=0))["text"]:
                    answer.text += f"\n\n{line}"

    @property
    def _has_boundary(self) -> bool:
        return self.in_activation and tools.allows(self.allowed, tools.BOUNDARY)


class BuiltinTool(Arguments):
    """A subclass's fields are its arguments. The model reads its docstring, so each word costs."""

    @classmethod
    def narrow(cls, schema: Json, allowed: Sequence[str]) -> None:
        """Take out of the schema whatever the allow-list forbids."""

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        """Returns the text for the model. Mail, and the end of the turn, go in `answer`."""
        raise NotImplementedError


class RemoteTool(BuiltinTool):
    """One that can act on an administered node. `on` is listed only for an agent with the grant."""

    grant: ClassVar[str]
    on: Unlisted[str | None] = None

    def acting(self, caller: ToolUser) -> ToolUser:
        if self.on is None:
            return caller
        if self.grant not in caller.allowed:
            raise Refused(f"`on` needs {self.grant}. {tools.how_to_name(self.grant)}")
        return caller._replace(client=caller.client.on(self.on))


class Declared(NamedTuple):
    tool: type[BuiltinTool]
    permissions: Sequence[str]  # It is offered if the allow-list has one of these.


T = TypeVar("T", bound=type[BuiltinTool])
BUILTIN: dict[str, Declared] = {}


def builtin(name: str, *permissions: str) -> Callable[[T], T]:
    def register(tool: T) -> T:
        assert name not in BUILTIN, f"two tools are called {name}"
        BUILTIN[name] = Declared(tool, permissions)
        return tool

    return register

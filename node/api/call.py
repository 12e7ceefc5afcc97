"""One call of the local API: who makes it, its arguments, and the table of operations."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from sqlite3 import Connection
from typing import Any, NamedTuple, TypeVar

from envelope.address import USER, Address, is_channel, parse_name, split_local_part
from envelope.endpoint import Endpoint
from envelope.ports import Transaction, Work
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from meshpost.home import Home
from meshpost.protocol.codec import Fields
from meshpost.text import quoted
from meshpost.units import MAX_DURATION, parse_duration, show_duration
from node.config.settings import NodeSettings
from node.daemon.assembly import Node
from scheduler.attached.leases import Lessee
from scheduler.config import tools
from scheduler.effects import Actor
from scheduler.state import activations
from scheduler.state.activations import Activation

AT_ONCE = 0.005  # Seconds. A shorter wait could end before its first look.

T = TypeVar("T")
Json = dict[str, Any]


class Host(NamedTuple):
    """The process that the node runs in."""

    home: Home
    settings: NodeSettings  # As they were at its start.
    listen: Endpoint | None
    stop: Callable[[float], None]  # After this many seconds.


class Caller(NamedTuple):
    agent: str
    activation: str | None = None  # Set when it showed a token.

    @property
    def is_operator(self) -> bool:
        return self.agent == USER and self.activation is None


class Call(NamedTuple):
    node: Node
    host: Host
    caller: Caller
    args: Fields
    lessee: Lessee

    @property
    def db(self) -> Connection:
        return self.node.store.db

    async def run(self, work: Work[T]) -> T:
        return await self.node.store.run(partial(self._checked, work))

    async def wait(
        self, seconds: float, topics: Iterable[str], work: Work[T | None], first: bool = False
    ) -> T | None:
        """The first result of `work`, or None if it has none in time."""
        node, checked = self.node, partial(self._checked, work)
        if seconds <= AT_ONCE:
            return await node.store.run(checked)
        with node.clock.timeout_after(seconds):
            return await node.store.until(topics, checked, first)
        return None

    def activation(self) -> Activation | None:
        """The caller's own. A token ends with its activation, even in the middle of a call."""
        if self.caller.activation is None:
            return None
        activation = activations.get(self.db, self.caller.activation)
        if activation is None or not activation.may_act:
            raise ended_token()
        return activation

    def actor(self) -> Actor:
        return Actor(self.caller.agent, self.activation())

    def check_tool(self, tool: str) -> None:
        spec = self.node.mail.plans.agent(self.db, self.caller.agent)
        if spec and not tools.allows(spec.tools, tool):
            raise Refused(
                f"{self.caller.agent} may not use {tool}. The operator can add it to its `tools`."
            )

    def duration(self, name: str) -> float | None:
        if isinstance(typed := self.args.raw.get(name), str):
            return parse_duration(typed)
        seconds = self.args.get(name, float)
        if seconds is not None and not 0 <= seconds <= MAX_DURATION:
            raise BadInput(f"Give {name} in seconds, from 0 up to {show_duration(MAX_DURATION)}.")
        return seconds

    def priority(self, default: Priority = Priority.P3) -> Priority:
        typed = self.args.get("priority", str)
        return default if typed is None else Priority.parse(typed)

    def local_agent(self, typed: str) -> str:
        return local_agent(typed, self.node.name, split_local_part(self.caller.agent)[0])

    def _checked(self, work: Work[T], tx: Transaction) -> T:
        self.activation()
        return work(tx)


Handler = Callable[[Call], Awaitable[Any]]
OPERATIONS: dict[str, Handler] = {}


def operation(
    name: str, *, operator: bool = False, tool: str | None = None
) -> Callable[[Handler], Handler]:
    """`operator`: nobody else may. `tool`: its name in an agent's allow-list."""

    def register(handler: Handler) -> Handler:
        async def permitted(call: Call) -> Any:
            caller = call.caller
            if operator and not caller.is_operator:
                advice = "Ask `user`" if caller.activation else "Leave out --as and MESHPOST_AGENT"
                raise Refused(
                    f"Only the operator may do that, and this is {caller.agent}. {advice}."
                )
            call.activation()
            if tool and not caller.is_operator:
                call.check_tool(tool)
            return await handler(call)

        OPERATIONS[name] = permitted
        return handler

    return register


def local_agent(typed: str, node: str, project: str) -> str:
    """The local part of one of this node's agents, which need not exist yet."""
    address = Address.parse(typed)
    if address.role or is_channel(address.name) or address.node not in (None, node):
        raise BadInput(f"{quoted(typed)} is not an agent on this node. Write its name alone.")
    parse_name(address.name, "an agent")
    return address.local_part(project)


def ended_token() -> Refused:
    return Refused("This token's activation has ended, so it can no longer act for its agent.")

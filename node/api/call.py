"""One call of the local API, and the table of the operations that it may name."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from sqlite3 import Connection
from typing import Any, NamedTuple, TypeVar

from envelope.address import USER, Address, is_channel, parse_name, split_local_part, whole_address
from envelope.ports import Clock, Transaction, Work
from mesh.peers import peers
from meshpost.errors import BadInput, Refused
from meshpost.text import flattened, quoted
from node.api.arguments import Arguments
from node.store.writer import Writer
from scheduler.attached.leases import Lessee
from scheduler.config import tools
from scheduler.effects import Actor
from scheduler.state import activations
from scheduler.state.activations import Activation
from scheduler.state.projects import Plans

AT_ONCE = 0.005  # Seconds. A shorter wait could end before its work has run once.

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


class Admin(NamedTuple):
    """Who calls from a node that may operate this one."""

    peer: int
    node: str
    agent: str  # That node's word, as are its grants.
    grants: Sequence[str] = ()

    @property
    def address(self) -> str:
        return f"{self.agent}@{self.node}"


class Caller(NamedTuple):
    agent: str  # For an admin, `user`.
    activation: str | None = None  # Set when it showed a token.
    admin: Admin | None = None

    @property
    def is_operator(self) -> bool:
        return (self.admin or self).agent == USER and self.activation is None

    @property
    def own_only(self) -> str | None:
        """The agent whose records it may see, or None for everyone's.

        For an admin's agent, the whole address that they notify.
        """
        if self.is_operator:
            return None
        return whole_address(self.admin.agent, self.admin.node) if self.admin else self.agent

    @property
    def name(self) -> str:
        return self.admin.address if self.admin else self.agent


class Call(NamedTuple):
    """What every handler gets: who calls, and the store as that caller may use it."""

    caller: Caller
    lessee: Lessee
    node_name: str
    store: Writer
    clock: Clock
    plans: Plans  # Where the caller's allow-list is.
    warnings: list[str]  # For the caller, beside the result.
    op: str = ""

    @property
    def db(self) -> Connection:
        return self.store.db

    @property
    def address(self) -> str:
        """The caller's, with its node."""
        return f"{self.caller.agent}@{self.node_name}"

    async def run(self, work: Work[T]) -> T:
        return await self.store.run(partial(self._checked, work))

    async def wait(
        self, seconds: float, topics: Iterable[str], work: Work[T | None], first: bool = False
    ) -> T | None:
        """The first result of `work`, or None if it has none in time."""
        checked = partial(self._checked, work)
        if seconds <= AT_ONCE:
            return await self.store.run(checked)
        with self.clock.timeout_after(seconds):
            return await self.store.until(topics, checked, first)
        return None

    async def log_if_admin(self) -> None:
        """For a change that does not go through `run`."""
        if self.caller.admin:
            await self.store.run(partial(self._checked, lambda tx: None, is_change=True))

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
        if self.caller.admin and not self.caller.is_operator:
            if (grant := tools.REMOTE_GRANTS.get(tool)) not in self.caller.admin.grants:
                raise not_granted(self.caller.name, tool, grant)
            return
        spec = self.plans.agent(self.db, self.caller.agent)
        if spec is None or tools.allows(spec.allowed_tools, tool):
            return
        advice = "The operator can add it to its `tools`."
        if tools.allows(spec.tools, tool):
            advice = f"The node would act outside its limits. {tools.how_to_name(tool)}"
        raise Refused(f"{self.caller.agent} may not use {tool}. {advice}")

    def local_agent(self, typed: str) -> str:
        return local_agent(typed, self.node_name, split_local_part(self.caller.agent)[0])

    def _checked(self, work: Work[T], tx: Transaction, is_change: bool = False) -> T:
        self.activation()
        if (admin := self.caller.admin) is None:
            return work(tx)
        if not ((peer := peers.by_number(tx.db, admin.peer)) and peer.admin):
            raise Refused(f"{admin.node} is no longer an admin of {self.node_name}.")
        tx.by, before = admin.address, (tx.db.total_changes, len(tx.events))
        result = work(tx)
        if is_change or (tx.db.total_changes, len(tx.events)) != before:
            tx.log("admin.call", subject=admin.address, op=self.op)
        return result


class Operation(NamedTuple):
    name: str
    operator: bool  # Nobody else may.
    tool: str | None  # Its name in an agent's allow-list.
    arguments: type[Arguments]
    result: Any  # The type.
    handler: Callable[..., Awaitable[Any]]
    parts: dict[str, Any]  # The handler's other parameters, with their types.
    local: bool = False  # No admin may.
    remote: str | None = None  # The grant with which an admin's agent may.

    @classmethod
    def of(
        cls,
        name: str,
        handler: Handler,
        operator: bool = False,
        tool: str | None = None,
        local: bool = False,
        remote: str | None = None,
    ) -> "Operation":
        hints = dict(handler.__annotations__)
        hints.pop("call", None)
        arguments, result = hints.pop("args", Arguments), hints.pop("return")
        return cls(name, operator, tool, arguments, result, handler, hints, local, remote)

    @property
    def summary(self) -> str:
        return flattened(self.handler.__doc__)

    def check_permission(self, call: Call) -> None:
        caller = call.caller
        if caller.admin and not (caller.is_operator or self.remote in caller.admin.grants):
            raise not_granted(caller.name, f"`{self.name}`", self.remote)
        if caller.admin and self.local:
            raise BadInput(f"`{self.name}` makes sense only on its own machine. Leave out --on.")
        if self.operator and not caller.is_operator:
            advice = "Ask `user`" if caller.activation else "Leave out --as and MESHPOST_AGENT"
            raise Refused(f"Only the operator may do that, and this is {caller.agent}. {advice}.")
        call.activation()
        if self.tool and not caller.is_operator:
            call.check_tool(self.tool)


OPERATIONS: dict[str, Operation] = {}


def operation(
    name: str,
    *,
    operator: bool = False,
    tool: str | None = None,
    local: bool = False,
    remote: str | None = None,
) -> Callable[[Handler], Handler]:
    """Enter a handler in the table. Its signature and its docstring are the declaration.

    It takes `call`; then `args`, if it has arguments; then the parts of the node that it needs,
    which are found by their types. The manual's entry is made from the docstring.
    """

    def register(handler: Handler) -> Handler:
        assert name not in OPERATIONS, f"two operations are called {name}"
        OPERATIONS[name] = Operation.of(name, handler, operator, tool, local, remote)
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


def not_granted(who: str, what: str, grant: str | None) -> Refused:
    advice = tools.how_to_name(grant) if grant else "Only the operator may."
    return Refused(f"{who} may not use {what} on another node. {advice}")

"""The operator's operations on the A2A gateway and its callers."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from envelope.address import DEFAULT_PROJECT, USER, Address, is_channel, parse_name
from envelope.endpoint import Endpoint
from envelope.ports import Transaction
from meshpost.errors import BadInput, Refused
from meshpost.protocol.outside import OUTSIDE
from meshpost.text import quoted, quoted_path
from meshpost.units import show_time
from node.a2a import settings
from node.a2a.settings import MAX_EXPOSED, Settings
from node.a2a.switch import GatewaySwitch, missing_extra
from node.api.arguments import Arguments, AtMost, ByName
from node.api.call import Call, operation
from node.mail.a2a import callers, records, requests
from node.mail.a2a.callers import Caller
from node.mail.context import MailContext
from node.mail.policy import ACCEPT, HOLD, REFUSE


class ExposedAgent(TypedDict):
    address: str
    url: str | None


class CallerRecord(TypedDict):
    """An outside caller. Its mail is from `address`."""

    name: str
    address: str
    standing: str
    addedAt: str
    openTasks: int


class GatewayRecord(TypedDict):
    """Each `url` is nil while the gateway does not run. `error` says why, if it should."""

    url: str | None
    error: str | None
    agents: list[ExposedAgent]
    callers: list[CallerRecord]


@operation("a2a", operator=True)
async def show(call: Call, switch: GatewaySwitch, mail: MailContext) -> GatewayRecord:
    """The A2A gateway, the agents that it exposes, and its callers."""
    url, exposed = switch.url, settings.read(call.db).exposed
    return {
        "url": url,
        "error": switch.error,
        "agents": [{"address": each, "url": url and f"{url}/{each}"} for each in exposed],
        "callers": [_record(call, mail, each) for each in callers.everyone(call.db)],
    }


class Serve(Arguments):
    expose: Annotated[Sequence[str], AtMost(MAX_EXPOSED)] = ()
    listen: str | None = None
    cert: str | None = None
    key: str | None = None
    url: str | None = None


@operation("a2a.serve", operator=True)
async def serve(call: Call, args: Serve, switch: GatewaySwitch, mail: MailContext) -> GatewayRecord:
    """Starts the gateway, which then comes back whenever the node starts. What is left out stays
    as it was, except that `listen` drops an earlier `cert`, `key` and `url`.
    """
    before = settings.read(call.db)
    wanted = _placed(before, args)
    if exposed := list(dict.fromkeys(_agent(call, mail, each) for each in args.expose)):
        wanted = wanted._replace(exposed=exposed)
    if not wanted.exposed:
        raise BadInput("The gateway would serve nobody. Add --expose ADDRESS, for each agent.")
    await switch.serve(wanted)
    await call.log_if_admin()
    if dropped := [each for each in before.exposed if each not in wanted.exposed]:
        call.warnings.append(f"No longer exposed: {', '.join(dropped)}. Name all that you want.")
    return await show(call, switch, mail)


class GatewayStopped(TypedDict):
    stopped: bool


@operation("a2a.stop", operator=True)
async def stop(call: Call, switch: GatewaySwitch) -> GatewayStopped:
    """Stops the gateway. Its settings, its callers and their tasks stay."""
    was_on = await switch.stop()
    await call.log_if_admin()
    return {"stopped": was_on}


class AddCaller(ByName):
    accept: bool = False
    replace: bool = False


class AddedCaller(CallerRecord):
    token: str


@operation("a2a.add", operator=True)
async def add(call: Call, args: AddCaller, mail: MailContext) -> AddedCaller:
    """Makes a caller, whose requests are held unless `accept`. Only this result has its token.
    With `replace`, one that exists gets a new token, and keeps its tasks and its standing.
    """
    if error := missing_extra():
        call.warnings.append(str(error))
    name, accept, replace = _name(call, args.name), args.accept, args.replace

    def work(tx: Transaction) -> AddedCaller:
        if (known := callers.get(tx.db, name)) and not replace:
            raise Refused(f"{name} is a caller already. For a new token, add --replace.")
        token = callers.add(tx, name, ACCEPT if accept else known.standing if known else HOLD)
        return {**_record(call, mail, callers.named(tx.db, name)), "token": token}

    return await call.run(work)


class SetCaller(ByName):
    standing: str


@operation("a2a.set", operator=True)
async def set_standing(call: Call, args: SetCaller, mail: MailContext) -> CallerRecord:
    """Sets a caller's standing: `accept`, `hold` or `refuse`. What is held stays held."""
    name, standing = _name(call, args.name), args.standing.strip().lower()
    if standing not in (ACCEPT, HOLD, REFUSE):
        raise BadInput(f"{quoted(standing)} is not a standing. Give accept, hold or refuse.")
    changed = await call.run(
        lambda tx: callers.set_standing(tx, callers.named(tx.db, name), standing)
    )
    return _record(call, mail, changed)


class RemovedCaller(TypedDict):
    name: str
    cancelled: int


@operation("a2a.remove", operator=True)
async def remove(call: Call, args: ByName, mail: MailContext) -> RemovedCaller:
    """Ends a caller's token and its streams, and cancels its open tasks."""
    name = _name(call, args.name)
    count = await call.run(lambda tx: requests.remove_caller(tx, mail, callers.named(tx.db, name)))
    return {"name": name, "cancelled": count}


def _name(call: Call, typed: str) -> str:
    """Its address, as `held` shows it, will do."""
    name = typed.strip().lower().removeprefix(f"{OUTSIDE}/").removesuffix(f"@{call.node_name}")
    return parse_name(name, "a caller")


def _record(call: Call, mail: MailContext, caller: Caller) -> CallerRecord:
    cutoff = requests.cutoff(mail, call.clock.now())
    return {
        "name": caller.name,
        "address": f"{caller.address}@{call.node_name}",
        "standing": caller.standing,
        "addedAt": show_time(caller.added_at),
        "openTasks": len(records.open_of(call.db, caller.name, cutoff)),
    }


def _placed(before: Settings, args: Serve) -> Settings:
    wanted = before if args.listen is None else before.moved_to(Endpoint.parse(args.listen))
    if args.key is not None and args.cert is None:
        raise BadInput("A key needs its certificate. Add --cert.")
    for path in (args.cert, args.key):
        if path is not None and not path.startswith("/"):
            raise BadInput(f"{quoted_path(path)} is a relative path. Give the whole path.")
    if args.cert is not None:
        wanted = wanted._replace(cert=args.cert, key=args.key)
    return wanted if args.url is None else wanted._replace(url=settings.parse_url(args.url))


def _agent(call: Call, mail: MailContext, typed: str) -> str:
    address = Address.parse(typed)
    if address.role or is_channel(address.name):
        raise BadInput(f"{quoted(typed)} is not one agent. Expose each by its own address.")
    mail.mailer.resolve(call.db, DEFAULT_PROJECT, typed)
    local, node = address.local_part(), address.node or call.node_name
    if node != call.node_name and local != USER:
        is_listed = mail.mailer.lists_agents(call.db, node)
        if is_listed and mail.mailer.observe(call.db, node, local) is None:
            call.warnings.append(f"{node} has no agent {local} now, so its requests are rejected.")
    return f"{local}@{node}"

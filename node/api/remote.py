"""`--on`: making a call on a node that this one administers."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import trio

from envelope.address import Address, parse_name
from envelope.ports import Transaction
from mesh.calls.outgoing import NoAdmin, OutcomeUnknown, OutgoingCalls
from mesh.peers import peers
from mesh.peers.peers import Peer
from mesh.router import Router
from meshpost.client.connection import ignored_in, result_of
from meshpost.errors import CannotStore, Malformed, MeshpostError, PeerDown
from meshpost.protocol import features
from meshpost.protocol.codec import Fields, decode, encode
from meshpost.protocol.ids import is_id
from node.api import shapes
from node.api.arguments import Arguments, Duration, Json
from node.api.call import OPERATIONS, Call, not_granted, operation
from node.api.sentinels import lend_notice
from node.mail import messages
from node.mail.remote import expected
from node.mail.service import MailService
from scheduler import effects
from scheduler.attached import leases
from scheduler.config import tools
from scheduler.state import signals

ALL_AT_ONCE = 6  # Seconds for the answers of all nodes.
NOTICE_WAIT = 3  # Seconds for a notice to come by mail, once its node has said that it is sent.
_NOTIFYING = ("watch", "jobs.run")
_WAITS = ("watch.wait", "jobs.wait")


class NodeAnswer(NamedTuple):
    node: str
    result: Any
    error: str | None


class Remote(NamedTuple):
    router: Router
    outgoing: OutgoingCalls

    async def call(self, call: Call, node: str, op: str, /, **args: Any) -> Any:
        """As the caller of `call`. The node's warnings are added to that call's."""
        grants = _grants(call, op)
        peer = peers.named(call.db, parse_name(node, "a node"))
        features.require(peer.name, [features.ADMIN], peer.card.features)
        if not ((route := self.router.route(peer)) and route.is_online):
            why = f" ({error})" if (error := self.router.error(peer)) else ""
            raise PeerDown(
                f"{peer.name} is offline{why}, so nothing was done. See `meshpost peers`."
            )
        request = {"op": op, "args": args, "agent": call.caller.agent, "grants": grants}
        try:
            answer = decode(await self.outgoing.call(peer, encode(request)))
        except NoAdmin:
            await _note(call, peer, False)
            raise
        call.warnings.extend([*ignored_in(op, answer), *answer.each("warnings", str)])
        return result_of(answer)

    async def everywhere(self, call: Call, op: str, /, **args: Any) -> list[NodeAnswer]:
        """Of each node that this one administers; of none, unless the local operator asks."""
        is_allowed = call.caller.is_operator and not call.caller.admin
        names = [peer.name for peer in peers.administered(call.db) if is_allowed]
        answers = {name: NodeAnswer(name, None, f"{name} does not answer.") for name in names}

        async def ask(name: str) -> None:
            try:
                answers[name] = NodeAnswer(name, await self.call(call, name, op, **args), None)
            except MeshpostError as error:
                answers[name] = NodeAnswer(name, None, str(error))

        with trio.move_on_after(ALL_AT_ONCE):
            async with trio.open_nursery() as asking:
                for name in names:
                    asking.start_soon(ask, name)
        return list(answers.values())


class On(Arguments):
    node: str
    op: str
    args: Json | None = None
    wait: Duration = 0


@operation("on", local=True)
async def on(call: Call, args: On, remote: Remote, mailer: MailService) -> Any:
    """Makes the call `op` on a node that has this one as its admin, and gives its result. An agent
    needs `remote.watch` or `remote.run` by name. `wait` only says that the call may be long. The
    error `peer-down` says whether the outcome is unknown.
    """
    op, given = args.op, args.args or {}
    if op == "ack" and (read := await call.run(partial(_ack_here, call, mailer, given))):
        return {"read": read}
    if op in _NOTIFYING:
        result = await _expecting(call, remote, args.node, op, given)
    else:
        result = await remote.call(call, args.node, op, **given)
    if op in OPERATIONS:  # The caller still gets any fields that only a later release declares.
        shapes.checked(args.node, OPERATIONS[op].result, result)
    if op in _WAITS and result["notice"]:
        await _take_own_copy(call, mailer, result)
    return result


def _grants(call: Call, op: str) -> list[str]:
    """Checked here too, so that a refusal needs no link, and tells nothing of any peer."""
    if call.caller.is_operator:
        return []
    spec = call.plans.agent(call.db, call.caller.agent)
    grants = [each for each in tools.REMOTE if spec and each in spec.tools]
    needed = OPERATIONS[op].remote if op in OPERATIONS else None
    if not (grants if op == "hello" else needed in grants):
        hint = " or ".join(tools.REMOTE) if op == "hello" else needed
        raise not_granted(call.caller.agent, "meshpost" if op == "hello" else f"`{op}`", hint)
    return grants


async def _note(call: Call, peer: Peer, is_administered: bool) -> None:
    with suppress(CannotStore):
        await call.run(lambda tx: peers.set_administered(tx, peer, is_administered))


async def _expecting(call: Call, remote: Remote, node: str, op: str, given: Json) -> Any:
    """The notice may come before the answer, or with none, so it is expected first."""
    _grants(call, op)
    peer, listener = peers.named(call.db, parse_name(node, "a node")), call.caller.agent
    if typed := Fields(given).get("notify", str):
        if (address := Address.parse(typed)).node != call.node_name:
            return await remote.call(call, node, op, **given)
        listener = address.local_part()
    row = await call.run(lambda tx: expected.add(tx, peer.number, listener))
    try:
        result = await remote.call(call, node, op, **given)
        if not is_id(Fields(result).need("id", str)):
            raise Malformed(f"{peer.name}'s answer has no valid id. See its node.log.")
    except MeshpostError as error:
        if not isinstance(error, OutcomeUnknown):
            await call.store.insist(partial(expected.drop, row=row))
        raise

    def name_it(tx: Transaction) -> None:
        expected.name(tx, row, result["id"])
        effects.note(tx, call.actor(), "remote.armed", {"node": peer.name, "id": result["id"]})

    await call.run(name_it)
    return result


async def _take_own_copy(call: Call, mailer: MailService, result: Json) -> None:
    """A notice that comes here is leased here, or the caller would get it a second time."""
    notice = Fields(result["notice"])
    notice_id = notice.need("id", str)

    def look(tx: Transaction) -> Json | None:
        if not messages.with_ids(tx.db, [notice_id]):
            return None
        own, leased = lend_notice(tx, call, mailer, notice_id)
        return {"notice": own, "leased": True} if leased else {}

    if notice.get("to", str) == call.address:
        result |= await call.wait(NOTICE_WAIT, [signals.topic(call.caller.agent)], look, True) or {}


def _ack_here(call: Call, mailer: MailService, given: Json, tx: Transaction) -> int:
    """What `_take_own_copy` leased."""
    numbers = [number for _, number in messages.with_ids(tx.db, Fields(given).each("ids", str))]
    lent = [each for each in signals.unfinished(tx.db, numbers) if each.stage == signals.OUT]
    return leases.ack(tx, mailer, call.caller.agent, lent)

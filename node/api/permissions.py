"""Operations for the runner of a `client` agent: asking the operator whether it may use a tool."""

from typing import TypedDict

from envelope.ports import Transaction
from mesh.delivery import outbox
from meshpost.errors import BadInput, NotFound, Refused
from meshpost.protocol.lifecycle import State
from node.api.arguments import Arguments, Duration
from node.api.call import Call, operation
from node.api.progress import entry_of
from node.api.records import Empty
from node.api.runners import MAX_KEY
from node.mail.context import MailContext
from node.mail.permissions import requests


class Named(Arguments):
    key: str


class Asking(Named):
    text: str


@operation("permission.ask")
async def ask(call: Call, args: Asking, mail: MailContext) -> Empty:
    """In an activation with `permissions: ask`: holds `text` for the operator, as a message of the
    kind `permission`. `key` names it within the activation, and a repeat does nothing.
    """
    key, text = args.key, args.text
    asker, spec = call.activation(), call.plans.agent(call.db, call.caller.agent)
    if not (asker and spec and (client := spec.client) and client.permissions == "ask"):
        raise Refused("This works only in an activation of a client with `permissions: ask`.")
    if len(key) > MAX_KEY:
        raise BadInput(f"A key has at most {MAX_KEY} characters.")
    await call.run(lambda tx: requests.add(tx, mail, asker, key, text, client.permission_timeout))
    return {}


class Waiting(Named):
    wait: Duration = 0


class Permission(TypedDict):
    allowed: bool | None
    reason: str | None


@operation("permission.wait")
async def wait(call: Call, args: Waiting) -> Permission:
    """The operator's answer to that request. `allowed` is nil while there is none."""
    number = _number(call, args.key)

    def answer(tx: Transaction) -> Permission | None:
        if (entry := entry_of(tx.db, number)).state == State.HELD:
            return None
        if entry.state == State.READ:
            return {"allowed": True, "reason": None}
        return {"allowed": False, "reason": entry.reason or "It was withdrawn."}

    found = await call.wait(args.wait, [outbox.message_topic(number)], answer)
    return found or {"allowed": None, "reason": None}


@operation("permission.withdraw")
async def withdraw(call: Call, args: Named, mail: MailContext) -> Empty:
    """Takes that request out of the held mail, if it is still there."""
    number = _number(call, args.key)
    await call.run(lambda tx: requests.withdraw(tx, mail, [number]))
    return {}


def _number(call: Call, key: str) -> int:
    if (number := requests.number_of(call.db, call.caller.activation or "", key)) is None:
        raise NotFound("This activation has made no such request. Call `permission.ask` first.")
    return number

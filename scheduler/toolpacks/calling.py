"""One call of a tool: its arguments on the way in, and its signals and errors on the way out."""

import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from envelope.address import Address, is_channel, split_local_part
from envelope.ports import Transaction
from meshpost.errors import BadInput, MeshpostError, NotFound, Refused
from meshpost.text import did_you_mean, quoted
from meshpost.units import show_size
from scheduler import turn
from scheduler.context import Context
from scheduler.effects import Actor
from scheduler.toolpacks.hooks import Hooks
from scheduler.toolpacks.pack import Pack
from scheduler.toolpacks.wire import MAX_TEXT, Answer, Request, Tool

StoreSignals = Callable[[str, Actor, Answer], Awaitable[None]]
log = logging.getLogger(__name__)


async def call(
    pack: Pack,
    hooks: Hooks,
    store: StoreSignals,
    actor: Actor,
    function: str,
    arguments: Mapping[str, Any],
) -> Any:
    name, text = f"{pack.file.name}.{function}", _as_text(arguments)
    await pack.settled.wait()
    if function not in pack.contents.tools:
        raise MeshpostError(pack.error) if pack.error else no_such_tool(name)

    async def settle(answer: Answer) -> None:
        if answer.fault == "raised":
            log.warning("%s: %s failed: %s", pack.file.label, function, answer.error)
        hooks.refresh()
        try:
            await store(pack.file.project, actor, answer)
        except MeshpostError as error:
            raise MeshpostError(f"{name} ran, but its signals were refused. {error}") from None

    request = Request(
        function=function,
        agent=split_local_part(actor.agent)[1],
        activation=actor.activation.id if actor.activation else None,
        arguments=text,
    )
    answer = await pack.ask(request, settle)
    match answer.fault:
        case "arguments":
            raise BadInput(f"The arguments do not fit {name}. {answer.error}")
        case "refused":
            raise Refused(answer.error or f"{name} refused.")
        case "raised":
            raise MeshpostError(f"{name} failed. {answer.error}")
    return answer.result


def record(context: Context, project: str, actor: Actor, answer: Answer, tx: Transaction) -> None:
    for new in answer.signals:
        to = None if new.to is None else _target(project, new.to)
        turn.signal(tx, context, actor, new.kind, to, new.priority, new.useful, new.data)


def no_such_tool(name: str, known: Mapping[str, Tool] | None = None) -> NotFound:
    advice = did_you_mean(name, known or (), "`meshpost tool` lists yours.")
    return NotFound(f"There is no tool {quoted(name)}. {advice}")


def _target(project: str, typed: str) -> str:
    address = Address.parse(typed)
    elsewhere = address.node or address.project not in (None, project)
    if elsewhere or address.role or is_channel(address.name):
        raise BadInput(f"{quoted(typed)} is not an agent of {project}. Write its name alone.")
    return address.local_part(project)


def _as_text(arguments: Mapping[str, Any]) -> str:
    try:
        text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"The arguments are not plain JSON: {error}.") from None
    if len(text.encode()) > MAX_TEXT:
        raise BadInput(f"The arguments are over {show_size(MAX_TEXT)}. Pass a file's path instead.")
    return text

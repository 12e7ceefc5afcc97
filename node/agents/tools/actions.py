"""What `send`, `agents`, `task`, `done` and `end_turn` do, and the words that they answer with."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from envelope.address import USER
from meshpost.client.asynchronous import AsyncClient
from meshpost.errors import BadInput, NotFound, Refused
from meshpost.protocol.ids import id_fragment
from meshpost.protocol.lifecycle import BOUNCING
from meshpost.records import Json, Sent
from meshpost.text import quoted
from node.agents.tools import arguments, pages

LISTING = 4_000  # Bytes.


class ToolUser(NamedTuple):
    client: AsyncClient
    agent: str
    node: str
    in_activation: bool
    allowed: Sequence[str]

    def is_own(self, address: str) -> bool:
        """The node shows `user` what every agent owns. A model gets no such right."""
        return self.agent != USER or address in (USER, f"{USER}@{self.node}")


async def send(caller: ToolUser, given: Json) -> str:
    args = arguments.Send.read(given)
    if args.to is not None:
        sending = caller.client.send(args.to, args.body, args.priority, reply_to=args.reply_to)
    elif args.reply_to is not None:
        sending = caller.client.reply(args.reply_to, args.body, args.priority)
    else:
        raise BadInput("Give `to`, or `reply_to` to answer a message. `agents` lists everyone.")
    return _verdict("Message", await sending)


async def task(caller: ToolUser, given: Json) -> str:
    args = arguments.Task.read(given)
    sent = await caller.client.task(args.to, args.body, args.priority, lifetime=args.lifetime)
    return f"{_verdict('Task', sent)} Its end comes as mail."


async def done(caller: ToolUser, given: Json) -> str:
    args = arguments.Done.read(given)
    if caller.agent == USER:
        tasks = [each async for each in caller.client.pages("tasks", taken=True)]
        own = [each[n] for each in tasks if caller.is_own(each["worker"]) for n in ("id", "run")]
        args.run = one_of(own, args.run, "open task")
    ended = await caller.client.call("done", **args.model_dump())
    return f"The task is {ended['status']}, and {ended['giver']} is told."


async def agents(caller: ToolUser, given: Json) -> str:
    match = arguments.Agents.read(given).match.strip().lower()
    lines = [
        " ".join(filter(None, (each["address"], each["role"] and f"({each['role']})")))
        + f": {each['status']}"
        for each in await caller.client.agents()
    ]
    found = listing([line for line in lines if match in line.lower()], "Narrow it with `match`.")
    return f"You are {caller.agent}@{caller.node}.\n{found or 'No agent matches.'}"


async def end_turn(caller: ToolUser, given: Json) -> str:
    if (report := arguments.EndTurn.read(given).report).strip():
        project = await caller.client.submit(report)
        return f"The project {project['name']} is submitted. Your turn is over: stop now."
    if caller.agent != USER:  # The node keeps no turns for the operator.
        await caller.client.wait()
    return "Your turn is over: stop now."


def one_of(ids: Sequence[str], typed: str, what: str) -> str:
    fragment = id_fragment(typed)
    found = [each for each in ids if each.startswith(fragment) or each.endswith(fragment)]
    if not found:
        raise NotFound(f"You have no {what} {quoted(typed)}. `watch` with kind list shows yours.")
    if len(found) > 1:
        raise BadInput(f"Several ids match {quoted(typed)}. Give more of the id.")
    return found[0]


def listing(lines: Sequence[str], advice: str) -> str:
    room = LISTING
    for count, line in enumerate(lines):
        if (room := room - pages.size(line)) < 0:
            return "\n".join([*lines[:count], f"And {len(lines) - count:,} more. {advice}"])
    return "\n".join(lines)


def in_quotes(text: str, longest: int = 600) -> str:
    """For words that another agent or node may have written: they cannot start a line."""
    return json.dumps(text[:longest], ensure_ascii=False)


def _verdict(what: str, sent: Sent) -> str:
    state = f"{what} {sent.id} to {sent.to}: {sent.state}."
    if sent.state in BOUNCING:
        raise Refused(f"{state} Reason: {in_quotes(sent.reason or 'none given')}")
    if sent.state in ("delivered", "read") and not sent.reason:
        return state
    return f"{state} Do not send it again: {in_quotes(sent.waiting_for or 'it is stored')}."

"""Operations for a runner about itself: its settings, its memory, and what its turn has cost."""

import os
from typing import TypedDict

from envelope.ports import Transaction
from meshpost.errors import BadInput, Refused
from node.api.arguments import Arguments, Json
from node.api.call import Call, operation
from node.api.records import Empty
from node.mail.context import MailContext
from scheduler.state import activations, history, memory

MAX_STEP = 64_000  # Characters of one step in the history.
MAX_TOKENS = 10**9  # In one step.


class About(TypedDict):
    agent: str
    node: str
    activation: str | None
    inContainer: bool
    settings: Json
    files: str
    tasks: str


@operation("self")
async def about(call: Call, mail: MailContext) -> About:
    """Who the caller is. `settings` is its entry in its file, without `env` and `docker`. Its
    `tools` ends with `!NAME` for each tool that a confined agent gets only by name. `files` is the
    folder that has the files of its mail, and `tasks` the one with its runs.
    """
    settings: Json = {}
    if spec := call.plans.agent(call.db, call.caller.agent):
        settings = spec.model_dump(mode="json", by_alias=True, exclude={"env", "docker"})
        settings["tools"] = spec.allowed_tools
    return {
        "agent": call.caller.agent,
        "node": call.node_name,
        "activation": call.caller.activation,
        "inContainer": bool(spec and spec.docker),
        "settings": settings,
        "files": mail.workplaces.for_files(call.db, call.caller.agent).shown,
        "tasks": mail.workplaces.for_tasks(call.db, call.caller.agent).shown,
    }


class Begun(TypedDict):
    key: str | None
    baseUrl: str | None


@operation("model.begin")
async def begin(call: Call) -> Begun:
    """In a `model` agent's activation: the model's key, once, before the first step."""
    # A container's environment is open to its shell tool and is stored by the engine, so the key
    # is not put there. The shell can find the token, but by then this call has been used up.
    agent, activation = call.caller.agent, _activation(call)
    spec = call.plans.agent(call.db, agent)
    if not (spec and (model := spec.model)):
        raise Refused(f"{agent} has no `model` in its settings.")

    def work(tx: Transaction) -> None:
        if memory.has_stepped(tx.db, activation):
            raise Refused("This activation has already begun.")
        history.append(tx, agent, activation, history.STEP, f"{model.provider}:{model.name}")

    await call.run(work)
    return {
        "key": os.environ.get(model.key_variable or "", "").strip() or None,
        "baseUrl": model.base_url or os.environ.get(model.url_variable, "").strip() or None,
    }


class Memory(TypedDict):
    content: bytes | None


@operation("memory.get")
async def recall(call: Call) -> Memory:
    """In an activation: the bytes that its runner last kept."""
    _activation(call)
    return {"content": memory.recall(call.db, call.caller.agent)}


class Step(Arguments):
    memory: bytes | None = None
    note: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0


@operation("step")
async def step(call: Call, args: Step) -> Empty:
    """In an activation, in one transaction: keeps up to 8 MiB for the next one, adds a line of
    history, and counts tokens.
    """
    agent, activation = call.caller.agent, _activation(call)
    content, note, used = args.memory, args.note, (args.input_tokens, args.output_tokens)
    if not all(0 <= each <= MAX_TOKENS for each in used):
        raise BadInput(f"A count of tokens is from 0 to {MAX_TOKENS:,}.")

    def work(tx: Transaction) -> None:
        if content is not None:
            memory.keep(tx, agent, content)
        if note:
            history.append(tx, agent, activation, history.STEP, note[:MAX_STEP])
        activations.count_tokens(tx, activation, *used)

    await call.run(work)
    return {}


def _activation(call: Call) -> str:
    if call.caller.activation is None:
        raise Refused("This works only inside an activation.")
    return call.caller.activation

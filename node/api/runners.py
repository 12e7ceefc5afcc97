"""Operations for a runner about itself: its settings, its memory, and what its turn has cost."""

import os
from typing import TypedDict

from envelope.letter import MAX_REASON
from envelope.ports import Transaction
from meshpost.errors import BadInput, Refused
from node.api.arguments import Arguments, Json
from node.api.call import Call, operation
from node.api.records import Empty
from node.mail.context import MailContext
from scheduler.config import tools
from scheduler.context import Context
from scheduler.state import activations, history, memory, signals, usage
from scheduler.state.usage import Used
from scheduler.waking import failures, spending

MAX_STEP = 64_000  # Characters of one step in the history.
MAX_TOKENS = 10**9  # In one step.
MAX_USD = 10**6
MAX_KEY = 200  # Characters.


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
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = None
    unpriced_tokens: int | None = None
    key: str | None = None


@operation("step")
async def step(call: Call, args: Step, scheduler: Context) -> Empty:
    """In an activation, in one transaction: keeps up to 8 MiB for the next one, adds a line of
    history, and counts tokens and dollars. `inputTokens` includes the cache's. `usd` is the price
    of all but `unpricedTokens`; without it the price is unknown. A step with the `key` of the one
    before it does nothing.
    """
    agent, activation = call.caller.agent, _activation(call)
    content, note, key, used = args.memory, args.note, args.key, _used(args)
    if key and len(key) > MAX_KEY:
        raise BadInput(f"A key has at most {MAX_KEY} characters.")

    def work(tx: Transaction) -> None:
        if key and not activations.is_new_step(tx, activation, key):
            return
        if content is not None:
            memory.keep(tx, agent, content)
        if note:
            history.append(tx, agent, activation, history.STEP, note[:MAX_STEP])
        usage.note_tasks(tx, activation, scheduler.mailer.worked_on(tx.db, agent, activation))
        if any(used):
            spending.charge(tx, scheduler, activation, agent, used)

    await call.run(work)
    return {}


class Bounce(Arguments):
    reason: str


@operation("bounce", tool=tools.SEND)
async def bounce(call: Call, args: Bounce, scheduler: Context) -> Empty:
    """In an activation: gives up the mail and tasks that it was handed, which fail with `reason`,
    of up to 2,000 characters. They are not tried again, and the agent has not failed.
    """
    agent, activation, reason = call.caller.agent, _activation(call), args.reason
    if not reason.strip() or len(reason) > MAX_REASON:
        raise BadInput(f"A reason says what went wrong, in up to {MAX_REASON:,} characters.")

    def work(tx: Transaction) -> None:
        history.append(tx, agent, activation, history.STEP, f"Gave up: {reason}")
        failures.give_up(tx, scheduler.mailer, signals.held_by(tx.db, activation), reason)

    await call.run(work)
    return {}


def _used(args: Step) -> Used:
    counts = args.input_tokens, args.output_tokens, args.cache_read_tokens, args.cache_write_tokens
    if not all(0 <= each <= MAX_TOKENS for each in counts):
        raise BadInput(f"A count of tokens is from 0 to {MAX_TOKENS:,}.")
    if not 0 <= (args.usd or 0) <= MAX_USD:
        raise BadInput(f"Give usd from 0 to {MAX_USD:,}, or leave it out if it is unknown.")
    used = Used(*counts, args.usd or 0)
    if not 0 <= (args.unpriced_tokens or 0) <= used.tokens:
        raise BadInput("Give unpricedTokens from 0 to the sum of inputTokens and outputTokens.")
    return used._replace(unpriced=used.tokens if args.usd is None else args.unpriced_tokens or 0)


def _activation(call: Call) -> str:
    if call.caller.activation is None:
        raise Refused("This works only inside an activation.")
    return call.caller.activation

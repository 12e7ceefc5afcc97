"""Operations for a runner about itself: its settings, its memory, and what its turn has cost."""

import os

from envelope.ports import Transaction
from meshpost.errors import BadInput, Refused
from node.api.call import Call, Json, operation
from scheduler.state import activations, agents, history, memory

MAX_STEP = 64_000  # Characters of one step in the history.
MAX_TOKENS = 10**9  # In one step.


@operation("self")
async def about(call: Call) -> Json:
    spec = call.node.mail.plans.agent(call.db, call.caller.agent)
    settings = (
        spec.model_dump(mode="json", by_alias=True, exclude={"env", "docker"}) if spec else {}
    )
    return {
        "agent": call.caller.agent,
        "node": call.node.name,
        "activation": call.caller.activation,
        "inContainer": bool(spec and spec.docker),
        "settings": settings,
    }


@operation("model.begin")
async def begin(call: Call) -> Json:
    """The model's key, once, before the first step.

    A container's environment is open to its shell tool and is stored by the engine, so the key is
    not put there. The shell can find the token, but by then this has been used up.
    """
    agent, activation = call.caller.agent, _activation(call)
    spec = call.node.mail.plans.agent(call.db, agent)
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


@operation("memory.get")
async def recall(call: Call) -> Json:
    _activation(call)
    return {"content": memory.recall(call.db, call.caller.agent)}


@operation("step")
async def step(call: Call) -> Json:
    """One transaction for all that is given: the memory, a line of history, and tokens used."""
    args, agent, activation = call.args, call.caller.agent, _activation(call)
    content, note = args.get("memory", bytes), args.get("note", str)
    used = [args.get(name, int) or 0 for name in ("inputTokens", "outputTokens")]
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


@operation("agents.forget", operator=True)
async def forget(call: Call) -> Json:
    """Its next activation starts a new conversation."""

    def work(tx: Transaction) -> Json:
        agent = agents.named(tx.db, call.local_agent(call.args.need("name", str)))
        if activations.running_for(tx.db, agent.address):
            raise Refused(f"{agent.address} is running. Run `meshpost agents stop` first.")
        memory.forget(tx, agent.address)
        tx.log("agent.forgot", subject=agent.address)
        return {"address": f"{agent.address}@{call.node.name}"}

    return await call.run(work)


def _activation(call: Call) -> str:
    if call.caller.activation is None:
        raise Refused("This works only inside an activation.")
    return call.caller.activation

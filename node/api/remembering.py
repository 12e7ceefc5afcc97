"""Operations for a runner about itself: its settings, its memory, and what its turn has cost."""

from envelope.errors import BadInput, Refused
from envelope.ports import Transaction
from node.api.call import Call, Json, operation
from scheduler import activations, agents, history, memory

MAX_STEP = 64_000  # Characters of one step in the history.
MAX_TOKENS = 10**9  # In one step.


@operation("self")
async def about(call: Call) -> Json:
    spec = call.node.desk.plans.agent(call.db, call.caller.agent)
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

"""Operations on sentinels."""

from envelope.address import split_local_part, whole_address
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from meshpost.protocol.data import data_to_text
from meshpost.units import exact_duration
from node.api import paging
from node.api.call import Call, Json, operation
from node.mail import messages, sending
from scheduler import effects, records
from scheduler.attached import leases
from scheduler.config import tools
from scheduler.sentinels import ending, registry
from scheduler.sentinels.registry import Sentinel, SentinelSpec
from scheduler.state import signals

MAX_REARM = 100_000
MAX_TERMS = 64 * 1024  # Characters in all of a sentinel's arguments.
SHORTEST = 0.01  # Seconds, for `for` and `every`.
PASSED_ON = ("PATH", "TMUX", "TMUX_TMPDIR")  # Of the caller's environment. No secret is stored.


@operation("watch")
async def watch(call: Call) -> Json:
    args, node, owner = call.args, call.node, call.caller.agent
    kind = args.need("kind", str).strip().lower()
    call.check_tool(f"{tools.SENTINELS}.{kind}")
    rearm, env = args.get("rearm", int) or 0, args.get("env", dict) or {}
    if not 0 <= rearm <= MAX_REARM:
        raise BadInput(f"A sentinel is armed again 0 to {MAX_REARM:,} times.")
    cwd = args.get("cwd", str) or "/"
    if not cwd.startswith("/") or "\0" in cwd:
        raise BadInput("`cwd` must be a full path.")
    passed = {name: env[name] for name in PASSED_ON if isinstance(env.get(name), str)}
    if any("\0" in value for value in passed.values()):
        raise BadInput("A value in `env` has a NUL character. Remove it.")
    lifetime = _duration(call, "for") or registry.DEFAULT_LIFETIME
    terms = SentinelSpec(
        kind,
        args.get("params", dict) or {},
        addressee(call, args.get("notify", str)),
        int(call.priority(default=Priority.P2)),
        lifetime,
        cwd,
        _duration(call, "every"),
        args.get("andFile", str),
        rearm,
        passed,
    )
    if len(data_to_text(terms._asdict()) or "") > MAX_TERMS:
        raise BadInput(
            f"A sentinel's arguments have at most {MAX_TERMS:,} characters. Use a script."
        )
    arm, warnings = await node.sentinels.prepare(owner, terms)

    def work(tx: Transaction) -> Sentinel:
        sending.enrol(tx, owner)
        sentinel = arm(tx)
        effects.note(tx, call.actor(), "sentinel.armed", {"sentinel": sentinel.id})
        return sentinel

    return (await call.run(work)).to_json() | {"warnings": warnings}


@operation("watch.list")
async def list_sentinels(call: Call) -> Json:
    def show(sentinel: Sentinel) -> Json:
        return sentinel.to_json() | {"lastSeen": call.node.sentinels.seen(sentinel)}

    ended_too = bool(call.args.get("all", bool))
    listed = registry.listed(call.db, paging.after(call), own_only(call), ended_too)
    return paging.page(listed, show, lambda sentinel: sentinel.number)


@operation("watch.cancel")
async def cancel(call: Call) -> Json:
    """The id that `watch` returned stays good, however often it was armed again."""

    def work(tx: Transaction) -> Sentinel:
        sentinel, caller = registry.latest(tx.db, _found(call).id), call.caller.agent
        if sentinel.state != registry.ARMED:
            raise Refused(f"That sentinel has already ended as {sentinel.state}.")
        ending.kill(tx, call.node.mailer, [sentinel], f"{caller} cancelled it.", quiet_for=caller)
        return registry.get(tx.db, sentinel.id)

    return (await call.run(work)).to_json()


@operation("watch.wait")
async def wait(call: Call) -> Json:
    """Returns with its notice, which is leased if it is for the caller."""
    sentinel_id = _found(call).id

    def look(tx: Transaction) -> Json | None:
        sentinel = registry.get(tx.db, sentinel_id)
        if sentinel.notice is None:
            return None
        numbers = [number for _, number in messages.with_ids(tx.db, [sentinel.notice])]
        unread = signals.unfinished(tx.db, numbers)
        own = [s for s in unread if s.target == call.caller.agent and s.stage != signals.OUT]
        lent = records.as_messages(tx.db, call.node.mailer, leases.lend(tx, own, call.lessee))
        notice = lent[0] if lent else messages.get(tx.db, numbers[0]).to_json()
        return {"notice": notice, "leased": bool(lent), "successor": sentinel.successor}

    ended = await call.wait(call.duration("wait") or 0, [registry.topic(sentinel_id)], look, True)
    return ended or {"notice": None, "leased": False, "successor": None}


def addressee(call: Call, typed: str | None) -> str:
    """Checked now, while there is a caller to tell, and not when the mail is due."""
    agent, node = call.caller.agent, call.node
    if typed is None:
        return whole_address(agent, node.name)
    return node.mailer.resolve(call.db, split_local_part(agent)[0], typed, itself=agent)


def own_only(call: Call) -> str | None:
    return None if call.caller.is_operator else call.caller.agent


def _found(call: Call) -> Sentinel:
    return registry.find(call.db, call.args.need("id", str), own_only(call))


def _duration(call: Call, name: str) -> float | None:
    seconds = call.duration(name)
    if seconds is not None and seconds < SHORTEST:
        raise BadInput(f"--{name} must be at least {exact_duration(SHORTEST)}.")
    return seconds

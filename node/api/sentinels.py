"""Operations on sentinels."""

from typing import TypedDict

from envelope.address import USER, Address, is_channel, split_local_part, whole_address
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.client.watching import PASSED_ON, own_pid_namespace
from meshpost.errors import BadInput, Refused
from meshpost.home import Home
from meshpost.protocol.data import data_to_text
from meshpost.units import exact_duration
from node.api import paging
from node.api.arguments import Arguments, ById, Duration, Json
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.records import (
    MessageRecord,
    SentinelRecord,
    message_records,
    readable_record,
    sentinel_record,
)
from node.mail import messages, sending
from node.mail.service import MailService
from scheduler import effects
from scheduler.attached import leases
from scheduler.config import tools
from scheduler.runners.client_folders import check_watched
from scheduler.sentinels import ending, kinds, registry
from scheduler.sentinels.paths import PathScope
from scheduler.sentinels.pool import SentinelPool
from scheduler.sentinels.registry import Sentinel, SentinelSpec
from scheduler.state import signals

MAX_REARM = 100_000
MAX_TERMS = 64 * 1024  # Characters in all of a sentinel's arguments.
SHORTEST = 0.01  # Seconds, for `for` and `every`.


class Watch(Arguments):
    kind: str
    params: Json | None = None
    notify: str | None = None
    priority: Priority = Priority.P2
    for_: Duration | None = None
    every: Duration | None = None
    and_file: str | None = None
    rearm: int = 0
    cwd: str = "/"
    env: Json | None = None
    pid_namespace: int | None = None


class Armed(SentinelRecord):
    warnings: list[str]


@operation("watch", remote=tools.REMOTE_WATCH)
async def watch(
    call: Call, args: Watch, mailer: MailService, sentinels: SentinelPool, home: Home
) -> Armed:
    """Arms a sentinel, for which an agent needs `sentinels.KIND`. Relative paths start at `cwd`.
    Of `env`, only `PATH`, `TMUX` and `TMUX_TMPDIR` are kept. `rearm` is at most 100,000, and all
    together have at most 65,536 characters. `pidNamespace` is the inode of the caller's
    `/proc/self/ns/pid`.
    """
    owner, kind = call.caller.agent, args.kind.strip().lower()
    call.check_tool(f"{tools.SENTINELS}.{kind}")
    # Another machine's PATH would choose the programs that a sentinel runs.
    rearm, env = args.rearm, {} if call.caller.admin else args.env or {}
    if not 0 <= rearm <= MAX_REARM:
        raise BadInput(f"A sentinel is armed again 0 to {MAX_REARM:,} times.")
    cwd = args.cwd or "/"
    if not cwd.startswith("/") or "\0" in cwd:
        raise BadInput("`cwd` must be a full path.")
    passed = {name: env[name] for name in PASSED_ON if isinstance(env.get(name), str)}
    if any("\0" in value for value in passed.values()):
        raise BadInput("A value in `env` has a NUL character. Remove it.")
    lifetime = long_enough("for", args.for_) or kinds.named(kind).lifetime
    params = args.params or {}
    if kind == "pid" and args.pid_namespace not in (None, own_pid_namespace()):
        params = params | {"namespace": args.pid_namespace}
    terms = SentinelSpec(
        kind,
        params,
        addressee(call, mailer, args.notify),
        int(args.priority),
        lifetime,
        cwd,
        long_enough("every", args.every),
        args.and_file,
        rearm,
        passed,
        call.node_name if call.caller.admin and args.notify is None else None,
    )
    if len(data_to_text(terms._asdict()) or "") > MAX_TERMS:
        raise BadInput(
            f"A sentinel's arguments have at most {MAX_TERMS:,} characters. Use a script."
        )
    _check_reach(call, home, terms)
    arm, warnings = await sentinels.prepare(owner, terms)

    def work(tx: Transaction) -> Sentinel:
        sending.enrol(tx, owner)
        sentinel = arm(tx)
        effects.note(tx, call.actor(), "sentinel.armed", {"sentinel": sentinel.id})
        return sentinel

    await sentinels.until_listening(sentinel := await call.run(work))
    return {**sentinel_record(sentinel), "warnings": warnings}


class Sentinels(Paged):
    all: bool = False


@operation("watch.list", remote=tools.REMOTE_WATCH)
async def list_sentinels(
    call: Call, args: Sentinels, sentinels: SentinelPool
) -> Page[SentinelRecord]:
    """The armed sentinels; with `all`, the ended ones too."""

    def show(sentinel: Sentinel) -> SentinelRecord:
        return sentinel_record(sentinel) | {"lastSeen": sentinels.seen(sentinel)}

    listed = registry.listed(call.db, args.after, call.caller.own_only, args.all)
    return paging.page(listed, show, lambda sentinel: sentinel.number)


@operation("watch.cancel", remote=tools.REMOTE_WATCH)
async def cancel(call: Call, args: ById, mailer: MailService) -> SentinelRecord:
    """Ends a sentinel. The id that `watch` returned stays good, however often it was re-armed."""

    def work(tx: Transaction) -> Sentinel:
        sentinel, caller = registry.latest(tx.db, _found(call, args).id), call.caller.agent
        if sentinel.state != registry.ARMED:
            raise Refused(f"That sentinel has already ended as {sentinel.state}.")
        ending.kill(tx, mailer, [sentinel], f"{call.caller.name} cancelled it.", quiet_for=caller)
        return registry.get(tx.db, sentinel.id)

    return sentinel_record(await call.run(work))


class Wait(ById):
    wait: Duration = 0


class Ended(TypedDict):
    notice: MessageRecord | None
    leased: bool
    successor: str | None


@operation("watch.wait", remote=tools.REMOTE_WATCH)
async def wait(call: Call, args: Wait, mailer: MailService) -> Ended:
    """Waits for a sentinel's end. `notice` is nil while it is armed, and is leased if it is the
    caller's and unread. `successor` is the id that it was armed again as.
    """
    sentinel_id = _found(call, args).id

    def look(tx: Transaction) -> Ended | None:
        sentinel = registry.get(tx.db, sentinel_id)
        if sentinel.notice is None:
            return None
        notice, leased = lend_notice(tx, call, mailer, sentinel.notice)
        return {"notice": notice, "leased": leased, "successor": sentinel.successor}

    ended = await call.wait(args.wait, [registry.topic(sentinel_id)], look, True)
    return ended or {"notice": None, "leased": False, "successor": None}


def lend_notice(
    tx: Transaction, call: Call, mailer: MailService, notice: str
) -> tuple[MessageRecord | None, bool]:
    """With whether it is leased, as it is if it is the caller's and unread."""
    if not (numbers := [number for _, number in messages.with_ids(tx.db, [notice])]):
        return None, False
    unread = signals.unfinished(tx.db, numbers)
    own = [s for s in unread if s.target == call.caller.agent and s.stage != signals.OUT]
    leases.lend(tx, own, call.lessee)
    if lent := message_records(tx.db, mailer, own):
        return lent[0], True
    return readable_record(tx.db, mailer, messages.get(tx.db, numbers[0]), call.caller.agent), False


def addressee(call: Call, mailer: MailService, typed: str | None) -> str:
    """Checked now, while there is a caller to tell, and not when the mail is due."""
    agent, admin = call.caller.agent, call.caller.admin
    if typed is None:
        return whole_address(*((admin.agent, admin.node) if admin else (agent, call.node_name)))
    if admin and not call.caller.is_operator:
        raise Refused("What an agent arms or runs on another node notifies that agent alone.")
    whole = mailer.resolve(call.db, split_local_part(agent)[0], typed, itself=agent)
    address = Address.parse(whole)
    name, node = address.local_part(), address.node or call.node_name
    is_listed = name == USER or is_channel(name) or mailer.observe(call.db, node, name)
    if not (address.role or is_listed) and mailer.lists_agents(call.db, node):
        call.warnings.append(
            f"{node} lists no agent {name!r}, so this mail will bounce unless it has one by then. "
            "`meshpost agents` lists them."
        )
    return whole


def _check_reach(call: Call, home: Home, terms: SentinelSpec) -> None:
    spec = call.plans.agent(call.db, call.caller.agent)
    if spec is None or spec.client is None or spec.docker:
        return
    if terms.params.get("repo") is not None:  # `log --repo` runs git too.
        call.check_tool(f"{tools.SENTINELS}.git")
    paths = [(terms.kind, terms.params.get(name)) for name in ("path", "dir")]
    for kind, typed in [*paths, ("file", terms.and_file)]:
        if typed is not None:
            path = PathScope(terms.cwd).resolve(str(typed)).path
            check_watched(home.path, call.caller.agent, spec, kind, path)


def _found(call: Call, args: ById) -> Sentinel:
    return registry.find(call.db, args.id, call.caller.own_only)


def long_enough(name: str, seconds: float | None) -> float | None:
    if seconds is not None and seconds < SHORTEST:
        raise BadInput(f"--{name} must be at least {exact_duration(SHORTEST)}.")
    return seconds

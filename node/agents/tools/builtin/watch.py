"""The tool `watch`, which sets, lists and cancels sentinels and timers."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from meshpost.client.watching import ARGUMENTS
from meshpost.errors import BadInput
from meshpost.records import Json
from meshpost.text import did_you_mean, quoted
from node.agents.tools.arguments import Unlisted
from node.agents.tools.declaring import RemoteTool, ToolUser, builtin
from node.agents.tools.reading import Answer
from node.agents.tools.wording import in_quotes, listing, one_of
from scheduler.config import tools

PREVIEW = 100  # Characters of each entry in the list.
SENTINELS = {
    "file": "PATH",
    "done": "DIR",
    "pid": "PID",
    "log": "PATH REGEX",
    "tmux": "PANE REGEX",
    "git": "REPO [REF]",
    "http": "URL",
    "cmd": "WORD... (till exit 0)",
    "idle": "AGENT",
    "tasks": "ID...",
}
TIMERS = {"at": "30m|14:00", "every": "1h|CRON"}
_UPKEEP = {"list": "(and tasks)", "cancel": "ID"}


@builtin("watch", tools.TIMERS, *(f"{tools.SENTINELS}.{kind}" for kind in SENTINELS))
class Watch(RemoteTool):
    """Get mail on an event; don't poll."""

    grant = tools.REMOTE_WATCH
    kind: str
    args: list[str] = Field(default_factory=list)
    body: str | None = Field(None, description="For at, every")
    changed: bool | None = None
    match: str | None = Field(None, description="For http")
    encoding: Unlisted[str | None] = None
    stall: Unlisted[str | None] = None
    from_start: Unlisted[bool | None] = None
    to: str | None = None
    priority: str | None = None
    lifetime: str | None = Field(None, alias="for", description="Default 30m; tasks 24h")

    @classmethod
    def narrow(cls, schema: Json, allowed: Sequence[str]) -> None:
        kinds = {
            kind: usage
            for kind, usage in SENTINELS.items()
            if tools.allows(allowed, name := f"{tools.SENTINELS}.{kind}")
            or (cls.grant in allowed and tools.REMOTE_GRANTS.get(name) in allowed)
        }
        kinds |= (TIMERS if tools.allows(allowed, tools.TIMERS) else {}) | _UPKEEP
        usages = "; ".join(map(" ".join, kinds.items()))
        schema["properties"]["kind"]["description"] = f"With args: {usages}"

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        kind, caller = self.kind.strip().lower(), self.acting(caller)
        if kind in SENTINELS:
            return await _arm(caller, kind, self)
        if kind in TIMERS:
            return await _set_timer(caller, kind, self)
        if kind == "list":
            return await _list(caller, only_sentinels=bool(self.on))
        if kind == "cancel":
            return await _cancel(caller, self)
        kinds = [*SENTINELS, *TIMERS, *_UPKEEP]
        advice = did_you_mean(kind, kinds, f"Use one of: {', '.join(kinds)}.")
        raise BadInput(f"There is no kind {quoted(kind)}. {advice}")


async def _arm(caller: ToolUser, kind: str, args: Watch) -> str:
    words: list[Any] = [args.args] if kind in ("cmd", "tasks") else list(args.args)
    needed = 1 if kind == "git" or (kind == "log" and args.stall) else len(ARGUMENTS[kind])
    if not args.args or not needed <= len(words) <= len(ARGUMENTS[kind]):
        raise BadInput(f"Give {kind} these `args`, each as one item: {SENTINELS[kind]}.")
    if kind == "pid":
        try:
            words = [int(words[0])]
        except ValueError:
            raise BadInput(f"{quoted(words[0])} is not a process id. Give its number.") from None
    sentinel = await caller.client.watch(
        kind,
        *words,
        notify=args.to,
        priority=args.priority or "P2",
        lifetime=args.lifetime,
        changed=args.changed or None,
        match=args.match,
        encoding=args.encoding,
        stall=args.stall or None,
        from_start=args.from_start or None,
    )
    armed = (
        f"Sentinel {sentinel.id} waits for {sentinel.waiting_for}. "
        f"{sentinel.notify} gets mail then, or at {sentinel.expires_at}."
    )
    warnings = (each.replace("use --from-start", "set `from_start`") for each in sentinel.warnings)
    return " ".join([armed, *warnings])


async def _set_timer(caller: ToolUser, kind: str, args: Watch) -> str:
    if not args.args or not args.body:
        raise BadInput(f"Give {kind} a `body`, and in `args` a time: {TIMERS[kind]}.")
    if args.lifetime:
        raise BadInput("A timer takes no `for`. Leave it out, and cancel the timer to end it.")
    setting = caller.client.at if kind == "at" else caller.client.every
    to = args.to or caller.agent
    timer = await setting(" ".join(args.args), to, args.body, args.priority or "P3")
    return " ".join(
        [f"Timer {timer.id} next mails {timer.to} at {timer.next_at}.", *timer.warnings]
    )


async def _owned(caller: ToolUser, op: str) -> list[Json]:
    return [each async for each in caller.client.pages(op) if caller.is_own(each["owner"])]


async def _list(caller: ToolUser, only_sentinels: bool) -> str:
    lines = [
        f"Sentinel {each['id']} until {each['expiresAt']}: {in_quotes(each['waitingFor'], PREVIEW)}"
        for each in await _owned(caller, "watch.list")
    ]
    if only_sentinels:
        return listing(lines, "`meshpost watch list` shows all.") or "You have no sentinels there."
    lines += [
        f"Timer {each['id']} for {each['to']} at {each['nextAt']}: "
        + in_quotes(each["body"], PREVIEW)
        for each in await _owned(caller, "timers")
    ]
    lines += [
        f"Task {each['id']} from {each['giver']} for {each['worker']} until {each['expiresAt']}"
        + (": " if each["state"] == "open" else f", {each['state']}: ")
        + in_quotes(each["body"], PREVIEW)
        for each in await caller.client.tasks()
        if caller.is_own(each["giver"]) or caller.is_own(each["worker"])
    ]
    advice = "`meshpost watch list`, `meshpost timers` and `meshpost tasks` show all."
    return listing(lines, advice) or "You have no sentinels, timers or open tasks."


async def _cancel(caller: ToolUser, args: Watch) -> str:
    if len(args.args) != 1:
        raise BadInput("Give cancel one id in `args`. The kind list shows yours.")
    ops = {each["id"]: "watch.cancel" for each in await _owned(caller, "watch.list")}
    if not args.on:
        ops |= {each["id"]: "timers.cancel" for each in await _owned(caller, "timers")}
    found = one_of(list(ops), args.args[0], "sentinel or timer")
    await caller.client.call(ops[found], id=found)
    return f"{found} is cancelled."

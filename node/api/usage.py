"""Operations on what agents have cost, and on their budgets."""

from collections.abc import Iterable
from functools import reduce
from itertools import zip_longest
from sqlite3 import Connection
from typing import NamedTuple, TypedDict, cast

from meshpost.errors import BadInput
from meshpost.protocol.codec import Fields
from meshpost.text import quoted
from meshpost.units import DAY, show_duration, show_time
from node.api.all_nodes import Gathered, Unreached, gather
from node.api.arguments import Arguments, Duration
from node.api.call import Call, operation
from node.api.records import CostRecord
from node.api.remote import Remote
from scheduler.state import budgets, usage
from scheduler.state.usage import Used
from scheduler.waking import spending

MAX_ROWS = 1_000
MAX_PARTS = 200
GROUPINGS = ("agent", "project", "task")


class Usage(Arguments):
    since: Duration = DAY
    by: str = "agent"
    parts: int = 0
    here: bool = False


class UsageRow(CostRecord):
    name: str | None
    title: str | None


class UsageReport(TypedDict):
    since: str
    by: str
    total: CostRecord
    rows: list[UsageRow]
    more: int
    parts: list[CostRecord]
    nodes: list[str]
    unreached: list[Unreached]


class Row(NamedTuple):
    name: str | None
    title: str | None
    used: Used


class NodeUsage(NamedTuple):
    total: Used
    rows: list[Row]
    more: int
    parts: list[Used]


@operation("usage", operator=True)
async def report(call: Call, args: Usage, remote: Remote) -> UsageReport:
    """What was used in the last `since`, by `agent`, `project` or `task`: the 1,000 costliest, and
    how many `more` there are. A task has a `title`; what was used on no task has no `name`. `parts`
    cuts that time into up to 200 equal spans, oldest first. Unless `here`, it covers the nodes that
    this one administers, but for those in `unreached`.
    """
    by, parts, span = args.by.strip().lower(), args.parts, args.since
    if by not in GROUPINGS:
        raise BadInput(f"Usage is not counted by {quoted(by)}. Use agent, project or task.")
    if not 0 <= parts <= MAX_PARTS:
        raise BadInput(f"Give parts from 0 to {MAX_PARTS}.")
    start_of(call, span)  # Before any node is asked.
    if span > usage.KEPT:
        call.warnings.append(f"Usage is kept for only {show_duration(usage.KEPT)}.")
    asked = None if args.here else remote
    others = await gather(call, asked, "usage", read_usage, since=span, by=by, parts=parts)
    return combined(call, span, by, parts, others)


def combined(
    call: Call, span: float, by: str, parts: int, gathered: Gathered[NodeUsage]
) -> UsageReport:
    """This node's usage, with what the others said of theirs."""
    since, (others, unreached) = start_of(call, span), gathered
    own = NodeUsage(
        sum_of(usage.by_scope(call.db, "project", since).values()),
        _rows(call.db, call.node_name, by, since),
        0,
        usage.over_time(call.db, since, parts, span / parts) if parts else [],
    )
    everyone = [own, *others.values()]
    rows: dict[str | None, Row] = {}
    for row in (row for each in everyone for row in each.rows):  # A task may have moved.
        known = rows.get(row.name)
        rows[row.name] = known._replace(used=known.used.plus(row.used)) if known else row
    costliest = sorted(rows.values(), key=lambda row: (-row.used.usd, -row.used.tokens))
    series = list(zip_longest(*(each.parts for each in everyone), fillvalue=Used()))
    return {
        "since": show_time(since),
        "by": by,
        "total": cost_record(sum_of(each.total for each in everyone)),
        "rows": [
            {"name": name, "title": title, **cost_record(used)}
            for name, title, used in costliest[:MAX_ROWS]
        ],
        "more": len(costliest[MAX_ROWS:]) + sum(each.more for each in everyone),
        "parts": [cost_record(sum_of(each)) for each in series[:parts]],
        "nodes": [call.node_name, *others],
        "unreached": unreached,
    }


class BudgetRecord(TypedDict):
    """`scope` is `agent` or `project`, and `terms` the budget in words. `per` is in seconds, and
    `used` is what the last such period had. `spentUntil` is nil while there is room.
    """

    scope: str
    name: str
    terms: str
    tokens: int | None
    usd: float | None
    per: float
    used: CostRecord
    spentUntil: str | None


class Budgets(Arguments):
    spent: bool = False


@operation("budgets", operator=True)
async def list_budgets(call: Call, args: Budgets) -> list[BudgetRecord]:
    """This node's budgets, or only those that are `spent`."""
    found: list[BudgetRecord] = []
    for each in budgets.spent(call.db) if args.spent else budgets.everyone(call.db):
        if budget := spending.budget_of(call.db, call.plans, each.scope, each.name):
            used = usage.of(call.db, each.scope, each.name, call.clock.now() - budget.per)
            found.append(
                {
                    "scope": each.scope,
                    "name": each.name,
                    "terms": each.terms,
                    "tokens": budget.tokens,
                    "usd": budget.usd,
                    "per": budget.per,
                    "used": cost_record(used),
                    "spentUntil": show_time(each.spent_until) if each.spent_until else None,
                }
            )
    return found


def start_of(call: Call, span: float) -> float:
    if span <= 0:
        raise BadInput("Nothing happens in no time. Say how far to look back, as in 12h or 7d.")
    return call.clock.now() - span


def cost_record(used: Used) -> CostRecord:
    return cast(CostRecord, used.to_json())


def sum_of(some: Iterable[Used]) -> Used:
    return reduce(Used.plus, some, Used())


def read_cost(given: Fields) -> Used:
    names = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "unpricedTokens")
    *counts, unpriced = (max(given.need(name, int), 0) for name in names)
    return Used._make((*counts, max(given.get("usd", float) or 0.0, 0.0), unpriced))


def read_usage(node: str, report: Fields) -> NodeUsage:
    rows = report.maps("rows", MAX_ROWS)
    return NodeUsage(
        read_cost(Fields(report.need("total", dict))),
        [Row(each.get("name", str), each.get("title", str), read_cost(each)) for each in rows],
        report.need("more", int),
        [read_cost(each) for each in report.maps("parts", MAX_PARTS)],
    )


def _rows(db: Connection, node: str, by: str, since: float) -> list[Row]:
    if by == "task":
        return list(map(Row._make, usage.by_task(db, since)))
    found = usage.by_scope(db, "agent" if by == "agent" else "project", since)
    return [Row(f"{name}@{node}", None, used) for name, used in found.items()]

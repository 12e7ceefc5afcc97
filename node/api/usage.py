"""Operations on what agents have cost, and on their budgets."""

from functools import reduce
from sqlite3 import Connection
from typing import TypedDict, cast

from meshpost.errors import BadInput
from meshpost.text import quoted
from meshpost.units import DAY, show_duration, show_time
from node.api.arguments import Arguments, Duration
from node.api.call import Call, operation
from node.api.records import CostRecord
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


@operation("usage", operator=True)
async def report(call: Call, args: Usage) -> UsageReport:
    """What was used in the last `since`, by `agent`, `project` or `task`: the 1,000 costliest, and
    how many `more` there are. A task has a `title`; what was used on no task has no `name`. `parts`
    cuts that time into up to 200 equal spans, oldest first.
    """
    by, parts, span = args.by.strip().lower(), args.parts, args.since
    if by not in GROUPINGS:
        raise BadInput(f"Usage is not counted by {quoted(by)}. Use agent, project or task.")
    if not 0 <= parts <= MAX_PARTS:
        raise BadInput(f"Give parts from 0 to {MAX_PARTS}.")
    since = start_of(call, span)
    if span > usage.KEPT:
        call.warnings.append(f"Usage is kept for only {show_duration(usage.KEPT)}.")
    rows = _rows(call.db, call.node_name, by, since)
    series = usage.over_time(call.db, since, parts, span / parts) if parts else []
    total = reduce(Used.plus, usage.by_scope(call.db, "project", since).values(), Used())
    costliest = sorted(rows.items(), key=lambda row: (-row[1][1].usd, -row[1][1].tokens))
    return {
        "since": show_time(since),
        "by": by,
        "total": cost_record(total),
        "rows": [
            {"name": name, "title": title, **cost_record(used)}
            for name, (title, used) in costliest[:MAX_ROWS]
        ],
        "more": max(len(rows) - MAX_ROWS, 0),
        "parts": [cost_record(each) for each in series],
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


def _rows(
    db: Connection, node: str, by: str, since: float
) -> dict[str | None, tuple[str | None, Used]]:
    if by == "task":
        return {task: (title, used) for task, title, used in usage.by_task(db, since)}
    found = usage.by_scope(db, "agent" if by == "agent" else "project", since)
    return {f"{name}@{node}": (None, used) for name, used in found.items()}

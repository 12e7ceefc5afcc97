"""The operation that gathers the digest, from this node and those that it administers."""

from collections import Counter
from typing import TypedDict, cast

from meshpost.protocol.codec import Fields
from meshpost.units import DAY, show_duration, show_time
from node.api.all_nodes import Unreached, gather
from node.api.arguments import Arguments, Duration
from node.api.call import Call, operation
from node.api.records import CostRecord
from node.api.remote import Remote
from node.api.usage import cost_record, read_cost, start_of, sum_of
from node.mail.context import MailContext
from node.upkeep import digest
from node.upkeep.digest import GROUPS, Digest, Item
from scheduler.state import usage


class Since(Arguments):
    since: Duration = DAY
    here: bool = False


class DigestItem(TypedDict):
    node: str
    group: str
    kind: str
    id: str
    state: str
    text: str


class DigestCounts(TypedDict):
    failed: int
    waiting: int
    underway: int
    finished: int


class AgentCost(CostRecord):
    name: str


class DigestReport(TypedDict):
    since: str
    text: str
    counts: DigestCounts
    items: list[DigestItem]
    cost: CostRecord
    costliest: list[AgentCost]
    nodes: list[str]
    unreached: list[Unreached]


@operation("digest", operator=True)
async def report(call: Call, args: Since, remote: Remote, mail: MailContext) -> DigestReport:
    """What failed or finished in the last `since`, what waits or is under way now, and the cost.
    `text` fits one screen. `items` has up to 20 of each `kind` (`task`, `job`, `agent`, `mail`,
    `inbox`, `budget`, `project`) in each `group`, for each node. `here` is as for `usage`.
    """
    if args.since > mail.limits.retention:
        kept = show_duration(mail.limits.retention)
        call.warnings.append(f"Tasks and jobs that have ended are kept for only {kept}.")
    return await compose(call, None if args.here else remote, args.since)


async def compose(call: Call, remote: Remote | None, span: float) -> DigestReport:
    since, node = start_of(call, span), call.node_name
    others, unreached = await gather(call, remote, "digest", _read, since=span)
    used = {f"{name}@{node}": e for name, e in usage.by_scope(call.db, "agent", since).items()}
    own = Digest(*digest.items_of(call.db, node, since), used, sum_of(used.values()))
    parts = [own, *others.values()]
    whole = Digest(
        sum((each.counts for each in parts), Counter()),
        [item for each in parts for item in each.items],
        digest.costliest({name: cost for each in parts for name, cost in each.used.items()}),
        sum_of(each.total for each in parts),
    )
    return {
        "since": show_time(since),
        "text": digest.as_text(whole, node, span, {e["node"]: e["error"] for e in unreached}),
        "counts": cast(DigestCounts, {group: whole.counts[group] for group in GROUPS}),
        "items": [cast(DigestItem, each._asdict()) for each in whole.items],
        "cost": cost_record(whole.total),
        "costliest": [{"name": name, **cost_record(cost)} for name, cost in whole.used.items()],
        "nodes": [node, *others],
        "unreached": unreached,
    }


def _read(node: str, given: Fields) -> Digest:
    counts, items = Fields(given.need("counts", dict)), given.maps("items", 20 * digest.MAX_ITEMS)
    fields, most = Item._fields[1:], digest.MAX_TEXT
    return Digest(
        Counter({group: counts.need(group, int) for group in GROUPS}),
        [Item(node, *(each.need(name, str)[:most] for name in fields)) for each in items],
        {each.need("name", str)[:most]: read_cost(each) for each in given.maps("costliest")},
        read_cost(Fields(given.need("cost", dict))),
    )

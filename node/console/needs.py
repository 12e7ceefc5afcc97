"""What needs the operator on every node, as the first page lists it. No I/O."""

from collections import Counter
from collections.abc import Container
from typing import NamedTuple
from urllib.parse import quote

from node.api.attention import AttentionRecord, NeedRecord
from node.upkeep.stuck.wording import NEEDS, needs_counted


class Row(NamedTuple):
    on: str | None  # None for this node.
    need: NeedRecord
    whole: str | None  # The page that has all of it.
    log: str | None


class Group(NamedTuple):
    kind: str
    heading: str
    rows: list[Row]
    left_out: int


def groups(nodes: list[AttentionRecord]) -> list[Group]:
    """This node is the first. Its held mail has a queue of its own, and is only counted here."""
    here, names = nodes[0]["node"], {each["node"] for each in nodes}
    totals, rows = Counter[str](), dict[str, list[Row]]()
    for each in nodes:
        totals.update(each["totals"])
        for need in each["needs"]:
            if (each["node"], need["kind"]) != (here, "held"):
                rows.setdefault(need["kind"], []).append(_row(here, names, each["node"], need))
    found = []
    for kind in dict.fromkeys([*NEEDS, *totals, *rows]):
        own, queued = rows.get(kind, []), nodes[0]["totals"].get(kind, 0) * (kind == "held")
        if total := max(totals[kind], len(own)):
            found.append(Group(kind, needs_counted(kind, total), own, total - len(own) - queued))
    return found


def _row(here: str, names: Container[str], node: str, need: NeedRecord) -> Row:
    def page(on: str, *parts: object) -> str:
        path = "".join(f"/{quote(str(part), safe='')}" for part in parts)
        return path if on == here else f"/on/{on}{path}"

    whole = page(node, "mail", need["message"]) if need["message"] else None
    log = page(node, "activity", need["run"]) if need["run"] else None
    if need["kind"] == "project":
        whole = page(node, "work", need["id"])
    if need["ranOn"] and need["ranOn"] in names:
        log = page(need["ranOn"], "jobs", need["id"])
    return Row(None if node == here else node, need, whole, log)

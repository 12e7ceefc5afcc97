"""A snapshot of the mesh, laid out for a window of any size. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from meshpost.text import counted, flattened
from meshpost.units import show_duration, show_progress
from node.cli.terminal.messages import local_time, relative, since
from node.cli.terminal.output import colour_of, short
from node.cli.terminal.spans import Line, Span, width_of
from node.cli.terminal.tables import Item, event_details, preview
from node.upkeep.stuck.wording import NEEDS, sentence, tasks_in_trouble

ROOMY = 20  # Rows. A lower window has no blank lines.
_URGENCY = ("failed", "busy", "stopped", "idle", "offline")


class Panel(NamedTuple):
    titles: Sequence[str]
    rows: Sequence[Line]
    empty: str
    total: int | None  # None where it is understood that there are more.

    @property
    def need(self) -> int:
        return 1 + len(self.rows)


def lines(snapshot: Item, rows: int | None = None, problem: str | None = None) -> list[Line]:
    """All of it when `rows` is None. Otherwise what most needs a look comes first."""
    status, counts = snapshot["status"], snapshot["status"]["counts"]
    heading = [Span(f" {status['node']} ", "reverse")]
    for name in ("held", "queued", "unread"):
        heading.append(Span(f"  {counts[name]:,} {name}", "yellow" if counts[name] else "dim"))
    if waiting := status.get("waitingTasks"):
        heading.append(Span(f"  {counted(waiting, 'task')} waiting", "yellow"))
    if nats := status.get("nats"):
        heading.append(
            Span("  NATS up", "green") if nats["connected"] else Span("  NATS down", "red")
        )
    heading.append(Span(f"  {status['listen'] or 'dials out only'}", "dim"))
    if rows is not None:
        heading.append(Span("  q quits", "dim"))
    shown: list[Line] = [[Span(problem, "red")], heading] if problem else [heading]
    if stuck := status.get("stuck"):
        more = f" And {len(stuck) - 1:,} more." if stuck[1:] else ""
        shown.append([Span(f"Stuck (see `meshpost doctor`). {sentence(stuck[0])}{more}", "red")])
    if trouble := tasks_in_trouble(status.get("tasks", {})):
        shown.append([Span(f"{trouble} (see `meshpost tasks --all`).", "yellow")])
    panels = [_nodes(snapshot), _agents(snapshot), _held(snapshot), _events(snapshot)]
    if snapshot.get("jobs"):
        panels.insert(2, _jobs(snapshot))
    if snapshot.get("transfers"):
        panels.insert(1, _transfers(snapshot))
    if (needs := _needs(snapshot)).rows:
        panels.insert(0, needs)
    gap = int(rows is None or rows >= ROOMY)
    heights = [panel.need for panel in panels]
    if rows is not None:
        heights = _share(heights, rows - len(shown) - gap * len(panels))
    for panel, height in zip(panels, heights, strict=True):
        shown += [*[[]] * gap, *_table(panel, height)]
    return shown


def _share(needs: list[int], room: int) -> list[int]:
    """A row to each in turn, so that a long panel crowds out no other."""
    heights = [0] * len(needs)
    while room > 0 and heights != needs:
        for at, need in enumerate(needs):
            step = min(1 if heights[at] else 2, need - heights[at], room)
            heights[at], room = heights[at] + step, room - step
    return heights


def _table(panel: Panel, height: int) -> list[Line]:
    if not panel.rows:
        return [[Span(panel.empty, "dim")]] if height else []
    rows = panel.rows[: max(height - 1, 0)]
    titles = [Span(title, "bold") for title in panel.titles]
    if panel.total and panel.total > len(rows):
        titles[0] = Span(f"{panel.titles[0]} ({len(rows):,} of {panel.total:,})", "bold")
    table = [titles, *rows]
    widths = [max(width_of([cell]) for cell in column) for column in zip(*table, strict=True)]
    return [_padded(row, widths) for row in table][:height]


def _padded(row: Line, widths: list[int]) -> Line:
    spans = []
    for cell, width in zip(row, widths, strict=True):
        spans += [cell, Span(" " * (width + 2 - width_of([cell])))]
    while spans and not spans[-1].text.strip():
        spans.pop()
    return spans


def _state(word: str) -> Span:
    return Span(word, colour_of(word))


def _number(number: int) -> Span:
    return Span(f"{number:,}", "yellow" if number else "dim")


def _needs(snapshot: Item) -> Panel:
    """Without this node's held mail, stalls and agents, which have places of their own."""
    rows: list[Line] = []
    found, total = [], 0
    for place, each in enumerate(snapshot.get("attention", ())):
        node, left_out = Span(each["node"]), () if place else ("held", "stuck", "agent")
        if each["error"]:
            rows.append([Span("unreachable", "red"), node, Span(""), Span(each["error"], "dim")])
        total += sum(count for kind, count in each["totals"].items() if kind not in left_out)
        found += [(node, need) for need in each["needs"] if need["kind"] not in left_out]
    total += len(rows)
    order = {kind: place for place, kind in enumerate(NEEDS)}
    for node, need in sorted(found, key=lambda pair: order.get(pair[1]["kind"], 0)):
        kind, state = need["kind"], need["state"]
        what = Span(kind if kind == state else f"{state} {kind}", colour_of(state))
        said = ": ".join(filter(None, [need["title"], preview(need["text"])]))
        rows.append([what, node, Span(relative(need["sinceAt"]), "dim"), Span(said)])
    return Panel(("NEEDS YOU", "ON", "SINCE", ""), rows, "", total)


def _nodes(snapshot: Item) -> Panel:
    def row(peer: Item) -> Line:
        route, seen = peer["route"], peer["lastSeen"] and f"last seen {relative(peer['lastSeen'])}"
        return [
            Span(peer["name"]),
            _state("online") if peer["online"] else Span("offline", "red"),
            Span("none" if route is None else route if route == "direct" else f"via {route}"),
            _number(peer["queued"]),
            _number(peer["held"]),
            _state(peer["standing"]),
            Span("" if peer["online"] else "; ".join(filter(None, [seen, peer["error"]])), "dim"),
        ]

    peers = sorted(snapshot["peers"], key=lambda peer: (not peer["queued"], peer["online"]))
    titles = ("NODE", "LINK", "ROUTE", "QUEUED", "HELD", "STANDING", "")
    empty = "No peers. Pair with `meshpost invite`."
    return Panel(titles, list(map(row, peers)), empty, len(peers))


def _transfers(snapshot: Item) -> Panel:
    rows = [
        [
            Span(short(message["id"]), "cyan"),
            Span(message["to"]),
            _state(message["state"]),
            Span(show_progress(**message["progress"])),
            Span(flattened(message["waitingFor"]), "dim"),
        ]
        for message in snapshot["transfers"]
    ]
    return Panel(("FILES", "TO", "STATE", "SENT", ""), rows, "", None)


def _agents(snapshot: Item) -> Panel:
    def row(agent: Item) -> Line:
        return [
            Span(agent["address"]),
            _state(agent["status"]),
            Span(since(agent), "dim"),
            Span(flattened(agent["why"])),
        ]

    agents = sorted(snapshot["agents"], key=lambda agent: _URGENCY.index(agent["status"]))
    empty = "No agents. Put one in node.yaml."
    return Panel(("AGENT", "STATUS", "SINCE", "WHY"), list(map(row, agents)), empty, len(agents))


def _jobs(snapshot: Item) -> Panel:
    rows = [
        [
            Span(short(job["id"]), "cyan"),
            _state(job["state"]),
            Span(job["owner"]),
            Span(job["slot"] or ""),
            Span(show_duration(job["seconds"]) if job["seconds"] else "", "dim"),
            Span(job["name"]),
        ]
        for job in snapshot["jobs"]
    ]
    total = sum(snapshot["status"]["jobs"].values())
    return Panel(("JOB", "STATE", "OWNER", "SLOT", "TIME", "NAME"), rows, "", total)


def _held(snapshot: Item) -> Panel:
    rows = [
        [
            Span(short(message["id"]), "cyan"),
            Span(message["from"]),
            Span(message["to"]),
            Span(relative(message["createdAt"]), "dim"),
            Span(message["preview"]),
        ]
        for message in snapshot["held"]
    ]
    total = snapshot["status"]["counts"]["held"]
    empty = "No mail is held here." if snapshot.get("attention", [])[1:] else "No mail is held."
    return Panel(("HELD", "FROM", "TO", "SENT", "BODY"), rows, empty, total)


def _events(snapshot: Item) -> Panel:
    def row(event: Item) -> Line:
        message = event["message"]
        about = f"{message['from']} → {message['to']}" if message else event["subject"] or ""
        return [
            Span(local_time(event["at"])[-12:-4], "dim"),
            Span(event["event"], colour_of(event["event"].rpartition(".")[2])),
            Span(f"{about}  {preview(event_details(event))}".strip()),
        ]

    rows = list(map(row, reversed(snapshot["events"])))
    return Panel(("TIME", "EVENT", "ABOUT"), rows, "Nothing has happened yet.", None)

"""The timeline of activations, and each one's prompt, signals and log."""

import json
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from starlette.responses import Response

from meshpost.errors import NotFound
from meshpost.units import DAY, HOUR, MINUTE
from node.api.activity import RunRecord, about, log_part
from node.api.remote import NodeAnswer
from node.console import excerpts, shown_mail
from node.console.excerpts import Excerpt
from node.console.rendering import wall_time
from node.console.visit import PAGE, Visit
from scheduler.shim.files import LOG
from scheduler.state import activations, history, signals
from scheduler.state.activations import Activation

MAX_LANES = 30
SPANS = (  # Seconds across the picture.
    20,
    *(count * MINUTE for count in (1, 2, 4, 10, 20)),
    *(count * HOUR for count in (1, 2, 4, 12)),
    *(count * DAY for count in (1, 2, 4, 14, 28)),
)
NARROWEST = 0.6  # Per cent of a lane, so that a quick run can be seen and clicked.


class Run(NamedTuple):
    on: str | None  # None for this node.
    record: RunRecord
    start: float
    end: float

    @property
    def name(self) -> str:
        return self.record["agent"] + (f"@{self.on}" if self.on else "")

    @property
    def url(self) -> str:
        where = f"/on/{self.on}" if self.on else ""
        return f"{where}/activity/{quote(self.record['id'], safe='')}"


class Bar(NamedTuple):
    run: Run
    left: float  # Per cent.
    width: float


async def timeline(visit: Visit) -> Response:
    """Of every node, unless the address names a node, an agent or a later page.

    The picture is of the page's own runs, and of any older one that is still running.
    """
    here, now, agent = visit.call.node_name, visit.call.clock.now(), visit.text("agent")
    terms: dict[str, object] = {"agent": agent, "before": visit.number("before")}
    terms = {name: value for name, value in terms.items() if value}
    chosen = visit.text("on") or (here if terms else None)
    if chosen not in (None, here, *visit.administered):
        raise NotFound("This node does not administer that one. See `meshpost peers`.")
    answers = [
        visit.others.said(node, "activity", **terms)
        for node in visit.administered
        if chosen in (None, node)
    ]
    if chosen in (None, here):
        answers.insert(0, NodeAnswer(here, await visit.perform("activity", **terms), None))

    def runs_of(part: str) -> list[Run]:
        return [
            _run(None if each.node == here else each.node, record, now)
            for each in answers
            if each.result
            for record in each.result[part][:PAGE]
        ]

    found = sorted(runs_of("runs"), key=lambda run: -run.start)
    runs, drawn = found[:PAGE], found[:PAGE] + runs_of("running")
    drawn += [run for run in found[PAGE:] if not run.record["endedAt"]]
    end = max([run.end for run in drawn] + ([] if drawn and "before" in terms else [now]))
    covered = end - min((run.start for run in drawn), default=end)
    span = next((each for each in SPANS if each >= covered), covered)
    lanes: dict[str, list[Bar]] = {}
    for run in drawn:
        left = min(100 * (1 - (end - run.start) / span), 100 - NARROWEST)
        width = max(100 * (run.end - run.start) / span, NARROWEST)
        lanes.setdefault(run.name, []).insert(0, Bar(run, round(left, 2), round(width, 2)))
    # Each node numbers its own runs, so each has its own link to older ones.
    older = {each.node: each.result["next"] for each in answers if each.result}
    older |= {run.on or here: run.record["number"] + 1 for run in reversed(found[PAGE:])}
    return visit.page(
        "activity",
        agent=agent,
        chosen=chosen,
        answers=answers,
        runs=runs,
        older={node: before for node, before in older.items() if before},
        lanes=sorted(list(lanes.items())[:MAX_LANES]),
        span=span,
        end=end,
    )


def _run(on: str | None, record: RunRecord, now: float) -> Run:
    start = wall_time(record["startedAt"])
    return Run(on, record, start, max(wall_time(record["endedAt"] or now), start))


async def activation(visit: Visit) -> Response:
    db, run = visit.db, _named(visit)
    if run.state == activations.RUNNING:
        given = signals.held_by(db, run.id)[:PAGE]
    else:
        given = signals.by_numbers(db, json.loads(run.signals)[:PAGE])
    mail = shown_mail.load(db, [each.message for each in given if each.message])
    told = [
        (number, role, _entry(visit, number, _share(role)))
        for number, role in history.headings(db, run.id, PAGE)
    ]
    others = [each for each in given if not each.message]
    log = _log(visit, run, None)
    shown = {"mail": mail, "others": others, "told": told, "log": log, "about": about(db, run.id)}
    return visit.page("activation", run=run, **shown)


async def whole_text(visit: Visit) -> Response:
    """A long log, or entry of the history, a screen at a time."""
    run, start = _named(visit), visit.number("start")
    if visit.values["part"] == "log":
        title, text = f"The log of {run.agent}", _log(visit, run, start)
    else:
        if (entry := history.heading(visit.db, visit.number("part"))) is None:
            raise NotFound("That is no longer in the history.")
        title = f"A {entry.role} of {run.agent}"
        text = _entry(visit, entry.number, excerpts.SCREEN, start)
    back = f"/activity/{run.id}"
    return visit.page("text", section="activity", title=title, back=back, text=text)


def _named(visit: Visit) -> Activation:
    if run := activations.get(visit.db, visit.values["activation"]):
        return run
    raise NotFound("There is no such activation. It may have been pruned.")


def _share(role: str) -> int:
    return excerpts.PARAGRAPH if role == "step" else excerpts.SCREEN


def _log(visit: Visit, run: Activation, start: int | None) -> Excerpt:
    """Without `start`, its end."""
    part = log_part(visit.parts.runs / run.id / LOG, start)
    return excerpts.cut(part["bytes"], excerpts.SCREEN, part["start"], part["size"])


def _entry(visit: Visit, number: int, most: int, start: int = 0) -> Excerpt:
    if (whole := history.with_quotes(visit.db, visit.parts.mail.mailer, number)) is None:
        return excerpts.read(partial(history.read_part, visit.db, number), most, start)
    data = whole.encode()
    return excerpts.cut(data[start:], most, min(start, len(data)), len(data))

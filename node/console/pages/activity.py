"""The timeline of activations, and each one's prompt, signals and log."""

import json
import os
from functools import partial
from typing import NamedTuple

from starlette.responses import Response

from meshpost.errors import NotFound
from meshpost.units import DAY, HOUR, MINUTE
from node.console import excerpts, shown_mail
from node.console.excerpts import Excerpt
from node.console.visit import LAST, PAGE, Visit
from scheduler.shim.files import LOG
from scheduler.state import activations, history, signals
from scheduler.state.activations import Activation, Summary

MAX_LANES = 30
SPANS = (  # Seconds across the picture.
    20,
    *(count * MINUTE for count in (1, 2, 4, 10, 20)),
    *(count * HOUR for count in (1, 2, 4, 12)),
    *(count * DAY for count in (1, 2, 4, 14, 28)),
)
NARROWEST = 0.6  # Per cent of a lane, so that a quick run can be seen and clicked.


class Bar(NamedTuple):
    run: Summary
    left: float  # Per cent.
    width: float


async def timeline(visit: Visit) -> Response:
    """The picture is of the page's own runs, and of any older one that is still running."""
    db, agent, before = visit.db, visit.text("agent"), visit.number("before", LAST)
    runs = activations.summaries(db, before, agent, PAGE + 1)
    drawn, end = runs[:PAGE], visit.call.clock.now()
    if before == LAST and not agent:
        drawn = list(dict.fromkeys(drawn + activations.running_summaries(db, PAGE)))
    elif before != LAST:
        end = max((run.ended_at or end for run in drawn), default=end)
    covered = end - min((run.started_at for run in drawn), default=end)
    span = next((each for each in SPANS if each >= covered), covered)
    lanes: dict[str, list[Bar]] = {}
    for run in drawn:
        left = min(100 * (1 - (end - run.started_at) / span), 100 - NARROWEST)
        width = max(100 * ((run.ended_at or end) - run.started_at) / span, NARROWEST)
        lanes.setdefault(run.agent, []).insert(0, Bar(run, round(left, 2), round(width, 2)))
    return visit.page(
        "activity",
        agent=agent,
        runs=runs[:PAGE],
        older=runs[PAGE - 1].number if len(runs) > PAGE else None,
        lanes=sorted(list(lanes.items())[:MAX_LANES]),
        span=span,
        end=end,
    )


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
    return visit.page("activation", run=run, mail=mail, others=others, told=told, log=log)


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
    try:
        with (visit.parts.runs / run.id / LOG).open("rb") as log:
            size = log.seek(0, os.SEEK_END)
            start = log.seek(max(size - excerpts.SCREEN, 0) if start is None else min(start, size))
            data = log.read(min(excerpts.SCREEN, size - start))
    except OSError:  # It never started, or its folder was pruned.
        return Excerpt("", 0, 0, 0)
    return Excerpt(data.decode(errors="replace"), start, start + len(data), size)


def _entry(visit: Visit, number: int, most: int, start: int = 0) -> Excerpt:
    if (whole := history.with_quotes(visit.db, visit.parts.mail.mailer, number)) is None:
        return excerpts.read(partial(history.read_part, visit.db, number), most, start)
    data = whole.encode()
    return excerpts.cut(data[start:], most, min(start, len(data)), len(data))

"""What agents have cost: a chart over time, and who used it."""

from typing import Any, NamedTuple

from starlette.responses import Response

from meshpost.errors import BadInput
from meshpost.text import counted
from meshpost.units import DAY, HOUR, show_usd
from node.api.all_nodes import read_all
from node.api.usage import GROUPINGS, combined, read_usage
from node.console.visit import PAGE, Visit

# Seconds across the chart, and in one of its columns.
SPANS = {"1d": (DAY, HOUR), "7d": (7 * DAY, 6 * HOUR), "30d": (30 * DAY, DAY)}
LOWEST = 1.5  # Per cent of the height, so that a little can be told from nothing.


class Column(NamedTuple):
    height: float  # Per cent.
    faint: float  # The part of that whose price is unknown.
    said: str


class Chart(NamedTuple):
    title: str
    peak: str
    columns: list[Column]


async def overview(visit: Visit) -> Response:
    since, by = visit.text("since") or "1d", visit.text("by") or "agent"
    if since not in SPANS:
        raise BadInput(f"The chart goes back {', '.join(SPANS)}. Use the console's own links.")
    span, step = SPANS[since]
    if by not in GROUPINGS:
        raise BadInput(f"Usage is counted by {', '.join(GROUPINGS)}. Use the console's own links.")
    answers = [
        each if each.result or each.error else each._replace(error="It is being asked.")
        for each in visit.everywhere("usage", since=span, by=by, parts=span // step, here=True)
    ]
    report: Any = combined(visit.call, span, by, span // step, read_all(answers, read_usage))
    return visit.page(
        "usage",
        report=report,
        rows=report["rows"][:PAGE],
        more=report["more"] + len(report["rows"][PAGE:]),
        charts=_charts(report["parts"]),
        budgets=await visit.perform("budgets"),
        since=since,
        span=span,
        step=step,
        spans=SPANS,
        groupings=GROUPINGS,
        cost=_cost,
        tokens=_tokens,
    )


def _charts(parts: list[dict[str, Any]]) -> list[Chart]:
    said = [f"{_cost(each)}, {counted(_tokens(each), 'token')}" for each in parts]

    def columns(values: list[float], faint: list[float]) -> list[Column]:
        heights = [value and max(100 * value / max(values), LOWEST) for value in values]
        return [
            Column(round(height, 2), round(value and height * part / value, 2), words)
            for height, value, part, words in zip(heights, values, faint, said, strict=True)
        ]

    usd, tokens = [each["usd"] or 0 for each in parts], [_tokens(each) for each in parts]
    unpriced = [each["unpricedTokens"] for each in parts]
    charts = [Chart("Tokens", f"{max(tokens):,}", columns([*tokens], unpriced))]
    if any(usd):
        charts.insert(0, Chart("Dollars", show_usd(max(usd)), columns(usd, [0] * len(usd))))
    return charts


def _cost(used: dict[str, Any]) -> str:
    return show_usd(used["usd"], used["unpricedTokens"])


def _tokens(used: dict[str, Any]) -> int:
    return int(used["inputTokens"] + used["outputTokens"])

"""The operator's operations on notices."""

from typing import TypedDict

import trio

from meshpost.units import show_time
from node.api.arguments import Arguments, Duration
from node.api.call import Call, operation
from node.api.daemon import Configuration
from node.notices.notifier import Notifier
from node.notices.spec import NoticeSpec


class NoticeOutcome(TypedDict):
    number: int
    kind: str
    target: str
    on: list[str]
    error: str | None


class NoticeStatus(NoticeOutcome):
    lastTold: str | None
    failures: int


class Trial(Arguments):
    wait: Duration | None = None


@operation("notices", operator=True)
async def list_notices(
    call: Call, configuration: Configuration, notifier: Notifier
) -> list[NoticeStatus]:
    """The notices of node.yaml, and how each is doing."""

    def show(number: int, notice: NoticeSpec) -> NoticeStatus:
        its = notifier.loops[notice.key]
        told = None if its.sent_at is None else show_time(its.sent_at)
        return {**_outcome(number, notice, its.error), "lastTold": told, "failures": its.failures}

    return [show(*each) for each in enumerate(configuration.current().notices, 1)]


@operation("notices.test", operator=True)
async def test_notices(
    call: Call, args: Trial, configuration: Configuration, notifier: Notifier
) -> list[NoticeOutcome]:
    """Sends each notice a sample. `wait` only tells a Python client how long the answer may
    take.
    """

    async def try_out(notice: NoticeSpec, result: NoticeOutcome) -> None:
        result["error"] = await notifier.test(notice)

    await call.log_if_admin()
    results = []
    async with trio.open_nursery() as tries:
        for number, notice in enumerate(configuration.current().notices, 1):
            results.append(_outcome(number, notice, None))
            tries.start_soon(try_out, notice, results[-1])
    return results


def _outcome(number: int, notice: NoticeSpec, error: str | None) -> NoticeOutcome:
    return {
        "number": number,
        "kind": "webhook" if notice.webhook else "command",
        "target": notice.target,
        "on": list(notice.on),
        "error": error,
    }

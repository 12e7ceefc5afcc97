"""The operator's operations on notices."""

import trio

from meshpost.units import show_time
from node.api.call import Call, Json, operation
from node.notices.spec import Notice


@operation("notices", operator=True)
async def list_notices(call: Call) -> list[Json]:
    def show(number: int, notice: Notice) -> Json:
        its = call.node.notifier.rounds[notice.key]
        told = None if its.told_at is None else show_time(its.told_at)
        state = {"lastTold": told, "failures": its.failures, "error": its.error}
        return _heading(number, notice) | state

    return [show(*each) for each in enumerate(call.node.config.notices, 1)]


@operation("notices.test", operator=True)
async def test_notices(call: Call) -> list[Json]:
    async def try_out(notice: Notice, result: Json) -> None:
        result["error"] = await call.node.notifier.test(notice)

    results = []
    async with trio.open_nursery() as tries:
        for number, notice in enumerate(call.node.config.notices, 1):
            results.append(_heading(number, notice))
            tries.start_soon(try_out, notice, results[-1])
    return results


def _heading(number: int, notice: Notice) -> Json:
    kind = "webhook" if notice.webhook else "command"
    return {"number": number, "kind": kind, "target": notice.target, "on": notice.on}

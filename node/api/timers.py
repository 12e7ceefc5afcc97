"""Operations on timers."""

from envelope.message import Draft
from envelope.ports import Transaction
from meshpost.errors import Refused
from node.api import paging
from node.api.call import Call, Json, operation
from node.api.sentinels import addressee, own_only
from node.mail import sending
from scheduler import effects
from scheduler.config import tools
from scheduler.timers import timers
from scheduler.timers.schedule import Schedule, moment


@operation("every", tool=tools.TIMERS)
async def every(call: Call) -> Json:
    now = call.node.clock.now()
    schedule = Schedule.parse(call.args.need("schedule", str), call.args.get("zone", str), now)
    return await _set(call, schedule, schedule.after(now, now) or now)


@operation("at", tool=tools.TIMERS)
async def at(call: Call) -> Json:
    when = moment(call.args.need("when", str), call.args.get("zone", str), call.node.clock.now())
    return await _set(call, Schedule(), when)


@operation("timers")
async def list_timers(call: Call) -> Json:
    listed = timers.listed(call.db, paging.after(call), own_only(call))
    return paging.page(listed, lambda timer: timer.to_json(), lambda timer: timer.number)


@operation("timers.cancel")
async def cancel(call: Call) -> Json:
    def work(tx: Transaction) -> Json:
        timers.cancel(tx, timer := timers.find(tx.db, call.args.need("id", str), own_only(call)))
        return timer.to_json()

    return await call.run(work)


async def _set(call: Call, schedule: Schedule, first: float) -> Json:
    mail, owner, body = call.node.mail, call.caller.agent, call.args.need("body", str)
    sending.check_body(mail, body)

    def work(tx: Transaction) -> Json:
        if timers.count(tx.db) >= mail.limits.timers:
            raise Refused(f"{mail.limits.timers:,} timers are set already. Cancel some first.")
        sending.enrol(tx, owner)
        draft = Draft(owner, addressee(call, call.args.get("to", str)), body, call.priority())
        timer = timers.add(tx, draft, schedule, first)
        effects.note(tx, call.actor(), "timer.set", {"timer": timer.id})
        return timer.to_json()

    return await call.run(work)

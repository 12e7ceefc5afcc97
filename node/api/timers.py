"""Operations on timers."""

from functools import partial

from envelope.address import USER
from envelope.message import Draft
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import Refused
from node.api import paging
from node.api.arguments import Arguments, ById
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.records import TimerRecord, timer_record
from node.api.sentinels import addressee
from node.mail import sending
from node.mail.context import MailContext
from node.mail.service import MailService
from scheduler import effects, shares
from scheduler.config import tools
from scheduler.timers import moments, timers
from scheduler.timers.moments import Moment
from scheduler.timers.schedule import Schedule


class NewTimer(Arguments):
    to: str | None = None
    body: str
    priority: Priority = Priority.P3
    zone: str | None = None


class Every(NewTimer):
    schedule: str


class At(NewTimer):
    when: str


class TimerSet(TimerRecord):
    warnings: list[str]


@operation("every", tool=tools.TIMERS)
async def every(call: Call, args: Every, mail: MailContext, mailer: MailService) -> TimerSet:
    """Sends `body` at an interval, or by a cron expression."""
    now = call.clock.now()
    schedule = Schedule.parse(args.schedule, args.zone, now)
    first = Moment(schedule.after(now, now) or now, None, tuple(schedule.warnings(args.schedule)))
    return await _set(call, args, mail, mailer, schedule, first)


@operation("at", tool=tools.TIMERS)
async def at(call: Call, args: At, mail: MailContext, mailer: MailService) -> TimerSet:
    """Sends `body` once: after a duration, at a time of day, or at a time in ISO 8601."""
    when = moments.read(args.when, args.zone, call.clock.now())
    return await _set(call, args, mail, mailer, Schedule(), when)


@operation("timers")
async def list_timers(call: Call, args: Paged) -> Page[TimerRecord]:
    """The timers that are set."""
    listed = timers.listed(call.db, args.after, call.caller.own_only)
    return paging.page(listed, timer_record, lambda timer: timer.number)


@operation("timers.cancel")
async def cancel(call: Call, args: ById) -> TimerRecord:
    """Stops a timer."""

    def work(tx: Transaction) -> TimerRecord:
        timers.cancel(tx, timer := timers.find(tx.db, args.id, call.caller.own_only))
        return timer_record(timer)

    return await call.run(work)


async def _set(
    call: Call,
    args: NewTimer,
    mail: MailContext,
    mailer: MailService,
    schedule: Schedule,
    first: Moment,
) -> TimerSet:
    owner, body = call.caller.agent, args.body
    sending.check_body(mail, body)

    def work(tx: Transaction) -> TimerRecord:
        own = partial(timers.count_own, tx.db, owner)
        if not shares.has_room(timers.count(tx.db), mail.limits.timers, own, owner == USER):
            raise Refused(f"{mail.limits.timers:,} timers are set already. Cancel some first.")
        sending.enrol(tx, owner)
        draft = Draft(owner, addressee(call, mailer, args.to), body, args.priority)
        timer = timers.add(tx, draft, schedule, first.wall, delay=first.delay)
        effects.note(tx, call.actor(), "timer.set", {"timer": timer.id})
        return timer_record(timer)

    record = await call.run(work)
    return {**record, "warnings": list(first.warnings)}

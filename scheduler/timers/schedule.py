"""When a timer fires next: after an interval, or by a cron expression. No I/O."""

from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from tzlocal import get_localzone

from meshpost.errors import BadInput
from meshpost.text import quoted
from meshpost.units import (
    MAX_DURATION,
    MINUTE,
    exact_duration,
    parse_duration,
    show_duration,
    show_time,
)

SHORTEST = 0.1  # Seconds.
MAX_CRON = 200
JUST_PAST = MINUTE  # A time this recent fires at once: it was still ahead when it was typed.

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_TIMES_OF_DAY = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I%p")
_ADVICE = 'Write an interval such as 30m, or five cron fields in quotes: "0 9 * * mon-fri".'


class Schedule(NamedTuple):
    """With neither an interval nor a cron expression, it fires once."""

    interval: float | None = None
    cron: str | None = None
    zone: str | None = None  # None is the node's own.

    @classmethod
    def parse(cls, typed: str, zone: str | None, now: float) -> "Schedule":
        text = " ".join(typed.lower().split())
        text = _NICKNAMES.get(text, text)
        if text.count(" ") < 4:
            try:
                interval = parse_duration(text)
            except BadInput:
                raise BadInput(f"{quoted(typed)} is not a schedule. {_ADVICE}") from None
            if interval < SHORTEST:
                raise BadInput(f"An interval is at least {exact_duration(SHORTEST)}. Use more.")
            return cls(interval)
        schedule = cls(None, text, place.key if (place := time_zone(zone)) else None)
        try:
            if len(text) > MAX_CRON:
                raise CronSimError("Too long")
            fires = schedule.after(now, now)
        except (CronSimError, ValueError) as error:
            raise BadInput(
                f"{quoted(typed)} is not a cron expression: {error}. {_ADVICE}"
            ) from None
        if fires is None:
            raise BadInput(f"{quoted(typed)} names a day that never comes. {_ADVICE}")
        return schedule

    def after(self, due: float, now: float) -> float | None:
        """The first beat after `now`. All that were missed since `due` count as one."""
        if self.interval:
            return due + self.interval * ((now - due) // self.interval + 1)
        if self.cron:
            for moment in CronSim(self.cron, datetime.fromtimestamp(now, time_zone(self.zone))):
                if moment.timestamp() > now:  # Local time repeats an hour each autumn.
                    return moment.timestamp()
        return None

    def fault(self, now: float) -> str | None:
        """Why a stored one cannot be followed: its zone may be gone, or its expression refused."""
        try:
            if self.cron:
                CronSim(self.cron, datetime.fromtimestamp(now, time_zone(self.zone)))
        except (BadInput, LookupError, OSError):
            return f"this machine lacks the time zone {quoted(self.zone or 'that it is set to')}"
        except (CronSimError, ValueError) as error:
            return f"{quoted(self.cron or '')} is refused ({error})"
        return None

    def __str__(self) -> str:
        if self.interval:
            return exact_duration(self.interval)
        return " ".join(filter(None, (self.cron, self.zone))) or "once"


def time_zone(name: str | None) -> ZoneInfo:
    if not name:
        return get_localzone()
    if key := _zones().get(name.strip().lower()):
        return ZoneInfo(key)
    raise BadInput(f"{quoted(name)} is not a time zone here. Write it like Europe/Berlin or UTC.")


@cache
def _zones() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones()}


def moment(typed: str, zone: str | None, now: float) -> float:
    """`90m` from now; the next `14:30` or `2:30pm`; or a date and time in ISO 8601."""
    text, place = typed.strip(), time_zone(zone)
    with suppress(BadInput):
        return now + parse_duration(text)
    today = datetime.fromtimestamp(now, place)
    for form in _TIMES_OF_DAY:
        with suppress(ValueError):
            clock = datetime.strptime(text.upper().replace(" ", ""), form).time()
            days = (datetime.combine(today.date() + timedelta(n), clock, place) for n in (0, 1))
            return next(day.timestamp() for day in days if day.timestamp() > now)
    try:
        named = datetime.fromisoformat(text.upper())
        when = named.replace(tzinfo=named.tzinfo or place).timestamp()
    except (ValueError, OverflowError):
        raise BadInput(
            f"{quoted(typed)} is not a time. Write 90m, 14:30, 2027-01-31 09:00 or "
            "2027-01-31T09:00:00Z."
        ) from None
    if not now - JUST_PAST <= when <= now + MAX_DURATION:
        fault = "has passed" if when < now else f"is over {show_duration(MAX_DURATION)} away"
        raise BadInput(
            f"{quoted(typed)} {fault}: it is now {show_time(now)}. Check its date and zone."
        )
    return when

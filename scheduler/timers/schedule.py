"""When a timer fires next: after an interval, or by a cron expression. No I/O."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from meshpost.errors import BadInput
from meshpost.text import quoted
from meshpost.units import exact_duration, show_duration
from scheduler.runners.passing_errors import is_passing
from scheduler.timers import cron_text, moments, zones

SHORTEST = 0.1  # Seconds.
MAX_CRON = 200

_ADVICE = 'Write an interval such as 30m, or five cron fields in quotes: "0 9 * * mon-fri".'


class Schedule(NamedTuple):
    """With neither an interval nor a cron expression, it fires once."""

    interval: float | None = None
    cron: str | None = None
    zone: str | None = None  # None is the node's own.

    @classmethod
    def parse(cls, typed: str, zone: str | None, now: float) -> "Schedule":
        text = re.sub(r"(?i)^(@?every|each) ", "", moments.tidied(typed))
        if len(text) > MAX_CRON:
            raise BadInput(f"{quoted(typed)} is not a cron expression: Too long. {_ADVICE}")
        if (interval := _interval(text)) is not None:
            if interval < SHORTEST:
                raise BadInput(f"An interval is at least {exact_duration(SHORTEST)}. Use more.")
            return cls(interval)
        text, own_zone = cron_text.take_zone(text)
        cause = cron_text.cause(text.lower())
        if (cron := cron_text.expression(text.lower())) is None:
            because = f" {cause}." if cause else ""
            raise BadInput(f"{quoted(typed)} is not a schedule.{because} {_ADVICE}")
        schedule = cls(None, cron, zones.name_to_store(own_zone or zone, now))
        try:
            fires = schedule.after(now, now)
        except (CronSimError, ValueError) as error:
            raise BadInput(
                f"{quoted(typed)} is not a cron expression: {cause or error}. {_ADVICE}"
            ) from None
        if fires is None:
            raise BadInput(f"{quoted(typed)} names a day that never comes. {_ADVICE}")
        return schedule

    def warnings(self, typed: str) -> list[str]:
        """Where what was typed for it probably meant something else."""
        if self.cron:
            return cron_text.warnings(self.cron, typed) + zones.warnings(self.zone)
        text = moments.tidied(typed)
        taken = f"{quoted(text)} is taken as every {show_duration(self.interval or 0)}"
        if (meant := moments.as_time_of_day(text)) and re.match(r"0\d|\d\d\.", text):
            return [f"{taken}, since a plain number is seconds. For each day, write {meant}."]
        if moments.is_months(text):
            return [f"{taken}: M is minutes. For months, use @monthly or a cron expression."]
        return []

    def after(self, due: float, now: float) -> float | None:
        """The first beat after `now`. All that were missed since `due` count as one."""
        if self.interval:
            return due + self.interval * ((now - due) // self.interval + 1)
        if self.cron:
            for beat in self._beats(self.cron, now):
                if beat.timestamp() > now:  # Local time repeats an hour each autumn.
                    return beat.timestamp()
        return None

    def fault(self, now: float) -> str | None:
        """Why a stored one cannot be followed: its zone may be gone, or its expression refused."""
        try:
            if self.cron:
                self._beats(self.cron, now)
        except (BadInput, LookupError, OSError) as error:
            if is_passing(error):
                raise
            return f"this machine lacks the time zone {quoted(self.zone or 'that it is set to')}"
        except (CronSimError, ValueError) as error:
            return f"{quoted(self.cron or '')} is refused ({error})"
        return None

    def _beats(self, cron: str, now: float) -> CronSim:
        return CronSim(cron, datetime.fromtimestamp(now, zones.time_zone(self.zone)))

    def __str__(self) -> str:
        if self.interval:
            return exact_duration(self.interval)
        return " ".join(filter(None, (self.cron, self.zone))) or "once"


def moment(typed: str, zone: str | None, now: float) -> float:
    """`90m` from now; the next `14:30` or `2:30pm`; or a day and a time."""
    return moments.read(typed, zone, now).wall


def _interval(text: str) -> float | None:
    with suppress(BadInput):
        return moments.duration(f"1 {text}" if text.isalpha() and text[2:] else text)  # Every hour.
    return None

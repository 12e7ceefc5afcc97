"""Time zones: by name, by a rule in the form of `TZ`, by an offset, or the machine's own."""

import io
import os
import re
import struct
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from meshpost.errors import BadInput
from meshpost.text import did_you_mean, quoted
from meshpost.units import DAY

MAX_NAME = 100

# The first release stored `local` where /etc/localtime was a plain file.
_OWN = ("local", "localtime")
_OFFSET = re.compile(r"([+-])(\d\d?)(?::?([0-5]\d))?", re.ASCII)
_EITHER_SIGN = re.compile(r"(?:UTC|GMT) ?([+-])(\d\d?)(?::?(\d\d))?", re.IGNORECASE)
_LABEL = r"(?:[A-Za-z]{3,}|<[\w+-]+>)"
_HOURS = r"[+-]?\d\d?(?::\d\d){0,2}"
_RULE = re.compile(rf"{_LABEL}{_HOURS}(?:({_LABEL})(?:{_HOURS})?(,[\w.,/:+-]+)?)?", re.ASCII)
_DEFAULT_DATES = ",M3.2.0,M11.1.0"  # What the C library takes for a rule that gives none.
_WITHOUT_SUMMER = {"EST": "America/New_York", "MST": "America/Denver"}
_ADVICE = "Write it like Europe/Berlin, UTC or +05:30, in --tz or TZ."


class _MachineZone(tzinfo):
    """Asks the C library, as `date` does, so it is right however the zone was set."""

    def utcoffset(self, moment: datetime | None) -> timedelta | None:
        if moment is None:
            return None
        whole = moment.replace(microsecond=0)
        as_utc, as_local = whole.replace(tzinfo=UTC), whole.replace(tzinfo=None)
        return timedelta(seconds=as_utc.timestamp() - as_local.timestamp())

    def fromutc(self, moment: datetime) -> datetime:
        return datetime.fromtimestamp(moment.replace(tzinfo=UTC).timestamp()).replace(tzinfo=self)

    def tzname(self, moment: datetime | None) -> str | None:
        return time.localtime(moment.timestamp()).tm_zone if moment else None

    def dst(self, moment: datetime | None) -> None:
        return None


def time_zone(typed: str | None) -> tzinfo:
    """None is the machine's own."""
    if (name := _spelt(typed)) is None:
        time.tzset()  # It may have been changed since the node started.
        return _MachineZone()
    if name == "UTC":  # A container may have the host's zone mounted over this one's file.
        return UTC
    if name.lower() in _names():
        return ZoneInfo(name)
    if offset := _OFFSET.fullmatch(name):
        return _by_rule(f"<{name.replace(':', '')}>{'-' if offset[1] == '+' else ''}{name[1:]}")
    return _by_rule(name)


def name_to_store(typed: str | None, now: float) -> str | None:
    """The machine's own zone is stored by name if it has one, and otherwise as None."""
    if name := _spelt(typed):
        return name
    own = time_zone(None)
    with suppress(BadInput, OSError):
        source = os.environ.get("TZ") or str(Path("/etc/localtime").readlink())
        name = _spelt(source.removeprefix(":").rpartition("zoneinfo/")[2])
        year = (datetime.fromtimestamp(now + n * DAY, own) for n in range(0, 366, 7))
        if all(day.utcoffset() == day.astimezone(time_zone(name)).utcoffset() for day in year):
            return name
    return None


def is_zone(word: str) -> bool:
    """Among other words. A rule does not count, since mon-5 and Jan16 have the form of one."""
    return word in ("Z", "z") or word.lower() in _names() or bool(_OFFSET.fullmatch(word))


def warnings(typed: str | None) -> list[str]:
    name = _spelt(typed) or ""
    if place := _WITHOUT_SUMMER.get(name):
        return [f"{name} never changes to summer time. For a zone that does, write {place}."]
    if fixed := re.fullmatch(r"Etc/GMT([+-])([1-9]\d?)", name):
        side, meant = "behind" if fixed[1] == "+" else "ahead of", f"{fixed[1]}{fixed[2]:0>2}:00"
        return [f"{name} is {fixed[2]}h {side} UTC. For the other side, write {meant}."]
    if re.fullmatch(r"[A-Za-z]+\+[1-9][\d:]*|[ECMP][SD]T-\d", name):
        return [f"In {name}, as in TZ, + is west of UTC. In an offset such as +05:30 it is east."]
    return []


def _spelt(typed: str | None) -> str | None:
    """The one spelling of a zone that exists. None is the machine's own."""
    text = re.sub(r"^(posix|right)/", "", (typed or "").strip())
    if not text or text.lower() in _OWN:
        return None
    if name := _names().get("utc" if text in ("Z", "z") else text.lower().replace(" ", "_")):
        return name
    if (offset := _OFFSET.fullmatch(text)) and int(offset[2]) < 24:
        return f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
    if either := _EITHER_SIGN.fullmatch(text):
        raise BadInput(
            f"{quoted(text)} is one side of UTC to a person, and the other to `date`. Write "
            f"{either[1]}{either[2]:0>2}:{either[3] or '00'}, where + is east, or a name such as "
            "Europe/Berlin."
        )
    if len(text) <= MAX_NAME and _RULE.fullmatch(text):
        with suppress(ValueError):
            datetime.now(_by_rule(text)).utcoffset()
            return text
    raise BadInput(f"{quoted(text)} is not a time zone here. {_advice_for(text)}")


def _advice_for(text: str) -> str:
    city = "/" + text.lower().replace(" ", "_")
    if named := sorted(name for lower, name in _names().items() if lower.endswith(city)):
        return f"Did you mean {named[0]!r}?"
    if re.fullmatch(r"[A-Z]{1,3}[SD]?T", text.upper()):
        return f"An abbreviation may stand for several. {_ADVICE}"
    return did_you_mean(text, _names().values(), _ADVICE) if "/" in text else _ADVICE


@lru_cache(64)
def _by_rule(rule: str) -> ZoneInfo:
    """zoneinfo reads such a rule only at the end of a zone's file, so this makes an empty one."""
    parts = _RULE.fullmatch(rule)
    rule += _DEFAULT_DATES if parts and parts[1] and not parts[2] else ""
    header = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1)
    empty = header + struct.pack(">lbb", 0, 0, 0) + b"\0"
    return ZoneInfo.from_file(io.BytesIO(2 * empty + f"\n{rule}\n".encode()))


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}

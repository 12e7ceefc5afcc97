"""From a schedule as people type or paste it to a cron expression. No I/O."""

import re

from scheduler.timers import zones
from scheduler.timers.moments import WEEKDAYS, take_time_of_day, weekday_of

_NICKNAMES = {
    "hourly": "0 * * * *",
    "daily": "0 0 * * *",
    "midnight": "0 0 * * *",
    "weekly": "0 0 * * 0",
    "monthly": "0 0 1 * *",
    "yearly": "0 0 1 1 *",
    "annually": "0 0 1 1 *",
}
_DAYS = {"": "*", "day": "*", "daily": "*", "weekday": "mon-fri", "weekend": "sat,sun"}
_LONG_NAME = re.compile(
    r"\b(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:s|sday|nesday|rs?|rsday|urday|day|uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)\b"
)
_FIELD = re.compile(r"[\d*?/,#lw-]+|[a-z]{3}([,#/-][\w,#/-]+)?")


def take_zone(text: str) -> tuple[str, str | None]:
    """A zone may come first, as in a crontab, or last, as `meshpost timers` shows it."""
    if first := re.match(r"(?i)(?:CRON_)?TZ=(\S+) ", text):
        return text[first.end() :], first[1]
    rest, _, last = text.rpartition(" ")
    return (rest, last) if rest and zones.is_zone(last) else (text, None)


def expression(text: str) -> str | None:
    """Of lower-case text. None if it is nothing like one; it may still have a bad field."""
    if nickname := _NICKNAMES.get(text.removeprefix("@")):
        return nickname
    text = _LONG_NAME.sub(r"\1", text)
    try:
        clock, rest = take_time_of_day(text)
    except ValueError:
        return None
    if clock is None:
        fields = re.sub(r"(?<!sun)(?<![07])-sun\b", "-7", text.replace(", ", ",")).replace("?", "*")
        return fields if fields.count(" ") >= 4 else None
    rest = re.sub(r" (?:to|through) | ?- ?", "-", rest)
    words = [word for word in re.split("[ ,]+", rest) if word not in ("", "at", "on", "and")]
    days = _DAYS.get(" ".join(words).removesuffix("s")) or _weekdays(words)
    return None if clock.second or not days else f"{clock.minute} {clock.hour} * * {days}"


def _weekdays(words: list[str]) -> str | None:
    spans = [[weekday_of(end) for end in word.split("-")] for word in words]
    if any(None in span for span in spans):
        return None
    named = ",".join("-".join(WEEKDAYS[day or 0][:3] for day in span) for span in spans)
    return named.replace("-sun", "-7")


def cause(text: str) -> str | None:
    """Why this lower-case text is no schedule, where it is a well-known other thing."""
    fields = text.split()
    if text.startswith("@reboot"):
        return "A timer cannot follow the machine's start"
    if re.match(r"(cron|rate)\(|oncalendar=|\*-\*-", text):
        return "That is another scheduler's form"
    if re.search(r"(\d ?|^)(mo|months?|y|years?)$", text):
        return "Months and years differ in length, so use @monthly, @yearly or days"
    if re.match(r"(\S+ ){0,4}h\b[ (/]", text) and len(fields) == 5:
        return "H is for Jenkins only, so choose a number"
    if "*" in text and len(fields) < 5:
        return f"It has {len(fields)} of the five fields"
    if len(fields) > 5 and not all(map(_FIELD.fullmatch, fields[5:])) and "*" in text:
        return "Leave out what follows the five fields, such as a crontab's command"
    if len(fields) in (6, 7) and (len(fields) == 7 or re.fullmatch(r"\d{4}", fields[5])):
        return "There is no field for the year" if "*" in text else None
    return None


def warnings(cron: str, typed: str) -> list[str]:
    """For an expression that is valid, and often does not do what its writer thinks."""
    *seconds, minute, hour, day, _, weekday = cron.split()
    found = []
    if seconds:
        found.append("With six fields, the first is seconds. For minutes first, give five.")
    if "?" in typed and re.search(r"\d", weekday):
        found.append("Here Monday is 1, and not 2 as in Quartz. Names such as mon are safe.")
    if minute == "*" and hour != "*":
        found.append("It fires every minute of those hours. For once in each, make the minute 0.")
    for field, unit, size in ((minute, "m", 60), (hour, "h", 24)):
        if (step := re.fullmatch(r"\*/(\d+)", field)) and size % int(step[1]):
            found.append(
                f"{field} starts again each {'hour' if unit == 'm' else 'day'}. "
                f"For even gaps, write the interval {step[1]}{unit}."
            )
    if not day.startswith("*") and not weekday.startswith("*"):
        found.append(
            "It fires when either the day of the month or the weekday fits. "
            "For the first Monday, write * and mon#1."
        )
    return found

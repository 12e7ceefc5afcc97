"""The moment that `at` names, as people type or paste it. No I/O."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from meshpost.errors import BadInput
from meshpost.text import quoted
from meshpost.units import HOUR, MAX_DURATION, MINUTE, parse_duration, show_duration, show_time
from scheduler.timers import zones

JUST_PAST = MINUTE  # A time this recent fires at once: it was still ahead when it was typed.
MAX_TEXT = 200
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_TIME_OF_DAY = re.compile(
    r"(?<![\d:+./-])(?P<hour>\d\d?)"
    r"(?:(?::|\.(?=\d\d ?[ap]))(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,]\d+)?)?|(?= ?[ap]))"
    r"(?: ?(?P<half>[ap])\.?m\b\.?|(?(minute)(?![\d:])|(?!)))"
    r"|\b(?P<word>noon|midnight)\b",
    re.IGNORECASE | re.ASCII,
)
_UNIT_WORDS = {
    "ms": "msecs?|millis|milliseconds?",
    "s": "secs?|seconds?",
    "m": "mins?|minutes?",
    "h": "hrs?|hours?",
    "d": "days?",
}
_WEEKS = r"^([0-9]{1,6}(?:\.[0-9]+)?) ?(?:w|wks?|weeks?)(?![a-z])"
_DATES = ("%Y %m %d", "%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y")
_PASTED = str.maketrans("\u2010\u2011\u2013\u2014\u2212", "-----", "\"'`\u2018\u2019\u201c\u201d")
_ADVICE = "Write 90m, 14:30, tomorrow 9am, 2027-01-31 09:00 or 2027-01-31T09:00:00Z."


class Moment(NamedTuple):
    wall: float
    delay: float | None = None  # If it was given as a duration.
    warnings: tuple[str, ...] = ()


def read(typed: str, zone: str | None, now: float) -> Moment:
    text = tidied(typed)
    with suppress(BadInput):
        length = re.sub(r"(?i)^(in |(now ?)?\+)| from now$", "", text)
        delay = 0 if text.lower() == "now" else duration(length)
        return Moment(now + delay, delay, _doubts_of_number(text, delay))
    try:
        if len(text) > MAX_TEXT:
            raise ValueError
        found = _named(text, zone, now)
    except (ValueError, OverflowError) as error:
        raise BadInput(f"{quoted(typed)} is not a time. {_cause(text, error)}") from None
    if not now - JUST_PAST <= found.wall <= now + MAX_DURATION:
        fault = "has passed" if found.wall < now else f"is over {show_duration(MAX_DURATION)} away"
        raise BadInput(
            f"{quoted(typed)} {fault}: it is now {show_time(now)}. Check its date and zone."
        )
    return found


def tidied(typed: str) -> str:
    """Without the quotes, long dashes and odd spaces that pasting brings."""
    return " ".join(typed.translate(_PASTED).split())


def duration(typed: str) -> float:
    """Also in words, such as `an hour` or `2 weeks`, and in ISO 8601 but for its months."""
    text = re.sub(r"^an? ", "1 ", re.sub(r",? and |, ", " ", typed.lower()))
    text = re.sub(r"^p([0-9]+[dw])?(?:t|$)", r"\1", text)
    for unit, words in _UNIT_WORDS.items():
        text = re.sub(rf"(?<![a-z])(?:{words})(?![a-z])", unit, text)
    return parse_duration(re.sub(_WEEKS, lambda found: f"{7 * float(found[1]):f}d", text))


def take_time_of_day(text: str) -> tuple[time | None, str]:
    """And the rest of the text. Raises ValueError for one that no clock shows."""
    if (found := _TIME_OF_DAY.search(text)) is None:
        return None, text
    rest = f"{text[: found.start()]} {text[found.end() :]}"
    if found["word"]:
        return time(12 if found["word"].lower() == "noon" else 0), rest
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    if half := found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("hour must be in 1..12 with am or pm")
        hour = hour % 12 + 12 * (half.lower() == "p")
    return time(hour, minute, second), rest


def weekday_of(word: str) -> int | None:
    """Monday is 0."""
    stem = word.lower().removesuffix("s")
    return next((n for n, day in enumerate(WEEKDAYS) if stem[2:] and day.startswith(stem)), None)


def as_time_of_day(text: str) -> str | None:
    """What `0900`, `14.30` or `14h30` was probably meant as."""
    found = re.fullmatch(r"([01]?\d|2[0-3])[.h]?([0-5]\d)", text)
    return found and f"{found[1]:0>2}:{found[2]}"


def _named(text: str, zone: str | None, now: float) -> Moment:
    if re.fullmatch(r"@\d{1,12}(\.\d+)?", text):
        return Moment(float(text[1:]))
    try:
        named = datetime.fromisoformat(text.upper())
    except ValueError:
        return _in_words(text, zone, now)
    if named.tzinfo:
        return Moment(named.timestamp())
    return _checked(named.replace(tzinfo=zones.time_zone(zone)), zone)


def _in_words(text: str, zone: str | None, now: float) -> Moment:
    """A time of day, with any day and zone around it."""
    if _TIME_OF_DAY.fullmatch(unspaced := text.replace(" ", "")):
        text = unspaced
    clock, rest = take_time_of_day(text)
    words = [word for word in re.split("[ ,]+", rest) if word.lower() not in ("", "at", "on")]
    label = next((word for word in words if _looks_like_zone(word)), None)
    day = " ".join(word for word in words if word is not label).lower()
    # `date` prints the caller's zone by an abbreviation, which means nothing anywhere else.
    if label and not _is_abbreviation_in(label, zone, now):
        zone = label
    place = zones.time_zone(zone)
    if clock is None:
        if _days(day, datetime.fromtimestamp(now, place).date()) and day:
            raise BadInput(f"{quoted(text)} has no time of day. Add one, such as 09:00.")
        raise ValueError
    days = _days(day, datetime.fromtimestamp(now, place).date())
    if day == "tonight" and 6 <= clock.hour < 12:
        clock = clock.replace(hour=clock.hour + 12)
    elif (day == "tonight" and clock.hour < 6) or (day == "today" and "midnight" in text.lower()):
        days = [days[0] + timedelta(1)]
    choices = [datetime.combine(each, clock, place) for each in days]
    chosen = next((each for each in choices if each.timestamp() > now), choices[-1])
    found = _checked(chosen, zone)
    if re.fullmatch(r"([1-9]|1[01]):\d\d", text) and found.wall - now > 12 * HOUR:
        doubt = f"{text} is tomorrow morning. For today, write {text}pm."
        return found._replace(warnings=(*found.warnings, doubt))
    return found


def _looks_like_zone(word: str) -> bool:
    is_spelt_so = re.fullmatch(r"[A-Z]{1,3}[SD]?T|(?i:UTC|GMT)[+-].*|[A-Za-z]+/[A-Za-z].*", word)
    is_date = weekday_of(word) is not None or word.lower() == "oct"
    return not is_date and bool(is_spelt_so or zones.is_zone(word))


def _is_abbreviation_in(label: str, zone: str | None, now: float) -> bool:
    place: tzinfo = zones.time_zone(zone)
    seasons = (datetime.fromtimestamp(now + days * 24 * HOUR, place) for days in (0, 122, 244))
    return label.upper() in {each.tzname() for each in seasons} - {"GMT", "UTC"}


def _days(text: str, today: date) -> list[date]:
    """Those that it may mean, in order. Raises ValueError if it names none."""
    relative = {"": (0, 1), "today": (0,), "tonight": (0,), "tomorrow": (1,)}
    if text in relative:
        return [today + timedelta(days) for days in relative[text]]
    first, _, rest = text.partition(" ")
    if (weekday := weekday_of(first)) is not None and not rest:
        ahead = (weekday - today.weekday()) % 7
        return [today + timedelta(ahead), today + timedelta(ahead + 7)]
    plain = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[-/.]", " ", text if weekday is None else rest)
    for years in ([""], [today.year, today.year + 1]):
        for form in _DATES:
            with suppress(ValueError):
                days = [datetime.strptime(f"{plain} {year}".strip(), form).date() for year in years]
                if days := [day for day in days if weekday in (None, day.weekday())]:
                    return days
                raise BadInput(f"{quoted(rest)} is not a {WEEKDAYS[weekday or 0].title()}.")
    raise ValueError


def _checked(local: datetime, zone: str | None) -> Moment:
    warnings, shown = zones.warnings(zone), datetime.fromtimestamp(local.timestamp(), local.tzinfo)
    if (shown.hour, shown.minute) != (local.hour, local.minute):
        warnings.append(f"The clocks skip {local:%H:%M} that day, so it comes at {shown:%H:%M}.")
    return Moment(local.timestamp(), None, tuple(warnings))


def _doubts_of_number(text: str, delay: float) -> tuple[str, ...]:
    """A plain number is seconds, even one that looks like a time or a date."""
    meant = as_time_of_day(text)
    if re.fullmatch(r"[01]?\d|2[0-3]", text) and delay:
        meant = f"{text:0>2}:00"
    elif day := re.fullmatch(r"(20\d\d)([01]\d)([0-3]\d)", text):
        meant = "-".join(day.groups())
    taken = f"{quoted(text)} is taken as {show_duration(delay)} from now"
    if meant:
        return (f"{taken}, since a plain number is seconds. Did you mean {meant}?",)
    return (f"{taken}: M is minutes. For a month, write 30d.",) if is_months(text) else ()


def is_months(text: str) -> bool:
    return bool(re.fullmatch(r"([1-9]|1[0-2]) ?M", text))


def _cause(text: str, error: Exception) -> str:
    if meant := as_time_of_day(text.lower()):
        return f"Did you mean {meant}?"
    if re.fullmatch(r"\d{10}(\d{3})?", text):
        return f"For seconds since 1970, write @{text[:10]}."
    if re.search(r"(?<![\d./-])\d\d?[./-]\d\d?([./-]\d\d(\d\d)?)?(?![\d./-])", text):
        return "Its day and month could be read either way. Write it like 2027-01-31 09:00."
    if re.match(r"\d{4}-\d\d-\d\d", text):
        try:
            date.fromisoformat(text[:10])
        except ValueError:
            return f"The calendar has no {text[:10]}."
    if re.search(r"(?i)\d ?(mo|months?|y|years?)\b", text):
        return "Months and years differ in length. Give days, such as 30d, or a date."
    if re.fullmatch(r"\d+ ?[a-z]+", text) and not re.search(r"[ap]m", text):
        return f"A duration is in ms, s, m, h, d or w, up to {show_duration(MAX_DURATION)}."
    if re.search(r"(?i)\bnext\b", text):
        return "People mean different days by `next`. Write the weekday alone, or a date."
    if "*" in text or text.lower().startswith("every"):
        return "For a message that repeats, use `every`."
    return f"The {error}. {_ADVICE}" if " must be in " in str(error) else _ADVICE

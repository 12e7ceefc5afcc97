"""Durations, sizes and times, as people type and read them."""

from datetime import UTC, datetime
from functools import lru_cache

from meshpost.errors import BadInput
from meshpost.text import quoted

MINUTE, HOUR, DAY = 60, 3600, 86400
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MAX_DURATION = 3650 * DAY
LAST_TIME = 2.0**36  # The year 4147; later times cannot be printed everywhere.

_SECONDS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1, "ms": 0.001}
_BYTES = {"g": GIB, "m": MIB, "k": KIB, "": 1}
_DIGITS = 12
_NUMBER = rf"([0-9]{{1,{_DIGITS}}}(?:\.[0-9]*)?|\.[0-9]+)"
_TERM = rf"{_NUMBER} *(ms|s|m|h|d) *"
_SIZE = rf"{_NUMBER} *(?:([kmg])i?)?(?:b|bytes?)?"


def parse_duration(typed: str) -> float:
    """Seconds, from `500ms`, `30s`, `5m`, `2h`, `7d`, `1h30m` or a plain number."""
    if not (terms := _terms(typed.strip().lower())):
        raise BadInput(
            f"{quoted(typed)} is not a duration. Write 500ms, 30s, 5m, 2h, 7d or plain seconds."
        )
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in terms)
    if seconds > MAX_DURATION:
        raise BadInput(f"{quoted(typed)} is too long. Use at most {show_duration(MAX_DURATION)}.")
    return seconds


def _terms(text: str) -> list[tuple[str, str]]:
    """Each number and its unit; or none, if it is not a duration."""
    number = text.rstrip("dhms")
    unit = text[len(number) :] or "s"
    if number.isascii() and number.isdigit() and len(number) <= _DIGITS and unit in _SECONDS:
        return [(number, unit)]
    import re  # A command that is given `30s` starts without it.

    if re.fullmatch(_NUMBER, text):
        text += "s"
    return re.findall(_TERM, text) if re.fullmatch(rf"(?:{_TERM}){{1,5}}", text) else []


def show_duration(seconds: float) -> str:
    """The duration in its two largest units: `2h`, `1m30s`."""
    if round(seconds, 3) < 1:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    left = round(seconds)
    terms: list[str] = []
    for unit in "dhms":
        count, left = divmod(left, int(_SECONDS[unit]))
        if count or terms:
            terms.append(f"{count}{unit}" if count else "")
    return "".join(terms[:2])


def exact_duration(seconds: float) -> str:
    """Text that `parse_duration` reads back as the same, to the millisecond."""
    milliseconds = round(seconds * 1000)
    unit = next(unit for unit, size in _SECONDS.items() if milliseconds % round(size * 1000) == 0)
    return f"{milliseconds // round(_SECONDS[unit] * 1000)}{unit}"


def parse_size(typed: str) -> int:
    """Bytes, from `512m`, `1 GiB`, `64KB` or a plain number. Units are powers of 1,024."""
    import re

    match = re.fullmatch(_SIZE, typed.strip().lower())
    if match is None:
        raise BadInput(f"{quoted(typed)} is not a size. Write 64k, 512m, 1g or plain bytes.")
    return int(float(match[1]) * _BYTES[match[2] or ""])


def show_size(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:{'.4g' if size < 1000 * unit else '.0f'}} {name}"
    return "1 byte" if size == 1 else f"{size} bytes"


def show_usd(usd: float | None, unpriced: int = 0) -> str:
    """`$1.20`, or `$0.0042`. It says so if the price of some tokens, or of all, is unknown."""
    if usd is None:
        return "unknown"
    known = "<$0.0001" if 0 < usd < 0.0001 else f"${usd:,.{4 if 0 < usd < 0.1 else 2}f}"
    return f"{known} + unknown" if unpriced else known


def show_progress(done: int, total: int) -> str:
    """`12% of 2 GiB`. It is 100% only once all is done."""
    return f"{100 * done // total if total else 0}% of {show_size(total)}"


@lru_cache(64)  # A batch of mail shares one time.
def show_time(wall: float) -> str:
    """RFC 3339, in UTC. A peer's clock or lifetime can give any time, so it is kept in range."""
    wall = min(max(wall, 0), LAST_TIME)
    return datetime.fromtimestamp(wall, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"

"""What a check says."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

OK, SKIPPED, WARNING, BROKEN = "ok", "skipped", "warning", "broken"
RESTART = "Run `meshpost restart`."


class Finding(NamedTuple):
    status: str
    message: str
    fix: str | None = None  # Every warning, and everything broken, has one.


def advised(status: str, error: object, otherwise: str = "See node.log in the home.") -> Finding:
    """From one of meshpost's own errors, whose last sentence is its next step."""
    message, stop, fix = str(error).rpartition(". ")
    return Finding(status, message + ".", fix) if stop else Finding(status, fix, otherwise)


def or_ok(findings: Iterable[Finding], message: str) -> Iterator[Finding]:
    yield from list(findings) or [Finding(OK, message)]

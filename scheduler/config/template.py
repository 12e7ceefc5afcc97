"""The `{{name}}` templates in the messages of nudges and monitors."""

import re
from collections.abc import Mapping

from meshpost.errors import BadInput
from meshpost.text import did_you_mean, quoted

NAMES = (
    "project",
    "agent",
    "recipient",
    "sender",
    "ruleId",
    "attempt",
    "now",
    "initialDelayMs",
    "repeatDelayMs",
    "quietMs",
    "quietMinutes",
    "quietSince",
    "failedMs",
    "failedMinutes",
    "failedSince",
    "activationId",
    "error",
)

_PLACE = re.compile(r"\{\{([^{}]*)\}\}")


def checked(text: str) -> str:
    """`text`, once every name in it is known."""
    for place in _PLACE.finditer(text):
        name = place[1].strip()
        if name not in NAMES:
            advice = did_you_mean(name, NAMES, f"Use one of {', '.join(NAMES)}.")
            raise BadInput(f"{quoted(name)} is not a template name. {advice}")
    return text


def render(text: str, values: Mapping[str, object]) -> str:
    """One pass, so braces inside a value stay text. A name with no value leaves nothing."""

    def fill(place: re.Match[str]) -> str:
        value = values.get(place[1].strip())
        return "" if value is None else str(value)

    return _PLACE.sub(fill, text)

"""Wording that several tools share: lists, quotations, a verdict and a choice among ids."""

import json
from collections.abc import Sequence

from meshpost.errors import BadInput, NotFound, Refused
from meshpost.protocol.ids import id_fragment
from meshpost.protocol.lifecycle import BOUNCING
from meshpost.records import Sent
from meshpost.text import quoted
from node.agents.tools import pages

LISTING = 4_000  # Bytes.


def one_of(ids: Sequence[str], typed: str, what: str) -> str:
    fragment = id_fragment(typed)
    found = [each for each in ids if each.startswith(fragment) or each.endswith(fragment)]
    if not found:
        raise NotFound(f"You have no {what} {quoted(typed)}. `watch` with kind list shows yours.")
    if len(found) > 1:
        raise BadInput(f"Several ids match {quoted(typed)}. Give more of the id.")
    return found[0]


def listing(lines: Sequence[str], advice: str) -> str:
    room = LISTING
    for count, line in enumerate(lines):
        if (room := room - pages.size(line)) < 0:
            return "\n".join([*lines[:count], f"And {len(lines) - count:,} more. {advice}"])
    return "\n".join(lines)


def in_quotes(text: str, longest: int = 600) -> str:
    """For words that another agent or node may have written: they cannot start a line."""
    return json.dumps(text[:longest], ensure_ascii=False)


def left_out(warnings: Sequence[str]) -> str:
    return f" Warning: {in_quotes(' '.join(warnings), 2_000)}" if warnings else ""


def verdict(what: str, sent: Sent) -> str:
    state = f"{what} {sent.id} to {sent.to}: {sent.state}.{left_out(sent.warnings)}"
    if sent.state in BOUNCING:
        raise Refused(f"{state} Reason: {in_quotes(sent.reason or 'none given')}")
    if sent.state in ("delivered", "read") and not sent.reason:
        return state
    return f"{state} Do not send it again: {in_quotes(sent.waiting_for or 'it is stored')}."

"""Checks of what waits for the operator: held mail, tasks, other nodes, and clients' settings."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from envelope.address import USER
from meshpost import Client
from meshpost.errors import BadInput
from meshpost.records import Json
from meshpost.text import counted
from meshpost.units import DAY, show_duration
from node.admin.doctor.finding import BROKEN, OK, SKIPPED, WARNING, Finding, advised
from node.admin.doctor.inspection import Inspection
from node.agents.connect.survey import TRUST_IN_CODEX, ConnectedClient, as_whom, still_works, survey
from node.agents.hooks.dialects import DIALECTS
from node.mail import mailbox
from node.upkeep.stuck.wording import needs_listed, tasks_in_trouble

SOON = DAY
CHECKED_HERE = ("held", "task", "agent", "stuck", "project", "unread")


def held(inspection: Inspection) -> Iterator[Finding]:
    if inspection.has_tables():
        now = time.time()
        with inspection.reading() as db:
            total, soon, first = mailbox.held_expiries(db, now + SOON)
        yield judge_held(total, soon, (first or now) - now)


def judge_held(total: int, soon: int, left: float) -> Finding:
    """`left` is the time until the first one expires."""
    if not soon:
        return Finding(OK, f"{total:,} held, none about to expire." if total else "None.")
    when = f"in {show_duration(left)}" if left > 0 else "as soon as the node runs"
    return Finding(
        WARNING,
        f"{soon:,} of {total:,} held will expire and bounce within a day, the first {when}.",
        "Decide with `meshpost review`.",
    )


def tasks(inspection: Inspection) -> Iterator[Finding]:
    if trouble := tasks_in_trouble((inspection.status or {}).get("tasks", {})):
        fix = "See `meshpost tasks --all`, and resume, retry or cancel each."
        yield Finding(WARNING, f"{trouble}.", fix)


def everywhere(inspection: Inspection) -> Iterator[Finding]:
    """What the console's first page has, but for what the other checks say of this node."""
    if inspection.checkup is None:
        return
    try:
        with inspection.client() as client:
            own, *others = client.call("attention", everywhere=True)["nodes"]
    except BadInput:  # An older daemon, after an upgrade.
        return
    if rest := {kind: n for kind, n in own["totals"].items() if kind not in CHECKED_HERE}:
        yield judge_needs(own["node"], rest, "meshpost top")
    for each in others:
        node = each["node"]
        if each["error"]:
            unknown = f"What needs you on {node} is unknown: {each['error']}"
            yield advised(WARNING, unknown, "See `meshpost peers`.")
        else:
            yield judge_needs(node, each["totals"], f"meshpost top --on {node}")


def judge_needs(node: str, totals: Mapping[str, int], command: str) -> Finding:
    said = f"On {node}: {needs_listed(totals) or 'nothing needs you'}."
    if totals.keys() <= {"unread"}:
        return Finding(OK, said)
    return Finding(WARNING, said, f"Deal with each in `meshpost console`, or see `{command}`.")


def clients(inspection: Inspection) -> Iterator[Finding]:
    connections = survey(inspection.folder)
    for each in connections:
        yield from judge_connection(each, str(inspection.home.path))
    if not connections:
        yield Finding(SKIPPED, "None is connected in this folder, or for this user.")
    if inspection.checkup:
        # An older daemon has no such operation.
        with suppress(BadInput), Client(agent=USER, home=inspection.home.path) as client:
            yield from judge_sessions(client.call("sessions"))


def judge_sessions(sessions: Json) -> Iterator[Finding]:
    count, most = len(sessions["open"]), sessions["limit"]
    if nameless := sessions["nameless"]:
        message = f"{counted(nameless, 'session')} got no name, since at most {most:,} may be open."
        yield Finding(WARNING, message, "Close some, or raise `limits.sessions`.")
    elif count:
        yield Finding(OK, f"Sessions that are agents of their own: {count:,} of {most:,}.")
    if ended := sessions["endedWithMail"]:
        yield Finding(
            WARNING,
            f"Mail waits for {counted(len(ended), 'ended session')}, first for {ended[0]}.",
            f"Resume each, or take its mail with `meshpost recv --as {ended[0]}`. It bounces after "
            "`limits.resume`.",
        )


def judge_connection(connection: ConnectedClient, home: str) -> Iterator[Finding]:
    title = DIALECTS[connection.client].title
    who = f"{title} ({'this folder' if connection.folder else 'all folders'})"
    for problem in connection.problems:
        if problem == TRUST_IN_CODEX:
            yield Finding(BROKEN, f"{who} has not trusted meshpost's hooks.", problem)
        else:
            yield advised(
                WARNING if still_works(problem) else BROKEN, f"{who}: {problem}", "Mend that file."
            )
    if not connection.problems:
        other = f", to the node at {connection.home}" if connection.home not in (None, home) else ""
        yield Finding(OK, f"{who} is connected {as_whom(connection.agent)}{other}.")

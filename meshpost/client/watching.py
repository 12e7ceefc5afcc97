"""Arming a sentinel, and waiting for its end."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from meshpost.client import mail
from meshpost.client.giving import ids_in
from meshpost.client.steps import Duration, OnWait, Request, Steps, Wait, seconds
from meshpost.errors import BadInput, TimedOut
from meshpost.hints import Any
from meshpost.records import Json, Notice, Sentinel
from meshpost.text import quoted
from meshpost.units import MAX_DURATION, parse_duration, show_duration

# The names of each kind's arguments, in the order of the command line.
ARGUMENTS = {
    "file": ("path",),
    "done": ("dir",),
    "pid": ("pid",),
    "log": ("path", "pattern"),
    "tmux": ("target", "pattern"),
    "git": ("repo", "ref"),
    "http": ("url",),
    "cmd": ("command",),
    "idle": ("address",),
    "tasks": ("ids",),
}
# Of the caller's environment, so that a sentinel finds its programs and panes. The node stores
# these and no others, since the rest may be secret.
PASSED_ON = ("PATH", "TMUX", "TMUX_TMPDIR")
MAX_ZONE_FILE = 1 << 20  # Bytes.
# How a node that has neither `stall` nor `from_start` refuses them.
_TOO_OLD = r"watch log, (pattern: Field required|(stall|from_start|fromStart): Extra inputs)"


def arm(kind: str, arguments: Sequence[Any], named: Json, terms: Json) -> Steps[Sentinel]:
    names = ARGUMENTS.get(kind.strip().lower())
    if names == ARGUMENTS["tasks"] and (arguments or "ids" in named):
        listed = [ids_in(each) for each in (*arguments, named.get("ids", ()))]
        arguments, named = (), named | {"ids": [each for some in listed for each in some]}
    if names is not None and (
        len(arguments) > len(names) or set(names[: len(arguments)]) & {*named}
    ):
        raise BadInput(f"A {kind} sentinel takes {' and '.join(names)}. Give each one once.")
    given = dict(zip(names or (), arguments, strict=False)) | named
    params = {name: _plain(value) for name, value in given.items() if value is not None}
    if "stall" in params:
        params["stall"] = seconds(params["stall"])
    if params.get("from_start") is False:  # An older node would refuse it.
        del params["from_start"]
    env = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    place = {"kind": kind, "params": params, "cwd": os.getcwd(), "env": env}  # noqa: PTH109
    if kind.strip().lower() == "pid":
        terms = terms | {"pidNamespace": own_pid_namespace()}
    try:
        return Sentinel((yield Request("watch", {n: _plain(v) for n, v in terms.items()} | place)))
    except BadInput as error:
        if params.keys() & {"stall", "from_start", "fromStart"} and re.match(_TOO_OLD, str(error)):
            raise BadInput(
                "The running node is too old for --stall and --from-start. "
                "Upgrade its meshpost, and start it again."
            ) from None
        raise


def own_pid_namespace() -> int | None:
    """A sandbox may number its processes by itself. None where the system does not say."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino  # noqa: PTH116
    except OSError:
        return None


def notice_of(
    sentinel_id: str, length: Duration | None, follow: bool, on_wait: OnWait | None, then_ack: bool
) -> Steps[Notice]:
    # A sentinel outlasts its node, so a node that is down is waited for from the start.
    wait = Wait(MAX_DURATION if length is None else seconds(length), on_wait, reached=True)
    while True:
        notice = yield from _end(sentinel_id, wait)
        is_last = not (follow and notice.rearmed_as)
        if notice.leased and (then_ack or not is_last):
            yield from mail.ack_if_possible([notice.id], on_wait)
        if is_last:
            return notice
        sentinel_id = str(notice.rearmed_as)


def _end(sentinel_id: str, wait: Wait) -> Steps[Notice]:
    while True:
        result = yield from wait.persist(
            lambda: Request("watch.wait", {"id": sentinel_id, "wait": wait.turn})
        )
        if result["notice"]:
            return Notice(result["notice"], result["leased"], result["successor"])
        if not wait.left:
            raise TimedOut(
                f"The sentinel {sentinel_id} has not ended in {show_duration(wait.length)}. "
                "It is still armed, and its notice will come as mail."
            )


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def zone_for(when: str, named: str | None) -> str | None:
    """None leaves it to the node."""
    if named is not None:
        return named
    with suppress(BadInput):
        parse_duration(when)
        return None  # It needs no zone, so an odd TZ must not get it refused.
    return _own_zone()


def _own_zone() -> str | None:
    """TZ, read as `date` reads it: a name, a zone's file or a rule, each perhaps after a colon."""
    if (name := os.environ.get("TZ", "/etc/localtime").removeprefix(":")) == "/etc/localtime":
        return None
    if name.startswith("/") and "zoneinfo/" not in name:
        name = os.path.realpath(name)
        if "zoneinfo/" not in name:
            return _rule_in(name)
    # In brackets UTC+3 is plainly a rule, and so three hours west. A person would mean east.
    name = re.sub(r"(?i)^(UTC|GMT)(?=[+-])", r"<\1>", name)
    return name.rpartition("zoneinfo/")[2] or "UTC"


def _rule_in(path: str) -> str:
    """A zone's file ends with the rule that holds from now on."""
    with suppress(OSError, IndexError, UnicodeError):
        if os.path.isfile(path):  # noqa: PTH113
            with open(path, "rb") as file:  # noqa: PTH123
                content = file.read(MAX_ZONE_FILE)
            if content.startswith(b"TZif") and (rule := content.split(b"\n")[-2].decode()):
                return re.sub(r"^(UTC|GMT)(?=[+-])", r"<\1>", rule)
    raise BadInput(f"TZ names {quoted(path)}, which is not a time zone's file. Give --tz.")

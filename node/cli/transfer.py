"""Staying with a message on a terminal, until its files have left this machine."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from meshpost import Client
from meshpost.errors import NodeDown
from meshpost.records import Json
from meshpost.units import show_progress, show_size
from node.cli.terminal.output import is_terminal, note, short
from node.cli.terminal.waiting import slow

LOOK_EVERY = 0.25  # Seconds.
PATIENCE = 5.0  # Seconds for which a transfer that has stopped is expected to go on.
_NODE_IS_DOWN = {"moving": False, "waitingFor": "this node is down, and goes on once it is up"}


def is_watched() -> bool:
    return is_terminal(sys.stderr)


@contextmanager
def copying() -> Iterator[None]:
    """Around the call in which the node copies the files."""
    try:
        with slow("The node is making its own copy of the files."):
            yield
    except KeyboardInterrupt:
        note("Stopped during the node's copy. Nothing is sent, unless the copy had just ended.")
        raise


def follow(client: Client, sent: Json, wait: float | None = None) -> Json:
    """The message's state once it has arrived, or `wait` is over. With none, once it stops."""
    began = time.monotonic()
    gives_up_at = began  # What has never moved is not waited for.
    show: Callable[[Json], None] | None = None
    warned = {"warnings": sent["warnings"]} if "warnings" in sent else {}
    total = sent.get("progress", {}).get("total", 0)
    try:
        with ExitStack() as stack:
            while "progress" in sent and (wait is None or time.monotonic() < began + wait):
                sent = _look(client, sent)
                if "progress" not in sent:
                    break
                if sent["moving"] or wait is not None:
                    gives_up_at = time.monotonic() + PATIENCE
                elif sent["state"] == "relayed" or time.monotonic() > gives_up_at:
                    break
                if show is None:
                    from node.cli.terminal.bar import progress_bar

                    show = stack.enter_context(progress_bar(**sent["progress"]))
                show(sent)
    except KeyboardInterrupt:
        name = short(sent["id"])
        note(
            f"The transfer goes on without this command. {files_so_far(sent)} Follow it with "
            f"`meshpost outbox`, or stop it with `meshpost cancel {name}`."
        )
        raise
    if show and sent["state"] in ("held", "delivered", "read"):
        note(f"The files, {show_size(total)}, have arrived.")
    sent.pop("moving", None)
    return sent | warned


def _look(client: Client, sent: Json) -> Json:
    try:
        return dict(client.call("progress", id=sent["id"], wait=LOOK_EVERY))
    except NodeDown:
        time.sleep(LOOK_EVERY)
        return sent | _NODE_IS_DOWN


def files_so_far(sent: Json) -> str:
    """For someone who wants to know whether this machine may be turned off."""
    if (progress := sent.get("progress")) is None:
        return ""
    if sent["state"] == "relayed":
        return f"The files, {show_size(progress['total'])}, have left this machine."
    return f"{show_progress(**progress)} is sent, and this machine must be on for the rest."

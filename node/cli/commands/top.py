"""`meshpost top`: a live view of the mesh."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from meshpost import Client
from meshpost.errors import MeshpostError, NodeDown
from meshpost.protocol.features import FILES, JOBS
from node.cli.attention import attention, doubting
from node.cli.command import Invocation, command
from node.cli.terminal import top_page
from node.cli.terminal.output import emit, write
from node.cli.terminal.screen import full_screen, is_available
from node.cli.terminal.spans import fitted
from node.cli.terminal.tables import Item, contents

EVENTS, HELD = 30, 10  # A snapshot has the latest events and the oldest held mail.
OPEN_JOBS = 50  # And so many jobs, the running ones first.
REFRESH = 2  # Seconds. A link that comes or goes, or a peer's agent, makes no event.
SHORTEST_REST = 0.2  # Seconds between snapshots.
REST_FACTOR = 10  # Times what the last one took, so that watching a busy node costs it little.
RECONNECT = 0.5
STALE_AFTER = 5  # Seconds that an answer may be late before the snapshot is marked as old.


@command("meshpost top", "meshpost top --json")
def top(cli: Invocation) -> None:
    """Watch what needs you, nodes, queues, transfers, agents, jobs and events. q quits.

    What needs you is of every node that this one administers. With --json, or with no terminal,
    print one snapshot.
    """
    with cli.client() as client, doubting(cli.on):
        feed = Feed(client)
        if is_available() and not cli.json:
            _watch(feed)
            return
        feed.ask_others()
        if cli.json:
            emit(feed.whole)
        else:
            lines = top_page.lines(feed.whole)
            write("".join(fitted(line, sys.maxsize) + "\n" for line in lines))


class Feed:
    """It follows the node in a thread of its own, so that one that hangs cannot hold up `q`; and
    the nodes that it administers in another, so that they cannot hold up this one.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._others: list[Item] = []
        self._held: list[Item] = []
        self._held_as_of: object = None
        self._error: str | None = None
        self._due = time.monotonic() + REFRESH
        self.stopped = threading.Event()
        self.snapshot = self._take()

    @property
    def problem(self) -> str | None:
        is_late = time.monotonic() > self._due + STALE_AFTER
        return self._error or ("The node does not answer. This is old." if is_late else None)

    @property
    def whole(self) -> Item:
        return {**self.snapshot, "attention": self.snapshot["attention"] + self._others}

    def ask_others(self) -> None:
        self._others = attention(self._client, everywhere=True)[1:]

    def follow_others(self, changed: Callable[[], None]) -> None:
        while not self.stopped.is_set():
            with suppress(MeshpostError):  # `follow` says what is wrong with this node.
                self.ask_others()
            if self._others and not self.stopped.is_set():
                changed()
            self.stopped.wait(REFRESH)

    def follow(self, changed: Callable[[], None]) -> None:
        rest = 0.0
        while not self.stopped.wait(rest):
            try:
                if not self._error:
                    last = max((event["seq"] for event in self.snapshot["events"]), default=0)
                    self._client.call("events", after=last, wait=REFRESH)
                began = time.monotonic()
                self.snapshot, self._error = self._take(), None
                rest = min(max(SHORTEST_REST, REST_FACTOR * (time.monotonic() - began)), REFRESH)
            except MeshpostError as error:
                gone = "The node is not running. Waiting for it; this is old."
                self._error = gone if isinstance(error, NodeDown) else str(error)
                self._held_as_of, rest = None, RECONNECT
            self._due = time.monotonic() + rest + REFRESH
            if not self.stopped.is_set():
                changed()

    def _take(self) -> Item:
        # Events first: one that comes during the other calls then ends the next wait at once.
        events = self._client.call("events", last=EVENTS)["items"][-EVENTS:]
        status = self._client.call("status")
        arrivals = [event["seq"] for event in events if event["event"] == "message.held"]
        if (as_of := (status["counts"]["held"], arrivals[-1:])) != self._held_as_of:
            self._held = list(map(_brief, self._client.call("held")["items"][:HELD]))
            self._held_as_of = as_of
        has_files = FILES in status.get("features", ())
        return {
            "status": status,
            "peers": self._client.call("peers"),
            "agents": list(self._client.pages("agents")),
            "held": self._held,
            "transfers": self._client.call("transfers") if has_files else [],
            "jobs": self._jobs() if JOBS in status.get("features", ()) else [],
            "events": events,
            "attention": attention(self._client),
        }

    def _jobs(self) -> list[Item]:
        listed = sorted(self._client.pages("jobs"), key=lambda job: job["state"] != "running")
        return list(listed[:OPEN_JOBS])


def _brief(message: Item) -> Item:
    kept = ("id", "from", "to", "priority", "createdAt", "reason")
    return {name: message[name] for name in kept} | {"preview": contents(message)}


def _watch(feed: Feed) -> None:
    with full_screen() as screen:
        for follow in (feed.follow, feed.follow_others):
            threading.Thread(target=follow, args=[screen.wake], daemon=True).start()
        try:
            while True:
                screen.draw(top_page.lines(feed.whole, screen.size[1], feed.problem))
                if any(key.name in ("q", "Q") for key in screen.presses(1)):
                    return
        finally:
            feed.stopped.set()

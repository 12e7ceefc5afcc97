"""Looking for stalls every few seconds, so that `status` has the answer ready."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress

import trio

from envelope.ports import Clock
from mesh.link.greeting import Greeted
from mesh.peers import peers
from meshpost.errors import CannotStore, first_cause
from meshpost.text import flattened, shortened
from meshpost.units import MINUTE
from node.store import database
from node.upkeep.stuck.rules import LOOK_EVERY, SEE_LOG, Stall, Streaks, Wait, Waits
from node.upkeep.stuck.survey import Survey

# How many looks must find one, and how far apart they may be, for it to keep happening.
FAULTS = 3, 30 * MINUTE
DROPS = 5, 2 * MINUTE
MAX_FAULTS = 100  # Different ones, between two looks.
MAX_REASON = 300  # Characters.

log = logging.getLogger(__name__)


class StallWatch:
    def __init__(self, survey: Survey, clock: Clock) -> None:
        self._survey, self._store, self._clock = survey, survey.store, clock
        # Each is given the wall time. The daemon adds what only it can see.
        self.sources: list[Callable[[float], Iterable[Wait]]] = [
            *(survey.storage, survey.deliveries, survey.runs, survey.notices),
            *(survey.idle_agents, survey.attached_agents, survey.deadlines),
        ]
        self._waits, self._faults, self._drops = Waits(), Streaks(*FAULTS), Streaks(*DROPS)
        self._logged = _LoggedFaults()
        self._links: dict[str, tuple[Greeted | None, float | None]] = {}
        self._watched = 0.0
        self._blind: dict[int, Exception] = {}  # By source, why it could not be read.

    def stalls(self) -> list[Stall]:
        """The longest first. A healthy node answers from memory."""
        if self._waits.stalls():
            self.look_now()  # So that what was just mended is not shown.
        now = self._watched
        found = [*self._waits.stalls(), *self._faults.stalls(now), *self._drops.stalls(now)]
        return [
            each._replace(reason=each.reason and shortened(flattened(each.reason), MAX_REASON))
            for each in sorted(found, key=lambda each: -each.seconds)
        ]

    def look_now(self) -> None:
        self._waits.see(self._look(), 0)

    async def run(self) -> None:
        logging.getLogger().addHandler(self._logged)
        try:
            while True:
                began = trio.current_time()
                await trio.sleep(LOOK_EVERY)
                # Time for which the process was suspended is nobody's delay.
                await self._step(min(trio.current_time() - began, 2 * LOOK_EVERY))
        finally:
            logging.getLogger().removeHandler(self._logged)

    async def _step(self, elapsed: float) -> None:
        before = {(each.kind, each.subject) for each in self._waits.stalls()}
        self._watched += elapsed
        self._waits.see(self._look(), elapsed)
        self._faults.see(self._logged.take(), self._watched)
        if not self._blind:
            self._drops.see(self._dropped_links(), self._watched)
        for each in self._waits.stalls():
            if (each.kind, each.subject) not in before:
                log.warning("stuck: %s: %s", each.what, each.reason or "no reason is known")
        for error in list(self._blind.values()):
            await self._store.stop_if_fatal(error)
        if self._store.has_failed:  # An idle node would not otherwise learn that it can write.
            with suppress(CannotStore):
                await self._store.run(lambda tx: database.set_setting(tx.db, "tried", str(tx.now)))

    def _look(self) -> list[Wait]:
        found: list[Wait] = []
        now, self._blind = self._clock.now(), {}
        for number, source in enumerate(self.sources):
            try:
                found += source(now)
            except Exception as error:  # What stops the work may well stop a look at it too.
                self._blind[number] = error
                what = "some of the node's work cannot be read"
                found.append(Wait("fault", None, None, what, _described(error), lane=number))
        return found

    def _dropped_links(self) -> Iterator[tuple[Hashable, Stall]]:
        router, before, self._links = self._survey.router, self._links, {}
        for peer in peers.everyone(self._store.db):
            name, link = peer.name, router.link(peer)
            old, seen = before.get(name, (link, peer.last_seen))
            self._links[name] = link, peer.last_seen
            # A link that came and went between two looks leaves only a later `last_seen`.
            was_brief = seen != peer.last_seen and not router.route(peer)
            if link is not old if old else was_brief:
                what = f"the link to {name} keeps dropping"
                fix = f"See why in node.log, here and on {name}, and check the network between."
                yield name, Stall("link", name, 0, what, peer.error, fix)


class _LoggedFaults(logging.Handler):
    """Background work logs an error that it did not expect, and carries on. This collects them."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self._found: dict[Hashable, Stall] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if (error := record.exc_info and record.exc_info[1]) and len(self._found) < MAX_FAULTS:
            what = f"{shortened(record.getMessage(), MAX_REASON)}, again and again"
            fault = Stall("fault", None, 0, what, _described(error), SEE_LOG)
            self._found[str(record.msg), type(first_cause(error)).__name__] = fault

    def take(self) -> Iterable[tuple[Hashable, Stall]]:
        found, self._found = self._found, {}
        return list(found.items())


def _described(error: BaseException) -> str:
    cause = first_cause(error)
    return f"{type(cause).__name__}: {cause}"

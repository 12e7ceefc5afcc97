"""Calls one toolpack's hooks after the ticks of its project, so that no tick waits for a pack."""

import logging
from collections.abc import Callable

import trio

from envelope.ports import NEVER, Clock
from meshpost.errors import MeshpostError
from scheduler.toolpacks.authoring import Agent
from scheduler.toolpacks.pacing import Pace
from scheduler.toolpacks.pack import Pack, Settle
from scheduler.toolpacks.wire import Request

# When the project began to run, and its agents. None unless it is running.
View = tuple[float, list[Agent]] | None
log = logging.getLogger(__name__)


class Hooks:
    def __init__(self) -> None:
        self._paces: dict[str, Pace] = {}
        self._changed = trio.Event()

    def ticked(self) -> None:
        for pace in self._paces.values():
            pace.ticked = True
        self._changed.set()

    def refresh(self) -> None:
        """The pack itself may have changed, so call each hook even if no agent has."""
        for pace in self._paces.values():
            pace.seen = None
        self.ticked()

    def reset(self) -> None:
        self._paces = {}

    async def run(
        self, pack: Pack, clock: Clock, view_of: Callable[[], View], settle: Settle
    ) -> None:
        while True:
            self._changed = trio.Event()
            self._paces = {name: self._paces.get(name) or Pace() for name in pack.contents.hooks}
            for name, pace in self._paces.items():
                if pace.due > trio.current_time():
                    continue
                if pace.wants(view := view_of(), trio.current_time()) and view:
                    request = Request(function=name, now=clock.now(), agents=view[1])
                    await _call(pack, request, pace, settle)
            with trio.move_on_at(min((pace.due for pace in self._paces.values()), default=NEVER)):
                await self._changed.wait()


async def _call(pack: Pack, request: Request, pace: Pace, settle: Settle) -> None:
    try:
        answer = await pack.ask(request, settle)
        if answer.fault:
            raise MeshpostError(answer.error)
    except MeshpostError as error:
        pace.failed(trio.current_time())
        log.warning("%s: the hook %s failed: %s", pack.file.label, request.function, error)
    else:
        pace.returned(trio.current_time(), bool(answer.signals), answer.again)

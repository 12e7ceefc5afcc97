"""Handing mail to a model, so that it counts as read only once the model has had all of it."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import anyio

from meshpost.client.asynchronous import AsyncClient
from meshpost.errors import MeshpostError, NodeDown
from meshpost.records import Json
from node.agents.hooks.dialects import TOOL
from node.agents.tools import pages
from node.agents.tools.pages import Part
from node.agents.tools.source import MAIN_AGENT, Source

MAX_MESSAGES = 20  # In one result.
MOST_URGENT = 256_000  # Bytes in one result, however large its page.
ACK_WAIT = 3.0  # Seconds for which mail that was handed over waits for a restarting node.


class Taken(NamedTuple):
    part: Part
    # The connection that holds its lease. None once a result with it was written, then cancelled.
    lease: AsyncClient | None


class Reader:
    """One agent's mail that is taken from the node, and not yet handed over whole."""

    def __init__(self, connect: Callable[[], AsyncClient], page: int) -> None:
        self.page = page
        self.owed: deque[Taken] = deque()
        self.unseen: deque[str] = deque()  # Urgent signals in results that were cancelled late.
        self._connect = connect
        self._leases: set[AsyncClient] = set()

    @property
    def has_only_copy(self) -> bool:
        """Whether the node counts something as handed over that the model has not seen."""
        return bool(self.unseen) or any(each.lease is None for each in self.owed)

    def new_lease(self) -> AsyncClient:
        """A connection for one message, since closing it is what gives that message back."""
        self._leases.add(lease := self._connect())
        return lease

    async def release(self, lease: AsyncClient) -> None:
        self._leases.discard(lease)
        await lease.aclose()

    def skip(self) -> None:
        """The lease runs on, so that the mail behind it comes first."""
        if self.owed and self.owed[0].lease:
            self.owed.popleft()

    async def aclose(self) -> None:
        for lease in list(self._leases):
            await self.release(lease)


class Answer:
    """A tool's result. Whoever gets one ends it with `handed_over` or `withdraw`."""

    def __init__(self, reader: Reader, source: Source = MAIN_AGENT) -> None:
        self.source = source
        self.text = ""
        self.is_error = False
        self.no_such_tool = False  # Then it carries no mail, since MCP sends it as an error.
        self.ends_turn = False
        self.reader = reader
        self._taken: list[Taken] = []
        self._handed: list[Part] = []
        self._used = pages.FRAME
        self.urgent = ""
        self._urgent_lease: tuple[AsyncClient, Json] | None = None

    @property
    def parts(self) -> list[Part]:
        return [each.part for each in self._taken]

    @property
    def has_room(self) -> bool:
        """Mail is added only while a third of the page is free, so short mail is never split."""
        # A long message has its last page to itself. Its lease may have ended by then, and the
        # node would offer it once more.
        if len(self._taken) == MAX_MESSAGES or any(p.start or p.goes_on for p in self.parts):
            return False
        return self._room > self.reader.page // 3

    @property
    def _room(self) -> int:
        return self.reader.page - self._used - pages.size(self.text + self.urgent) - pages.HEADING

    def add_owed(self, only_copies: bool) -> None:
        if self.reader.unseen and not self.urgent and not self._taken:
            self.urgent = self.reader.unseen.popleft()
        for taken in list(self.reader.owed):
            fits_in = not (taken.part.start and self._taken)
            if self.has_room and fits_in and not (only_copies and taken.lease):
                self.reader.owed.remove(taken)
                self._add(taken)

    def add_fetched(self, messages: Sequence[Json], lease: AsyncClient) -> None:
        """Mail that one connection has leased. That stays open until the last is handed over."""
        leases = [*(self.reader.new_lease() for _ in messages[1:]), lease]
        self.reader.owed.extend(map(Taken, map(pages.whole, messages), leases))
        self.add_owed(only_copies=False)

    async def add_urgent(self) -> None:
        """An activation's tool boundary, as its hooks pass it. What does not fit is announced.

        `boundary` would not do: it hands out any amount, and takes nothing back.
        """
        lease, room = self.reader.new_lease(), min(max(self._room, pages.FRAME), MOST_URGENT)
        try:
            with suppress(MeshpostError):  # The tool's own result matters more.
                handover = await lease.call("hook", moment=TOOL, room=room)
                if text := handover.pop("text"):
                    self.urgent, self._urgent_lease = text, (lease, handover)
        finally:
            if not self._urgent_lease:
                await self.reader.release(lease)

    async def add_mail(self, wait: float) -> None:
        """One message at a time, so that none is leased and then left out."""
        while self.has_room:
            lease, messages = self.reader.new_lease(), []
            try:
                messages = await lease.receive(1, 0 if self._taken else wait)
            except MeshpostError:
                if not self._taken:
                    raise
            finally:
                if not messages:
                    await self.reader.release(lease)
            if not messages:
                return
            self._add(Taken(pages.whole(messages[0].to_json()), lease))

    async def handed_over(self) -> None:
        """The model has the text. Mail whose last part was in it is marked read, or is left with a
        connected client's session until its model has answered.
        """
        taken, self._taken = self._taken, []
        self._handed += [each.part for each in taken]
        if taken and (rest := taken[-1].part.rest):
            self.reader.owed.appendleft(Taken(rest, taken.pop().lease))
        if leases := [each.lease for each in taken if each.lease]:
            # If this fails, the mail comes again as redelivered.
            with anyio.move_on_after(2 * ACK_WAIT, shield=True), suppress(MeshpostError):
                await self._ack(leases[0], [each.part.id for each in taken if each.lease])
            for lease in leases:
                await self.reader.release(lease)
        if self._urgent_lease:
            (lease, handover), self._urgent_lease = self._urgent_lease, None
            with anyio.move_on_after(ACK_WAIT, shield=True), suppress(MeshpostError):
                await lease.call("hook.written", moment=TOOL, **handover)
            await self.reader.release(lease)

    async def withdraw(self) -> None:
        """The model will not see the text, even if it was handed over. Its mail comes again."""
        owed, taken, self._taken = self.reader.owed, self._taken, []
        if self._urgent_lease:
            await self.reader.release(self._urgent_lease[0])
        elif self.urgent:
            self.reader.unseen.append(self.urgent)
        self.urgent, self._urgent_lease = "", None
        for part in self._handed:
            rest = next((each for each in owed if each.part.message is part.message), None)
            if rest:
                owed.remove(rest)
            taken.append(Taken(part, rest.lease if rest else None))
        self._handed = []
        for part, lease in reversed(taken):
            if lease and not part.start:
                await self.reader.release(lease)
            else:
                owed.appendleft(Taken(part._replace(end=len(part.text)), lease))

    async def _ack(self, lease: AsyncClient, ids: list[str]) -> None:
        try:
            await lease.call("ack", ids=ids, shown=True, session=self.source.session)
        except NodeDown:
            await lease.ack(ids, wait=ACK_WAIT)

    def _add(self, taken: Taken) -> None:
        part = taken.part.within(self._room)
        self._taken.append(taken._replace(part=part))
        self._used += pages.size(pages.shown("", [part]))

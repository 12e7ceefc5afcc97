"""The client for trio and asyncio."""

import os
from collections.abc import AsyncIterator
from typing import Any, Self, TypeVar

import anyio

from meshpost.client.connection import BACKLOG_PAUSE, closed
from meshpost.client.multiplexer import Multiplexer
from meshpost.client.operations import Operations
from meshpost.client.steps import Pause, Request, Steps, Work
from meshpost.errors import MeshpostError
from meshpost.protocol.codec import Fields
from meshpost.records import Json

T = TypeVar("T")


class AsyncClient(Operations):
    """Talks to the node at `home` as `agent`, or through it to the node `on`.

    The tasks of one event loop may share it, and their calls run at once on one connection.
    """

    def __init__(
        self,
        agent: str | None = None,
        home: str | os.PathLike[str] | None = None,
        *,
        on: str | None = None,
    ) -> None:
        super().__init__(agent, home, on)
        self._multiplexer: Multiplexer | None = None
        self._closings = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Ends this client's leases and the calls in progress. A later call connects again."""
        self._closings += 1
        if self._multiplexer:
            self._multiplexer.end(closed())
            self._multiplexer = None

    close = aclose

    async def pages(self, op: str, /, **args: Any) -> AsyncIterator[Json]:
        """The items of a paged operation, fetched a page at a time."""
        while True:
            page = await self.call(op, **args)
            for item in page["items"]:
                yield item
            if page.get("next") is None:
                return
            args["after"] = page["next"]

    async def _run(self, steps: Steps[T]) -> T:
        closings = self._closings
        outcome: Any = None
        while True:
            try:
                failed = isinstance(outcome, MeshpostError)
                step = steps.throw(outcome) if failed else steps.send(outcome)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                if isinstance(step, Pause):
                    await anyio.sleep(step.seconds)
                    outcome = None
                elif isinstance(step, Work):
                    outcome = await anyio.to_thread.run_sync(step.function)
                else:
                    outcome = self._result(step, await self._request(step, closings))
            except MeshpostError as error:
                outcome = error
            except BaseException:
                steps.close()  # It may have files to remove.
                raise

    async def _request(self, request: Request, closings: int) -> Fields:
        with anyio.move_on_after(request.timeout, shield=request.shielded):
            while closings == self._closings:
                try:
                    if not (self._multiplexer and self._multiplexer.is_alive()):
                        self._multiplexer = None
                        self._multiplexer = Multiplexer(self._target)
                except BlockingIOError:
                    await anyio.sleep(BACKLOG_PAUSE)
                else:
                    return await self._multiplexer.request(request)
            raise closed()
        raise self._target.frozen()

"""The server's stdin and stdout, which tell it what became of each answer.

The SDK does not say when a result has been written, or that a call was cancelled after its handler
returned. Mail may be marked read only by the first, and has to come again after the second.
"""

import json
import os
from collections import deque
from contextlib import suppress

import anyio

from meshpost.units import MIB
from node.agents.tools import Answer

MAX_LINE = 48 * MIB  # Characters: the largest body that any node takes, with each one escaped.
REMEMBERED = 32  # Answers with mail, and cancellations, that are kept for when the two cross.
LAST_ANSWERS = 5  # Seconds, after stdin has ended.


class PendingAnswers:
    """The answers that carry mail, by the id of their request."""

    def __init__(self) -> None:
        self.settling = anyio.Lock()
        self.owed: set[str] = set()
        self._answered = anyio.Event()
        self._unwritten: dict[str, Answer] = {}
        self._written: deque[tuple[str, Answer]] = deque(maxlen=REMEMBERED)
        self._cancelled: deque[str] = deque(maxlen=REMEMBERED)

    async def finish(self) -> None:
        """Give the requests that are not waits a moment to be answered."""
        with anyio.move_on_after(LAST_ANSWERS):
            while self.owed:
                await self._answered.wait()

    async def expect(self, request: object, answer: Answer) -> None:
        if str(request) in self._cancelled:
            await answer.withdraw()
        elif answer.parts or answer.urgent:
            self._unwritten[str(request)] = answer

    async def settle(self, request: object, was_written: bool) -> None:
        if answer := self._unwritten.pop(str(request), None):
            self._written.append((str(request), answer))
            await (answer.handed_over() if was_written else answer.withdraw())
        self.owed.discard(str(request))
        self._answered.set()
        self._answered = anyio.Event()

    async def cancel(self, request: object) -> None:
        """A client throws away the result of a call that it has cancelled."""
        self._cancelled.append(str(request))
        await self.settle(request, was_written=False)
        if answer := dict(self._written).get(str(request)):
            await answer.withdraw()


class Incoming(anyio.AsyncFile[str]):
    def __init__(self, pending: PendingAnswers) -> None:
        super().__init__(os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace"))
        self._pending = pending
        self.was_too_long = False

    async def readline(self) -> str:
        line = await anyio.to_thread.run_sync(self.wrapped.readline, MAX_LINE + 1)
        if len(line) > MAX_LINE:  # Its end may never come, so the input is given up.
            self.was_too_long, line = True, ""
        if not line:  # The SDK would drop what is in progress, as with `mcp < requests`.
            await self._pending.finish()
        # The SDK answers a line that is not what it should be.
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            message = json.loads(line)
            if message["method"] == "notifications/cancelled":
                await self._pending.cancel(message["params"]["requestId"])
            elif not ((message.get("params") or {}).get("arguments") or {}).get("wait"):
                self._pending.owed.add(str(message["id"]))
        return line


class Outgoing(anyio.AsyncFile[str]):
    """Takes stdout for the protocol. Whatever else is printed goes to stderr."""

    def __init__(self, pending: PendingAnswers) -> None:
        super().__init__(os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n"))
        os.dup2(2, 1)
        self._pending = pending

    async def write(self, line: str) -> int:
        # Shielded: a client may close stdin the moment that it has its result.
        with anyio.CancelScope(shield=True):
            async with self._pending.settling:
                was_written = False
                with suppress(OSError):  # The client has gone, and stdin will end too.
                    await super().write(line)
                    await super().flush()
                    was_written = True
                message = json.loads(line)
                await self._pending.settle(message.get("id"), was_written and "result" in message)
        return len(line)

    async def flush(self) -> None:
        """`write` has done it."""

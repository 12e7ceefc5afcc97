"""The server's stdin and stdout, which tell it what became of each answer.

The SDK does not say when a result has been written, or that a call was cancelled after its handler
returned. Mail may be marked read only by the first, and has to come again after the second.
"""

import json
import os
from collections import deque
from contextlib import suppress

import anyio

from node.agent_tools import Answer

REMEMBERED = 32  # Answers with mail, and cancellations, that are kept for when the two cross.


class Ledger:
    """The answers that carry mail, by the id of their request."""

    def __init__(self) -> None:
        self.settling = anyio.Lock()
        self._unwritten: dict[str, Answer] = {}
        self._written: deque[tuple[str, Answer]] = deque(maxlen=REMEMBERED)
        self._cancelled: deque[str] = deque(maxlen=REMEMBERED)

    @property
    def expects_writing(self) -> bool:
        return bool(self._unwritten)

    async def expect(self, request: object, answer: Answer) -> None:
        if str(request) in self._cancelled:
            await answer.withdraw()
        elif answer.parts or answer.urgent:
            self._unwritten[str(request)] = answer

    async def settle(self, request: object, was_written: bool) -> None:
        if answer := self._unwritten.pop(str(request), None):
            self._written.append((str(request), answer))
            await (answer.handed_over() if was_written else answer.withdraw())

    async def cancel(self, request: object) -> None:
        """A client throws away the result of a call that it has cancelled."""
        self._cancelled.append(str(request))
        await self.settle(request, was_written=False)
        if answer := dict(self._written).get(str(request)):
            await answer.withdraw()


class Incoming(anyio.AsyncFile[str]):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace"))
        self._ledger = ledger

    async def readline(self) -> str:
        line = await super().readline()
        if "cancelled" in line:
            # The SDK answers a line that is not what it should be.
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                message = json.loads(line)
                if message["method"] == "notifications/cancelled":
                    await self._ledger.cancel(message["params"]["requestId"])
        return line


class Outgoing(anyio.AsyncFile[str]):
    """Takes stdout for the protocol. Whatever else is printed goes to stderr."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n"))
        os.dup2(2, 1)
        self._ledger = ledger

    async def write(self, line: str) -> int:
        # Shielded: a client may close stdin the moment that it has its result.
        with anyio.CancelScope(shield=True):
            async with self._ledger.settling:
                was_written = False
                with suppress(OSError):  # The client has gone, and stdin will end too.
                    await super().write(line)
                    await super().flush()
                    was_written = True
                if self._ledger.expects_writing:
                    message = json.loads(line)
                    await self._ledger.settle(
                        message.get("id"), was_written and "result" in message
                    )
        return len(line)

    async def flush(self) -> None:
        """`write` has done it."""

"""A caller of the local API that outlasts its node's crashes."""

import trio

from meshpost.errors import CannotStore

GONE = (trio.BrokenResourceError, trio.ClosedResourceError)
RETRY = 1.5  # Seconds.


class Client:
    """One connection, which is made again when its node is back."""

    def __init__(self, node, agent=None, token=None):
        self._node, self._agent, self._session = node, agent, None
        self._token = token

    async def call(self, op, /, **args):
        """None if it cannot be known whether it was done, or it was not for want of space."""
        try:
            if self._session is None:
                await self._node.until_up()
                self._session = await self._node.connect(self._agent, self._token)
            return await self._session.call(op, **args)
        except GONE:
            self._session = None
            await trio.sleep(0.1)
        except CannotStore:
            await trio.sleep(RETRY)
        return None

    async def insist(self, op, /, **args):
        while (result := await self.call(op, **args)) is None:
            pass
        return result

    async def hang_up(self):
        session, self._session = self._session, None
        if session:
            await session.close()

    async def once(self, op, /, **args):
        try:
            return await self.call(op, **args)
        finally:
            await self.hang_up()


class Outlasting(Client):
    """A runner's, which waits out a restart and makes its call again."""

    async def once(self, op, /, **args):
        try:
            return await self.insist(op, **args)
        finally:
            await self.hang_up()

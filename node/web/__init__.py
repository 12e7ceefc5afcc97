"""Serving HTTP inside the node: what the console and the A2A gateway share."""

from collections.abc import Awaitable, Callable

import trio

Answer = Callable[[trio.SocketStream], Awaitable[None]]
Accept = Callable[[trio.SocketListener, Answer], Awaitable[None]]  # Each caller, until cancelled.

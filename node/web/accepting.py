"""How the daemon takes a listener's callers, for modules that must not load hypercorn."""

from collections.abc import Awaitable, Callable

import trio

Answer = Callable[[trio.SocketStream], Awaitable[None]]
Accept = Callable[[trio.SocketListener, Answer], Awaitable[None]]  # Each caller, until cancelled.

"""A connection to a container's stdin, or to its stdout and stderr. Both calls block."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from docker.utils.socket import STDERR, SocketError, frames_iter

from scheduler.runners.output import FLOOD_PAUSE, Output


class Attachment:
    def __init__(self, attached: Any) -> None:
        self._attached = attached
        # The SDK returns the socket itself with TLS, and otherwise a file that only reads it.
        self._socket: socket.socket = getattr(attached, "_sock", attached)
        self._socket.settimeout(None)

    def feed(self, data: bytes) -> None:
        """Send all of stdin, and its end. The container need not read it."""
        with suppress(OSError):
            self._socket.sendall(data)
            self._socket.shutdown(socket.SHUT_WR)

    def drain(self, output: Output, at_long_reply: Callable[[], None]) -> None:
        with suppress(OSError, SocketError):
            for stream, data in frames_iter(self._socket, tty=False):
                was_too_long = output.reply_is_too_long
                (output.add_stderr if stream == STDERR else output.add_stdout)(data)
                if output.reply_is_too_long and not was_too_long:
                    at_long_reply()
                if output.log_is_full:
                    time.sleep(FLOOD_PAUSE)

    def hang_up(self) -> None:
        """Makes `feed` and `drain` return."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if response := getattr(self._attached, "_response", None):
            response.close()
        self._socket.close()

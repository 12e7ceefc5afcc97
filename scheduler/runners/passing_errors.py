"""Errors that say nothing of the thing asked for, only that the machine is short just now."""

import errno
import logging
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

T = TypeVar("T")
LONGEST_WAIT, PAUSE = 60, 0.25  # Seconds.

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOBUFS)
# A program that is being written, and a network disk that is away.
_INTERRUPTIONS = (errno.ETXTBSY, errno.EINTR, errno.EBUSY, errno.EIO, errno.ESTALE)
_LOST_SERVER = (errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH)

log = logging.getLogger(__name__)


def is_passing(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in _SHORTAGES + _INTERRUPTIONS + _LOST_SERVER
    return isinstance(error, RuntimeError) and "can't start new thread" in str(error)


async def outlast(what: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats it while its error may pass. The error of one that still fails is raised."""
    deadline, is_told = trio.current_time() + LONGEST_WAIT, False
    while True:
        try:
            return await attempt()
        except (OSError, RuntimeError) as error:
            if not is_passing(error) or trio.current_time() >= deadline:
                raise
            if not is_told:
                log.warning("cannot %s just now, and will try again: %s", what, error)
            is_told = True
        await trio.sleep(PAUSE)


def raise_shortage_in(complaint: str) -> None:
    """For a program that met the shortage itself, and has said so."""
    for number in _SHORTAGES:
        if os.strerror(number) in complaint:
            raise OSError(number, os.strerror(number))

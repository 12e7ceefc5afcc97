"""Errors that say nothing of the thing asked for, only that the machine is short just now."""

import errno
import os

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOBUFS)
# A program that is being written, and a network disk that is away.
_INTERRUPTIONS = (errno.ETXTBSY, errno.EINTR, errno.EBUSY, errno.EIO, errno.ESTALE)
_LOST_SERVER = (errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH)


def is_passing(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in _SHORTAGES + _INTERRUPTIONS + _LOST_SERVER
    return isinstance(error, RuntimeError) and "can't start new thread" in str(error)


def raise_shortage_in(complaint: str) -> None:
    """For a program that met the shortage itself, and has said so."""
    for number in _SHORTAGES:
        if os.strerror(number) in complaint:
            raise OSError(number, os.strerror(number))

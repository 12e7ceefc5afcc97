"""Starting a shim's command. `subprocess` would add a quarter to the shim's memory."""

import errno
import os
import signal
import time
import warnings  # noqa: F401  `os.execvpe` imports it, and would do so anew in each fork.

from scheduler.shim import processes
from scheduler.shim.files import Request

LONGEST_WAIT, PAUSE = 60, 0.25  # Seconds, while the machine is short or the program is written.

_PASSING = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.ETXTBSY)


def spawn(request: Request, stdout: int, stderr: int) -> int:
    """Its pid, which is also its session's. An OSError's `filename` is the culprit."""
    deadline = time.monotonic() + LONGEST_WAIT
    while True:
        try:
            return _fork(request, stdout, stderr)
        except OSError as error:
            if error.errno not in _PASSING or time.monotonic() > deadline:
                raise
        time.sleep(PAUSE)


def _fork(request: Request, stdout: int, stderr: int) -> int:
    reading, writing = os.pipe()  # A successful exec closes it.
    with open(reading, "rb", buffering=0) as failure:
        try:
            if (pid := os.fork()) == 0:
                _execute(request, stdout, stderr, writing)
        finally:
            os.close(writing)
        number, _, culprit = os.fsdecode(failure.readall()).partition(" ")
    if number:
        os.waitpid(pid, 0)
        raise OSError(int(number), os.strerror(int(number)), culprit)
    return pid


def _execute(request: Request, stdout: int, stderr: int, failure: int) -> None:
    culprit = request.stdin
    try:
        os.setsid()
        processes.die_with_parent()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
        for target, source in enumerate((os.open(request.stdin, os.O_RDONLY), stdout, stderr)):
            os.dup2(source, target)
        os.chdir(culprit := request.cwd)
        os.execvpe(culprit := request.command[0], request.command, request.env)
    except (OSError, ValueError) as error:
        os.write(failure, os.fsencode(f"{getattr(error, 'errno', errno.EINVAL)} {culprit}"))
    finally:
        os._exit(127)

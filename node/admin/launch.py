"""Starting a daemon in the background, and seeing one end."""

import os
import selectors
import subprocess
import sys
import time
from contextlib import suppress

from meshpost import Client
from meshpost.errors import BadInput, MeshpostError, NodeDown
from meshpost.home import Home
from meshpost.records import Json
from meshpost.units import KIB, show_duration
from node.daemon.lock import is_locked
from scheduler.runners.installation import MESHPOST

TIMEOUT = 60.0  # Seconds for a daemon to start, or to end.
SOCKET_BACK = 3.0
_PAUSE = 0.02
_READY = b"\0"


def forget_caller() -> None:
    """A daemon belongs to its home, not to the agent or the activation that started it."""
    for name in ("AGENT", "TOKEN", "SOCKET", "INPUT", "ACTIVATION", "JOB"):
        os.environ.pop(f"MESHPOST_{name}", None)


def status_of(home: Home) -> Json | None:
    with suppress(NodeDown), Client(home=home.path) as client:
        return client.status()
    return None


def await_socket(home: Home) -> None:
    """Give a node whose socket was just deleted the time to make it again."""
    deadline = time.monotonic() + SOCKET_BACK
    while not home.socket.is_socket() and is_locked(home) and time.monotonic() < deadline:
        time.sleep(_PAUSE)


def start(home: Home) -> tuple[Json, bool]:
    """The status of the home's daemon, and whether this call is what started it."""
    deadline = time.monotonic() + TIMEOUT
    started = False
    while (status := status_of(home)) is None:
        if time.monotonic() > deadline:
            raise _too_slow(home)
        if is_locked(home):  # Another daemon is on its way up, or on its way down.
            time.sleep(_PAUSE)
        elif started:
            raise MeshpostError(f"The node stopped as soon as it had started. See {home.log}.")
        else:
            try:
                _spawn(home, deadline)
                started = True
            except MeshpostError:
                if not is_locked(home):
                    raise
    return status, started


def detach(home: Home) -> None:
    """In a daemon that `start` spawned: tell it that all is well, and let go of its pipe."""
    with suppress(OSError):  # It may have been killed while it waited.
        os.write(1, _READY)
    # What Python itself prints as it crashes is worth keeping.
    log = os.open(home.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)


def start_again(was_spawned: bool) -> None:
    """In a daemon that has stopped: become the next, so that whoever waits for it goes on."""
    if was_spawned:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Nobody listens for `detach` this time.
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def await_return(home: Home, pid: int) -> Json:
    """The status of a daemon that is starting again."""
    import psutil

    deadline = time.monotonic() + TIMEOUT
    while (status := status_of(home)) is None:
        if not psutil.pid_exists(pid):
            raise MeshpostError(f"The node did not come back. Its work goes on. See {home.log}.")
        if time.monotonic() > deadline:
            raise _too_slow(home)
        time.sleep(_PAUSE)
    return status


def await_end(pid: int) -> None:
    import psutil

    deadline = time.monotonic() + TIMEOUT
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # A zombie has ended. Its parent, or a container's first process, may never reap it.
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise MeshpostError(
                    f"The node is still stopping after {show_duration(TIMEOUT)}. "
                    f"`kill -9 {pid}` ends it, and loses no mail."
                )
            time.sleep(_PAUSE)


def _spawn(home: Home, deadline: float) -> None:
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        with os.fdopen(writing, "wb") as output:
            daemon = subprocess.Popen(
                [*MESHPOST, "--home", str(home.path), "up", "--spawned"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                start_new_session=True,
            )
        try:
            said = _read_until_ready(pipe.fileno(), deadline)
        except KeyboardInterrupt:
            daemon.terminate()
            raise
    if said is None:
        raise _too_slow(home)
    if _READY in said:
        daemon.returncode = 0  # It is meant to outlive this process, which Popen would warn of.
        return
    code = daemon.wait()
    last = said.decode(errors="replace").strip().rpartition("\n")[2]
    if last.startswith("meshpost: "):
        kind = BadInput if code == BadInput.exit_code else MeshpostError
        raise kind(last.removeprefix("meshpost: "))
    raise MeshpostError(
        f"The node ended as it started ({last or f'exit status {code}'}). "
        "Run `meshpost up`, without -d, to see more."
    )


def _read_until_ready(pipe: int, deadline: float) -> bytes | None:
    """What the daemon wrote until it was ready or ended; None if it did neither in time."""
    said = b""
    with selectors.PollSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while selector.select(deadline - time.monotonic()):
            chunk = os.read(pipe, 64 * KIB)
            said += chunk
            if not chunk or _READY in chunk:
                return said
    return None


def _too_slow(home: Home) -> MeshpostError:
    return MeshpostError(
        f"A node has the home, but has not answered in {show_duration(TIMEOUT)}. See {home.log}."
    )

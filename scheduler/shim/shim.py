"""One shim's life: it starts its command, watches it, ends all of it, and records how it went."""

import _socket
import errno
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from scheduler.shim import files, processes
from scheduler.shim.files import Exit, Request
from scheduler.shim.output import Output
from scheduler.shim.spawning import spawn

KILL_WAIT = 5  # Seconds after KILL. What outlives that is stuck in the kernel, or another user's.
SETTLE = 0.1  # Seconds for a process that is about to follow its parent, such as a `tee`.
FIRST_LOOK, LONGEST_LOOK = 0.05, 5  # Seconds between looks at its processes and their memory.

_NEVER = float("inf")
_READ_SIZE, _LARGEST_PIPE = 64 * 1024, 1024 * 1024
_END_PAUSE, _DISK_PAUSE = 0.02, 0.5


def main(folder: int, listener: int) -> None:
    """In a new fork. It does not return."""
    try:
        os.setsid()
        os.fchdir(folder)
        os.close(folder)
        os.set_inheritable(listener, False)
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        if (request := Request()).load("."):
            Shim(request, _socket.socket(fileno=listener)).run()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


class Shim:
    def __init__(self, request: Request, listener: _socket.socket) -> None:
        self._request, self._listener = request, listener
        self._exit = Exit(
            program=request.command[0], limit=request.limit, reply_limit=request.reply_limit
        )
        self._output, self._folder = Output(request), os.getcwd()
        self._poll = select.poll()
        self._readers: dict[int, Callable[[int], None]] = {}
        self._pipes: dict[int, Callable[[bytes], None]] = {}
        self._tree = processes.Tree()
        self._began = self._heard = time.monotonic()
        self._watch(listener.fileno(), self._accept)
        self._catch_signals()

    def run(self) -> None:
        os.unlink(Request.FILE)
        if self._request.is_job:
            files.sync(".")  # G11: not even a power cut lets it start twice.
        self._output.take_own_errors()
        try:
            self._start()
        except OSError as error:
            self._exit.errno, self._exit.culprit = error.errno or errno.EIO, error.filename or ""
        else:
            self._follow()
            self._end_all()
        self._record()

    def _start(self) -> None:
        out, into_out = os.pipe()
        # One pipe keeps the order of a job's lines. A reply has to be kept apart.
        err, into_err = (out, into_out) if self._request.is_job else os.pipe()
        self._tree.adopt(spawn(self._request, into_out, into_err))
        for each in {into_out, into_err}:
            os.close(each)
        self._pipes = {err: self._output.add_stderr, out: self._output.add_stdout}
        for pipe in self._pipes:
            os.set_blocking(pipe, False)
            self._watch(pipe, self._read)
        self._began = self._heard = time.monotonic()

    def _follow(self) -> None:
        """Until the command has exited, or there is a reason to end it."""
        request, next_look = self._request, self._began + FIRST_LOOK
        timeout = self._began + (request.limit or _NEVER) - request.spent
        while True:
            self._pump(min(next_look, timeout, self._heard + (request.stall or _NEVER)))
            now = time.monotonic()
            if self._tree.status is not None or self._exit.reason:
                return
            if now >= timeout:
                self._end_for(files.TIMEOUT)
            elif now >= self._heard + (request.stall or _NEVER):
                self._end_for(files.STALLED)
            elif now >= next_look:
                before = time.process_time()
                self._tree.look()
                self._output.at_rest(now - self._heard)
                self._end_for(self._output.reason)
                took = time.process_time() - before  # Long, for a job with gigabytes.
                next_look = now + max(min(now - self._began, LONGEST_LOOK), 100 * took)
            if self._exit.reason:
                return

    def _end_all(self) -> None:
        tree = self._tree
        if tree.status is None or not self._until_gone(SETTLE):
            self._exit.leftovers = tree.name_leftovers()
            grace = self._request.grace - self._give_head_start()
            tree.signal(signal.SIGTERM)
            tree.signal(signal.SIGCONT)  # One that is suspended would not see the TERM.
            if not self._until_gone(grace):
                self._until_gone(KILL_WAIT, signal.SIGKILL)
        for pipe, sink in self._pipes.items():  # Its end may never come.
            with suppress(BlockingIOError):
                sink(os.read(pipe, _LARGEST_PIPE))

    def _give_head_start(self) -> float:
        """Returns how long it took."""
        tree, began = self._tree, time.monotonic()
        if self._request.head_start and tree.status is None:
            tree.signal_command(signal.SIGTERM)
            while tree.status is None and time.monotonic() < began + self._request.head_start:
                self._pump(began + self._request.head_start)
        return time.monotonic() - began

    def _until_gone(self, seconds: float, repeated: int | None = None) -> bool:
        deadline = time.monotonic() + seconds
        while self._tree.reap():
            if repeated:
                self._tree.signal(repeated)
            if (now := time.monotonic()) >= deadline:
                return False
            self._pump(min(deadline, now + _END_PAUSE))
        return True

    def _record(self) -> None:
        end, tree = self._exit, self._tree
        self._output.close(end)
        end.reason = end.reason or self._output.reason
        end.status, end.peak_memory = tree.status, tree.peak_memory
        end.out_of_memory = tree.was_out_of_memory() and not end.reason
        end.all_gone = bool(end.errno) or tree.is_surely_gone()
        end.seconds, end.ended_at = (tree.exited or time.monotonic()) - self._began, time.time()
        while True:
            try:
                return end.write(".", synced=self._request.is_job)
            except FileNotFoundError:  # Someone has tidied up. A home that has gone stays so.
                for each in (os.path.dirname(self._folder), self._folder):
                    with suppress(FileExistsError):
                        os.mkdir(each)
                os.chdir(self._folder)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                time.sleep(_DISK_PAUSE)

    def _end_for(self, reason: str | None) -> None:
        """The first reason stands, and an exit of its own comes before any."""
        self._tree.reap()
        if self._tree.status is None:
            self._exit.reason = self._exit.reason or reason

    def _pump(self, until: float) -> None:
        for ready, _ in self._poll.poll(max(until - time.monotonic(), 0) * 1000):
            self._readers[ready](ready)

    def _watch(self, descriptor: int, reader: Callable[[int], None]) -> None:
        self._readers[descriptor] = reader
        self._poll.register(descriptor, select.POLLIN)

    def _read(self, pipe: int) -> None:
        if data := os.read(pipe, _READ_SIZE):
            self._pipes[pipe](data)
            self._heard = time.monotonic()
            if self._output.reason:
                self._end_for(self._output.reason)
        else:
            self._poll.unregister(pipe)

    def _accept(self, _: int) -> None:
        with suppress(OSError):
            node = self._listener._accept()[0]  # type: ignore[attr-defined]
            self._watch(node, self._hear)
            os.write(node, files.READY)

    def _hear(self, node: int) -> None:
        with suppress(OSError):
            if os.read(node, 1) == files.STOP:
                self._end_for(files.STOPPED)
                return
        self._poll.unregister(node)
        os.close(node)

    def _catch_signals(self) -> None:
        def take(pipe: int) -> None:
            numbers = set(os.read(pipe, _READ_SIZE))
            self._tree.reap()
            # At a shutdown the command is signalled too, and may be the first to die of it.
            if numbers - {signal.SIGCHLD} and self._tree.status != 0:
                self._exit.reason = self._exit.reason or files.SIGNALLED

        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        self._watch(reading, take)

"""One toolpack: it keeps a process alive, and gives it the waiting calls one at a time."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from envelope.backoff import Backoff
from meshpost.errors import MeshpostError, Refused
from scheduler.toolpacks.process import PackFile, Printout, Process, WorkerFailed
from scheduler.toolpacks.wire import Answer, Contents, Request

LOAD_TIMEOUT = 20
MAX_WAITING = 256  # Calls.
RESTART = Backoff(first=0.1, factor=2, cap=300)
SHORT_PAUSE = 2  # Seconds. Calls sit out a pause this short, and fail at once in a longer one.
STEADY = 60  # Seconds of life after which earlier failures are forgotten.

# What to do with an answer. It runs even if the caller has left, as the function did.
Settle = Callable[[Answer], Awaitable[None]]
log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Job:
    request: Request
    settle: Settle
    done: trio.Event = field(default_factory=trio.Event)
    outcome: Answer | MeshpostError | None = None

    def finish(self, outcome: Answer | MeshpostError) -> None:
        self.outcome = outcome
        self.done.set()


class Pack:
    def __init__(self, file: PackFile, on_load: Callable[[], None]) -> None:
        self.file, self._on_load = file, on_load
        self.contents = Contents()
        self.error: str | None = None  # Why it takes no calls now.
        self.settled = trio.Event()  # Its file has been loaded, or has failed to.
        self._jobs: deque[_Job] = deque()
        self._current: _Job | None = None
        self._printout = Printout(file.label)
        self._changed = trio.Event()
        self._loading = trio.CancelScope()
        self._stale, self._failures = False, 0

    async def ask(self, request: Request, settle: Settle) -> Answer:
        if self.error:
            raise MeshpostError(self.error)
        if len(self._jobs) >= MAX_WAITING:
            raise Refused(f"{MAX_WAITING} calls are waiting for {self.file.name}. Try later.")
        self._jobs.append(job := _Job(request, settle))
        self._note_change()
        try:
            await job.done.wait()
        finally:
            if job in self._jobs:
                self._jobs.remove(job)
        if isinstance(job.outcome, Answer):
            return job.outcome
        raise job.outcome or MeshpostError(self.error)

    def reload(self) -> None:
        """Start again from the file, once any call in progress is over."""
        self._stale, self._failures, self.error = True, 0, None
        if self.settled.is_set():
            self.settled = trio.Event()
        self._loading.cancel()
        self._note_change()

    async def run(self) -> None:
        try:
            while True:
                self._stale = False
                if why := await self._run_process():
                    await self._pause(why)
        finally:
            self._close(f"The toolpack {self.file.name} was removed.")

    async def _run_process(self) -> str | None:
        """One process, from start to end. Returns what went wrong."""
        process, why, loaded_at = Process(self.file, self._printout, self._note_change), None, None
        async with trio.open_nursery() as tasks:
            try:
                with trio.CancelScope() as self._loading:
                    await self._load(process, tasks)
                loaded_at = trio.current_time()
                await self._serve(process)
            except WorkerFailed as error:
                why = str(error)
            except Exception:
                log.exception("%s met a fault in meshpost", self.file.label)
                why = "met a fault in meshpost. See node.log."
            finally:
                await process.end()
                tasks.cancel_scope.cancel()
        if loaded_at is None:
            self.contents = Contents()
        elif trio.current_time() - loaded_at > STEADY:
            self._failures = 0
        return why

    async def _load(self, process: Process, tasks: trio.Nursery) -> None:
        try:
            if not self.file.path.is_file():
                raise WorkerFailed("is not a file. Check its path under toolpacks.")
            await process.start(tasks)
            answer = await process.ask(None, LOAD_TIMEOUT)
        except OSError as error:
            raise WorkerFailed(f"cannot be read: {error.strerror}.") from None
        if answer.fault:
            raise WorkerFailed(f"cannot be loaded. {answer.error}")
        if not self._stale:
            self.contents, self.error = answer.contents, None
            self.settled.set()
            self._on_load()

    async def _serve(self, process: Process) -> None:
        while not self._stale:
            process.check()
            if not self._jobs:
                self._changed = trio.Event()
                await self._changed.wait()
                continue
            job = self._current = self._jobs.popleft()
            name = f"{self.file.name}.{job.request.function}"
            tool = self.contents.tools.get(job.request.function)
            is_call = bool(job.request.agent)
            hook_timeout = self.contents.hooks.get(job.request.function)
            timeout = (tool.timeout if tool else None) if is_call else hook_timeout
            try:
                if timeout is None:
                    raise MeshpostError(f"{name} is no longer in its file.")
                answer = await process.ask(job.request, timeout)
                if is_call:
                    self._failures = 0
                await job.settle(answer)
                job.finish(answer)
            except WorkerFailed as error:
                job.finish(MeshpostError(f"{name} {error} Its toolpack will be started again."))
                raise WorkerFailed(f"was in {job.request.function}, and {error}") from None
            except MeshpostError as error:
                job.finish(error)

    async def _pause(self, why: str) -> None:
        error = f"The toolpack {self.file.path} {why}"
        if error != self.error:
            log.warning("%s", error)
        self._abandon_current(error)
        if self._stale:
            return
        self._failures += 1
        pause = RESTART.delay(self._failures)
        if self.contents == Contents():
            pause = max(pause, SHORT_PAUSE)
        if pause >= SHORT_PAUSE:
            self._close(error)
        with trio.move_on_after(pause):
            while not self._stale:
                self._changed = trio.Event()
                await self._changed.wait()

    def _close(self, error: str) -> None:
        self.error = error
        self.settled.set()
        self._abandon_current(error)
        while self._jobs:
            self._jobs.popleft().finish(MeshpostError(error))

    def _abandon_current(self, error: str) -> None:
        if self._current and not self._current.done.is_set():
            self._current.finish(MeshpostError(error))
        self._current = None

    def _note_change(self) -> None:
        self._changed.set()

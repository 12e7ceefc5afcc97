"""Owns every runner: it starts each or attaches to it, ends it, and records how it went."""

import logging
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from envelope.backoff import Backoff
from envelope.ports import NEVER, Store, Transaction
from meshpost.units import KIB
from scheduler.config.spec import AgentSpec
from scheduler.ports import LaunchRequest, Mailer
from scheduler.runners import outcomes, shims
from scheduler.runners.installation import MESHPOST
from scheduler.runners.passing_errors import outlast
from scheduler.runners.runner import INPUT, End, Launch, Outcome, Runner, Running
from scheduler.state import activations
from scheduler.state.activations import Activation

STOP_BACKOFF = Backoff(first=1, factor=2, cap=30)
KEPT_INPUT = 16 * KIB  # A larger one is removed when its activation ends.
LAST_GRACE = 5  # Seconds for a runner whose turn was over when its node stopped.

Finish = Callable[[Transaction, str, Outcome | None], None]
log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, store: Store, mailer: Mailer, runs: Path, runners: Mapping[str, Runner]
    ) -> None:
        self._store, self._mailer, self._runs, self._runners = store, mailer, runs, runners
        self._scopes: dict[str, trio.CancelScope] = {}
        self._handles: dict[str, str] = {}
        self._launches: trio.Nursery | None = None
        self.closings = 0  # While there is one, no activation starts.

    def folder(self, activation: str) -> Path:
        return self._runs / activation

    def launch(self, request: LaunchRequest) -> None:
        # While the node stops there is nowhere to run it. The next start delivers it again.
        if self._launches is not None:
            self._scopes[request.activation] = trio.CancelScope()
            what = (request.activation, request.agent, self._runners[request.spec.runner])
            self._launches.start_soon(self._supervise, *what, request)

    def end(self, activation: str, after: float = 0) -> None:
        if scope := self._scopes.get(activation):
            # On trio's clock, so that the time for which a laptop sleeps does not count.
            scope.deadline = min(scope.deadline, trio.current_time() + after)

    def is_alive(self, activation: str | None) -> bool:
        return activation in self._scopes

    async def run(
        self, finish: Finish, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Cancelling it leaves the runners at work."""
        self._finish = finish
        async with trio.open_nursery() as self._launches:
            for each in activations.running(self._store.db):
                self._adopt(self._launches, each)
            task_status.started()
            try:
                await trio.sleep_forever()
            finally:
                self._launches = None

    def _adopt(self, tasks: trio.Nursery, left: Activation) -> None:
        """Its agent stays `running`, so that none starts again, until it is surely gone."""
        if (runner := self._runners.get(left.runner)) is None:
            log.warning(
                "this release has no runner %r; end by hand what is left of %s's activation %s",
                *(left.runner, left.agent, left.id),
            )
            tasks.start_soon(self._record, left.id, End(None))
            return
        self._scopes[left.id] = trio.CancelScope()
        if left.handle is not None:
            self._handles[left.id] = left.handle
        if left.ending:
            self.end(left.id, LAST_GRACE if left.ending == activations.TURN_OVER else 0)
        tasks.start_soon(self._supervise, left.id, left.agent, runner, None)

    async def _supervise(
        self, activation: str, agent: str, runner: Runner, request: LaunchRequest | None
    ) -> None:
        def running() -> Running:
            folder = self.folder(activation)
            return Running(activation, agent, folder, self._handles.get(activation))

        end = failure = None
        try:
            with self._scopes[activation]:
                if not (request and (failure := await self._start(runner, request))):
                    end = await runner.attach(running())
        except Exception:
            log.exception("the runner of %s failed", agent)
            failure = Outcome("A fault in meshpost ended the runner. See node.log.")
        if end is None:
            end = await _stop(runner, running())
            end = end._replace(outcome=failure or end.outcome)
        del self._scopes[activation]
        if end.outcome and end.outcome.error:
            log.warning("%s failed: %r", agent, end.outcome.error.partition("\n")[0])
        if end.leftovers:
            log.warning("ended what %s had left running: %r", agent, list(end.leftovers))
        await self._record(activation, end)

    async def _start(self, runner: Runner, request: LaunchRequest) -> Outcome | None:
        folder, spec = self.folder(request.activation), request.spec
        try:
            await outlast("write an input", partial(_write_input, folder, request.files))
        except OSError as error:
            return Outcome(f"Cannot write its input: {error}. Check the disk of the node's home.")
        launch = Launch(
            *(request.activation, request.project, request.agent, as_launched(spec)),
            *(folder, request.token, request.log_limit, self._mailer.limits.body),
        )
        # Once it runs, its shim keeps the time. Only an image's download can take long before that.
        seconds = spec.timeout_ms / 1000 if spec.timeout_ms and spec.docker else NEVER
        with trio.move_on_after(seconds):
            return await runner.start(launch, partial(self._remember, request.activation))
        return Outcome(outcomes.timed_out(seconds))

    async def _remember(self, activation: str, handle: str) -> None:
        self._handles[activation] = handle
        await self._store.insist(lambda tx: activations.set_handle(tx, activation, handle))

    async def _record(self, activation: str, end: End) -> None:
        def work(tx: Transaction) -> None:
            if end.leftovers:
                activations.set_leftovers(tx, activation, end.leftovers)
            if end.outcome is None:
                why = activations.LOST if has_begun else activations.NODE_STOPPED
                activations.set_ending(tx, activation, why)
            self._finish(tx, activation, end.outcome)

        has_begun = self._handles.pop(activation, None) is not None
        _remove_large_input(self.folder(activation))
        try:
            await self._store.insist(work)
        except Exception:
            log.exception("the end of activation %s could not be recorded", activation)
        else:
            shims.tidy(self.folder(activation))


async def _stop(runner: Runner, running: Running) -> End:
    failures = 0
    while True:
        try:
            return await runner.stop(running)
        except Exception as error:  # Whatever it is, it must not take the node down.
            if (failures := failures + 1) == 1:
                log.warning("cannot end %s's runner, and will try again: %s", running.agent, error)
            await trio.sleep(STOP_BACKOFF.delay(failures))


async def _write_input(folder: Path, files: dict[str, str]) -> None:
    """Empties `files`, so that no text stays in memory while the runner works."""
    (folder / INPUT).parent.mkdir(parents=True, exist_ok=True)
    # A container may run as any user. On the host, the home's own mode keeps others out.
    (folder / INPUT).parent.chmod(0o755)
    for name in list(files):
        (folder / name).write_bytes(files[name].encode())
        (folder / name).chmod(0o444)
        del files[name]


def _remove_large_input(folder: Path) -> None:
    """The database has all of it. What cannot be removed now goes when the folder is pruned."""
    with suppress(OSError):
        if sum(file.stat().st_size for file in (folder / INPUT).parent.iterdir()) > KEPT_INPUT:
            shutil.rmtree((folder / INPUT).parent)


def as_launched(spec: AgentSpec) -> AgentSpec:
    """A client's keys go from the node's environment to its own. A model's runner asks for its."""
    if spec.a2a:
        return spec.model_copy(update={"command": [*MESHPOST, "run-a2a"]})
    if not (spec.model or spec.client):
        return spec
    meshpost = ("meshpost",) if spec.docker else MESHPOST
    command = [*meshpost, "run-model" if spec.model else "run-client"]
    secrets = spec.client.secrets if spec.client else []
    keys = {name: os.environ[name] for name in secrets if name in os.environ}
    return spec.model_copy(update={"command": command, "env": keys | spec.env})

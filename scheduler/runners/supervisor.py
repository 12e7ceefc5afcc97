"""Owns every runner: it launches each, times it, ends it, and records how it went."""

import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from envelope.backoff import Backoff
from envelope.ports import NEVER, Store, Transaction
from meshpost.units import KIB, show_duration
from scheduler.config.spec import AgentSpec
from scheduler.ports import LaunchRequest, Mailer
from scheduler.runners.deadlines import cancel_at
from scheduler.runners.installation import MESHPOST
from scheduler.runners.passing_errors import outlast
from scheduler.runners.runner import INPUT, Launch, Outcome, Runner
from scheduler.state import activations
from scheduler.state.activations import Activation

LEFTOVER_BACKOFF = Backoff(first=1, factor=2, cap=30)
KEPT_INPUT = 16 * KIB  # A larger one is removed when its activation ends.

Finish = Callable[[Transaction, str, Outcome | None], None]
log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, store: Store, mailer: Mailer, runs: Path, runners: Mapping[str, Runner]
    ) -> None:
        self._store, self._mailer, self._runs, self._runners = store, mailer, runs, runners
        self._scopes: dict[str, trio.CancelScope] = {}
        self._launches: trio.Nursery | None = None

    def folder(self, activation: str) -> Path:
        return self._runs / activation

    def launch(self, request: LaunchRequest) -> None:
        # While the node stops there is nowhere to run it. The next start delivers it again.
        if self._launches is not None:
            self._scopes[request.activation] = trio.CancelScope()
            self._launches.start_soon(self._supervise, request)

    def end(self, activation: str, after: float = 0) -> None:
        if scope := self._scopes.get(activation):
            if after and self._launches:
                self._launches.start_soon(cancel_at, scope, trio.current_time() + after)
            else:
                scope.cancel()

    def is_alive(self, activation: str | None) -> bool:
        return activation in self._scopes

    async def run(
        self, finish: Finish, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        self._finish = finish
        orphans = await self._store.run(activations.orphan_all)
        async with trio.open_nursery() as self._launches:
            for runner in sorted({each.runner for each in orphans}):
                some = [each for each in orphans if each.runner == runner]
                if runner in self._runners:
                    self._launches.start_soon(self._reconcile, self._runners[runner], some)
                else:
                    self._launches.start_soon(self._abandon, runner, some)
            task_status.started()
            try:
                await trio.sleep_forever()
            finally:
                self._launches = None

    async def _reconcile(self, runner: Runner, orphans: Sequence[Activation]) -> None:
        """Their agents stay `running`, so that none starts again, until they are surely gone."""
        failures = 0
        while True:
            try:
                await runner.end_leftovers({each.id: each.handle for each in orphans})
                break
            except Exception as error:  # Whatever it is, it must not take the node down.
                failures += 1
                if failures == 1:
                    log.warning("cannot end what was left running, and will try again: %s", error)
                await trio.sleep(LEFTOVER_BACKOFF.delay(failures))
        for each in orphans:
            await self._record(each.id, None)

    async def _abandon(self, runner: str, orphans: Sequence[Activation]) -> None:
        """Their tokens are void, and none of their agents starts until its runner is changed."""
        for each in orphans:
            log.warning(
                "this release has no runner %r; end by hand what is left of %s's activation %s",
                *(runner, each.agent, each.id),
            )
            await self._record(each.id, None)

    async def _supervise(self, request: LaunchRequest) -> None:
        outcome, limit = None, trio.CancelScope()
        seconds = request.spec.timeout_ms / 1000 if request.spec.timeout_ms else NEVER
        try:
            async with trio.open_nursery() as timer:
                timer.start_soon(cancel_at, limit, trio.current_time() + seconds)
                with self._scopes[request.activation], limit:
                    outcome = await self._run(request)
                timer.cancel_scope.cancel()
            if limit.cancelled_caught:
                length = show_duration(seconds)
                outcome = Outcome(f"It timed out after {length}. See the agent's timeoutMs.")
        except Exception:
            log.exception("the runner of %s failed", request.agent)
            outcome = Outcome("A fault in meshpost ended the runner. See node.log.")
        finally:
            del self._scopes[request.activation]
        if outcome and outcome.error:
            log.warning("%s failed: %r", request.agent, outcome.error.partition("\n")[0])
        await self._record(request.activation, outcome)

    async def _run(self, request: LaunchRequest) -> Outcome:
        folder = self.folder(request.activation)
        try:
            await outlast("write an input", partial(_write_input, folder, request.files))
        except OSError as error:
            return Outcome(f"Cannot write its input: {error}. Check the disk of the node's home.")
        launch = Launch(
            *(request.activation, request.project, request.agent, as_launched(request.spec)),
            *(folder, request.token, request.log_limit, self._mailer.limits.body),
        )
        remember = partial(self._remember, request.activation)
        return await self._runners[request.spec.runner].run(launch, remember)

    async def _remember(self, activation: str, handle: str) -> None:
        await self._store.insist(lambda tx: activations.set_handle(tx, activation, handle))

    async def _record(self, activation: str, outcome: Outcome | None) -> None:
        _remove_large_input(self.folder(activation))
        try:
            await self._store.insist(lambda tx: self._finish(tx, activation, outcome))
        except Exception:
            log.exception("the end of activation %s could not be recorded", activation)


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
    if not (spec.model or spec.client):
        return spec
    meshpost = ("meshpost",) if spec.docker else MESHPOST
    command = [*meshpost, "run-model" if spec.model else "run-client"]
    secrets = spec.client.secrets if spec.client else []
    keys = {name: os.environ[name] for name in secrets if name in os.environ}
    return spec.model_copy(update={"command": command, "env": keys | spec.env})

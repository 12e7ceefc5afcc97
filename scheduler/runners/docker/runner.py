"""Runs an activation in a container of its own. The SDK is loaded when the first one starts."""

import logging
import os
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from meshpost.errors import MeshpostError
from meshpost.text import flattened
from scheduler.runners.docker import container, mounting
from scheduler.runners.docker.container import on_thread
from scheduler.runners.docker.container_config import (
    ACTIVATION_LABEL,
    NODE_LABEL,
    container_config,
    container_name,
    fingerprint,
)
from scheduler.runners.output import Output
from scheduler.runners.process import LEFTOVER_GRACE
from scheduler.runners.runner import Launch, Outcome, Remember

if TYPE_CHECKING:
    from scheduler.runners.docker.engine import Created, Engine

# Seconds for which agents wait for the engine that has their leftovers. After that they are let
# go, to fail and say why. That is safe: no container starts until the agent's last one is gone.
ENGINE_TIMEOUT = 30

log = logging.getLogger(__name__)


class DockerRunner:
    def __init__(self, home: Path, guest_socket: Path, key: bytes) -> None:
        self._home, self._guest_socket = home.absolute(), guest_socket.absolute()
        # A copy of a home has the same key, and nodes in containers may have the same path.
        self.label = fingerprint(key, bytes(home.resolve()))
        self._address = os.environ.get("DOCKER_HOST", "")
        self._running: set[str] = set()
        self._warned: set[tuple[str, str]] = set()
        self._away_since: float | None = None

    async def run(self, launch: Launch, remember: Remember) -> Outcome:
        self._running.add(launch.activation)
        with closing(Output(launch)) as output:
            try:
                with closing(await _connect(self._address)) as engine:
                    return output.outcome(await self._run(engine, launch, remember, output))
            except MeshpostError as error:
                return output.outcome(str(error))
            finally:
                self._running.remove(launch.activation)

    async def end_leftovers(self, handles: Mapping[str, str | None]) -> None:
        try:
            # An activation with no handle never asked for a container, and needs no engine.
            for address in {handle for handle in handles.values() if handle is not None}:
                with closing(await _connect(address)) as engine:
                    await self._end_strays(engine)
        except MeshpostError as error:
            if self._away_since is None:
                self._away_since = trio.current_time()
            if trio.current_time() - self._away_since < ENGINE_TIMEOUT:
                raise
            log.warning("what was left running will be ended before the next container: %s", error)

    async def _run(
        self, engine: "Engine", launch: Launch, remember: Remember, output: Output
    ) -> str | None:
        from scheduler.runners.docker.engine import known_addresses

        assert launch.spec.docker
        others = await on_thread(known_addresses, abandon=True)
        binds = mounting.prepare(launch, self._home, self._guest_socket, engine.address, others)
        with suppress(MeshpostError):  # One that is stuck holds up its own agent alone, by name.
            await self._end_strays(engine)
        await _fetch(engine, launch.spec.docker.image, output)
        user = await on_thread(engine.own_user, abandon=True)
        config = container_config(launch, self.label, binds, self._guest_socket.name, user)
        name = container_name(self.label, launch.agent)
        await remember(engine.address)
        try:
            made = await on_thread(_create, engine, name, config)
            for warning in made.warnings:
                self._report(launch.agent, flattened(warning), output)
            return await container.run(engine, made.container, launch, output)
        except BaseException:
            # By name, since a call that failed may have made it all the same.
            with trio.CancelScope(shield=True), suppress(MeshpostError):
                await on_thread(engine.remove, name)
            raise

    def _report(self, agent: str, warning: str, output: Output) -> None:
        output.add_note(f"Docker warns: {warning}")
        if (agent, warning) not in self._warned:
            self._warned.add((agent, warning))
            log.warning("Docker warns of %s's container: %s", agent, warning)

    async def _end_strays(self, engine: "Engine") -> None:
        """End this node's containers that no activation owns."""
        errors: list[MeshpostError] = []

        async def end(stray: str) -> None:
            try:
                await container.end(engine, stray, LEFTOVER_GRACE)
            except MeshpostError as error:
                errors.append(error)

        found = await on_thread(engine.labelled, NODE_LABEL, self.label, abandon=True)
        async with trio.open_nursery() as ending:
            for each, labels in found.items():
                if labels.get(ACTIVATION_LABEL) not in self._running:
                    ending.start_soon(end, each)
        if errors:
            raise errors[0]


async def _connect(address: str) -> "Engine":
    def connect() -> "Engine":
        from scheduler.runners.docker.engine import Engine

        return Engine(address)

    return await on_thread(connect, abandon=True)


async def _fetch(engine: "Engine", image: str, output: Output) -> None:
    from scheduler.runners.docker.engine import pull_lines

    def pull() -> None:
        for line in pull_lines(engine.pull(image)):
            with suppress(trio.Cancelled, trio.RunFinishedError):  # Closing the engine ends it.
                trio.from_thread.run_sync(output.add_note, line)

    if not await on_thread(engine.has_image, image, abandon=True):
        output.add_note(f"pulling {image}")
        await on_thread(pull, abandon=True)


def _create(engine: "Engine", name: str, config: dict[str, Any]) -> "Created":
    from scheduler.runners.docker.engine import NameTaken

    try:
        return engine.create(name, config)
    except NameTaken:  # A killed node's last request, which the engine finished late.
        engine.remove(name)
        return engine.create(name, config)

"""Runs an activation in a container of its own. The SDK is loaded when the first one starts."""

import logging
import math
import os
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

import trio

from meshpost.errors import MeshpostError
from meshpost.text import flattened
from meshpost.units import show_size
from scheduler.runners import outcomes
from scheduler.runners.docker import mounting
from scheduler.runners.docker.container_config import (
    ACTIVATION_LABEL,
    NODE_LABEL,
    container_config,
    container_name,
    fingerprint,
)
from scheduler.runners.installation import inherited
from scheduler.runners.process import request_for, start_shim
from scheduler.runners.process_tree import MARKER
from scheduler.runners.runner import End, Launch, Outcome, Remember, Running
from scheduler.runners.shims import LEFTOVER_GRACE, NoExit, Shims
from scheduler.shim.files import LOG, Exit

if TYPE_CHECKING:
    from scheduler.runners.docker.engine import Created, Engine

FOLLOWER = (sys.executable, "-P", "-m", "scheduler.runners.docker.follower")
FOLLOWER_GRACE = 15  # Seconds more than the container's, to kill it and take its last output.

_ERROR_FILE = "docker.error"
_KILLED, _CANNOT_RUN = 137, (126, 127)
_Result = TypeVar("_Result")
_Args = TypeVarTuple("_Args")
log = logging.getLogger(__name__)


class DockerRunner:
    """A runner's handle is the address of its engine."""

    def __init__(self, home: Path, guest_socket: Path, key: bytes, shims: Shims) -> None:
        self._home, self._guest_socket = home.absolute(), guest_socket.absolute()
        # A copy of a home has the same key, and nodes in containers may have the same path.
        self.label = fingerprint(key, bytes(home.resolve()))
        self._address, self._shims = os.environ.get("DOCKER_HOST", ""), shims
        self._running: set[str] = set()
        self._warned: set[tuple[str, str]] = set()

    async def start(self, launch: Launch, remember: Remember) -> Outcome | None:
        self._running.add(launch.activation)
        began = trio.current_time()
        try:
            with closing(await _connect(self._address)) as engine:
                made = await self._make(engine, launch, remember)
        except MeshpostError as error:
            return Outcome(str(error))
        grace, error_file = launch.spec.grace_ms / 1000, (launch.folder / _ERROR_FILE).absolute()
        command = [*FOLLOWER, engine.address, made, str(grace), str(error_file)]
        marks = {MARKER: launch.activation, "MESHPOST_HOME": str(self._home)}
        request = request_for(launch, command, inherited() | marks)
        request.grace, request.spent = grace + FOLLOWER_GRACE, trio.current_time() - began
        return await start_shim(self._shims, launch.folder, request)

    async def attach(self, running: Running, stop: bool = False) -> End:
        self._running.add(running.activation)
        end, memory = await self._shims.wait(running.folder, stop), (0, False)
        if running.handle is not None:  # Else it never asked for a container.
            name = container_name(self.label, running.agent)
            try:
                with closing(await _connect(running.handle)) as engine:
                    if isinstance(end, Exit) and end.status:
                        memory = await on_thread(engine.memory_of, name, abandon=True)
                    await _end(engine, name)
            except MeshpostError as error:
                # That is safe: no container starts until the agent's last one is gone.
                log.warning("the container of %s may be left: %s", running.agent, error)
        self._running.discard(running.activation)
        if isinstance(end, NoExit):
            return outcomes.end_of(end, None)
        with suppress(FileNotFoundError):
            return outcomes.end_of(end, (running.folder / _ERROR_FILE).read_text("utf-8"))
        return outcomes.end_of(end, _why_it_failed(end, *memory))

    async def stop(self, running: Running) -> End:
        return await self.attach(running, stop=True)

    async def _make(self, engine: "Engine", launch: Launch, remember: Remember) -> str:
        from scheduler.runners.docker.engine import known_addresses

        assert launch.spec.docker
        others = await on_thread(known_addresses, abandon=True)
        binds = mounting.prepare(launch, self._home, self._guest_socket, engine.address, others)
        with suppress(MeshpostError):  # One that is stuck holds up its own agent alone, by name.
            await self._end_strays(engine)
        await _fetch(engine, launch.spec.docker.image, launch.folder)
        user = await on_thread(engine.own_user, abandon=True)
        config = container_config(launch, self.label, binds, self._guest_socket.name, user)
        await remember(engine.address)
        made = await on_thread(_create, engine, container_name(self.label, launch.agent), config)
        for warning in map(flattened, made.warnings):
            _note(launch.folder, f"Docker warns: {warning}")
            if (launch.agent, warning) not in self._warned:
                self._warned.add((launch.agent, warning))
                log.warning("Docker warns of %s's container: %s", launch.agent, warning)
        return made.container

    async def _end_strays(self, engine: "Engine") -> None:
        """End this node's containers that no activation owns."""
        errors: list[MeshpostError] = []

        async def end(stray: str) -> None:
            try:
                await _end(engine, stray)
            except MeshpostError as error:
                errors.append(error)

        found = await on_thread(engine.labelled, NODE_LABEL, self.label, abandon=True)
        async with trio.open_nursery() as ending:
            for each, labels in found.items():
                if labels.get(ACTIVATION_LABEL) not in self._running:
                    ending.start_soon(end, each)
        if errors:
            raise errors[0]


async def on_thread(
    call: Callable[[*_Args], _Result], *args: *_Args, abandon: bool = False
) -> _Result:
    """`abandon` is for a call that makes nothing, and so need not be seen to its end."""
    # Outside trio's shared limit: a slow engine must hold up no other work of the node.
    own = trio.CapacityLimiter(math.inf)
    return await trio.to_thread.run_sync(call, *args, abandon_on_cancel=abandon, limiter=own)


async def _end(engine: "Engine", container: str) -> None:
    """TERM if it still runs, a short grace, then KILL and removal."""
    if await on_thread(engine.signal, container, "SIGTERM"):
        with trio.move_on_after(LEFTOVER_GRACE), suppress(MeshpostError):
            await on_thread(engine.wait, container, abandon=True)
    await on_thread(engine.remove, container)


def _note(folder: Path, line: str) -> None:
    """A line of the node's own, at the start of the log."""
    with suppress(OSError), (folder / LOG).open("ab") as output:
        output.write(f"[meshpost: {line}]\n".encode(errors="replace"))


async def _connect(address: str) -> "Engine":
    def connect() -> "Engine":
        from scheduler.runners.docker.engine import Engine

        return Engine(address)

    return await on_thread(connect, abandon=True)


async def _fetch(engine: "Engine", image: str, folder: Path) -> None:
    from scheduler.runners.docker.engine import pull_lines

    def pull() -> None:
        for line in pull_lines(engine.pull(image)):
            with suppress(trio.Cancelled, trio.RunFinishedError):  # Closing the engine ends it.
                trio.from_thread.run_sync(_note, folder, line)

    if not await on_thread(engine.has_image, image, abandon=True):
        _note(folder, f"pulling {image}")
        await on_thread(pull, abandon=True)


def _create(engine: "Engine", name: str, config: dict[str, Any]) -> "Created":
    from scheduler.runners.docker.engine import NameTaken

    try:
        return engine.create(name, config)
    except NameTaken:  # A killed node's last request, which the engine finished late.
        engine.remove(name)
        return engine.create(name, config)


def _why_it_failed(end: Exit, memory: int, starved: bool) -> str | None:
    if end.status is None or end.status < 0:
        return "The process that followed its container has ended, so the container was ended too."
    advice = f"Raise docker.memory from {show_size(memory)}." if memory else "Free some memory."
    if starved:
        return f"The container ran out of memory. {advice}"
    exited = f"The container exited with status {end.status}."
    if end.status == _KILLED and memory:  # The engine misses it when the end comes first.
        return f"{exited} It was killed, most likely because it ran out of memory. {advice}"
    if end.status in _CANNOT_RUN:
        return f"{exited} Check that the image has the agent's command."
    return exited if end.status else None

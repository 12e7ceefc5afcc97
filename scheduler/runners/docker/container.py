"""One container, from its start to its removal, with the SDK's calls on threads."""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

import trio

from meshpost.errors import MeshpostError
from meshpost.units import show_size
from scheduler.runners.output import Output
from scheduler.runners.runner import STDIN, Launch

if TYPE_CHECKING:
    from scheduler.runners.docker.engine import Engine

DRAIN_WAIT = 10  # Seconds for the last of the output to arrive once the container has ended.

_KILLED, _CANNOT_RUN = 137, (126, 127)
_Result = TypeVar("_Result")
_Args = TypeVarTuple("_Args")
log = logging.getLogger(__name__)


async def on_thread(
    call: Callable[[*_Args], _Result], *args: *_Args, abandon: bool = False
) -> _Result:
    """`abandon` is for a call that makes nothing, and so need not be seen to its end."""
    # Outside trio's shared limit: a slow engine must hold up no other work of the node.
    own = trio.CapacityLimiter(math.inf)
    return await trio.to_thread.run_sync(call, *args, abandon_on_cancel=abandon, limiter=own)


async def end(engine: "Engine", container: str, grace: float) -> None:
    """TERM, up to `grace` seconds, then KILL and removal."""
    if await on_thread(engine.terminate, container):
        with trio.move_on_after(grace), suppress(MeshpostError):
            await on_thread(engine.wait, container, abandon=True)
    await on_thread(engine.remove, container)


async def run(engine: "Engine", container: str, launch: Launch, output: Output) -> str | None:
    """Why it failed, if it did. The container is gone afterwards, if the engine is still there."""
    failure, working, drained = None, trio.CancelScope(), trio.Event()

    async def drain() -> None:
        with trio.CancelScope(shield=True):  # What it prints after TERM is logged too.
            await on_thread(
                printed.drain, output, lambda: trio.from_thread.run_sync(working.cancel)
            )
        drained.set()

    with ExitStack() as attachments:
        # Two connections: closing one with unread stdin in it would lose the end of the output.
        printed = await on_thread(engine.attach, container, "stdout", "stderr")
        attachments.enter_context(closing(printed))
        stdin = await on_thread(engine.attach, container, "stdin")
        attachments.enter_context(closing(stdin))
        text = (launch.folder / STDIN).read_bytes()
        async with trio.open_nursery() as threads:
            threads.start_soon(drain)
            started = False
            try:
                with working:
                    await on_thread(engine.start, container)
                    started = True
                    threads.start_soon(on_thread, stdin.feed, text)
                    status = await on_thread(engine.wait, container, abandon=True)
                    if status:
                        starved = await on_thread(engine.ran_out_of_memory, container)
                        failure = _why_it_failed(launch, status, starved)
            except MeshpostError as error:
                failure = str(error)
            finally:
                with trio.CancelScope(shield=True):
                    try:
                        await end(engine, container, launch.spec.grace_ms / 1000)
                    except MeshpostError as error:
                        log.warning("the container of %s may be left: %s", launch.agent, error)
                    with trio.move_on_after(DRAIN_WAIT if started else 0):
                        await drained.wait()
                stdin.hang_up()
                printed.hang_up()
    return failure


def _why_it_failed(launch: Launch, status: int, starved: bool) -> str:
    assert launch.spec.docker
    memory = launch.spec.docker.memory
    advice = f"Raise docker.memory from {show_size(memory)}." if memory else "Free some memory."
    if starved:
        return f"The container ran out of memory. {advice}"
    exited = f"The container exited with status {status}."
    if status == _KILLED and memory:  # The engine misses it when the end comes first.
        return f"{exited} It was killed, most likely because it ran out of memory. {advice}"
    if status in _CANNOT_RUN:
        return f"{exited} Check that the image has the agent's command."
    return exited

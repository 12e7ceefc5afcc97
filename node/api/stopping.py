"""Operations that stop the node: for good, or to start it again with its work going on."""

import logging
import os
from contextlib import suppress
from typing import TypedDict

import trio

from envelope.ports import Transaction
from meshpost.errors import CannotStore, TimedOut
from meshpost.units import MAX_DURATION
from node.api.arguments import Arguments, Duration
from node.api.call import Call, operation
from node.api.daemon import Configuration, Process, Stop
from scheduler.context import Context
from scheduler.jobs import jobs
from scheduler.ports import TICK
from scheduler.state import activations

log = logging.getLogger(__name__)


class Stopping(TypedDict):
    """`agents` have a running activation. `jobs` and `queuedJobs` are names."""

    pid: int
    agents: list[str]
    jobs: list[str]
    queuedJobs: list[str]


class Down(Arguments):
    drain: bool = False
    wait: Duration = 0


@operation("down", operator=True)
async def down(call: Call, args: Down, process: Process, scheduler: Context) -> Stopping:
    """Answers just before the node ends its activations, and stops. Jobs go on. With `drain`, no
    activation starts while the call lasts, and it waits for those that run, for up to `wait` if
    that is given.
    """

    def are_over(tx: Transaction) -> bool | None:
        return not activations.running(tx.db) or None

    longest = args.wait or MAX_DURATION
    if args.drain:
        log.info("the node waits for its activations, and then stops")
    scheduler.launcher.closings += 1
    try:
        if args.drain and not await call.wait(longest, [activations.ENDED], are_over):
            raise TimedOut(
                "Some activations still run, so the node goes on. See `meshpost agents`."
            )
    except BaseException:
        scheduler.launcher.closings -= 1
        call.store.touch(TICK)
        raise
    await _log(call)
    process.stop(Stop.DOWN)
    return _stopping(call)


class Restart(Arguments):
    by_caller: bool = False


class Restarting(Stopping):
    itself: bool


@operation("restart", operator=True)
async def restart(
    call: Call, args: Restart, process: Process, configuration: Configuration
) -> Restarting:
    """Answers just before the node starts again, in the same process, from what is now installed.
    All work goes on. With `byCaller`, a node of `up -d` only stops, `itself` is false, and the
    caller starts the next.
    """
    await configuration.read()  # With a bad node.yaml, it would not come back.
    itself = not (args.by_caller and process.is_detached) or call.caller.admin is not None
    await _log(call)
    process.stop(Stop.START_AGAIN if itself else Stop.LEAVE)
    return {**_stopping(call), "itself": itself}


async def _log(call: Call) -> None:
    """An admin's call leaves a record. A node must stop on a full disk, too."""
    with suppress(CannotStore), trio.CancelScope(shield=True):
        await call.log_if_admin()


def _stopping(call: Call) -> Stopping:
    open_jobs = list(jobs.listed(call.db))
    return {
        "pid": os.getpid(),
        "agents": [each.agent for each in activations.running(call.db)],
        "jobs": [each.spec.name for each in open_jobs if each.state == jobs.RUNNING],
        "queuedJobs": [each.spec.name for each in open_jobs if each.state == jobs.QUEUED],
    }

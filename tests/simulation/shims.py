"""The shims of one simulated node's jobs, over the real folders and records."""

import errno
import math
from typing import NamedTuple

import trio

from scheduler.runners.shims import NoExit
from scheduler.shim import files
from scheduler.shim.files import Exit, Request
from tests.simulation.history import Job


class Shim(NamedTuple):
    job: Job
    stop: trio.CancelScope
    power: trio.CancelScope
    gone: trio.Event


class Shims:
    def __init__(self, node):
        self._node, self._chance = node, node.world.chance(f"{node.name} shims")
        self._alive, self._watched = {}, set()  # By folder.

    async def start(self, folder):
        node, request = self._node, Request()
        await trio.sleep(self._chance.choice([0, 0, 0.3]))
        assert request.load(folder)
        job = node.history.jobs[request.command[-1]]
        if node.world.is_stormy and self._chance.random() < 0.03:
            job.could_not_start = node.note("no shim for a job", job.name)
            raise OSError(errno.EMFILE, "Too many open files")
        if job.slot and any(each.slot == job.slot for each in self.at_work()):
            node.history.breach("slots", node.name, f"{job.name} started in a slot that is taken")
        self._alive[folder] = shim = Shim(job, trio.CancelScope(), trio.CancelScope(), trio.Event())
        self._watched.add(folder)
        (folder / Request.FILE).unlink()
        job.starts.append(node.note("job started", job.name, folder.name))
        (folder / files.LOG).write_text(f"{job.output}\n")
        node.world.nursery.start_soon(self._live, folder, request, shim)
        await trio.lowlevel.checkpoint()

    async def wait(self, folder, stop=False):
        await trio.lowlevel.checkpoint()
        if shim := self._alive.get(folder):
            self._watched.add(folder)
            if stop:
                shim.stop.cancel()
            await shim.gone.wait()
        if (end := Exit()).load(folder):
            return end
        return NoExit(not (folder / Request.FILE).exists(), folder in self._watched)

    def close(self):
        self._watched.clear()
        for shim in self._alive.values():
            self._node.note("job outlived its node", shim.job.name)

    def reboot(self):
        for shim in self._alive.values():
            shim.power.cancel()

    def at_work(self):
        return [shim.job for shim in self._alive.values()]

    async def _live(self, folder, request, shim):
        node, job, end = self._node, shim.job, Exit(status=-15)
        began = trio.current_time()
        with shim.power:
            with shim.stop, trio.move_on_after(request.limit or math.inf) as limit:
                await trio.sleep(job.seconds)
                end.status, job.outcome = job.status, "failed" if job.status else "succeeded"
            if limit.cancelled_caught:
                end.reason, job.outcome = files.TIMEOUT, "timeout"
            elif shim.stop.cancelled_caught:
                end.reason, job.outcome = files.STOPPED, "cancelled"
            if end.reason:
                await trio.sleep(self._chance.choice([0, 1]))
            end.seconds, end.ended_at = trio.current_time() - began, node.now()
            end.write(folder)
        if shim.power.cancelled_caught:
            job.outcome = "lost"
            if self._chance.random() < 0.5:  # The machine was shut down in good order.
                Exit(status=-15, seconds=0.0, reason=files.SIGNALLED).write(folder)
        node.note("job ended" if node.node else "job ended while its node was down", job.name)
        del self._alive[folder]
        shim.gone.set()

"""What counts as a finding, and a fresh world for each input, so that each replays alone."""

import logging
import tempfile
from functools import wraps
from pathlib import Path

import trio
import trio.testing

from tests.simulation.world import World, settle

LONGEST_ERROR = 2_500  # Characters. It may hold a peer's reason, but never a whole input.


def check_error(message):
    assert "fault in meshpost" not in message, message
    assert 0 < len(message) <= LONGEST_ERROR, f"{len(message)} characters: {message[:300]}"


class _Tracebacks(logging.Handler):
    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        if record.exc_info:
            self.errors.append(record.exc_info[1])


def in_a_world(play):
    """A target from `async play(world, data)`. A fault that a node only logs is raised."""

    async def main(folder, data):
        async with trio.open_nursery() as nursery:
            world = World(nursery, folder)
            result = await play(world, data)
            nursery.cancel_scope.cancel()
        for node in world.nodes.values():
            node.db.close()
        return result

    @wraps(play)
    def target(data):
        logging.root.addHandler(logged := _Tracebacks())
        try:
            with tempfile.TemporaryDirectory() as folder:
                return trio.run(main, Path(folder), data, clock=trio.testing.MockClock())
        finally:
            logging.root.removeHandler(logged)
            if logged.errors:
                raise logged.errors[0]

    return target


async def jump(seconds):
    """The clock moves only here, so that an odd wait of ten years costs nothing."""
    trio.lowlevel.current_clock().jump(seconds)
    await settle()


async def look_round(node):
    """All that was stored can still be shown."""
    for op in ("status", "peers", "agents", "inbox", "outbox", "held", "signals", "channel.list"):
        await node.call(op)
    await node.call("events", last=100)
    for taken in (False, True):
        await node.call("tasks", all=True, taken=taken)

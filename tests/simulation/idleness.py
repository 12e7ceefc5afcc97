"""No idle agent has mail waiting while a slot is free. This looks inside, after every commit."""

import trio

from node.store.writer import RETRY_PAUSE

MOMENT = 0.001  # Seconds. All that a commit sets off is done before any time passes.

# What an agent failed on waits by design, for as long as that agent shows as failed.
_OVERLOOKED = """
SELECT address FROM agents
WHERE runner != 'attached' AND state IN ('quiet', 'failed')
AND address NOT IN (SELECT agent FROM activations WHERE state = 'running')
AND EXISTS (SELECT 1 FROM signals WHERE target = address AND stage IN ('pending', 'riding')
            AND (stage = 'pending' OR agents.state = 'quiet'))
AND (SELECT count(*) FROM activations WHERE state = 'running') < ?"""


async def watch(node):
    disk = node.db
    while True:
        await disk.written.wait()
        disk.written = trio.Event()
        await trio.sleep(MOMENT)
        while (overlooked := _overlooked(node)) and not disk.written.is_set():
            # Work that found no room on the disk is tried again after a pause.
            if node.node and trio.current_time() > disk.full_at + RETRY_PAUSE + MOMENT:
                how = f"{overlooked[0]}@{node.name} is idle, with mail waiting and a slot free"
                node.history.breach("waking", node.name, how)
                return
            with trio.move_on_after(RETRY_PAUSE / 2):
                await disk.written.wait()


def _overlooked(node):
    slots = min(each.slots for each in node.history.in_force(node.name, node.history.step))
    return [address for (address,) in node.db.execute(_OVERLOOKED, (slots,))]

"""What the scheduler must stop assuming when its tables come back from an earlier time.

Activations that were running need nothing: a start treats them as it does after a crash.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from sqlite3 import Connection

from envelope.address import split_local_part
from meshpost.done_file import OUT
from scheduler.config.agent_spec import TASKS
from scheduler.runners.docker.bind_mounts import own_mounts
from scheduler.sentinels import registry

_MARK = "UPDATE signals SET handouts = 1 WHERE +stage IN ('pending', 'riding') AND NOT handouts"


def resume(db: Connection) -> None:
    """Unread mail may have been read since, so it comes marked `redelivered`."""
    db.execute(_MARK)


def mark_redelivered(db: Connection, messages: Sequence[int]) -> None:
    query = f"{_MARK} AND message IN (SELECT value FROM json_each(?))"
    db.execute(query, (json.dumps(messages),))


def mark_if_seen_before(db: Connection, messages: Sequence[int]) -> None:
    """For mail that went back to held, and has new signals now that it is approved."""
    query = f"""{_MARK} AND message IN (SELECT value FROM json_each(?)) AND EXISTS (
                    SELECT 1 FROM signals AS old WHERE old.message = signals.message
                    AND +old.target = signals.target AND old.handouts)"""
    db.execute(query, (json.dumps(messages),))


def task_folders(db: Connection, home: Path) -> Iterator[Path]:
    """Where the open tasks' workers are to write their DONE, and their results."""
    for run in registry.open_tasks(db):
        binds = own_mounts(home, *split_local_part(run.owner))
        folder = next(bind.host for bind in binds if bind.container == TASKS) / run.folder
        yield from (folder, folder / OUT)

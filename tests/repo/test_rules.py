"""What is decided about a task's code before any git runs, in virtual time."""

import pytest

from meshpost.errors import Refused
from meshpost.units import HOUR
from node.mail.tasks import handler
from node.mail.tasks.repo import records
from tests.files.test_results import taken
from tests.node.linked import linked
from tests.node.test_tasks import finish
from tests.simulation.world import elapse


async def test_a_peer_that_is_too_old_is_named_at_once(
    world, autojump_clock, monkeypatch, tmp_path
):
    with monkeypatch.context() as patch:
        patch.setattr(handler.TaskHandler, "more_features", ())
        beta = await world.add("beta", {"agents": {"worker": {}}})
    await world.pair(alpha := await world.add("alpha"), beta)
    with pytest.raises(Refused, match="beta is too old for this: it lacks task-repo"):
        await alpha.call("task", to="worker@beta", body="Port it.", repo=str(tmp_path))
    assert (await alpha.call("tasks", all=True))["items"] == []


@pytest.mark.slow
async def test_a_store_is_pruned_with_the_last_task_that_names_it(world, autojump_clock):
    alpha, beta = await linked(world, {"limits": {"retention": "10m", "lifetime": "2m"}})
    task, _ = await taken(alpha, beta)
    node = alpha.node
    named, stray = (node.mail.blobs.root / "repos" / name for name in ("named", "stray"))
    for folder in (named, stray):
        (folder / "objects").mkdir(parents=True)

    def name_it(tx):
        records.put(tx, records.Repo(1, "named", "/", "/", None, "/", None))
        tx.touch(records.FORGOTTEN)

    await node.store.run(name_it)
    await elapse(1)
    assert list(named.parent.iterdir()) == [named]
    finish(task)
    await elapse(60)
    await alpha.recv("pm")
    await alpha.call("send", to="user", body="The latest message always stays.")
    await elapse(1.3 * HOUR)
    assert list(named.parent.iterdir()) == []

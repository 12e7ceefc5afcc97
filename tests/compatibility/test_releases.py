"""What each release stored still opens, whole, and what it offered is still there."""

import json
import os
import subprocess
import zipfile

import pytest
import trio

from node.schema import MIGRATIONS, open_database
from tests.compatibility.record import FILES, RELEASES, interface, listings
from tests.files.samples import contents
from tests.simulation.world import elapse
from tests.system.harness import MESHPOST, Node
from tests.tasks.teams import task_in

each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda p: p.name)
# These say how things stand now, and not what was stored. A restore marks unread mail as a repeat.
PASSING = ("attempts", "lastError", "lastSeen", "workerStatus", "redelivered")


def restore(backup, home):
    subprocess.run([*MESHPOST, "--home", home, "restore", backup], check=True, capture_output=True)


def part_of(now, then):
    """As much of `now` as `then` had: later versions may add fields, and items at a list's end."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {k: then[k] if k in PASSING else part_of(now.get(k), then[k]) for k in then}
    if isinstance(then, list) and isinstance(now, list):
        return list(map(part_of, now, then))
    return now


def plain_bodies(release, mail, with_files):
    """Checks the one message with files, which every release but the first has."""
    found = {each["body"]: contents(each) for each in mail if each["attachments"]}
    assert found == ({} if release.name == "format-1" else {with_files: FILES[with_files]})
    for file in (file for each in mail for file in each["attachments"]):
        assert os.access(file["path"], os.X_OK) == file["name"].endswith(".sh")
    return [each["body"] for each in mail if not each["attachments"]]


@each_release
def test_a_recording_has_no_path_of_the_machine_that_made_it(release):
    texts = [(release / "listed.json").read_bytes()]
    for backup in release.glob("*.backup"):
        with zipfile.ZipFile(backup) as archive:
            texts += map(archive.read, archive.namelist())
    assert not [path for path in (b"/tmp/", b"/home/", b"/var/") if path in b"".join(texts)]


def test_the_current_format_has_been_recorded():
    assert (RELEASES / f"format-{len(MIGRATIONS)}").is_dir()


@each_release
def test_all_that_a_release_offered_is_still_there(release):
    offered = (release / "interface.txt").read_text().splitlines()
    assert sorted(set(offered) - set(interface())) == []


@pytest.mark.slow
@each_release
async def test_a_release_s_homes_open_whole_and_carry_on(release, world, autojump_clock):
    facts = json.loads((release / "listed.json").read_text())
    await trio.sleep_until(facts["at"])
    alpha, beta = [await world.add(name, start=False) for name in ("alpha", "beta")]
    world.partition(alpha, beta)
    for node in (alpha, beta):
        node.home.config.unlink()
        restore(release / f"{node.name}.backup", node.home.path)
        node.db = open_database(node.home.database)
        await node.start()
        now = await listings(node)
        for name, then in facts["listed"][node.name].items():
            assert part_of(now[name], then) == then, (node.name, name)

    world.heal()
    await elapse(60)
    assert plain_bodies(release, await beta.recv("qa"), "queued, with files") == ["queued"]
    assert (await alpha.send("qa@beta", "again", key="once"))["state"] == "read"
    await alpha.call("approve", all=True)
    assert plain_bodies(release, await alpha.recv("deployer"), "held, with files") == ["held"]
    await alpha.call("agents.retry", name="broken")
    await elapse(1)
    [retried] = alpha.running("broken")
    assert (retried.bodies, retried.signals[0]["redelivered"]) == (["fails"], True)
    await retried.complete()
    await elapse(600)
    assert [each["body"] for each in await alpha.recv("pm")] == ["a beat"]
    unread = await alpha.recv()
    assert {each["kind"] for each in unread} == {"message", "sentinel.matched"}
    assert "unread" in plain_bodies(release, unread, "unread, with files")
    assert [each["body"] for each in await beta.items("tasks")] == ["an open task"]
    if release.name != "format-1":
        await _the_plan_goes_on(alpha, beta)


async def _the_plan_goes_on(alpha, beta):
    first, second = await alpha.items("tasks", caller="planner")
    await beta.call("done", caller="dev", run=first["id"], report="The first is done.")
    await elapse(5)
    [run] = beta.running("dev")
    assert (task_in(run)["replyTo"], "The first is done." in run.bodies[-1]) == (second["id"], True)


@each_release
@pytest.mark.slow
def test_a_real_daemon_starts_on_a_release_s_home(release, tmp_path):
    alpha = Node("alpha", tmp_path / "alpha")
    try:
        restore(release / "alpha.backup", alpha.home)
        listed = json.loads((release / "listed.json").read_text())["listed"]
        assert alpha.up().call("status")["key"] == listed["beta"]["peers"][0]["key"]
        peers = listed["alpha"]["peers"]
        assert part_of(alpha.call("peers"), peers) == peers
    finally:
        alpha.close()

"""`watch file`, with real files, in virtual time; and the paths that an owner can reach."""

import pytest

from meshpost.errors import BadInput, Refused
from scheduler.sentinels.paths import PathScope
from tests.simulation.world import elapse


@pytest.fixture
async def node(world):
    return await world.add("alpha")


async def watch(node, path, changed=None, **options):
    await node.call("watch", kind="file", params={"path": str(path), "changed": changed}, **options)


async def heard(node, after=0.2):
    await elapse(after)
    return [notice["data"] for notice in await node.recv()]


async def test_a_file_matches_once_it_exists(node, autojump_clock, tmp_path):
    await watch(node, "a/b/out", cwd=str(tmp_path))
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/out.tmp").write_text("12345")
    assert await heard(node, 60) == []
    (tmp_path / "a/b/out.tmp").rename(tmp_path / "a/b/out")
    [data] = await heard(node)
    assert (data["path"], data["size"]) == (str(tmp_path / "a/b/out"), 5)


async def test_a_file_that_is_there_already_matches_at_once(node, autojump_clock, tmp_path):
    await watch(node, tmp_path)
    assert [data["path"] for data in await heard(node)] == [str(tmp_path)]


@pytest.mark.slow
@pytest.mark.parametrize("while_down", [False, True])
@pytest.mark.parametrize("change", ["created", "modified", "removed"])
async def test_only_a_change_after_arming_counts(
    node, autojump_clock, tmp_path, change, while_down
):
    path = tmp_path / "out"
    if change != "created":
        path.write_text("old")
    await watch(node, path, changed=True)
    if path.exists():
        path.chmod(0o600)
    await node.restart()
    assert await heard(node, 60) == []
    if while_down:
        await node.crash()
    path.unlink() if change == "removed" else path.write_text("newer")
    if while_down:
        await node.start()
    assert [data["change"] for data in await heard(node)] == [change]


async def test_a_confirmation_must_exist_and_not_be_empty(node, autojump_clock, tmp_path):
    (proof := tmp_path / "proof").touch()
    await watch(node, tmp_path, andFile=str(proof))
    assert await heard(node, 60) == []
    proof.write_text("ok")
    assert [data["andFile"] for data in await heard(node)] == [str(proof)]


async def test_running_out_says_what_it_saw_and_how_to_wait_again(node, autojump_clock, tmp_path):
    await watch(node, path := tmp_path / "my file", changed=True, **{"for": 10})
    [data] = await heard(node, 11)
    assert data["lastSeen"] == f"{path} does not exist."
    assert data["rearm"].startswith(f"meshpost watch file '{path}' --changed --for 10s")


@pytest.mark.parametrize("path", ["", "a\0b", "x" * 300])
async def test_what_cannot_be_a_path_is_refused(node, autojump_clock, path):
    with pytest.raises(BadInput, match=r"not a path|too long"):
        await watch(node, path)


def test_a_confined_owner_sees_nothing_through_a_link(tmp_path):
    (mount := tmp_path / "mount").mkdir()
    for path in (mount / "own", tmp_path / "private"):
        path.touch()
    (mount / "file").symlink_to("../private")
    (mount / "folder").symlink_to("..")
    spot = PathScope("/work", {"/work": mount}).resolve
    assert spot("own").stat() and spot(".").inside("own").stat()
    assert spot("file").stat() is spot("folder/private").stat() is None
    assert spot(".").inside("file") is spot("folder").inside("private") is None
    with pytest.raises(Refused, match="only its own folders"):
        spot("../private")

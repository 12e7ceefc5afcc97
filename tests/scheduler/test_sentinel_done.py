"""`watch done`, with real files, in virtual time."""

import os

import pytest

from meshpost.errors import BadInput
from scheduler.sentinels.kinds.done import GRACE
from tests.simulation.world import elapse

CLEAN = b'{"status": "done"}'


@pytest.fixture
def run(tmp_path):
    (folder := tmp_path / "run").mkdir()
    return folder


@pytest.fixture
async def node(world):
    return await world.add("alpha")


async def watch(node, folder, **options):
    armed = await node.call("watch", kind="done", params={"dir": str(folder)}, **options)
    await elapse(0.1)
    return armed


async def heard(node, after=0.2):
    await elapse(after)
    return await node.recv()


def finish(folder, content=CLEAN):
    (folder / "DONE.tmp").write_bytes(content)
    (folder / "DONE.tmp").rename(folder / "DONE")


async def test_only_done_counts_and_it_brings_the_report(node, autojump_clock, run):
    await watch(node, run)
    (run / "DONE.tmp").write_bytes(CLEAN)
    for length in range(3):
        (run / "report.md").write_text('{"status": "done"}\n' * length + "All green.")
        assert await heard(node, 10) == []
    finish(run, b'{"status": "blocked", "notes": "No key.", "Extra": [1]}')
    [notice] = await heard(node)
    assert notice["kind"] == "sentinel.matched"
    assert [notice["data"][key] for key in ("status", "notes", "Extra")] == [
        "blocked",
        "No key.",
        [1],
    ]
    assert notice["body"].endswith("All green.")


async def test_an_old_done_never_fires_but_a_new_one_does(node, autojump_clock, run):
    finish(run)
    assert "already" in (await watch(node, run, rearm=1, **{"for": 20}))["warnings"][0]
    (run / "DONE").chmod(0o600)
    await node.restart()
    assert [each["kind"] for each in await heard(node, 30)] == ["sentinel.exhausted"]
    finish(run)
    assert [each["kind"] for each in await heard(node)] == ["sentinel.matched"]


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbf{\r\n"status": "done", "commit": "Ab1"\r\n}\r\n\r\n',
        b'{"Status": " Done", "COMMIT": "Ab1"}',
        '{"status": "done", "commit": "Ab1"}\r\n'.encode("utf-16"),
    ],
)
async def test_a_done_as_people_save_it_reads_like_a_clean_one(node, autojump_clock, run, content):
    armed = await watch(node, run)
    finish(run, content)
    [notice] = await heard(node)
    own = {"sentinel": armed["id"], "watch": "done"}
    assert notice["data"] == {"status": "done", "commit": "Ab1"} | own


async def test_a_done_that_is_written_in_place_is_waited_for(node, autojump_clock, run):
    await watch(node, run)
    with (run / "DONE").open("wb", buffering=0) as done:
        for part in (b'{"sta', b'tus": ', b'"done"}'):
            assert await heard(node, GRACE - 1) == []
            done.write(part)
        assert [each["kind"] for each in await heard(node)] == ["sentinel.matched"]


FAULTS = {
    "is empty": b"",
    "is not JSON": b"done\n",
    "is over 120": CLEAN + b" " * 2**20,
    "not a JSON object": b'["done"]',
    "no status": b"{}",
    "the status 'nearly'": b'{"status": "nearly"}',
    "two different values": b'{"status": "done", "Status": "blocked"}',
    "nested too deeply": b"[" * 100_000,
    "does not fit": b'{"status": "done", "score": NaN}',
}


@pytest.mark.slow
@pytest.mark.parametrize("reason", FAULTS)
async def test_a_bad_done_ends_the_sentinel_with_the_reason(node, autojump_clock, run, reason):
    await watch(node, run)
    finish(run, FAULTS[reason])
    [notice] = await heard(node, GRACE + 1)
    assert notice["kind"] == "sentinel.killed"
    assert reason in notice["data"]["reason"]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda done: done.symlink_to("../elsewhere"), "link out of its folder"),
        (lambda done: done.symlink_to("/no/such/file"), "link out of its folder"),
        (lambda done: done.symlink_to("DONE"), "cannot be read"),
    ],
)
async def test_a_done_must_be_a_file_in_its_folder(node, autojump_clock, run, make, reason):
    (run.parent / "elsewhere").write_bytes(CLEAN)
    await watch(node, run)
    make(run / "DONE")
    [notice] = await heard(node, GRACE + 1)
    assert notice["kind"] == "sentinel.killed"
    assert reason in notice["data"]["reason"]


@pytest.mark.slow
async def test_links_are_followed_only_within_the_folder(node, autojump_clock, run):
    await watch(node, run)
    (run.parent / "private").write_text("Not for the giver.")
    (run / "report.md").symlink_to("../private")
    (run / "result.json").write_bytes(CLEAN)
    (run / "DONE").symlink_to("result.json")
    [notice] = await heard(node)
    assert notice["body"] == f"The work in {run} is done."


async def test_a_long_report_is_cut_and_says_so(node, autojump_clock, run):
    await watch(node, run)
    (run / "report.md").write_bytes(b"\xff" + "é".encode() * 2**20)
    finish(run)
    [notice] = await heard(node)
    assert 2**20 - 4 < len(notice["body"].encode()) <= 2**20
    assert "[cut" in notice["body"][-80:]


async def test_a_folder_may_come_later_and_while_the_node_is_down(node, autojump_clock, run):
    await watch(node, run / "later")
    await node.crash()
    (run / "later").mkdir()
    finish(run / "later")
    await node.start()
    assert [each["kind"] for each in await heard(node)] == ["sentinel.matched"]


async def test_a_file_is_refused_as_the_folder(node, autojump_clock, run):
    finish(run)
    with pytest.raises(BadInput, match="Name the folder"):
        await watch(node, run / "DONE")

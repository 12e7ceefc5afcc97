"""What cannot be attached, and what a peer that breaks the rules gets."""

import hashlib
import json
import os

import pytest

from envelope.endpoint import Endpoint
from meshpost.errors import BadInput, CannotStore, NotFound, Refused
from meshpost.units import MIB
from node.files import blobs, copying
from tests.files.samples import contents, stored, until_swept, write
from tests.mesh.bare_peer import BarePeer, letter
from tests.node.linked import linked


@pytest.fixture
def tree(tmp_path):
    write(tmp_path / "tree/one")
    return tmp_path / "tree"


def make(name, how=write):
    def prepare(tree):
        how(tree / name)
        return [str(tree)]

    return prepare


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prepare", "error"),
    [
        (lambda tree: [str(tree / "none")], "Cannot attach .*none.*no such file"),
        (lambda tree: [""], "not a path|relative path"),
        (lambda tree: ["tree"], "relative path"),
        (lambda tree: ["/dev/zero"], "a pipe, a socket or a device"),
        (make("pipe", os.mkfifo), "pipe' is a pipe, a socket or a device"),
        (make("line\nbreak"), "control character"),
        (make(os.fsdecode(b"latin\xe9")), "not valid UTF-8"),
        (make("/".join(["d" * 200] * 4)), "too long"),
        (lambda tree: [write(tree / "a/one"), str(tree / "one")], "both called 'one'"),
        (lambda tree: [write(tree / "big", 2 * MIB)], "at most 1 MiB of files"),
        (lambda tree: [write(tree / name) for name in "abcd"], "at most 3 files"),
        (lambda tree: [(tree / "one").unlink() or str(tree)], "no file to attach.*empty folder"),
    ],
)
async def test_a_bad_path_is_an_error_and_nothing_is_sent(
    world, autojump_clock, tree, prepare, error
):
    alpha, _ = await linked(world, {"limits": {"files": 3, "filesSize": "1m"}})
    with pytest.raises(BadInput, match=error):
        await alpha.send("worker@beta", attach=prepare(tree))
    await until_swept()
    assert (await alpha.items("outbox"), stored(alpha)) == ([], [])


async def test_a_file_that_changes_while_it_is_copied_is_not_sent(
    world, autojump_clock, tree, monkeypatch
):
    alpha, _ = await linked(world)
    step = copying._step

    def step_and_append(steps):
        more = step(steps)
        with (tree / "one").open("ab") as file:
            file.write(b"more")
        return more

    monkeypatch.setattr(copying, "STEP", 64)
    monkeypatch.setattr(copying, "_step", step_and_append)
    with pytest.raises(BadInput, match="changed while it was copied"):
        await alpha.send("worker@beta", attach=[str(tree)])
    await until_swept()
    assert stored(alpha) == []


async def test_a_link_in_a_folder_is_reported_and_one_that_is_named_is_followed(
    world, autojump_clock, tree, tmp_path
):
    alpha, beta = await linked(world)
    (tree / "out").symlink_to(write(tmp_path / "secret"))
    (tree / "loop").symlink_to(tree)
    (tmp_path / "latest").symlink_to(tree / "one")
    sent = await alpha.send("worker@beta", attach=[str(tree), str(tmp_path / "latest")])
    assert sent["warnings"] == ["Left out 2 links: 'tree/loop', 'tree/out'."]
    [message] = await beta.recv("worker")
    assert list(contents(message)) == ["tree/one", "latest"]


async def test_nothing_is_copied_for_a_message_that_cannot_go(world, autojump_clock, tree):
    alpha, _ = await linked(world)
    with pytest.raises(NotFound):
        await alpha.send("worker@nowhere", attach=[str(tree)])
    with pytest.raises(Refused, match="private to the node"):
        await alpha.send("worker@beta", attach=[str(alpha.home.path.parent)])
    alpha.free_disk = 64 * MIB + 100
    with pytest.raises(CannotStore, match="would leave the node's disk under 64 MiB"):
        await alpha.send("worker@beta", attach=[str(tree)])
    assert not alpha.home.files.exists()


async def test_a_key_that_is_used_again_copies_nothing(world, autojump_clock, tree):
    alpha, _ = await linked(world)
    first = await alpha.send("worker@beta", attach=[str(tree / "one")], key="k")
    (tree / "one").unlink()
    again = await alpha.send("worker@beta", attach=[str(tree / "one")], key="k")
    assert again["id"] == first["id"]


async def test_a_container_attaches_only_from_its_own_folders(world, autojump_clock, tree):
    boxed = {"agents": {"boxed": {"command": ["x"], "docker": {"image": "i"}}}}
    alpha = await world.add("alpha", boxed)
    workspace = alpha.home.path / "workspaces/default/boxed"
    write(workspace / "own")
    (workspace / "way").symlink_to(tree)
    await alpha.send("boxed", attach=[str(tree)])
    [run] = alpha.running()
    [given] = run.signals[0]["payload"]["attachments"]
    assert given["path"].startswith("/run/meshpost-files/")
    for path in (str(tree), "../etc/passwd"):
        with pytest.raises(Refused, match="can attach only its own folders"):
            await run.call("send", to="user", body="", attach=[path], cwd="/workspace")
    for path in ("way", "way/one"):
        with pytest.raises(BadInput, match="a link that leads away"):
            await run.call("send", to="user", body="", attach=[path], cwd="/workspace")
    await run.call("send", to="user", body="", attach=["own", given["path"]], cwd="/workspace")
    [message] = await alpha.recv()
    assert list(contents(message)) == ["own", "one"]


async def joined(world):
    alpha, peer = await world.add("alpha"), BarePeer("bare")
    ticket = (await alpha.call("invite", accept=True))["ticket"]
    await peer.greet(await world.connect(peer, Endpoint("alpha", 7411)), ticket)
    return alpha, peer


def with_files(*names, data=b"data"):
    rows = [[name, len(data), hashlib.sha256(data).hexdigest(), False] for name in names]
    return letter(files=json.dumps(rows))


async def offer(peer, wire):
    await peer.post({"type": "offer", "letter": wire, "round": 1})


async def chunk(peer, wire, data, at=0):
    await peer.post({"type": "chunk", "id": wire["id"], "round": 1, "at": at, "bulk": data})


async def refusal(peer):
    [receipt] = (await peer.expect("receipts"))["receipts"]
    assert receipt["says"] == "refused"
    return receipt["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        *([name] for name in ("../x", "/etc/x", "a/../../x", "a//b", "a/", ".", "", "a\0b")),
        *([name] for name in ("\x1b[2J", "\ud800", "x" * 256)),
        ["same", "same"],
        ["a", "a.txt", "a/b"],
    ],
)
async def test_a_peers_bad_name_is_refused_before_any_byte(world, autojump_clock, names):
    alpha, peer = await joined(world)
    await offer(peer, with_files(*names))
    assert "Rename" in await refusal(peer)
    assert not alpha.home.files.exists()


@pytest.mark.slow
async def test_names_that_differ_in_case_are_refused_where_the_disk_ignores_it(
    world, autojump_clock, monkeypatch
):
    monkeypatch.setattr(blobs.Blobs, "ignores_case", True)
    _, peer = await joined(world)
    await offer(peer, with_files("Caf\u00e9", "cafe\u0301/x"))
    assert "cannot tell" in await refusal(peer)


@pytest.mark.parametrize(
    ("data", "why"), [(b"evil", "does not have the SHA-256"), (b"data+", "More bytes came")]
)
async def test_wrong_bytes_refuse_the_message(world, autojump_clock, data, why):
    alpha, peer = await joined(world)
    await offer(peer, wire := with_files("x"))
    await chunk(peer, wire, data)
    assert why in await refusal(peer)
    await peer.post({"type": "mail+files", "letters": [wire]})
    assert (await peer.expect("verdicts"))["receipts"][0]["says"] == "refused"
    await until_swept()
    assert (await alpha.recv(), stored(alpha)) == ([], [])


async def test_a_letter_is_not_taken_on_the_strength_of_other_files(world, autojump_clock, tree):
    alpha, peer = await joined(world)
    await alpha.call("agents.add", name="other")
    await alpha.send("other", attach=[str(tree)])
    claimed = with_files("x", data=(tree / "one").read_bytes())
    await offer(peer, own := with_files("x") | {"id": claimed["id"]})
    await chunk(peer, own, b"data")
    while (await peer.expect("transfer"))["says"] != "enough":
        pass
    await peer.post({"type": "mail+files", "letters": [claimed]})
    [verdict] = (await peer.expect("verdicts"))["receipts"]
    assert (verdict["says"], verdict["reason"]) == ("later", "its files have yet to arrive")


async def test_a_peer_that_is_too_old_is_sent_neither_files_nor_text(world, autojump_clock, tree):
    alpha, _ = await joined(world)
    with pytest.raises(Refused, match="bare is too old for this: it lacks files"):
        await alpha.send("user@bare", attach=[str(tree)])
    assert await alpha.items("outbox") == []

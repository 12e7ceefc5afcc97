"""Backups of homes whose mail has files."""

import json
import shutil
import subprocess
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from meshpost.errors import BadInput
from meshpost.home import Home
from meshpost.units import MIB
from node.admin import archive, backup
from node.admin.restore import restore
from node.files.blobs import Blobs
from node.schema import open_database
from tests.files.samples import (
    blob_of,
    contents,
    done,
    on_disk,
    stored,
    throttle,
    until_swept,
    write,
)
from tests.simulation.world import elapse
from tests.system.harness import MESHPOST

pytestmark = pytest.mark.slow

HOLDS = {"agents": {"guarded": {}}, "policy": [{"to": "guarded", "action": "hold"}]}


async def put_back(node, file, force=False):
    await node.crash()
    node.db.close()
    if not force:
        shutil.rmtree(node.home.path)
    restored = restore(node.home, file, force)
    node.db = open_database(node.home.database)
    await node.start()
    return restored


def run(home, *args):
    command = [*MESHPOST, "--home", home, *args, "--json"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(ended.stdout), ended.stderr


@pytest.mark.parametrize("restored", ["alpha", "beta"])
@pytest.mark.parametrize("force", [False, True])
async def test_a_transfer_that_was_half_done_finishes(
    world, autojump_clock, tmp_path, restored, force
):
    alpha, beta = await on_disk(world, "alpha"), await on_disk(world, "beta")
    await world.pair(alpha, beta)
    throttle(*world.wires_between(alpha, beta), MIB)
    paths = [write(tmp_path / "first", MIB), write(tmp_path / "second", 4 * MIB)]
    await alpha.send("user@beta", attach=paths, wait=0)
    await elapse(3)
    node = alpha if restored == "alpha" else beta
    backup.make(node.home, file := tmp_path / "saved", force=False)
    await elapse(1)
    assert 2 * MIB < await done(alpha) < 5 * MIB
    await put_back(node, file, force)
    await elapse(120)
    [message] = [each for each in await beta.recv() if each["attachments"]]
    assert contents(message) == {Path(each).name: Path(each).read_bytes() for each in paths}


async def test_blobs_come_back_fit_for_new_mail_and_a_replaced_home_keeps_its_own(
    world, autojump_clock, tmp_path
):
    alpha = await on_disk(world, "alpha")
    Path(script := write(tmp_path / "run.sh")).chmod(0o755)
    await alpha.send("user", attach=[script, write(tmp_path / "data", 2_000)])
    backup.make(alpha.home, file := tmp_path / "saved", force=False)
    await alpha.send("user", attach=[later := write(tmp_path / "later", 3_000)])
    aside = (await put_back(alpha, file, force=True)).replaced
    await until_swept()
    blobs = Blobs(alpha.home.files)
    found = {each: each.stat() for each in blobs.folder.iterdir()}
    modes = {seen.st_size: seen.st_mode & 0o777 for seen in found.values()}
    assert modes == {1_000: 0o555, 2_000: 0o444}
    assert all(blobs.has(path.name, seen.st_size) for path, seen in found.items())
    assert Blobs(Home(aside).files).has(blob_of(alpha, later).name, 3_000)


async def test_a_blob_that_goes_during_a_backup_leaves_no_mail_without_its_files(
    world, autojump_clock, tmp_path, monkeypatch
):
    alpha = await on_disk(world, "alpha")
    await alpha.send("user", "kept", attach=[write(tmp_path / "kept")])
    await alpha.send("user", "pruned", attach=[pruned := write(tmp_path / "pruned", 2_000)])
    snapshot = backup._snapshot

    def then_prune(home, copy):
        manifest = snapshot(home, copy)
        alpha.db.execute("UPDATE messages SET files = NULL WHERE body = 'pruned'")
        alpha.db.execute("DELETE FROM attachments WHERE blob = ?", [blob_of(alpha, pruned).name])
        blob_of(alpha, pruned).unlink(missing_ok=True)
        return manifest

    monkeypatch.setattr(backup, "_snapshot", then_prune)
    file = tmp_path / "saved"
    assert backup.make(alpha.home, file, force=False).lost == []
    assert (await put_back(alpha, file)).lost == []
    assert [list(contents(each)) for each in await alpha.recv()] == [["kept"], []]


async def test_missing_and_damaged_blobs_are_named_and_the_rest_is_saved(
    world, autojump_clock, tmp_path
):
    alpha = await on_disk(world, "alpha", HOLDS)
    missing, damaged = write(tmp_path / "missing"), write(tmp_path / "damaged")
    unread = await alpha.send("user", attach=[missing])
    held = await alpha.send("guarded", attach=[damaged, write(tmp_path / "sound", 2_000)])
    blob_of(alpha, missing).unlink()
    blob_of(alpha, damaged).chmod(0o644)
    blob_of(alpha, damaged).write_bytes(bytes(1_000))
    file, new = tmp_path / "saved", tmp_path / "new"
    for said, warning in (run(alpha.home.path, "backup", file), run(new, "restore", file)):
        assert said["lostFiles"] == [
            {"id": held["id"], "state": "held", "name": "damaged", "files": 1},
            {"id": unread["id"], "state": "delivered", "name": "missing", "files": 1},
        ]
        assert "The backup lacks" in warning and held["id"] in warning
    await put_back(alpha, file)
    assert stored(alpha) == [2_000]


async def test_a_backup_with_a_wrong_byte_in_a_blob_is_refused(world, autojump_clock, tmp_path):
    alpha = await on_disk(world, "alpha")
    await alpha.send("user", attach=[path := write(tmp_path / "data")])
    backup.make(alpha.home, file := tmp_path / "saved", force=False)
    file.write_bytes(file.read_bytes().replace(Path(path).read_bytes(), bytes(1_000)))
    with pytest.raises(BadInput, match="damaged"):
        restore(new := Home(tmp_path / "new"), file, force=False)
    assert not new.path.exists()
    with pytest.raises(BadInput, match="removes what it does not know"):
        backup.make(alpha.home, alpha.home.files / "blobs/saved", force=False)


async def test_a_large_blob_is_streamed_both_ways(world, autojump_clock, tmp_path, monkeypatch):
    alpha = await on_disk(world, "alpha")
    backup.make(alpha.home, file := tmp_path / "saved", force=False)
    with zipfile.ZipFile(file) as saved:
        assert json.loads(saved.read(archive.MANIFEST))["format"] == 1
    await alpha.send("user", attach=[write(tmp_path / "big", 32 * MIB)])
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16 * MIB)  # As a blob of 2 GiB passes it.
    tracemalloc.start()
    try:
        backup.make(alpha.home, file, force=True)
        assert restore(Home(tmp_path / "new"), file, force=False).lost == []
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()

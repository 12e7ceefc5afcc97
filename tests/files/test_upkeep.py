"""What the operator is told of files: by `doctor`, `status`, the metrics and notices."""

import json
import os

import pytest

from meshpost.units import MIB
from node.admin.doctor import files
from node.admin.doctor.inspection import Inspection
from node.notices import event_log
from node.notices.summary import Summary
from tests.files.samples import blob_of, on_disk, throttle, until_swept, write
from tests.node.linked import linked
from tests.simulation.world import elapse


@pytest.mark.parametrize("hashed", [MIB, 0])
async def test_doctor_names_the_unfinished_mail_whose_files_are_hurt(
    world, autojump_clock, tmp_path, monkeypatch, hashed
):
    monkeypatch.setattr(files, "MAX_HASHED", hashed)
    alpha, beta = await on_disk(world, "alpha"), await world.add("beta")
    await world.pair(alpha, beta, accept=False)
    paths = {name: write(tmp_path / name) for name in ("read", "unread", "held", "queued")}

    def check():
        return list(files.stored_files(Inspection(alpha.home, tmp_path, 1)))

    await alpha.send("user", attach=[paths["read"]])
    await alpha.recv()
    assert check() == []
    sent = [await alpha.send("user", attach=[paths["unread"]])]
    sent.append(await beta.send("user@alpha", attach=[paths["held"]]))
    await beta.crash()
    sent.append(await alpha.send("user@beta", attach=[paths["queued"], paths["read"]]))
    assert [each.status for each in check()] == ["ok"]
    os.utime(blob_of(alpha, paths["held"]), ns=(1, 1))
    assert [each.status for each in check()] == ["ok" if hashed else "broken"]

    for name in ("read", "unread", "queued"):
        blob_of(alpha, paths[name]).unlink()
    blob_of(alpha, paths["held"]).chmod(0o644)
    blob_of(alpha, paths["held"]).write_bytes(bytes(1_000))
    [found] = check()
    assert (found.status, found.message.count(" of ")) == ("broken", 3)
    assert all(f"{each['id']} ({each['state']})" in found.message for each in sent)
    assert "and 1 more" in found.message and "sent again" in found.fix


@pytest.mark.slow
async def test_status_and_metrics_follow_the_store_and_the_transfers(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world, beta={"policy": [{"action": "hold"}]})
    throttle(*world.wires_between(alpha, beta), MIB)

    async def counts(node):
        return tuple((await node.call("status"))["files"].values())

    await alpha.send("worker@beta", attach=[write(tmp_path / "big", 4 * MIB)], wait=0)
    await elapse(2)
    assert [await counts(alpha), await counts(beta)] == [(4 * MIB, 1, 0), (0, 0, 1)]
    assert 'meshpost_transfers{direction="in"} 1.0' in (await beta.call("metrics"))["text"]
    assert "meshpost_files_bytes 4.194304e+06" in (await alpha.call("metrics"))["text"]
    await elapse(10)
    await beta.restart()
    await until_swept()
    assert [await counts(alpha), await counts(beta)] == [(4 * MIB, 0, 0)] * 2
    await beta.call("deny", all=True)
    await until_swept()
    assert await counts(beta) == (0, 0, 0)


async def test_a_notice_of_held_mail_counts_its_files_and_names_none(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world, beta={"policy": [{"action": "hold"}]})
    await alpha.send("worker@beta", attach=[write(tmp_path / f"secret{n}", MIB) for n in (1, 2)])
    summary = Summary("beta", bodies=True)
    events = event_log.between(beta.db, ["held"], 0, 10**6)
    summary.add(events, lambda event: event_log.details(beta.db, event))
    assert "to worker@beta, with 2 files (2 MiB), is held." in summary.text
    assert json.loads(summary.as_json())["items"][0]["files"] == {"count": 2, "bytes": 2 * MIB}
    assert b"secret" not in summary.as_json()

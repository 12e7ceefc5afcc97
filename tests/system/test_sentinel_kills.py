"""Sentinels on real nodes that are killed."""

import random
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack

from tests.system.harness import eventually, pair

ROUNDS, EACH = 5, 4


def finish(folder, content):
    (folder / "DONE.tmp").write_text(content)
    (folder / "DONE.tmp").rename(folder / "DONE")


def test_g8_every_sentinel_ends_with_exactly_one_notice_under_sigkill(make_node, tmp_path):
    alpha, beta = make_node("alpha", {"agents": {"pm": {}}}), make_node("beta")
    pair(alpha, beta)
    chance, expected, pm = random.Random(8), {}, alpha.client("pm")

    def arm(end, kind, params, **options):
        armed = beta.call("watch", kind=kind, params=params, notify="pm@alpha", **options)
        expected[armed["id"]] = f"sentinel.{end}"

    def arm_one_of_each(folder, jobs):
        """Returns what makes them end."""
        job = jobs.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        (bad := folder / "bad").mkdir(parents=True)
        (folder / "log").touch()
        arm("matched", "done", {"dir": str(folder)})
        arm("killed", "done", {"dir": str(bad)})
        arm("matched", "file", {"path": str(folder / "out")})
        arm("matched", "file", {"path": str(folder / "log"), "changed": True})
        arm("matched", "pid", {"pid": job.pid})
        arm("exhausted", "file", {"path": str(folder / "never")}, **{"for": chance.uniform(0.1, 1)})
        return [
            lambda: finish(folder, '{"status": "done"}'),
            lambda: finish(bad, '{"status": "nearly"}'),
            (folder / "out").touch,
            lambda: (folder / "log").write_text("more"),
            job.kill,
        ]

    with ExitStack() as jobs:
        for turn in range(ROUNDS):
            folders = [tmp_path / f"work-{turn}-{number}" for number in range(EACH)]
            events = [event for folder in folders for event in arm_one_of_each(folder, jobs)]
            chance.shuffle(events)
            killer = threading.Timer(chance.uniform(0, 0.005 * len(events)), beta.kill)
            killer.start()
            for event in events:
                event()
                time.sleep(0.005)  # Spreads them before, around and after the kill.
            killer.join()
            beta.up()
        eventually(lambda: not beta.call("watch.list")["items"])

    beta.restart()  # What has ended must stay so.
    eventually(lambda: beta.sees(alpha) and not beta.call("status")["counts"]["queued"])
    notices = Counter((notice.data["sentinel"], notice.kind) for notice in pm.inbox())
    assert notices == Counter(expected.items())

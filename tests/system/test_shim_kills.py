"""G7 and G11 with real processes, while their node is killed and restarted over and over.

SHIM_KILLS sets how often, and SHIM_KILLS_SEED chooses the work and the moments.
"""

import os
import random
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import psutil
import pytest

from meshpost import Client
from meshpost.errors import NodeDown
from tests.system.harness import TIMEOUT, eventually, has_ended

BLOWS = int(os.environ.get("SHIM_KILLS", "100"))
SEED = int(os.environ.get("SHIM_KILLS_SEED", "0"))
LINES = 2_000  # Half are printed before a blow, and half after it.
OBEY = {"command": ["sh"], "input": "body"}
AGENTS = {"echo-a": OBEY | {"reply": "stdout"}, "echo-b": OBEY | {"reply": "stdout"}}
AGENTS |= {"caller": OBEY}
SCRIPT = """
cd {folder}; echo start {name} >>ledger
seq -f '{name} %g' {half}
until [ -e {gate} ]; do sleep 0.1; done
{call}
seq -f '{name} %g' {next} {lines}
echo end {name} >>ledger; {end}
"""
SEND = "meshpost send user 'from {name}' >/dev/null || exit 99"
REPLY = """until [ -s {name}.id ]; do sleep 0.1; done
meshpost reply $(cat {name}.id) 'to {name}' >/dev/null || exit 99"""
ENDS = {  # The outcome, the exit code and the signal of each.
    "exit 0": ("succeeded", 0, None),
    "exit 3": ("failed", 3, None),
    "kill -USR1 $$": ("failed", None, "SIGUSR1"),
}


class Work(NamedTuple):
    name: str
    is_job: bool
    lane: str | None  # Its agent or its slot.
    gate: str  # The file that it waits for, halfway.
    call: str
    end: str

    @classmethod
    def drawn(cls, chance, name, blow):
        gate = f"blow-{min(blow + chance.choice([0, 0, 1, 2]), BLOWS)}"
        gate, call = chance.choice([gate, gate, "."]), chance.choice([SEND] + [""] * 5)
        if chance.random() < 0.5:
            slot = chance.choice([None, "gpu", "gpu", "disk"])
            return cls(name, True, slot, gate, call, chance.choice(list(ENDS)))
        agent = chance.choice(["echo-a", "echo-a", "echo-b", "echo-b", "caller"])
        return cls(name, False, agent, gate, REPLY if agent == "caller" else call, "exit 0")

    @property
    def output(self):
        return "".join(f"{self.name} {line}\n" for line in range(1, LINES + 1))

    def hand_to(self, node, folder):
        """Its id. The key makes it safe to ask again."""
        counts = {"half": LINES // 2, "next": LINES // 2 + 1, "lines": LINES}
        fields = self._asdict() | {"call": self.call.format(name=self.name)}
        script = SCRIPT.format(folder=folder, **fields, **counts)
        with Client(agent="pm", home=node.home) as pm:
            if self.is_job:
                terms = {"name": self.name, "slot": self.lane, "key": self.name}
                return pm.call("jobs.run", command=["sh", "-c", script], **terms)["id"]
            return pm.call("send", to=self.lane, body=script, key=self.name, wait=0)["id"]


class Ordeal:
    def __init__(self, node, folder, pool):
        self.node, self.folder, self.pool = node, folder, pool
        self.chance, self.ids = random.Random(SEED), {}

    def blow(self, number):
        chance = self.chance
        first, last = (Work.drawn(chance, f"w{number}{each}", number) for each in "ab")
        self._hand_over(first)
        how = chance.choice([self._kill_aimed] * 4 + [self._kill] * 3 + [self._restart] * 2)
        how(last, (self.folder / f"blow-{number}").touch)
        self._hand_over(last)

    def _hand_over(self, work):
        found = work.hand_to(self.node, self.folder)
        assert self.ids.setdefault(work, found) == found
        (self.folder / f"{work.name}.id").write_text(found)

    def _try(self, work):
        with suppress(NodeDown):
            self.ids[work] = work.hand_to(self.node, self.folder)

    def _kill_aimed(self, work, open_gate):
        """Somewhere between the call's arrival and its command's start."""
        self._kill(work, open_gate, 0.001 * 50 ** self.chance.random())

    def _kill(self, work, open_gate, after=None):
        call = self.pool.submit(self._try, work)
        time.sleep(after or self.chance.uniform(0, 0.4))
        self.node.daemon.kill()
        eventually(lambda: has_ended(self.node.daemon))
        call.result()
        open_gate()
        if self.chance.random() < 0.15:
            self.node.up()
        else:  # As under a service, where `restart` keeps the process.
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            self.node.daemon = psutil.Process(self.node.start("up", **quiet).pid)
            eventually(self._is_up)

    def _restart(self, work, open_gate):

        restart = self.pool.submit(self.node.restart_by_command)
        time.sleep(self.chance.uniform(0, 0.3))
        self._try(work)
        eventually(lambda: restart.done() or not self._is_up())
        open_gate()
        restart.result()

    def _is_up(self):
        with suppress(NodeDown):
            return self.node.call("status")
        return None


@pytest.mark.timeout(180 + 10 * BLOWS)
def test_all_work_runs_once_and_is_reported_once_and_truly(make_node, tmp_path):
    config = {"agents": AGENTS | {"pm": {}}, "scheduler": {"noEffectNudge": {"enabled": False}}}
    node = make_node("alpha", config)
    with ThreadPoolExecutor() as pool:
        ordeal = Ordeal(node, tmp_path, pool)
        for number in range(1, BLOWS + 1):
            ordeal.blow(number)
    ids, operator = ordeal.ids, node.client()

    def is_at_rest():
        assert operator.call("jobs")["items"] == []
        unread = [operator.call("trace", id=ids[work]) for work in ids if not work.is_job]
        assert {each["state"] for each in unread} == {"read"}
        return all(each["state"] != "running" for each in operator.pages("activations"))

    eventually(is_at_rest, 2 * TIMEOUT)
    eventually(lambda: not node.at_work())
    check_each_ran_once_and_alone(ids, (tmp_path / "ledger").read_text().splitlines())
    mail = node.client("pm").inbox()
    check_jobs(operator, ids, [each for each in mail if each.kind == "job.ended"])
    check_activations(node, ids, [each for each in mail if each.kind != "job.ended"])
    sent = sorted(f"from {work.name}" for work in ids if work.call == SEND)
    assert sorted(each.body for each in operator.inbox()) == sent


def check_each_ran_once_and_alone(works, ledger):
    lanes = defaultdict(list)
    for work in works:
        lanes[work.lane or work.name] += [f"start {work.name}", f"end {work.name}"]
    for lines in lanes.values():
        assert [each for each in ledger if each in lines] == lines


def check_jobs(operator, ids, notices):
    jobs = {work: ids[work] for work in ids if work.is_job}
    assert sorted(each.data["job"] for each in notices) == sorted(jobs.values())
    told = {each.data["job"]: each.data for each in notices}
    for work, job in jobs.items():
        data = told[job]
        assert (data["outcome"], data["exitCode"], data["signal"]) == ENDS[work.end], data
        assert data["tail"].endswith(f"{work.name} {LINES}")
        assert operator.call("jobs.logs", id=job)["text"] == work.output


def check_activations(node, ids, replies):
    """One whose node went before its command was started is cancelled, and has no output."""
    asked = [work for work in ids if not work.is_job]
    answers = [f"to {w.name}" if w.call == REPLY else w.output.rstrip() for w in asked]
    owed = zip(map(ids.get, asked), answers, strict=True)
    assert sorted((each.reply_to, each.body) for each in replies) == sorted(owed)
    logs = defaultdict(list)
    for each in node.client().pages("activations"):
        log = node.home / "runs" / each["id"] / "output.log"
        logs[each["state"]].append(log.read_text() if log.exists() else "")
    assert sorted(logs.pop("completed")) == sorted(work.output for work in asked)
    assert not any(logs.pop("cancelled", []))
    assert not logs

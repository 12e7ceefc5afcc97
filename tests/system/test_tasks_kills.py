"""A plan of twenty tasks on three real nodes, through a SIGKILL of each."""

import json
import sys
from collections import Counter

import psutil
import pytest

from tests.system.harness import eventually, has_ended, pair

PARTS = [f"part-{number}" for number in range(1, 20)]
CRASHES, ASKS = "part-3", "part-8"
WORKERS = {"alpha": 1, "beta": 2, "gamma": 2}
# It holds its task's lock while it lives, and works until the test lets it go.
WORKER = """
import fcntl, json, os, re, sys, time
from pathlib import Path
from meshpost import Client
from meshpost.client import restarts

restarts.LONGEST_RESTART = 0  # As if its node had been down for over a minute.
board, worker = Path(sys.argv[1]), f"{os.environ['MESHPOST_AGENT']}@{sys.argv[2]}"
signals = json.loads(Path(os.environ["MESHPOST_INPUT"]).read_text())["signals"]
tasks = [each["payload"] for each in signals if each["payload"].get("kind") == "task"]
if not tasks:
    sys.exit()
[task] = tasks
name, folder = task["body"].split()[0], Path(task["data"]["runDir"])
lock = (board / f"{name}.lock").open("w")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    (board / f"{name}.twice").touch()
with (board / "started").open("a") as started:
    started.write(f"{name} {worker} {os.getpid()}\\n")
while not (board / f"{name}.go").exists():
    time.sleep(0.02)

if (board / f"{name}.broken").exists():
    sys.exit("The compiler has crashed.")
status, report = "done", f"{name} is ported."
if name == "gather":
    files = [Path(each["path"]).read_text() for each in task["attachments"]]
    report = json.dumps([re.findall(r"(part-\\d+) is ported", task["body"]), files])
elif task["data"].get("resume"):
    report += f" I had asked: {(folder / 'earlier-report.md').read_text()}"
elif "unclear" in task["body"]:
    status, report = "blocked", "Which version?"
(folder / "out/made").write_text(name)
try:
    Client().call("done", run=task["data"]["run"], blocked=status == "blocked", report=report)
except Exception:  # Its node is down, so it takes the other way.
    (folder / "report.md").write_text(report)
    (folder / "DONE.tmp").write_text(json.dumps({"status": status}))
    (folder / "DONE.tmp").rename(folder / "DONE")
"""


class Team:
    def __init__(self, make_node, board):
        self.board, self.ids, self.down = board, {}, set()
        self.nodes = {}
        for name, count in WORKERS.items():
            command = [sys.executable, "-P", "-c", WORKER, str(board), name]
            agents = {f"dev-{n}": {"command": command, "role": "dev"} for n in range(1, count + 1)}
            self.nodes[name] = make_node(name, {"agents": agents})
        self.giver = self.nodes["alpha"]
        for name in ("beta", "gamma"):
            pair(self.giver, self.nodes[name])
        (board / "started").touch()

    def give(self, name, text="", **terms):
        sent = self.giver.call("task", to="any:dev", body=f"{name} {text}", queue=True, **terms)
        self.ids[name] = sent["id"]

    def tasks(self):
        return {e["body"].split()[0]: e for e in self.giver.call("tasks", all=True)["items"]}

    def starts(self):
        return [line.split() for line in (self.board / "started").read_text().split("\n")[:-1]]

    def at_work(self):
        """By task, the worker whose process is alive and has not been let go."""
        return {
            name: worker
            for name, worker, pid in self.starts()
            if not (self.board / f"{name}.go").exists() and _is_alive(int(pid))
        }

    def able(self):
        """Every worker of a node that is up, but for one that has failed."""
        return {
            each["address"]
            for name, node in self.nodes.items()
            if name not in self.down
            for each in node.call("agents")["items"]
            if each["address"].endswith(name)
            and each["role"] == "dev"
            and each["status"] != "failed"
        }

    def settle(self):
        """Until no worker is idle while a task waits. None can end, so that lasts once it is so."""

        def is_settled():
            tasks, at_work = self.tasks(), self.at_work()
            assert not list(self.board.glob("*.twice"))
            for name, task in tasks.items():
                if task["state"] == "open" and task["worker"].partition("@")[2] not in self.down:
                    assert at_work.get(name) == task["worker"], (task, at_work)
            waiting = [n for n in PARTS if tasks[n]["state"] == "waiting"]
            assert not (waiting and self.able() - set(at_work.values())), (waiting, at_work)
            return True

        eventually(is_settled)
        assert max(Counter(self.at_work().values()).values(), default=1) == 1

    def let_go(self, *names):
        for name in names:
            (self.board / f"{name}.go").touch()

    def on(self, *nodes):
        return [name for name, worker in self.at_work().items() if worker.endswith(nodes)]

    def reaches(self, name, state):
        eventually(lambda: self.tasks()[name]["state"] == state)
        return self.giver.call("tasks.show", id=self.ids[name])

    def kill(self, name):
        self.nodes[name].kill()
        self.down.add(name)

    def start(self, name):
        self.nodes[name].up()
        self.down.remove(name)


def _is_alive(pid):
    try:
        return not has_ended(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_plan_finishes_through_kills_a_crash_and_a_question(make_node, tmp_path):
    (board := tmp_path / "board").mkdir()
    team = Team(make_node, board)
    (broken := board / f"{CRASHES}.broken").touch()
    for name in PARTS:
        team.give(name, "is unclear." * (name == ASKS))
    team.give("gather", after=list(team.ids.values()))
    team.settle()
    assert sorted(team.at_work()) == PARTS[:5]

    team.let_go(CRASHES)
    assert "The compiler has crashed." in team.reaches(CRASHES, "stalled")["notice"]["body"]
    team.settle()

    # One worker finishes while its node is down, one lives on, and the others' queue still moves.
    team.kill("beta")
    team.let_go(early := team.on("beta")[0], *team.on("alpha", "gamma"))
    eventually(lambda: not any(_is_alive(int(pid)) for n, _, pid in team.starts() if n == early))
    team.settle()
    team.start("beta")
    team.settle()

    # The giver is down while results are sent, and again just as it hands out more.
    team.kill("alpha")
    team.let_go(*team.on("beta", "gamma"))
    team.start("alpha")
    team.kill("alpha")
    team.start("alpha")
    team.settle()

    broken.unlink()
    (board / f"{CRASHES}.go").unlink()
    team.giver.call("tasks.retry", id=team.ids[CRASHES])
    team.settle()
    assert len(team.at_work()) == sum(WORKERS.values())

    # A node dies just as its workers finish.
    team.let_go(ASKS, *team.on("gamma"))
    team.kill("gamma")
    team.start("gamma")
    asker = team.reaches(ASKS, "blocked")["worker"]
    team.settle()
    (board / f"{ASKS}.go").unlink()
    team.giver.call("tasks.resume", id=team.ids[ASKS], body=f"{ASKS} needs version 2.")
    while "gather" not in (at_work := eventually(team.at_work)):
        assert team.tasks()["gather"]["state"] == "waiting"
        team.let_go(*at_work)
        team.settle()

    for name in WORKERS:
        team.kill(name)
    for name in WORKERS:
        team.start(name)
    team.let_go("gather")
    reports, files = json.loads(team.reaches("gather", "done")["report"])
    assert sorted(reports) == sorted(files) == sorted(PARTS)
    assert {each["state"] for each in team.tasks().values()} == {"done"}
    resumed = team.reaches(ASKS, "done")
    assert (resumed["worker"], "I had asked: Which version?" in resumed["report"]) == (asker, True)
    assert not list(board.glob("*.twice"))
    assert [name for name, _, _ in team.starts()].count(early) == 1
    workers = Counter(name for name, _ in {(name, worker) for name, worker, _ in team.starts()})
    assert {name for name, count in workers.items() if count > 1} <= {CRASHES}
    news = Counter((each["replyTo"], each["kind"]) for each in team.giver.call("inbox")["items"])
    expected = Counter((each, "sentinel.matched") for each in [*team.ids.values(), team.ids[ASKS]])
    assert news == expected + Counter([(team.ids[CRASHES], "task.stalled")])

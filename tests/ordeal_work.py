"""The files, tasks and jobs of an ordeal. They begin before a kill, and end around a later one."""

import random
import sys
from collections import Counter
from itertools import count
from typing import ClassVar

from meshpost.units import MIB
from tests.files.samples import sha256, write
from tests.ordeal_ledger import WorkLedger

# Each notes its start on the board, and works until its gate is there.
JOB = 'echo "$1" >>starts; until [ -e "$1.gate" ]; do sleep 0.2; done; cp "$1" "$1.made"'
WORKER = """
import json, os, shutil, time
with open(os.environ["MESHPOST_INPUT"]) as given:
    mail = [each["payload"] for each in json.load(given)["signals"]]
for task in (each for each in mail if each.get("kind") == "task"):
    gate, folder = task["body"].split("\\n")[0], task["data"]["runDir"]
    with open(os.path.dirname(gate) + "/starts", "a") as starts:
        print(os.path.basename(gate), file=starts)
    while not os.path.exists(gate):
        time.sleep(0.2)
    shutil.copyfile(task["attachments"][0]["path"], folder + "/out/made")
    with open(folder + "/DONE.tmp", "w") as done:
        done.write('{"status": "done"}')
    os.rename(folder + "/DONE.tmp", folder + "/DONE")
"""


class Work:
    """All of it reports to an agent `desk`, which is on another node than the work."""

    AGENTS: ClassVar = {"desk": {}, "worker": {"command": [sys.executable, "-ISc", WORKER]}}

    def __init__(self, hosts, folder, seed):
        self.ledger, self._hosts, self._board = WorkLedger(), hosts, folder / "board"
        self._desks = {host: host.client("desk") for host in hosts}
        self._chance, self._numbers, self._gates = random.Random(f"{seed} work"), count(), []
        self.interrupted = Counter()
        write(self._board / "starts", 0)

    def go_on(self, victims):
        """Every node is up. Each victim gets one end of a transfer, of a task and of a job."""
        self.read()
        self.let_finish()
        for victim in victims:
            other = self._chance.choice([each for each in self._hosts if each is not victim])
            for begin in (self._give_task, self._run_job, self._send_files):
                begin(*self._chance.sample([victim, other], 2), str(next(self._numbers)))

    def note_a_kill(self, victim):
        status = victim.call("status")
        files, tasks, jobs = status["files"], status["tasks"], status["jobs"]
        self.interrupted["transfers"] += files["sending"] + files["receiving"]
        self.interrupted.update(tasks=tasks["open"], jobs=jobs["running"])

    def let_finish(self):
        while self._gates:
            self._gates.pop().touch()

    def read(self):
        for desk in self._desks.values():
            for each in (got := desk.receive(limit=200)):
                hashes = {file.name: sha256(file.path) for file in each.attachments}
                self.ledger.came[each.id] = (*_about(each), hashes)
            desk.ack([each.id for each in got])
        self.ledger.starts = (self._board / "starts").read_text().split()

    def is_over(self):
        counts = [host.call("status") for host in self._hosts]
        return not any(any(each[name].values()) for each in counts for name in ("tasks", "jobs"))

    def _file(self, name, most):
        return write(self._board / name, self._chance.randint(0, most))

    def _send_files(self, here, there, name):
        paths = {f"{name}-{most}": self._file(f"{name}-{most}", most) for most in (9, 8 * MIB)}
        sent = self._desks[here].send(
            f"desk@{there.name}", "Files.", attach=list(paths.values()), wait=0
        )
        self.ledger.due["files", sent.id] = {name: sha256(paths[name]) for name in paths}

    def _give_task(self, here, there, name):
        path = self._file(name, MIB)
        self._gates.append(gate := self._board / f"{name}.gate")
        terms = {"attach": [path], "cwd": "/", "heartbeat": "1h", "wait": 0}
        sent = self._desks[here].call("task", to=f"worker@{there.name}", body=str(gate), **terms)
        self.ledger.due["task", sent["id"]] = {"made": sha256(path)}

    def _run_job(self, here, there, name):
        path, made = self._file(name, MIB), f"{name}.made"
        self._gates.append(self._board / f"{name}.gate")
        terms = {"cwd": self._board, "notify": f"desk@{there.name}", "collect": made}
        job = self._desks[here].run(["sh", "-c", JOB, "sh", name], **terms)
        self.ledger.due["job", job.id] = {made: sha256(path)}


def _about(message):
    """What a message is the end of, and whether that went well."""
    if message.kind.startswith("job."):
        return ("job", message.data["job"]), message.data["outcome"] == "succeeded"
    if message.kind == "message":
        return ("files", message.id), True
    return ("task", message.reply_to), message.kind == "sentinel.matched"

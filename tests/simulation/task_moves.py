"""Checks of each move of a task or a run. This looks inside, at the commit that makes it."""

from pathlib import Path
from typing import NamedTuple

from tests.simulation.history import body_of

UNFINISHED = ("waiting", "open", "stalled")
STARTED = ("working", "stalled", "stopping")
ENDING = ("stopping", "ended")
ACTIVE = ("working", "stopping")


class Run(NamedTuple):
    id: str  # Of its attempt.
    task: str
    worker: str
    state: str
    role: str | None
    first_choice: str
    number: int
    folder: str | None
    activation: str | None


_RUNS = """
SELECT m.id, r.task, r.worker, r.state, r.role, m.recipient, m.number,
       json_extract(m.data, '$.runDir'), r.activation
FROM task_runs AS r JOIN messages AS m ON m.number = r.message"""
# One commit may move a task twice.
_LOG_OF_MOVES = """
CREATE TEMP TABLE moves (id, was, state, reason);
CREATE TEMP TRIGGER moved AFTER UPDATE ON tasks WHEN old.state != new.state
BEGIN INSERT INTO moves VALUES (new.id, old.state, new.state, new.reason); END"""
_ATTEMPTS = """
SELECT a.id, t.id, a.worker, json_extract(m.data, '$.resume') FROM task_attempts AS a
JOIN tasks AS t ON t.message = a.task JOIN messages AS m ON m.number = a.message ORDER BY 1"""


class TaskMoves:
    def __init__(self, node):
        self._node, self._history = node, node.history
        self.runs, self._moves_seen = {}, 0
        node.db.real.executescript(_LOG_OF_MOVES)

    def look(self):
        db, before = self._node.db.real, self.runs
        self._look_at_attempts(db)
        self._look_at_tasks(db)
        self.runs = {run.id: run for run in map(Run._make, db.execute(_RUNS))}
        for run in self.runs.values():
            was = before[run.id].state if run.id in before else "queued"
            if run.state == was:
                continue
            self._node.note(f"run {run.state}", run.task, run.id, run.worker)
            if was == "queued" and run.state in STARTED:
                self._check_start(run, before)
            if run.state == "stalled":
                self._check_stall(db, run)
            if run.state == "ended":
                self._check_stop(db, run)

    def _look_at_attempts(self, db):
        """An attempt may be left running only by a retry, while its node is out of reach."""
        node = self._node
        for attempt, task_id, worker, resumes in db.execute(_ATTEMPTS).fetchall():
            if attempt in self._history.attempts:
                continue
            self._history.attempts[attempt] = task_id, worker.rpartition("@")[2]
            node.note("attempt", task_id, attempt, worker)
            task = self._history.task_with(task_id)
            for other, (its_task, there) in self._history.attempts.items():
                if its_task != task_id or other == attempt or there == node.name or resumes:
                    continue
                if task and task.may_be_retried and not node.reaches(there):
                    self._history.left_running.add(other)

    def _look_at_tasks(self, db):
        """Counts the ends that its giver is to hear of."""
        query = "SELECT rowid, * FROM moves WHERE rowid > ?"
        for number, task_id, was, state, reason in db.execute(query, (self._moves_seen,)):
            self._moves_seen = number
            self._node.note(f"task is {state}", task_id, reason)
            is_late = was not in UNFINISHED and state in ("done", "blocked")
            if not (state in UNFINISHED or is_late or reason == "pm cancelled it."):
                self._history.ends[task_id].append(state)

    def _check_start(self, run, before):
        node, history = self._node, self._history
        for there in node.world.nodes.values():
            for other in there.task_moves.runs.values():
                if other.task != run.task or other.id == run.id:
                    continue
                is_at_work = other.id in there.runners.at_work()
                if (there, other.worker) == (node, run.worker) and other.state in ENDING:
                    continue  # One agent has one activation at a time.
                if other.id in history.reported:
                    continue  # Its worker has finished. Its process or its record is yet to end.
                if not (is_at_work or other.state in STARTED):
                    continue
                if {run.id, other.id} & history.left_running:
                    history.seen["retried past a node out of reach"] += 1
                else:
                    how = f"{run.task} runs on {node.name} and on {there.name} at once"
                    history.breach("once", node.name, how)
        if not ((task := history.task_with(run.task)) and task.queue):
            return
        for other in self.runs.values():
            if other.task != run.task and other.worker == run.worker and other.state in ACTIVE:
                its = history.task_with(other.task)
                was = before[other.id].state if other.id in before else "queued"
                if was in ACTIVE or (was == "queued" and its and its.queue):
                    how = f"{run.worker}@{node.name} was given {run.task} beside {other.task}"
                    history.breach("queue", node.name, how)

    def _check_stall(self, db, run):
        node = self._node
        query = """SELECT stage, state FROM signals JOIN agents ON address = target
                   WHERE message = ?"""
        stage, state = db.execute(query, (run.number,)).fetchone() or (None, None)
        has_a_job = any(job.owner == run.worker for job in node.shims.at_work())
        if (
            (run.id in node.runners.at_work() and state != "stopped")
            or (stage == "pending" and state != "stopped")
            or (has_a_job and state != "stopped")
            or Path(run.folder, "DONE").exists()
        ):
            node.history.breach("G10", node.name, f"{run.task} was called stalled, and was moving")

    def _check_stop(self, db, run):
        """Its giver takes the notice to mean that the work has stopped."""
        query = """SELECT 1 FROM messages WHERE kind = 'sentinel.killed'
                   AND coalesce(json_extract(data, '$.taskAttempt'), reply_to) = ?
                   AND json_extract(data, '$.reason') = 'Its giver cancelled it.'"""
        if db.execute(query, (run.id,)).fetchone():
            self._history.cancelled.add(run.id)
            self._history.seen["activation stopped for a cancel"] += bool(run.activation)
            if run.id in self._node.runners.at_work():
                how = f"{run.task} was cancelled, and {run.worker} is still at work on it"
                self._history.breach("cancel", self._node.name, how)


def check_handed(node, message):
    """For an attempt at a task of a plan."""
    history, task = node.history, node.history.tasks[body_of(message)]
    history.seen["task after others"] += bool(task.after)
    for earlier in task.after:
        if not earlier.was_done:
            history.breach("after", node.name, f"{task.id} started before {earlier.id} was done")
        elif not message["data"].get("resume") and f"[{earlier.id}" not in message["body"]:
            history.breach("after", node.name, f"{task.id} lacks the report of {earlier.id}")

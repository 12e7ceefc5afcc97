"""G10, and that no worker stays free beside a task: all the time, and then once all is still."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import trio

from meshpost.errors import Refused
from tests.simulation import job_checks
from tests.simulation.client import Client
from tests.simulation.givers import BOUNCED
from tests.simulation.task_moves import ACTIVE, STARTED

LOOK_EVERY, PATIENCE = 1, 4  # Seconds, and looks. A write that found no room is tried within that.
ENDS = ("bounce", "sentinel.matched", "sentinel.exhausted", "sentinel.killed")

_AT_REST = """
SELECT address, state, role FROM agents WHERE runner != 'attached' AND state != 'running'
AND NOT EXISTS (SELECT 1 FROM signals WHERE target = address AND stage IN ('pending', 'out'))"""
_WITH_JOBS = "SELECT owner FROM jobs WHERE ended_at IS NULL"
_READY = """
SELECT id, address FROM tasks AS t WHERE state = 'waiting'
AND NOT EXISTS (SELECT 1 FROM task_attempts WHERE task = t.message AND NOT over)
AND NOT EXISTS (SELECT 1 FROM task_order JOIN tasks AS e ON e.message = earlier
                WHERE task = t.message AND e.state != 'done')"""
_CHOSEN = """
SELECT worker FROM task_attempts JOIN tasks ON attempt = task_attempts.message
WHERE state IN ('waiting', 'open') AND NOT over"""


async def watch(node):
    """This looks inside. What is wrong at several looks running is not on its way to be mended."""
    wrong = Counter()
    while True:
        await trio.sleep(LOOK_EVERY)
        if not node.node or node.db.fullness:
            wrong.clear()
            continue
        wrong = Counter({each: wrong[each] + 1 for each in _overlooked(node)})
        for (rule, how), looks in wrong.items():
            if looks == PATIENCE:
                node.history.breach(rule, node.name, how)


def _overlooked(node):
    yield from job_checks.overlooked(node)
    runs = [run for run in node.task_moves.runs.values() if run.state != "ended"]
    if runs:
        resting, free = {each for each, *_ in node.db.execute(_AT_REST)}, _free(node)
        resting -= {owner for (owner,) in node.db.execute(_WITH_JOBS)}
    for run in runs:
        if run.state == "working" and run.worker in resting and not _is_done(run):
            yield "G10", f"nothing will move {run.task} on, and {node.name} has not said so"
        if run.state == "working" and any(job.owner == run.worker for job in node.shims.at_work()):
            node.history.seen["task's worker has a job"] += 1
        if run.state == "queued":
            # Another than its first choice may have it only if the policy is the same for both.
            is_open = run.role and not any("to" in rule for rule in node.settings.policy)
            for agent, role in free.items():
                has_role = run.role in (None, f"any:{role}")
                if has_role and (is_open or agent == run.first_choice):
                    yield "idle", f"{agent}@{node.name} is free, and {run.task} waits there"
    for task_id, address in node.db.execute(_READY).fetchall():
        if address == "any:worker" and not node.settings.has_quotas:
            for worker in _free_workers(node):
                yield "idle", f"{worker} is free, and {task_id} waits on {node.name}"


def _is_done(run):
    return Path(run.folder, "DONE").exists()


def _free(node):
    """By name, the role of each of its agents that is free."""
    runs = node.task_moves.runs.values()
    busy = {r.worker for r in runs if r.state in ACTIVE or (r.state == "queued" and not r.role)}
    rows = node.db.execute(_AT_REST)
    return {agent: role for agent, state, role in rows if state == "quiet" and agent not in busy}


def _free_workers(node):
    """In a storm, only its own: what it has heard of others may be old."""
    mesh, chosen = node.world, {worker for (worker,) in node.db.execute(_CHOSEN)}
    peers = [] if mesh.is_stormy else filter(node.reaches, mesh.reachable(node.name))
    for there in map(mesh.nodes.get, [node.name, *peers]):
        for agent, role in _free(there).items():
            if role == "worker" and f"{agent}@{there.name}" not in chosen:
                yield f"{agent}@{there.name}"


async def judge_what_is_left(mesh):
    """Nothing moves any more, so what each giver is shown must be all of the truth."""
    wrong, told = [], mesh.history.answers("task.stalled")
    for node in mesh.nodes.values():
        listed = (await Client(node).insist("tasks", all=True))["items"]
        states = {each["id"]: each["state"] for each in listed}
        for task in listed:
            runs = [
                (there, run)
                for there in mesh.nodes.values()
                for run in there.task_moves.runs.values()
                if run.task == task["id"] and run.state in ("queued", *STARTED)
            ]
            mesh.history.seen[f"task left {task['state']}"] += 1
            if task["state"] == "cancelled" and (runs or task["waitingFor"]):
                wrong.append(("cancel", f"{task['id']} is cancelled, and has not stopped"))
            elif why := _untruth(node, task, runs, states, told[task["id"]]):
                wrong.append(("G10", f"{task['id']} is {task['state']}, {why}"))
    return wrong


def _untruth(node, task, runs, states, stalls):
    named = task["waitingFor"] or ""
    if task["state"] == "stalled":
        if not any(run.state == "stalled" for _, run in runs):
            return "and no run of it is"
        return None if stalls else "and its giver was not told"
    if task["state"] == "open":  # The node cannot know what an attached agent is about to do.
        has_it = any(run.worker == "pm" and run.state == "working" for _, run in runs)
        is_behind = any(run.state == "queued" for _, run in runs) and named.endswith("to be free")
        return None if has_it or is_behind else f"with nobody at work on it ({named})"
    if task["state"] != "waiting":
        return None
    if first := [each for each in task["after"] if states[each] != "done"]:
        has_hope = all(states[each] in ("waiting", "open", "stalled", "blocked") for each in first)
        is_true = f"{first[0]}, which is {states[first[0]]}" in named
        return None if has_hope and is_true else f"for {named}, but comes after {first}"
    is_queued = any(run.state == "queued" for _, run in runs)
    is_for_a_worker = " to be free" in named or named.startswith("a worker")
    has_none = task["worker"] == "any:worker" and not any(_free_workers(node))
    return None if is_for_a_worker and (is_queued or has_none) else f"for {named}, which is untrue"


async def cancel_what_is_left(mesh):
    for node in mesh.nodes.values():
        pm = Client(node, "pm")
        for task in reversed((await pm.insist("tasks"))["items"]):
            if mesh.history.task_with(task["id"]):
                with suppress(Refused):  # Its time has just run out.
                    await pm.insist("tasks.cancel", id=task["id"])


def each_end_is_heard_once(mesh, history):
    heard = history.answers(*ENDS)
    for task in history.tasks.values():
        ends, told = history.ends[task.id], heard[task.id] if task.id else []
        owed = len(ends) - (task.quiet and "done" in ends)
        history.seen["quiet task done"] += task.quiet and "done" in ends
        spared = min(task.told_by_call, sum(each in BOUNCED for each in ends))
        if not owed - spared <= len(told) <= owed:
            yield f"{task.id} ended as {ends}, and its giver heard of {len(told)} ends"
        if len(ends) > 1 and not (task.asked or task.may_be_retried):
            yield f"{task.id} ended as {ends}, and nobody had taken it up again"
        if "done" in ends and not task.was_done:
            yield f"{task.id} shows as done, and no worker had said so"

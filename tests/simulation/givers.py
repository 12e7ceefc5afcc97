"""The agent `pm` gives plans of tasks, and cancels, retries and resumes them."""

import json
from contextlib import suppress
from pathlib import Path

import trio

from meshpost.errors import NotFound, Refused
from tests.simulation import originals
from tests.simulation.client import Client
from tests.simulation.history import SECRET, Given

BOUNCED = ("refused", "failed")


class Giver:
    def __init__(self, mesh, node):
        self._mesh, self._node, self._history = mesh, node, mesh.history
        self._chance, self._pm = mesh.chance(f"{node.name} giver"), Client(node, "pm")

    async def give_plan(self, later):
        """Some side by side, and perhaps one after them. `later` runs what is done about them."""
        chance, to, plan = self._chance, self._address(), []
        queue, is_easy = chance.random() < 0.7, chance.random() < 0.3
        for _ in range(chance.choice([1, 2, 3])):
            plan += await self._give(to, queue, [], is_easy)
        if plan and chance.random() < (0.8 if is_easy else 0.3):
            plan += await self._give(self._address(), chance.random() < 0.5, plan[-2:], False)
        for task in plan:
            if not is_easy:
                later.start_soon(self._look_after, task)

    def _address(self):
        node = self._chance.choice([self._node.name, *self._mesh.reachable(self._node.name) * 2])
        role = ["any:worker", f"any:worker@{node}"] * 3
        return self._chance.choice([*role, f"bot@{node}", f"bot@{node}", f"pm@{node}"])

    async def _give(self, to, queue, after, is_easy):
        chance, node, tasks = self._chance, self._node, self._history.tasks
        body = f"{SECRET}task-{len(tasks)}"
        quiet, result = chance.random() < 0.2, originals.drawn(chance, body)
        tasks[body] = task = Given(body, node.name, queue, list(after), quiet, result, is_easy)
        terms = {"queue": queue, "quiet": quiet, "after": [each.id for each in after]}
        terms |= {
            "for": None if is_easy else chance.choice([4, 10, None, None]),
            "key": body,
            "wait": 0,
        }
        terms["priority"] = chance.choice(["P2", "P3", "P3"])
        with suppress(Refused, NotFound):  # No room, no worker, or it follows one that was lost.
            sent = await self._pm.insist("task", to=to, body=body, **terms)
            task.told_by_call += sent["state"] in BOUNCED
            task.id = sent["id"]
            node.note("task given", task.id, body, to, terms, sent["state"])
            kind = "a role" if "@" not in to else "a role on a node" if ":" in to else "an agent"
            self._history.seen[f"queued for {kind}"] += queue
            return [task]
        return []

    async def _look_after(self, task):
        chance, node = self._chance, self._node
        for _ in range(chance.choice([1, 2, 3])):
            with trio.move_on_after(chance.choice([0, 0.5, 2, 5, 5])):
                if chance.random() >= 0.6:
                    await trio.sleep_forever()
                await self._until_at_work(task)  # Or few would come in the midst of its work.
            with suppress(Refused, NotFound):  # It has moved on meanwhile.
                shown = await Client(node, "pm").once("tasks.show", id=task.id)
                if shown and shown["state"] in ("blocked", "stalled") and chance.random() < 0.7:
                    await self._steer(task, "resume", "pm", body=f"{task.body}\nGo on.")
                elif chance.random() < 0.3:
                    await self._steer(task, "cancel", chance.choice(["pm", "user"]))
                elif chance.random() < 0.8:
                    to = chance.choice([None, self._address()])
                    await self._steer(task, "retry", "pm", to=to)

    async def _until_at_work(self, task):
        def is_at_work():
            at_work = (
                each for node in self._mesh.nodes.values() for each in node.runners.at_work()
            )
            return any(self._history.attempts[each][0] == task.id for each in at_work)

        while not is_at_work():  # noqa: ASYNC110
            await trio.sleep(0.25)

    async def _steer(self, task, how, who, **args):
        task.asked.append(how)
        self._node.note(f"asks to {how}", task.id, who, args)
        record = await Client(self._node, who).once(f"tasks.{how}", id=task.id, **args)
        task.told_by_call += how != "cancel" and (not record or record["state"] in BOUNCED)
        if record:
            self._node.note(f"task {how}", task.id, record["state"], record["waitingFor"])


async def work_on(node, chance, client, message):
    """What any worker does with a task of a plan, when its turn is nearly over."""
    history, terms = node.history, message["data"]
    task = history.task_in(message)
    fate = 1 if task.is_easy else chance.random()
    if fate < 0.25:
        return
    status, folder = "blocked" if fate < 0.4 else "done", Path(terms["runDir"])
    if not folder.is_dir():  # It was pruned.
        return
    originals.write(folder / "out", task.result)
    history.reported.add(message["id"])
    task.was_done |= status == "done"
    node.note(f"worker says {status}", task.id, message["id"])
    if chance.random() < 0.4:
        (folder / "DONE").write_text(json.dumps({"status": status}))
        return
    with suppress(Refused, NotFound):  # It has ended.
        await client.once("done", run=terms["run"], blocked=status == "blocked")

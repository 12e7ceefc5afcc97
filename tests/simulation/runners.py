"""The runners of one simulated node. They answer, fail or hang, and outlive their node."""

import json

import trio

from scheduler.runners.runner import INPUT, Outcome
from tests.simulation import file_checks, givers, task_moves
from tests.simulation.client import Client
from tests.simulation.settings import TIMEOUT


class Runners:
    def __init__(self, node):
        self._node, self._chance = node, node.world.chance(f"{node.name} runners")
        self._alive = {}  # By activation, its agent.
        self._tasks = {}  # By activation, the attempts that it was handed.
        self._failure_rate = self._chance.choice([0.1, 0.3, 0.8])

    async def run(self, launch, remember):
        node, history = self._node, self._node.history
        address = f"{launch.agent}@{node.name}"
        if launch.agent in self._alive.values():
            history.overlaps.append(address)
        self._alive[launch.activation] = launch.agent
        began = node.note("activation", launch.agent, launch.activation)
        self._check_against_settings(launch, address)
        given = json.loads((launch.folder / INPUT).read_text())
        had = {(each["id"], address) for each in _messages(given["signals"])}
        tasks = list(filter(history.task_in, _messages(given["signals"])))
        for task in tasks:
            if task["id"] in history.cancelled:
                history.breach("cancel", node.name, f"{address} was started on {task['id']}")
        self._tasks[launch.activation], outcome = [each["id"] for each in tasks], None
        try:
            with trio.move_on_after(TIMEOUT - 0.001) as overdue:
                await trio.sleep(self._chance.choice([0, 0, 1]))  # As to fetch an image.
                self._hand_over(launch.agent, given)
                history.silent -= had
                await remember("simulated")
                outcome = await self._work(launch, tasks)
            if overdue.cancelled_caught or outcome.error:
                history.failures.update(had)
                node.note("runner failed" if outcome else "runner hung")
            return outcome or await trio.sleep_forever()
        finally:
            if not (outcome or node.is_dead):
                with trio.CancelScope(shield=True):
                    await trio.sleep(self._chance.choice([0, 1]))
            if outcome or not node.is_dead:
                del self._alive[launch.activation]
            if not outcome.stdout if outcome else self._may_not_reply(launch.agent, began):
                history.silent |= had

    def at_work(self):
        return [attempt for activation in self._alive for attempt in self._tasks[activation]]

    async def end_leftovers(self, handles):
        await trio.sleep(self._chance.choice([0, 2]))
        if self._node.world.is_stormy and self._chance.random() < 0.2:
            raise OSError("it will not die")
        for activation in handles:
            if self._alive.pop(activation, None):
                self._node.note("leftover runner ended", activation)

    def _check_against_settings(self, launch, address):
        name, history = self._node.name, self._node.history
        possible = history.in_force(name, history.step - 1)
        agents = filter(None, (each.agent(launch.agent) for each in possible))
        ways = [(each.input, each.reply) for each in agents if not each.is_attached]
        if (launch.spec.input, launch.spec.reply) not in ways:
            history.breach("reloads", name, f"{address} was started with its old settings")
        if len(self._alive) > max(each.slots for each in possible):
            history.breach("reloads", name, f"{address} was started with no slot free")
        if address in history.stopped:
            history.breach("reloads", name, f"{address} was started while it was stopped")

    def _may_not_reply(self, agent, since):
        agents = [each.agent(agent) for each in self._node.history.in_force(self._node.name, since)]
        return any(each and (each.reply == "none" or each.is_attached) for each in agents)

    def _hand_over(self, agent, given):
        node, history = self._node, self._node.history
        for part in ("interrupted", "signals"):
            for message in _messages(given[part]):
                history.hand_over(node.name, agent, message, part == "interrupted")
                if message["body"]:  # Otherwise it was pruned, which G1 judges.
                    file_checks.check_handed(node, agent, message)
                if history.task_in(message):
                    task_moves.check_handed(node, message)
        for signal in given["signals"]:
            if signal["kind"] != "message.created":
                node.note("got signal", agent, signal["id"])
                history.signals_got[node.name, signal["id"]].append(signal)

    async def _work(self, launch, tasks):
        chance = self._chance
        await trio.sleep(chance.choice([0.01, 1, 4]))
        if not self._node.world.is_stormy or chance.random() > self._failure_rate:
            for task in tasks:
                await givers.work_on(
                    self._node, chance, Client(self._node, token=launch.token), task
                )
            says_something = chance.random() < 0.8 and launch.spec.reply == "stdout"
            return Outcome(None, "an answer" if says_something else "")
        if chance.random() < 0.25:
            await trio.sleep_forever()
        return Outcome("The command exited with status 1.")


def _messages(signals):
    return [each["payload"] for each in signals if each["kind"] == "message.created"]

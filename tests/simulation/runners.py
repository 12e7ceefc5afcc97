"""The runners of one simulated node. They answer, fail or hang, and outlive it until a reboot."""

import json

import trio

from scheduler.runners.outcomes import timed_out
from scheduler.runners.runner import INPUT, End, Outcome
from tests.simulation import file_checks, givers, jobs, task_moves
from tests.simulation.client import Outlasting
from tests.simulation.settings import TIMEOUT


class Work:
    """One activation's runner."""

    def __init__(self, launch, began, had, tasks):
        self.launch, self.began, self.had, self.tasks = launch, began, had, tasks
        self.outcome, self.gone = None, trio.Event()
        self.stop, self.power = trio.CancelScope(), trio.CancelScope()
        self.has_outlived = self.is_overdue = False


class Runners:
    def __init__(self, node):
        self._node, self._chance = node, node.world.chance(f"{node.name} runners")
        self._alive, self._all = {}, {}  # By activation.
        self._failure_rate = self._chance.choice([0.1, 0.3, 0.8])

    async def start(self, launch, remember):
        node, history = self._node, self._node.history
        address = f"{launch.agent}@{node.name}"
        if any(each.launch.agent == launch.agent for each in self._alive.values()):
            history.overlaps.append(address)
        began = node.note("activation", launch.agent, launch.activation)
        given = json.loads((launch.folder / INPUT).read_text())
        had = {(each["id"], address) for each in _messages(given["signals"])}
        tasks = list(filter(history.task_in, _messages(given["signals"])))
        self._alive[launch.activation] = work = Work(launch, began, had, tasks)
        self._check_against_settings(launch, address)
        for task in tasks:
            if task["id"] in history.cancelled:
                history.breach("cancel", node.name, f"{address} was started on {task['id']}")
        try:
            await trio.sleep(self._chance.choice([0, 0, 1]))  # As to fetch an image.
        except BaseException:
            self._end(work)
            raise
        self._hand_over(launch.agent, given)
        history.silent -= had
        self._all[launch.activation] = work
        node.world.nursery.start_soon(self._live, work)
        await remember("simulated")

    async def attach(self, running):
        if not (work := self._all.get(running.activation)):
            return End(None)
        await work.gone.wait()
        if work.has_outlived and work.outcome:
            self._node.note("runner collected by a later node", running.activation)
        return End(work.outcome)

    async def stop(self, running):
        if (work := self._all.get(running.activation)) and not work.gone.is_set():
            if self._node.world.is_stormy and self._chance.random() < 0.1:
                raise OSError("it will not die")
            work.stop.cancel()
            if work.has_outlived:
                self._node.note("leftover runner ended", running.activation)
        return await self.attach(running)

    def outlive(self):
        for work in self._alive.values():
            work.has_outlived = True

    def reboot(self):
        """The end of an activation is not synced, so one that was not collected may be lost."""
        for activation, work in list(self._all.items()):
            work.power.cancel()
            if activation in self._alive:
                self._node.note("runner lost to a reboot", activation)
            elif self._chance.random() < 0.5:
                del self._all[activation]

    def at_work(self):
        return [task["id"] for work in self._alive.values() for task in work.tasks]

    async def _live(self, work):
        node = self._node
        with work.power:
            with work.stop, trio.move_on_after(TIMEOUT) as overdue:
                work.outcome = await self._work(work.launch, work.tasks)
            if not work.outcome:
                await trio.sleep(self._chance.choice([0, 1]))
            if overdue.cancelled_caught:
                work.outcome, work.is_overdue = Outcome(timed_out(TIMEOUT)), True
            if work.outcome and work.outcome.error:
                node.history.failures.update(work.had)
                node.note("runner hung" if overdue.cancelled_caught else "runner failed")
        self._end(work)

    def _end(self, work):
        del self._alive[work.launch.activation]
        work.gone.set()
        if work.outcome and not work.is_overdue:
            is_silent = not work.outcome.stdout
        else:
            is_silent = self._may_not_reply(work.launch.agent, work.began)
        if is_silent:
            self._node.history.silent |= work.had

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
        chance, client = self._chance, Outlasting(self._node, token=launch.token)
        await trio.sleep(chance.choice([0.01, 1, 4]))
        if not self._node.world.is_stormy or chance.random() > self._failure_rate:
            if self._node.world.is_stormy and chance.random() < (0.3 if tasks else 0.05):
                await jobs.run_as_runner(self._node, chance, client, launch.agent)
            for task in tasks:
                await givers.work_on(self._node, chance, client, task)
            says_something = chance.random() < 0.8 and launch.spec.reply == "stdout"
            return Outcome(None, "an answer" if says_something else "")
        if chance.random() < 0.25:
            await trio.sleep_forever()
        return Outcome("The command exited with status 1.")


def _messages(signals):
    return [each["payload"] for each in signals if each["kind"] == "message.created"]

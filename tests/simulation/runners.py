"""The runners of one simulated node. They answer, fail or hang, and outlive their node."""

import json

import trio

from scheduler.runners.runner import INPUT, Outcome

TIMEOUT = 6  # Seconds.


class Runners:
    def __init__(self, node):
        self._node, self._chance = node, node.world.chance(f"{node.name} runners")
        self._alive = {}  # By activation, its agent.
        self._failure_rate = self._chance.choice([0.1, 0.3, 0.8])

    async def run(self, launch, remember):
        node, history = self._node, self._node.history
        if launch.agent in self._alive.values():
            history.overlaps.append(f"{launch.agent}@{node.name}")
        self._alive[launch.activation] = launch.agent
        node.note("activation", launch.agent, launch.activation)
        given = json.loads((launch.folder / INPUT).read_text())
        outcome = None
        try:
            with trio.move_on_after(TIMEOUT - 0.001) as overdue:
                await trio.sleep(self._chance.choice([0, 0, 1]))  # As to fetch an image.
                self._hand_over(launch.agent, given)
                await remember("simulated")
                outcome = await self._work()
            if overdue.cancelled_caught or outcome.error:
                history.failures.update(each["id"] for each in _messages(given["signals"]))
                node.note("runner failed" if outcome else "runner hung")
            return outcome or await trio.sleep_forever()
        finally:
            if not (outcome or node.is_dead):
                with trio.CancelScope(shield=True):
                    await trio.sleep(self._chance.choice([0, 1]))
            if outcome or not node.is_dead:
                del self._alive[launch.activation]

    async def end_leftovers(self, handles):
        await trio.sleep(self._chance.choice([0, 2]))
        if self._node.world.is_stormy and self._chance.random() < 0.2:
            raise OSError("it will not die")
        for activation in handles:
            if self._alive.pop(activation, None):
                self._node.note("leftover runner ended", activation)

    def _hand_over(self, agent, given):
        for part in ("interrupted", "signals"):
            for message in _messages(given[part]):
                self._node.history.hand_over(self._node.name, agent, message, part == "interrupted")

    async def _work(self):
        chance = self._chance
        await trio.sleep(chance.choice([0.01, 1, 4]))
        if not self._node.world.is_stormy or chance.random() > self._failure_rate:
            return Outcome(None, chance.choice(["", "an answer"]))
        if chance.random() < 0.25:
            await trio.sleep_forever()
        return Outcome("The command exited with status 1.")


def _messages(signals):
    return [each["payload"] for each in signals if each["kind"] == "message.created"]

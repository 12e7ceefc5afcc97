"""One seed's run: a mesh, its users and a storm; then calm, and the checks."""

import logging
import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import trio
import trio.testing

from meshpost.errors import BadInput, NotFound
from tests.simulation import settling
from tests.simulation.chance import seeded
from tests.simulation.checks import GUARANTEES
from tests.simulation.layout import Mesh
from tests.simulation.storm import Storm
from tests.simulation.users import Client, Users

STORM = 30  # Seconds.
ACTS = 14  # Bursts of mail, tasks and sentinels, over all nodes.


class Result(NamedTuple):
    seed: int
    breaches: list[tuple[str, str]]  # What was broken, and how.
    seen: Counter
    trace: list[str]

    @property
    def broken(self):
        return {name for name, _ in self.breaches}

    def report(self):
        lines = [f"Seed {self.seed} failed:", *(f"  {name}: {how}" for name, how in self.breaches)]
        replay = f".venv/bin/python -m tests.simulation --replay {self.seed}"
        return "\n".join([*lines, f"Replay it with: {replay}"])


def simulate(seed, seconds=settling.TIMEOUT):
    breaches = []
    with tempfile.TemporaryDirectory() as folder, seeded(seed) as entropy, _logs(breaches):
        mesh = Mesh(Path(folder), seed)
        history = mesh.history
        try:
            clock = trio.testing.MockClock(autojump_threshold=0)
            trio.run(_run, mesh, breaches, seconds, clock=clock)
            for name, check in GUARANTEES.items():
                breaches += [(name, how) for how in check(mesh, history)]
        except Exception:
            breaches.append(("fault", traceback.format_exc()))
        finally:
            for node in mesh.nodes.values():
                node.db.close()
        # So that equal traces mean equal keys and nonces too.
        history.trace += [f"wire {w.carried[:40].hex()} {len(w.carried)}" for w in mesh.all_wires]
        history.trace.append(f"entropy {entropy.getrandbits(64)}")
    return Result(seed, breaches, history.seen, history.trace)


async def _run(mesh, breaches, seconds):
    async with trio.open_nursery() as mesh.nursery:
        await mesh.build()
        storm = Storm(mesh)
        with trio.fail_after(STORM + settling.TIMEOUT):  # No call may hang.
            async with trio.open_nursery() as writers:
                _start_users(mesh, writers)
                with trio.move_on_after(STORM):
                    await storm.run()
                storm.end()
        breaches += [("settling", how) for how in await settling.come_to_rest(mesh, seconds)]
        breaches += [("totals", how) for how in settling.wrong_totals(mesh)]
        await _look_back(mesh)
        for node in mesh.nodes.values():
            node.kill()
        mesh.nursery.cancel_scope.cancel()


def _start_users(mesh, writers):
    chance, nodes = mesh.chance("acts"), list(mesh.nodes.values())
    acts = [(chance.choice(nodes[:3] + nodes), chance.uniform(0, STORM)) for _ in range(ACTS)]
    for node in nodes:
        users = Users(mesh, node)
        writers.start_soon(users.write, sorted(at for where, at in acts if where is node))
        mesh.nursery.start_soon(users.read)
        if any(receiver == node.name for _, receiver in mesh.holds):
            mesh.nursery.start_soon(users.judge)


async def _look_back(mesh):
    """What each operator is shown, now that all is over."""
    history = mesh.history
    operators = {name: Client(node) for name, node in mesh.nodes.items()}
    for letter in history.letters.values():
        if letter.id:
            letter.at_sender = await _trace(operators[letter.origin], letter)
            letter.at_receiver = await _trace(operators[letter.node], letter)
            _note_outcome(history, letter)
    for operator in operators.values():
        listed = await operator.insist("watch.list", all=True)
        history.sentinels |= {each["id"]: each for each in listed["items"]}


async def _trace(operator, letter):
    try:
        return await operator.insist("trace", id=letter.id)
    except NotFound:
        return None
    except BadInput:
        return {"state": "several", "events": []}


def _note_outcome(history, letter):
    if trace := letter.at_sender:
        steps = [(each["event"], each["detail"].get("via")) for each in trace["events"]]
        there = [each["event"] for each in (letter.at_receiver or {"events": []})["events"]]
        history.note(letter.origin, f"ended {trace['state']}", letter.id, steps, there)
        for event, via in steps:
            if event == "relayed":
                history.seen["by a faulty carrier" if via == "broker" else "by a relay"] += 1
            history.seen["put off"] += event == "deferred"
        history.seen["not confirmed"] += "not confirmed" in (trace["reason"] or "")


@contextmanager
def _logs(breaches):
    """A fault that a node only logs is a breach too."""

    class Faults(logging.Handler):
        def emit(self, record):
            if record.exc_info:
                breaches.append(("fault", self.format(record)))

    root = logging.getLogger()
    handlers, root.handlers = root.handlers, [Faults()]
    try:
        yield
    finally:
        root.handlers = handlers

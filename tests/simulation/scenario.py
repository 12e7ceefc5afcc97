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
from tests.simulation import ageing, file_checks, file_faults, idleness, jobs, settling, task_checks
from tests.simulation.chance import seeded
from tests.simulation.checks import GUARANTEES
from tests.simulation.client import Client
from tests.simulation.layout import Mesh
from tests.simulation.members import memberships
from tests.simulation.rules import RULES
from tests.simulation.storm import Storm
from tests.simulation.users import Users

STORM, LATE_STORM = 30, 8  # Seconds. In each, some user does one thing, such as a burst of mail.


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
            with file_faults.injected(mesh), file_checks.watching_chunks(history):
                trio.run(_run, mesh, breaches, seconds, clock=clock)
            breaches += history.breaches
            for name, check in (GUARANTEES | RULES).items():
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
        ageing.believe_the_clocks(mesh)
        users = {name: Users(mesh, node) for name, node in mesh.nodes.items()}
        for name, node in mesh.nodes.items():
            mesh.nursery.start_soon(idleness.watch, node)
            mesh.nursery.start_soon(task_checks.watch, node)
            mesh.nursery.start_soon(users[name].read)
            mesh.nursery.start_soon(users[name].operator.judge)
            await users[name].members.join_some()
        await _weather(mesh, users, "storm", STORM)
        await _rest(mesh, breaches, seconds)
        if mesh.pruners and not breaches:
            await _grow_old(mesh, users, breaches, seconds)
        for node in mesh.nodes.values():
            node.kill()
        mesh.nursery.cancel_scope.cancel()


async def _weather(mesh, users, name, seconds):
    chance, names, storm = mesh.chance(f"{name} acts"), list(users), Storm(mesh, name)
    moments = sorted(trio.current_time() + chance.uniform(0, seconds) for _ in range(seconds))
    acts = [(chance.choice(names[:3] + names), moment) for moment in moments]
    with trio.fail_after(seconds + settling.TIMEOUT):  # No call may hang.
        async with trio.open_nursery() as writers:
            for node, each in users.items():
                writers.start_soon(each.write, [at for where, at in acts if where == node])
            for node, moment in chance.sample(acts, seconds // 10):
                writers.start_soon(
                    jobs.run_some, mesh, mesh.nodes[node], mesh.chance(moment), moment
                )
            with trio.move_on_after(seconds):
                await storm.run()
            storm.end()


async def _rest(mesh, breaches, seconds):
    if await settling.come_to_a_stand(mesh, seconds):
        breaches += await task_checks.judge_what_is_left(mesh)
    await task_checks.cancel_what_is_left(mesh)
    breaches += [("settling", how) for how in await settling.come_to_rest(mesh, seconds)]
    breaches += [("totals", how) for how in settling.wrong_totals(mesh)]
    await _look_back(mesh)
    if not breaches:
        breaches += [("leftovers", how) for how in await file_checks.left_behind(mesh)]


async def _grow_old(mesh, users, breaches, seconds):
    """Days later there is a second storm, while the records of the first are being pruned."""
    ageing.count_emptied(mesh)
    finished, (sender, receiver, _) = mesh.history.sent(), map(users.get, mesh.pruners)
    await receiver.operator.stop("bot")  # So that there is old mail which must not be pruned.
    await sender.send(f"bot@{mesh.pruners[1]}", ttl=2 * ageing.SKIPPED)
    ageing.pass_days(mesh)
    await _weather(mesh, users, "late storm", LATE_STORM)
    await trio.sleep(ageing.PASSES)
    await receiver.operator.start("bot")
    await _rest(mesh, breaches, seconds)
    breaches += [("pruning", how) for how in ageing.left_behind(mesh, finished)]


async def _look_back(mesh):
    """What each operator is shown, now that all is at rest."""
    history = mesh.history
    operators = {name: Client(node) for name, node in mesh.nodes.items()}
    for letter in history.sent():
        if not letter.at_sender:
            letter.at_sender = await _trace(operators[letter.origin], letter)
            letter.at_receiver = await _trace(operators[letter.node], letter)
            _note_outcome(history, letter)
    for name, operator in operators.items():
        listed = await operator.insist("watch.list", all=True)
        history.sentinels |= {each["id"]: each for each in listed["items"]}
        history.memberships[name] = await memberships(mesh.nodes[name])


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

"""Calls between nodes: odd steps and requests from an admin, and odd answers to one."""

from contextlib import suppress

from envelope import calls
from envelope.calls import CallStep
from meshpost.errors import Malformed, MeshpostError
from meshpost.protocol.codec import Fields, decode, encode
from tests.fuzz.choices import Choices
from tests.fuzz.opening import spoilt
from tests.fuzz.rules import check_error, in_a_world, jump, look_round

STEPS = [*calls.FROM_CALLER, calls.READY, calls.BUSY, calls.WORKING, calls.ANSWER, calls.UNKNOWN]
CONFIG = {"agents": {"pm": {}}}
RUN = {"command": ["true"], "notify": "user@laptop", "cwd": "~"}
WATCH = {"kind": "idle", "params": {"address": "pm"}}
REPORTS = [("attention", {"everywhere": True}), ("usage", {"parts": 2}), ("digest", {})]


class _Meddler:
    """It changes what passes between the two nodes' calls, after the seal is opened."""

    def __init__(self, choose, laptop, beta):
        self._choose, incoming = choose, beta.node.this_node.calls.incoming
        self._perform, incoming.perform = incoming.perform, self._answer
        for node in (laptop, beta):
            self._change_steps(node.node.this_node.calls)

    def _change_steps(self, ends):
        choose, take = self._choose, ends.take

        def changed(key, step):
            if choose.one_in(16):
                wire = step._asdict() | {"step": choose.pick([step.step] * 7 + STEPS)}
                with suppress(Malformed):
                    take(key, CallStep.from_wire(Fields(choose.vary(wire))))
            take(key, step)

        ends.take = changed

    async def _answer(self, peer, request):
        choose = self._choose
        if choose.one_in(4):
            with suppress(Malformed):  # The operation stays, so that nothing dials or runs.
                asked = decode(request).raw
                varied = choose.vary(asked | {"grants": ["remote.run"]}) | {"op": asked.get("op")}
                if asked.get("op") == "watch":
                    varied["args"] = WATCH
                request = encode(varied)
        answer = decode(await self._perform(peer, request)).raw
        if "error" in answer:
            check_error(answer["error"]["message"])
        elif isinstance(answer["result"], dict):
            answer["result"] = choose.vary(answer["result"])
        if choose.one_in(8):
            answer = choose.vary(answer | {"ignored": ["a"], "hints": {"a": "b"}})
        return spoilt(choose, encode(answer)) if choose.one_in(16) else encode(answer)


@in_a_world
async def admins(world, data):
    laptop, beta = await world.add("laptop"), await world.add("beta", CONFIG)
    await world.pair(beta, laptop, (True, False))
    await beta.call("peers.set", name="laptop", admin=True)
    await beta.call("task", to="pm", body="Work.")
    sentinel = await beta.call("watch", **WATCH, **{"for": 1})
    await beta.send("user")
    await jump(2)
    choose = Choices(data)
    _Meddler(choose, laptop, beta)
    there = {"hello": {}, "status": {}, "jobs.run": RUN, "watch": WATCH}
    there |= {"watch.wait": {"id": sentinel["id"], "wait": 0}, "ack": {"ids": [sentinel["id"]]}}
    asked = [*REPORTS * 2, *(("on", {"node": "beta", "op": op, "args": there[op]}) for op in there)]
    while choose:
        op, args = choose.pick(asked)
        await _until_answered(world, laptop, op, args)
    for node in (laptop, beta):
        await look_round(node)


async def _until_answered(world, node, op, args):
    over = []

    async def ask():
        try:
            await node.call(op, **args)
        except MeshpostError as error:
            assert "fault in meshpost" not in str(error)
        over.append(True)

    world.nursery.start_soon(ask)
    for seconds in (0, 0, *[3] * 10):
        await jump(seconds)
        if over:
            return
    raise AssertionError(f"{op} is never answered")

"""A paired peer with sound keys and odd things to say, so that all it says is opened and read."""

import json
from contextlib import suppress

import trio

from envelope.card import sign
from envelope.endpoint import Endpoint
from mesh.link.link import LinkLost
from meshpost.errors import MeshpostError
from meshpost.protocol.ids import new_id
from tests.fuzz.choices import Choices
from tests.fuzz.rules import check_error, in_a_world, jump, look_round
from tests.mesh.bare_peer import BarePeer
from tests.simulation.world import settle

GONE = (LinkLost, trio.BrokenResourceError, trio.ClosedResourceError)
CONFIG = {
    "node": {"relay": True},
    "agents": {"pm": {"command": ["scripted"], "role": "lead"}, "worker": {}},
    "policy": [{"to": "user", "priority": "P1", "action": "hold"}],
}
NAMES = ["user", "worker", "pm", "#project", "#news", "postmaster", "shop/pm"]
KINDS = ["message", "message", "task", "bounce", "timer", "sentinel.matched", "sentinel.killed"]
KINDS += ["sentinel.exhausted", "channel.join", "channel.leave", "channel.dropped"]
WORDS = ["held", "delivered", "read", "refused", "expired", "cancelled", "failed", "later"]
WORDS += ["withdraw", "queued", "relayed"]


async def met(world, config=None, **hello):
    """A node, and a bare peer that is paired and linked with it."""
    node, peer = await world.add("alpha", config), BarePeer("bare")
    wire = await world.connect(peer, Endpoint("alpha", 7411))
    await peer.greet(wire, (await node.call("invite", accept=True))["ticket"], **hello)
    return node, peer


def card_fields(peer, issued):
    keys = {"linkKey": peer.card.link_key, "sealKey": peer.card.seal_key}
    return {"name": peer.name, **keys, "addresses": ["nowhere:1"], "issued": issued}


class _Talk:
    """`near` has the link, and relays for `far`. It may introduce `new`."""

    def __init__(self, world, node, choose):
        self.world, self.node, self.choose = world, node, choose
        self.near, self.far, self.new = map(BarePeer, ("near", "far", "new"))
        self.ids, self.keepalive, self.is_linked = [], {}, False

    async def link(self, peer, ticket=None, time=None):
        wire = await self.world.connect(peer, Endpoint(self.node.host, 7411))
        await peer.greet(wire, ticket, time=self.node.now() if time is None else time)

    async def relink(self):
        await self.link(self.near, time=self.choose.pick([None, None, 0, 1e300]))
        self.is_linked = True
        self.world.nursery.start_soon(self._listen)
        keys = [self.far.card.key]
        await self.near.send({"type": "roll", "peers": keys, "online": keys})
        await settle()

    async def _listen(self):
        with suppress(*GONE):
            while True:
                heard = (await self.near.link.receive()).raw
                if heard["type"] == "whisper" and heard["to"] == self.far.card.key:
                    self.keepalive = self.far.seal.open(heard["sealed"]).raw
        self.is_linked = False

    def frame(self):
        choose, far, now = self.choose, self.far, self.node.now()
        if not choose.one_in(3):
            sealed = self.near.seal.close(choose.vary(self._envelope(self.near)))
            return {"type": "envelope", "sealed": sealed}
        kind = choose.pick(["delivery", "delivery", "whispered", "whispered", None, None])
        if kind is None:
            kind = choose.pick(["parcel", "parcel", "taken", "whisper", "roll", "stored", "ping"])
            about = {"type": kind, "to": far.card.key, "sealed": b"sealed"}
            more = {"roll": {"peers": [far.card.key], "online": []}, "taken": {"numbers": [1]}}
            more |= {"parcel": {"slot": "m0", "keep": 60.0}, "stored": {"later": "full"}}
            return choose.vary(about | more.get(kind, {}))
        inside = self._envelope(far) if kind == "delivery" else self._keepalive()
        sealed = far.seal.close(choose.vary(inside | {"sentAt": now}))
        outside = {"type": kind, "from": far.card.key, "sealed": sealed, "number": 1, "age": 1.0}
        return choose.vary(outside) if choose.one_in(3) else outside

    def _envelope(self, peer):
        choose = self.choose
        last = choose.pick([1, 2, 9])
        match choose.pick(["mail", "mail", "mail", "verdicts", "receipts", "confirm", "presence"]):
            case "mail":
                letters = [self._letter() for _ in range(choose.pick([1, 1, 3]))]
                return {"type": "mail", "letters": letters}
            case "verdicts":
                return {"type": "verdicts", "receipts": [self._receipt()]}
            case "receipts":
                news = {"receipts": [self._receipt()], "statements": [self._statement(peer)]}
                return {"type": "receipts", **news, "last": last}
            case "confirm":
                return {"type": "confirm", "last": last}
        return self._presence()

    def _letter(self):
        choose = self.choose
        self.ids.append(choose.recent(self.ids) if choose.one_in(8) else new_id())
        data = {"heartbeat": 60.0, "lifetime": 60.0, "status": "blocked", "id": self.ids[0]}
        letter = {"id": self.ids[-1], "from": choose.pick(NAMES), "to": choose.pick(NAMES)}
        letter |= {"priority": choose.below(4), "createdAt": self.node.now(), "ttl": 600.0}
        letter |= {"body": "text", "kind": choose.pick(KINDS), "author": "pm@near"}
        letter["data"] = json.dumps(choose.vary(data), default=repr)
        for name in ("replyTo", "thread", "chain", "after"):
            if choose.one_in(8 if name == "after" else 2):
                letter[name] = self._known()
        return choose.vary(letter | {"depth": 1, "automatic": choose.one_in(4)})

    def _known(self):
        return self.choose.pick(self.ids[:6] + self.ids[-6:])

    def _receipt(self):
        receipt = {"id": self._known(), "says": self.choose.pick(WORDS), "reason": "Because."}
        return self.choose.vary(receipt)

    def _presence(self):
        choose = self.choose
        agent = {
            "agent": choose.pick(NAMES),
            "role": "lead",
            "status": choose.pick(["idle", "offline"]),
        }
        agent |= {"since": choose.pick([self.node.now(), 1.0, 1e300]), "load": 1, "paused": False}
        return {"type": "presence", "agents": [choose.vary(agent)], "whole": choose.one_in(2)}

    def _keepalive(self):
        echo = {"echo": self.keepalive.get("nonce"), "echoAt": self.keepalive.get("sentAt", 0.0)}
        return self._presence() | echo | {"nonce": bytes(8), "card": self._card(self.far)}

    def _card(self, peer):
        return sign(peer.keys, "card", self.choose.vary(card_fields(peer, self.node.now())))

    def _statement(self, teller):
        subject = self.choose.pick([self.new, self.new, self.near, self.far])
        kind = self.choose.pick(["introduction", "revocation", "card"])
        if kind == "card":
            return self._card(subject)
        fields = {"to": self.node.keys.public, "issued": self.node.now() + len(self.ids)}
        about = {"key": subject.card.key} if kind == "revocation" else {"card": self._card(subject)}
        return sign(teller.keys, kind, self.choose.vary(fields | about))


@in_a_world
async def envelopes(world, data):
    node, choose = await world.add("alpha", CONFIG), Choices(data)
    talk = _Talk(world, node, choose)
    for peer in (talk.far, talk.near):
        await talk.link(peer, (await node.call("invite", accept=True))["ticket"])
        await peer.link.aclose()
        for op in ("send", "task", "channel.join"):
            about = {"to": f"worker@{peer.name}", "channel": f"#news@{peer.name}", "body": "text"}
            talk.ids.append((await node.call(op, wait=0, **about))["id"])
    await settle()
    while choose:
        with suppress(*GONE):
            if not talk.is_linked:
                await talk.relink()
            await talk.near.send(talk.frame())
        await settle()
        if choose.one_in(12):
            await jump(choose.pick([0.1, 1, 3, 70, 700]))
        if choose.one_in(12):
            await _operate(node, choose, talk.ids)
    await look_round(node)
    await node.restart()
    await jump(8 * 86_400)
    await look_round(node)


async def _operate(node, choose, ids):
    """What the operator does with it afterwards."""
    await node.items("agents")
    op = choose.pick(["approve", "deny", "receive", "trace", "send", "peers"])
    known = choose.recent(ids)
    about = {"replyTo": known} if choose.one_in(2) else {"to": "any:lead"}
    try:
        await node.call(op, all=True, id=known, body="text", wait=0, **about)
        await node.recv("worker")
    except MeshpostError as error:
        check_error(str(error))

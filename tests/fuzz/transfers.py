"""A paired peer that offers files and sends chunks in any order, and gives odd answers."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from envelope.card import Card
from envelope.endpoint import Endpoint
from envelope.ranges import Ranges
from meshpost.errors import MeshpostError
from meshpost.protocol.features import FEATURES, FILES
from meshpost.protocol.ids import new_id
from meshpost.units import DAY
from tests.fuzz.choices import Choices
from tests.fuzz.peer import GONE, KINDS, WORDS
from tests.fuzz.rules import check_error, in_a_world, jump, look_round
from tests.mesh.bare_peer import BarePeer
from tests.simulation.world import settle

MOST = 3_000  # Bytes: of one message's files, and of each quota.
CONFIG = {
    "agents": {"worker": {}},
    "policy": [{"priority": "P1", "action": "hold"}, {"priority": "P2", "action": "refuse"}],
    "limits": dict.fromkeys(("filesSize", "heldBytesPerPeer", "unreadBytesPerAgent"), MOST),
}
CONTENTS = [b"data", b"", b"other", bytes(range(250)) * 4, b"x" * 1_900]
NAMES = ["a", "b", "c/d", "c/e", "c", "A", "../../../out", "x.part"]
OWN_SIZE = 40_000


class _Talk:
    def __init__(self, world, node, choose):
        self.world, self.node, self.choose = world, node, choose
        self.peer, self.is_linked = BarePeer("bare"), False
        self.peer.card = Card.issue(self.peer.keys, "bare", [], 0, [FEATURES, FILES])
        self.letters, self.own = [], []  # The first has each with the bytes of its transfer.

    async def link(self, ticket=None):
        wire = await self.world.connect(self.peer, Endpoint(self.node.host, 7411))
        await self.peer.greet(wire, ticket, time=self.node.now())
        self.is_linked = True
        self.world.nursery.start_soon(self._listen, self.peer.link)

    async def _listen(self, link):
        with suppress(*GONE):
            while True:
                await link.receive()
        self.is_linked &= link is not self.peer.link

    def envelopes(self):
        """Mostly a transfer as it should be, with steps left out or changed."""
        choose = self.choose
        if choose.one_in(5):
            return [choose.vary(self._answer())]
        if not (self.letters and choose.one_in(2)):
            self.letters.append(self._letter())
        letter, data = choose.recent(self.letters)
        cut, heading = (
            choose.below(len(data) + 1),
            {"type": "chunk", "id": letter["id"], "round": 1},
        )
        pieces = [(0, data[:cut]), (cut, data[cut:])][:: choose.pick([1, -1])]
        steps = [{"type": "offer", "letter": letter, "round": 1}]
        steps += [heading | {"at": at, "bulk": piece} for at, piece in pieces if piece]
        steps += [{"type": "mail+files", "letters": [letter]}]
        if choose.one_in(8):
            withdrawal = {"id": letter["id"], "says": "withdraw"}
            steps.insert(choose.below(4), {"type": "receipts", "receipts": [withdrawal], "last": 1})
        kept = (each for each in steps if not choose.one_in(6))
        return [choose.vary(each) if choose.one_in(8) else each for each in kept]

    def _letter(self):
        choose, rows, blobs = self.choose, [], {}
        for at in range(1 + choose.below(3)):
            data, executable = choose.pick(CONTENTS), choose.one_in(4)
            name = choose.pick(NAMES) if choose.one_in(4) else NAMES[at]
            row = [name, len(data), hashlib.sha256(data).hexdigest(), executable]
            rows.append(choose.odd(row) if choose.one_in(16) else row)
            blobs[data, executable] = data
        letter = {"id": new_id(), "from": "user", "to": choose.pick(["worker", "user", "#project"])}
        letter |= {"priority": choose.pick([3, 3, 3, 1, 2]), "createdAt": self.node.now()}
        letter |= {"ttl": choose.pick([600.0, 2.0]), "body": "text"}
        letter["files"] = None if choose.one_in(16) else json.dumps(rows, default=repr)
        if choose.one_in(6):
            letter["kind"] = choose.pick(KINDS)
        for name in ("id", "after"):
            if self.letters and choose.one_in(6):
                letter[name] = choose.recent(self.letters)[0]["id"]
        return letter, b"".join(blobs.values())

    def _answer(self):
        choose = self.choose
        about, at = (
            {"id": choose.recent(self.own)},
            choose.pick([0, 16_384, 32_768, OWN_SIZE, 2**63]),
        )
        if choose.one_in(4):
            return {"type": "seen", "at": at} | about
        if choose.one_in(4):
            says = choose.pick(["later", choose.pick(WORDS)])
            return {"type": "verdicts", "receipts": [about | {"says": says}]}
        have = Ranges.of([(choose.pick([0, 1, 20_000]), at)]).to_bytes()
        says = choose.pick(["wanted", "wanted", "enough", "later"])
        return {
            "type": "transfer",
            "round": 1 + choose.below(4),
            "says": says,
            "have": have,
        } | about


@in_a_world
async def transfers(world, data):
    node, choose = await world.add("alpha"), Choices(data)
    talk = _Talk(world, node, choose)
    await talk.link((await node.call("invite", accept=True))["ticket"])
    (own := world.folder / "own").write_bytes(bytes(OWN_SIZE))
    for _ in range(2):
        talk.own.append((await node.send("user@bare", attach=[str(own)], wait=0))["id"])
    await node.reload(CONFIG)
    while choose:
        for envelope in talk.envelopes():
            with suppress(*GONE):
                if not talk.is_linked:
                    await talk.link()
                if isinstance(envelope.get("bulk"), bytes | None):
                    await talk.peer.post(envelope)
            if not choose.one_in(4):
                await settle()
        await settle()
        _check_bounds(node)
        if choose.one_in(6):
            await jump(choose.pick([0.1, 1, 3, 70, 700]))
        if choose.one_in(3):
            await _read(node, choose.pick([None, "approve", "deny"]))
        if choose.one_in(30):
            await node.restart()
    await look_round(node)
    await _read(node, "approve")
    for seconds in (8 * DAY, 70, 70, 70):
        await jump(seconds)
    assert not list(node.home.files.glob("incoming/*"))
    assert not node.db.execute("SELECT 1 FROM incoming UNION SELECT 1 FROM transfers").fetchone()
    assert {each.name for each in world.folder.iterdir()} == {"alpha", "own"}
    assert {each.name for each in node.home.path.iterdir()} <= _IN_A_HOME


_IN_A_HOME = {"node.yaml", "files", "attachments", "runs", "tasks"}


def _check_bounds(node):
    """No transfer takes more of the disk than it announced, nor all more than the quotas."""
    sizes = dict(node.db.execute("SELECT number, size FROM incoming"))
    for number, size in sizes.items():
        assert sum(f.stat().st_size for f in node.home.files.glob(f"incoming/{number}/*")) <= size
    assert sum(sizes.values()) <= 4 * MOST  # Three recipients, and the held.


async def _read(node, decision):
    shown = await node.items("held")
    for message in shown:
        _check_files(node, message)
    try:
        if decision and shown:
            await node.call(decision, all=True)
    except MeshpostError as error:
        check_error(str(error))
    for agent in ("worker", None):
        for message in await node.recv(agent):
            _check_files(node, message)


def _check_files(node, message):
    for each in message["attachments"]:
        path = Path(each["path"]).resolve()
        assert path.is_relative_to(node.home.attachments.resolve())
        data = path.read_bytes()
        assert (len(data), hashlib.sha256(data).hexdigest()) == (each["size"], each["sha256"])

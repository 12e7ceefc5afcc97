"""The NATS carrier, whose server and other users answer and publish odd things."""

import math
from contextlib import asynccontextmanager
from types import SimpleNamespace

import trio
import trio.testing

from envelope.frames import Parcel
from envelope.sealing import Seal
from mesh.carriers.nats import pieces
from mesh.carriers.nats.carrier import NatsCarrier
from mesh.carriers.nats.connection import NatsAccess, NatsMessage, Unanswered
from mesh.carriers.nats.copies import claim_key
from mesh.carriers.nats.directory import GONE, HERE, NatsDirectory
from mesh.carriers.nats.stream import Stream
from mesh.carriers.nats.subjects import Subjects, address_of
from mesh.carriers.nats.tunnel import Tunnels
from mesh.link.dialling import explain
from meshpost.errors import MeshpostError
from meshpost.units import DAY, GIB
from tests.fuzz.choices import Choices
from tests.fuzz.clients import line_of
from tests.fuzz.opening import ONE, OTHER, spoilt
from tests.fuzz.rules import check_error, jump

ACCESS, SUBJECTS = NatsAccess(("nats://unused:1",), "mesh", 1, GIB, DAY), Subjects("mesh")
OWN, FAR = ONE.card.key, OTHER.card.key
ONE_TO_ITSELF = Seal(ONE.keys, ONE.card)
RULES = {"retention": "workqueue", "max_msgs_per_subject": 1, "discard": "new"}
ANSWERS = {
    "STREAM.INFO": {"config": {"subjects": [SUBJECTS.all_mail], "max_bytes": GIB, **RULES}},
    "CONSUMER.CREATE": {"created": "2027-01-01T00:00:00.123456789Z"},
    "CONSUMER.NAMES": {"consumers": [OWN.hex(), FAR.hex()], "total": 2},
}
ACK = "$JS.ACK.mesh.own.1.2.3.1798761600000000000.0"
CLOCK = SimpleNamespace(now=lambda: 1.8e9)


class _Server:
    """A `NatsConnection`."""

    max_payload = pieces.MIN_PIECE

    def __init__(self, choose):
        self._choose, self._inlets, self._pull, self._pieces = choose, {}, "", []

    def publish(self, subject, data=b"", reply=""):
        """No other user may choose where it publishes, with its rights."""
        assert subject.startswith(("mesh.", "$JS.API.CONSUMER.", "$JS.ACK.")), subject
        assert subject.isprintable() and not set(subject) & set(" *>"), subject
        self._pull = reply or self._pull

    async def request(self, subject, data=b""):
        choose = self._choose
        await trio.lowlevel.checkpoint()
        if subject == SUBJECTS.copy(OWN):
            if choose.one_in(4):
                return spoilt(choose, data)
            raise Unanswered("Nobody listens.")
        answer = next((ANSWERS[each] for each in ANSWERS if each in subject), {"seq": 1})
        if not choose.one_in(6):
            return line_of(answer)
        error = {"err_code": choose.pick([10059, 10014, 10008, 10077]), "description": "No."}
        text = line_of(choose.vary(choose.pick([answer, answer, {"error": error}])))
        return spoilt(choose, text) if choose.one_in(4) else text

    @asynccontextmanager
    async def subscribed(self, subject, room):
        self._inlets[subject], inbox = trio.open_memory_channel(math.inf)
        try:
            yield inbox
        finally:
            self._inlets.pop(subject, None)

    def bring(self):
        choose = self._choose
        if not self._pieces or choose.one_in(4):
            self._pieces += pieces.cut(choose.take(choose.below(6)), choose.pick([13, 15, 99]))
        piece = self._pieces.pop(choose.below(len(self._pieces)))
        heard, reply, name = choose.pick(list(self._inlets)), "mesh.reply.a.1", bytes(16)
        claim = ONE_TO_ITSELF.close(choose.vary({"nonce": bytes(8), "start": 1.0}))
        mail = (SUBJECTS.mail(OWN, FAR, "m0", 0), piece, ACK, None, "")
        notice = (self._pull, b"", "", choose.pick(["408", "409"]), "Exceeds MaxBytes")
        sound = {
            "reply": choose.pick([mail, mail, mail, notice]),
            "beat": (SUBJECTS.keepalive(OWN, FAR), piece, "", None, ""),
            "urgent": (SUBJECTS.urgent(OWN, FAR), piece, "", None, ""),
            "roll": (heard, choose.pick([HERE, GONE]) + FAR, "", None, ""),
            "copy": (heard, claim, reply, None, ""),
            "call": (heard, name, reply, None, ""),
            "tunnel": (heard, piece, "", None, ""),
        }[heard.split(".")[1]]
        odd = choose.vary(list(sound))
        fields = (
            new if type(new) is type(old) else old for new, old in zip(odd, sound, strict=True)
        )
        self._inlets[heard].send_nowait(NatsMessage(*fields))


class _Inbound:
    async def take_parcel(self, via, origin, sealed, age):
        assert len(origin) == 32 and 0 <= age < math.inf

    async def take_keepalive(self, origin, sealed):
        assert len(origin) == 32 and sealed

    async def answer(self, tunnel, host):
        async for _ in tunnel:
            pass


async def _use(choose):
    server, inbound = _Server(choose), _Inbound()
    copies = SimpleNamespace(note_own=lambda _: None)
    node = SimpleNamespace(keys=ONE.keys, card=ONE.card, copies=copies)
    stream = Stream(server, ACCESS, OWN, CLOCK)
    carrier = NatsCarrier(server, stream, SUBJECTS, OWN, NatsDirectory(lambda: None), inbound)
    async with trio.open_nursery() as tasks:
        await tasks.start(claim_key, server, SUBJECTS, node)
        tunnels = Tunnels(server, SUBJECTS, tasks)
        await tasks.start(tunnels.serve, address_of(ONE.card.link_key), inbound.answer)
        await stream.open()
        await tasks.start(carrier.run)
        while choose:
            server.bring()
            if choose.one_in(8):
                carrier.submit(Parcel(to=FAR, slot="m0", keep=60.0, sealed=b"sealed"), _note)
            await jump(choose.pick([0] * 30 + [4, 400]))
        tasks.cancel_scope.cancel()


def _note(why_not):
    if why_not is not None:
        check_error(why_not)
        why_not.encode()  # It is stored, and shown by `peers`.


def nats(data):
    try:
        trio.run(_use, Choices(data), clock=trio.testing.MockClock())
    except* MeshpostError as errors:
        _note(explain(errors))

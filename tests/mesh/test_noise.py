"""The link's encryption, against an independent implementation and against a bad wire."""

import random

import pytest
import trio
import trio.testing
from nacl.public import PrivateKey
from noise.connection import Keypair, NoiseConnection

from mesh.link.noise import MAX_PLAINTEXT, Handshake
from mesh.link.noise_stream import secure
from meshpost.errors import Malformed
from tests.envelope.strategies import flipped

OURS, THEIRS = PrivateKey(b"o" * 32), PrivateKey(b"t" * 32)
both_roles = pytest.mark.parametrize("initiator", [True, False], ids=["dials", "answers"])


def record(message):
    return len(message).to_bytes(2, "big") + message


async def read(stream, size):
    received = b""
    while len(received) < size:
        more = await stream.receive_some(size - len(received))
        assert more, "the stream ended early"
        received += more
    return received


async def read_record(stream):
    return await read(stream, int.from_bytes(await read(stream, 2), "big"))


async def meet_reference(initiator=True, prologue=b"meshpost"):
    """Our stream, the `noiseprotocol` session that it talks to, and that session's wire."""
    near, wire = trio.testing.memory_stream_pair()
    other = NoiseConnection.from_name(b"Noise_XX_25519_ChaChaPoly_SHA256")
    other.set_as_responder() if initiator else other.set_as_initiator()
    other.set_prologue(prologue)
    other.set_keypair_from_private_bytes(Keypair.STATIC, bytes(THEIRS))
    other.start_handshake()
    state = other.noise_protocol.handshake_state

    async def shake():
        for step in range(3):
            if (step % 2 == 0) == initiator:
                other.read_message(await read_record(wire))
            else:
                await wire.send_all(record(other.write_message()))
        assert state.rs.public_bytes == bytes(OURS.public_key)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(shake)
        stream = await secure(near, OURS, initiator)
    return stream, other, wire


async def pair(transports):
    streams = []

    async def shake(transport, key):
        streams.append(await secure(transport, key, key is OURS))

    async with trio.open_nursery() as nursery:
        for transport, key in zip(transports, (OURS, THEIRS), strict=True):
            nursery.start_soon(shake, transport, key)
    return tuple(streams)


@both_roles
async def test_it_talks_with_an_independent_implementation(initiator):
    stream, other, wire = await meet_reference(initiator)
    assert stream.remote_key == bytes(THEIRS.public_key)
    for size in [MAX_PLAINTEXT, *range(1, 300)]:  # Past the first byte of the nonce.
        data = random.Random(size).randbytes(size)
        await stream.send_all(data)
        assert other.decrypt(await read_record(wire)) == data
        await wire.send_all(record(other.encrypt(data)))
        assert await read(stream, size) == data


async def test_more_than_a_record_holds_is_sent_as_several():
    stream, other, wire = await meet_reference()
    data = random.Random(1).randbytes(2 * MAX_PLAINTEXT + 1)
    await stream.send_all(data)
    records = [await read_record(wire) for _ in range(3)]
    assert [len(each) for each in records] == [65_535, 65_535, 17]
    assert b"".join(map(other.decrypt, records)) == data


async def test_another_protocols_noise_session_is_refused():
    with pytest.RaisesGroup(Malformed):
        await meet_reference(prologue=b"something else")


async def test_it_keeps_the_contract_of_a_trio_stream():
    await trio.testing.check_two_way_stream(lambda: pair(trio.testing.memory_stream_pair()), None)


async def test_megabytes_cross_a_real_socket(nursery):
    left, right = await pair(map(trio.SocketStream, trio.socket.socketpair()))
    data = random.Random(2).randbytes(2_000_000)
    async with left, right:
        nursery.start_soon(left.send_all, data)
        assert await read(right, len(data)) == data


async def test_records_may_arrive_a_byte_at_a_time_and_may_be_empty(nursery):
    stream, other, wire = await meet_reference()

    async def drip():
        for byte in b"".join(record(other.encrypt(part)) for part in (b"one", b"", b"two")):
            await trio.testing.wait_all_tasks_blocked()
            await wire.send_all(bytes([byte]))
        await wire.aclose()

    nursery.start_soon(drip)
    assert [part async for part in stream] == [b"one", b"two"]


@pytest.mark.parametrize("kept", [1, 2, 10, -1])
async def test_a_cut_record_is_a_broken_link_and_not_an_end(kept):
    stream, other, wire = await meet_reference()
    await wire.send_all(record(other.encrypt(b"hello"))[:kept])
    await wire.aclose()
    with pytest.raises(trio.BrokenResourceError, match="inside a record"):
        await stream.receive_some()


TAMPERING = {
    "altered text": lambda first, second: [flipped(first, 0)],
    "altered tag": lambda first, second: [flipped(first, -1)],
    "lengthened": lambda first, second: [first.ljust(65_535)],
    "shorter than a tag": lambda first, second: [first[:15]],
    "no bytes": lambda first, second: [b""],
    "dropped": lambda first, second: [second],
    "replayed": lambda first, second: [first, first],
}


@pytest.mark.parametrize("case", TAMPERING)
async def test_a_tampered_record_ends_the_link_both_ways(case):
    stream, other, wire = await meet_reference()
    records = TAMPERING[case](other.encrypt(b"first"), other.encrypt(b"second"))
    await wire.send_all(b"".join(map(record, records)))
    with pytest.raises(Malformed):
        await stream.receive_some()
    with pytest.raises(trio.BrokenResourceError):
        await stream.receive_some()
    with pytest.raises(trio.BrokenResourceError):
        await stream.send_all(b"more")


async def test_a_record_sent_back_to_its_writer_is_refused():
    stream, _, wire = await meet_reference()
    await stream.send_all(b"hello")
    await wire.send_all(record(await read_record(wire)))
    with pytest.raises(Malformed):
        await stream.receive_some()


async def test_a_cancelled_send_breaks_the_link(autojump_clock):
    stream, _ = await pair(trio.testing.lockstep_stream_pair())
    with trio.move_on_after(1):
        await stream.send_all(b"nobody reads this")
    with pytest.raises(trio.BrokenResourceError):
        await stream.send_all(b"more")


@pytest.mark.parametrize("step", range(3))
@pytest.mark.parametrize("bit", [0, 250, 300, -1])
def test_an_altered_handshake_never_completes(step, bit):
    writer, reader = Handshake(OURS, True), Handshake(THEIRS, False)
    with pytest.raises(Malformed):
        for now in range(3):
            message = writer.write()
            reader.read(flipped(message, bit) if now == step else message)
            writer, reader = reader, writer


@both_roles
@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\n", b"\xff\xff", b"\0\0"])
async def test_a_handshake_of_the_wrong_size_is_refused_without_waiting_for_it(initiator, start):
    near, wire = trio.testing.memory_stream_pair()
    await wire.send_all(start)
    with pytest.raises(Malformed, match="does not speak"):
        await secure(near, OURS, initiator)


@pytest.mark.parametrize(
    ("sent", "error"),
    [
        (b"", trio.BrokenResourceError),
        (b"\0\x20half", trio.BrokenResourceError),
        (record(bytes(32)), Malformed),
    ],
    ids=["nothing", "cut", "key of zeros"],
)
async def test_a_cut_or_worthless_handshake_fails(sent, error):
    near, wire = trio.testing.memory_stream_pair()
    await wire.send_all(sent)
    await wire.send_eof()
    with pytest.raises(error):
        await secure(near, OURS, False)

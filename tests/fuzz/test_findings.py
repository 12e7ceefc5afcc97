"""The smallest case of each fault that fuzzing, or trying the limits, has found."""

import tracemalloc

import pytest

from envelope.message import Message
from mesh.carriers.nats.stream import Declined
from mesh.carriers.nats.subjects import Subjects
from meshpost.errors import BadInput, Malformed
from meshpost.protocol.codec import MAX_ARRAY, MAX_ITEMS, Fields, decode, encode
from meshpost.units import GIB, MIB, parse_size, show_size
from node.agents.connect.settings_file import SettingsFile
from tests.fuzz.opening import be_called
from tests.fuzz.peer import met
from tests.mesh.bare_peer import BarePeer, letter
from tests.simulation.world import settle


def peak_while_refusing(read):
    tracemalloc.start()
    try:
        with pytest.raises(Malformed):
            read()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


async def test_a_number_that_sqlite_cannot_hold_ends_the_link_with_no_fault(world, autojump_clock):
    _, peer = await met(world)
    await peer.post({"type": "confirm", "last": 2**63})
    assert await peer.is_hung_up_on()


def test_no_field_gives_a_number_that_sqlite_cannot_hold():
    fields = Fields({"most": 2**63 - 1, "over": 2**63, "all": [0, 2**63]})
    assert fields.need("most", int) == 2**63 - 1
    for read, name in ((fields.get, "over"), (fields.need, "over"), (fields.each, "all")):
        with pytest.raises(Malformed, match=name):
            read(name, int)


async def test_a_peer_with_a_wild_clock_does_not_break_the_list_of_agents(world, autojump_clock):
    node, peer = await met(world, time=1e300)
    await peer.post({"type": "presence", "agents": [{"agent": "pm", "status": "idle", "since": 1}]})
    await settle()
    assert (await node.agent("pm@bare"))["since"] == "1970-01-01T00:00:00.000Z"


@pytest.mark.slow
def test_a_frame_holds_a_million_values_and_no_more():
    def holding(count):  # The map, its key, its array and 50 rows are 53 of them.
        return encode(
            {
                "a": [[-9] * MAX_ARRAY] * 49 + [[-9] * (count - 53 - 49 * MAX_ARRAY)],
            }
        )

    assert len(decode(holding(MAX_ITEMS)).raw["a"]) == 50
    with pytest.raises(Malformed, match="1,000,000 values"):
        decode(holding(MAX_ITEMS + 1))


def test_too_many_values_are_refused_before_any_is_built():
    nested = []
    for _ in range(100):
        nested = [nested, *[-9] * (MAX_ARRAY - 1)]
    packed = encode({"a": nested})
    assert peak_while_refusing(lambda: decode(packed)) < 3 * len(packed)


def test_an_empty_extension_is_refused_like_any_other():
    with pytest.raises(Malformed, match="extension"):
        decode(b"\x81\xa1a\xc7\x00\x01")


def test_data_far_over_its_limit_is_refused_unread():
    wire = Fields(letter(data="[" + "{}," * MIB + "0]"))
    assert peak_while_refusing(lambda: Message.from_wire(wire, "beta", "alpha", 0)) < MIB


def test_a_very_large_size_is_shown_as_it_can_be_typed():
    assert parse_size(show_size(20_000 * GIB)) == 20_000 * GIB


async def test_a_refusal_with_an_empty_reason_still_says_something(world, autojump_clock):
    node, refusal = await world.add("alpha"), {"type": "refusal", "reason": ""}
    assert await be_called(world, node, BarePeer("beta"), refusal) == "it gave no reason"


def test_nobody_can_have_a_node_answer_outside_its_own_nats_subjects():
    assert Subjects("mesh").is_reply("mesh.reply.a.1")
    assert not Subjects("mesh").is_reply("mesh_reply.a.1")


def test_jetstreams_complaint_is_plain_text():
    assert str(Declined(Fields({"description": "\ud800\x1b"}))) == r"JetStream says: \ud800\x1b"


def test_settings_with_a_comment_that_never_ends_are_refused(tmp_path):
    (path := tmp_path / "settings.json").write_text(" /* ")
    (file := SettingsFile(path, has_comments=True)).data["hooks"] = {}
    with pytest.raises(BadInput, match="cannot edit safely"):
        assert file.content

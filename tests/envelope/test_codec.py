"""The codec, frames and a message's `data`."""

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshpost.errors import BadInput, Malformed
from meshpost.protocol.codec import (
    MAX_ARRAY,
    MAX_CONTAINERS,
    MAX_FRAME,
    MAX_MAP,
    Fields,
    FrameReader,
    decode,
    encode,
    frame,
)
from meshpost.protocol.data import MAX_DATA, MAX_DEPTH, MAX_VALUES, data_from_text, data_to_text
from tests.envelope.strategies import flipped, json_values, maps


def nested(depth, kind=list):
    value = 0
    for _ in range(depth):
        value = kind([value])
    return value


@given(maps)
@pytest.mark.slow
def test_a_map_survives_the_codec(value):
    assert decode(encode(value)).raw == value


@given(maps, st.integers(0))
@pytest.mark.slow
def test_a_cut_map_is_malformed(value, cut):
    packed = encode(value)
    with pytest.raises(Malformed):
        decode(packed[: cut % len(packed)])


@given(maps, st.integers(0))
@pytest.mark.slow
def test_a_damaged_map_is_another_map_or_malformed(value, bit):
    try:
        assert isinstance(decode(flipped(encode(value), bit)).raw, dict)
    except Malformed as error:
        assert not str(error).endswith(": .")


BROKEN = {
    "not a map": b"\x90",
    "unused byte": b"\xc1",
    "trailing bytes": b"\x80\x00",
    "number as key": b"\x81\x01\x01",
    "list as key": b"\x81\x90\x01",
    "not UTF-8": b"\x81\xa1a\xa1\xff",
    "promises 4 GiB of text": b"\x81\xa1a\xdb\xff\xff\xff\xff",
    "promises 4 billion items": b"\x81\xa1a\xdd\xff\xff\xff\xff",
    "deep": b"\x81\xa1a" + b"\x91" * 5000 + b"\x00",
    "extension": msgpack.packb({"a": msgpack.ExtType(1, b"x")}),
    "long array": encode({"a": [0] * (MAX_ARRAY + 1)}),
    "wide map": encode({str(n): 0 for n in range(MAX_MAP + 1)}),
    "many containers": encode({"a": [[{}] * 1000] * (MAX_CONTAINERS // 1000)}),
}


@pytest.mark.parametrize("case", BROKEN)
def test_what_breaks_a_limit_is_malformed_with_a_cause(case):
    with pytest.raises(Malformed, match=r"msgpack: [^.]|a map"):
        decode(BROKEN[case])


def test_what_meets_the_limits_is_read():
    value = {"a": [0] * MAX_ARRAY, "m": {str(n): 0 for n in range(MAX_MAP)}}
    assert decode(encode(value)).raw == value


@pytest.mark.slow
def test_twenty_messages_with_the_most_data_fit_in_one_answer():
    data = data_from_text(data_to_text([{}] * (MAX_VALUES - 1)))
    assert len(decode(encode({"messages": [{"data": data}] * 20})).maps("messages")) == 20


@pytest.mark.parametrize("value", ["\udcff", 2**64, {1}, nested(2000)], ids=type)
def test_what_cannot_be_encoded_is_the_callers_fault(value):
    with pytest.raises(BadInput):
        encode({"a": value})


@pytest.mark.parametrize(
    ("value", "kind"),
    [(True, int), (1, bool), (1.0, int), (b"a", str), (float("nan"), float), (None, str)],
)
def test_a_field_of_the_wrong_kind_is_named(value, kind):
    with pytest.raises(Malformed, match="'field'"):
        Fields({"field": value}).need("field", kind)


def test_fields_are_checked_as_they_are_read():
    fields = Fields({"whole": 3, "list": ["a", "b"], "key": b"short"})
    assert repr(fields.need("whole", float)) == "3.0"
    assert (fields.get("absent", str), fields.each("absent", str)) == (None, [])
    assert fields.each("list", str, 2) == ["a", "b"]
    with pytest.raises(Malformed, match="at most 1"):
        fields.each("list", str, 1)
    with pytest.raises(Malformed, match="a map"):
        fields.maps("list")
    with pytest.raises(Malformed, match="32 bytes"):
        fields.key("key")


@given(st.lists(maps, max_size=4), st.integers(1, 50))
@pytest.mark.slow
def test_frames_come_out_whole_however_the_stream_is_cut(values, step):
    stream, reader, read = b"".join(map(frame, values)), FrameReader(), []
    for start in range(0, len(stream), step):
        reader.feed(stream[start : start + step])
        read += [fields.raw for fields in iter(reader.pop, None)]
    assert read == values


def test_a_frame_is_a_big_endian_length_and_a_map():
    assert frame({"a": 1}) == b"\0\0\0\4\x81\xa1a\1"


def test_an_oversized_frame_is_refused_by_its_length_alone():
    reader = FrameReader(limit=4)
    reader.feed(frame({"a": 1}) + b"\0\0\0\5")
    assert reader.pop().raw == {"a": 1}
    with pytest.raises(Malformed, match="over the limit"):
        reader.pop()


def test_an_oversized_frame_is_never_written():
    with pytest.raises(BadInput, match="at most 16 MiB"):
        frame({"a": bytes(MAX_FRAME)})


@given(json_values)
@pytest.mark.slow
def test_data_survives_as_text(value):
    assert data_from_text(data_to_text(value)) == value


def test_data_may_reach_each_limit():
    for value in (nested(MAX_DEPTH), [0] * (MAX_VALUES - 1), "a" * (MAX_DATA - 2)):
        assert data_from_text(data_to_text(value)) == value


BAD_DATA = [
    (nested(MAX_DEPTH + 1), "nested"),
    (nested(MAX_DEPTH + 1, tuple), "nested"),
    ([0] * MAX_VALUES, "values"),
    ([[0] * 19_000] * 19_000, "values"),
    (dict.fromkeys(map(str, range(MAX_MAP + 1))), "keys"),
    ("é" * (MAX_DATA // 2), "128 KiB"),
    ([2**64], "64 bits"),
    (float("inf"), "plain JSON"),
    (b"bytes", "plain JSON"),
    ("\ud800", "plain JSON"),
]


@pytest.mark.parametrize(("value", "cause"), BAD_DATA, ids=[cause for _, cause in BAD_DATA])
def test_data_past_a_limit_is_refused_with_the_cause(value, cause):
    with pytest.raises(BadInput, match=cause):
        data_to_text(value)

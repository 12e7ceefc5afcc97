"""Targets that need no node: frames, tickets, and the values that people type."""

import base64
import json
import zlib
from contextlib import suppress
from functools import partial
from io import BytesIO
from unittest.mock import patch

import msgpack

from envelope.address import Address, is_local_part, parse_name, split_local_part
from envelope.endpoint import Endpoint
from envelope.letter import Receipt
from envelope.message import Message
from envelope.priority import Priority
from envelope.status import AgentStatus
from mesh.peers.ticket import PREFIX, Ticket
from meshpost.errors import BadInput, Malformed
from meshpost.protocol.codec import FrameReader, decode, encode, frame
from meshpost.protocol.data import data_from_text, data_to_text
from meshpost.protocol.ids import id_fragment
from meshpost.units import exact_duration, parse_duration, parse_size, show_duration, show_size
from node.cli import send_lines
from scheduler.timers.schedule import Schedule, moment
from tests.fuzz.rules import check_error
from tests.simulation.world import EPOCH

ID = "01ARZ3NDEKTSV4RRFFQ69G5FAV"
LETTER = {"id": ID, "from": "#news", "to": "shop/pm", "priority": 2, "createdAt": 1.5, "ttl": 60}
RECORDS = [
    LETTER | {"body": "é", "data": '{"a":[1,2.5,null]}', "author": "pm@beta", "kind": "task"},
    LETTER | {"body": "", "replyTo": ID, "thread": ID, "chain": ID, "depth": 3, "automatic": True},
    {"id": ID, "says": "refused", "reason": "No."},
    {"agent": "pm", "role": "lead", "status": "busy", "since": 9.5, "load": 3, "paused": True},
    {"type": "ping", "more": [None, b"\0", -1, {"deep": [[{}]]}]},
]
HOSTS = ["127.0.0.1:7411", "[::ffff:1.2.3.4]:1", "beta.example.:65535"]
TYPED = [*HOSTS, "Shop/PM@beta", "#news@beta", "any:tester", "1h30m", ".5", "1.5 GiB", "p1", ID]
TYPED += ["*/5 1-3,7 l jan-mar 5#2", "0 9 lw * 5l", "@daily", "2:30pm", "2027-01-31T09:00:00+02:00"]


def frame_seeds():
    return [b"\7" + frame(each) * 2 for each in RECORDS]


def frames(data):
    """The first byte says how the stream is cut up, which must make no difference."""
    stream = data[1:]
    whole = _read(stream, len(stream) + 1)
    assert repr(whole) == repr(_read(stream, 1 + sum(data[:1])))
    with suppress(Malformed):  # Without its length, a change need not keep the size.
        _records(decode(stream[4:]))
    for raw in filter(None, whole):
        _records(decode(msgpack.packb(raw)))


def _read(stream, step):
    reader, found = FrameReader(), []
    try:
        for start in range(0, len(stream), step):
            reader.feed(stream[start : start + step])
            for each in iter(reader.pop, None):
                found.append(each.raw)
    except Malformed as error:
        check_error(str(error))
        found.append(None)
    return found


def _records(fields):
    assert repr(decode(encode(fields.raw)).raw) == repr(fields.raw)
    for kind in (Receipt, AgentStatus):
        if record := or_none(kind.from_wire, fields):
            assert kind.from_wire(decode(encode(record.to_wire()))).to_wire() == record.to_wire()
    if message := or_none(Message.from_wire, fields, "beta", "alpha", 0):
        json.dumps(message.to_json(), allow_nan=False).encode()
        wire = message._replace(created_at=0).to_wire(0)
        assert Message.from_wire(decode(encode(wire)), "beta", "alpha", 0).to_wire(0) == wire


def ticket_seeds():
    addresses = tuple(map(Endpoint.parse, HOSTS))
    words = [str(Ticket("beta", bytes(32), addresses[n:], bytes(16))) for n in range(4)]
    packed = [base64.b32decode(w[3:] + "=" * (-len(w[3:]) % 8), casefold=True) for w in words]
    return [f"join {word} --accept".encode() for word in words] + [each[:-4] for each in packed]


def tickets(data):
    """As typed, and as the contents of a ticket whose checksum is right."""
    checked = base64.b32encode(data + zlib.crc32(data).to_bytes(4)).decode()
    for typed in (data.decode(errors="surrogateescape"), PREFIX + checked):
        if ticket := or_none(Ticket.parse, typed):
            assert Ticket.parse(str(ticket)) == ticket


def value_seeds():
    return [each.encode() for each in (*TYPED, '{"a": [1e3, "\\u00e9", null, true]}')]


def values(data):
    typed = data.decode(errors="surrogateescape")  # As Python reads a command line.
    if address := or_none(Address.parse, typed):
        local = address.local_part()
        assert address.role or is_local_part(local)
        assert split_local_part(local)[1] == address.name
        assert Address.parse(local).local_part() == local
    for parse, show in (
        (Endpoint.parse, str),
        (id_fragment, str),
        (Priority.parse, lambda priority: priority.name),
        (lambda text: parse_name(text, "a node"), str),
    ):
        if (value := or_none(parse, typed)) is not None:
            assert parse(show(value)) == value
    if (seconds := or_none(parse_duration, typed)) is not None:
        assert abs(parse_duration(exact_duration(seconds)) - seconds) <= 0.001
        assert parse_duration(show_duration(seconds)) <= 1.5 * seconds + 0.001
    if (size := or_none(parse_size, typed)) is not None:
        assert abs(parse_size(show_size(size)) - size) <= size / 1000 + 1
    if schedule := or_none(Schedule.parse, typed, "Europe/Berlin", EPOCH):
        assert schedule.after(EPOCH, EPOCH) > EPOCH
    or_none(moment, typed, "Europe/Berlin", EPOCH)
    try:
        given = json.loads(typed)
    except (ValueError, RecursionError):
        return
    if text := or_none(data_to_text, given):
        assert decode(encode({"data": data_from_text(text)})).raw["data"] == given


def line_seeds():
    return [b"\3\xef\xbb\xbfone\r\n\n \ntw\xc3\xb6\nthree", b"\0one\n\xff\ntwo\n"]


def lines(data):
    """The stdin of `send --lines`. Its first byte says how it is cut up, as for frames."""
    stream = data[1:]
    sent, is_stopped = _lines_sent(stream, 1 + sum(data[:1]))
    assert (sent, is_stopped) == _lines_sent(stream, len(stream) + 1)
    if not is_stopped:
        typed = stream.decode("utf-8-sig").split("\n")
        assert sent == [each.removesuffix("\r") for each in typed if each.strip()]


def _lines_sent(stream, step):
    sent = []
    with patch.object(send_lines, "_read_available", partial(BytesIO(stream).read, step)):
        return sent, or_none(list, send_lines.send_lines(sent.extend)) is None


def or_none(parse, *given):
    try:
        return parse(*given)
    except BadInput as error:
        check_error(str(error))
        return None

"""Targets for files that need no node: sealed bulk, a transfer's envelopes, manifests, ranges."""

import json
import os
from contextlib import suppress

from envelope.envelopes import EnvelopeCodec
from envelope.files import Layout, attachments, checked_manifest, first_clash, why_bad_name
from envelope.ranges import Ranges
from envelope.sealing import Seal
from envelope.transfer import MAX_CHUNK, Chunk, Offer
from meshpost.errors import Malformed
from tests.fuzz.choices import Choices
from tests.fuzz.opening import ONE, OTHER, spoilt
from tests.fuzz.parsers import ID, LETTER, or_none

ROWS = [["a b/é", 3, "a" * 64, False], ["run", 0, "b" * 64, True], ["x", 3, "a" * 64, True]]
RANGES = Ranges([(0, 1), (5, 2**40)])
ENVELOPES = [
    {"type": "chunk", "id": ID, "round": 1, "at": 0, "bulk": b"some bytes"},
    {"type": "chunk", "id": ID, "round": 1, "at": 2**40, "bulk": bytes(MAX_CHUNK + 1)},
    {"type": "offer", "round": 1, "letter": LETTER | {"body": "", "files": json.dumps(ROWS)}},
    {"type": "seen", "id": ID, "at": 0},
    {"type": "transfer", "id": ID, "round": 1, "says": "later", "have": RANGES.to_bytes()},
]
SENDER, RECEIVER = Seal(ONE.keys, OTHER.card), Seal(OTHER.keys, ONE.card)
CODEC = EnvelopeCodec(OTHER.keys, OTHER.card, ONE.card, ONE.name)
BACK = EnvelopeCodec(ONE.keys, ONE.card, OTHER.card, OTHER.name)


def bulk(data):
    """What was sealed opens as it was. What was changed, or joined to another's, does not open."""
    choose = Choices(data)
    said = choose.take(choose.below(40))
    sound, other = (SENDER.close({"type": "chunk", "bulk": said}) for _ in range(2))
    start, cut = choose.pick([0, 14, len(sound) - len(said) - 18]), len(sound) - len(said) - 16
    changed = sound[:start] + spoilt(choose, sound[start:])
    given = choose.pick([sound, changed, changed, sound[:cut] + other[cut:], sound + other[cut:]])
    opened = or_none(RECEIVER.open, given)
    assert opened.raw["bulk"] == said if given == sound else opened is None
    # Its peer can write a sound box with anything in it.
    inside = {"from": ONE.card.key, "to": OTHER.card.key, "bulkKey": bytes(32)}
    box = SENDER.close(choose.vary(inside))
    forged = sound[:16] + (len(box) % 2**16).to_bytes(2) + box + choose.take(choose.below(40))
    assert or_none(RECEIVER.open, forged) is None


def transfer_envelopes(data):
    choose = Choices(data)
    while choose:
        wire = choose.vary(choose.pick(ENVELOPES))
        if not isinstance(wire.get("bulk"), bytes | None):  # It can only go inside the box.
            wire = {"other" if name == "bulk" else name: value for name, value in wire.items()}
        if (envelope := or_none(CODEC.open, SENDER.close(wire), 0)) is None:
            continue
        if isinstance(envelope, Offer):
            _check_manifest(envelope.letter.message.files)
            continue
        if isinstance(envelope, Chunk):
            assert envelope.offset >= 0
            assert 0 < len(envelope.data) <= MAX_CHUNK
        assert BACK.open(CODEC.seal(envelope, 0), 0) == envelope


def manifest_seeds():
    return [
        json.dumps(ROWS, ensure_ascii=False).encode(),
        json.dumps(ROWS).encode(),
        RANGES.to_bytes(),
    ]


def manifests(data):
    """The same bytes as a manifest, and as ranges."""
    if manifest := or_none(checked_manifest, data.decode(errors="replace")):
        _check_manifest(manifest)
    with suppress(Malformed):
        ranges = Ranges.from_bytes(data)
        assert (ranges.to_bytes(), Ranges.of(ranges)) == (data, ranges)


def _check_manifest(manifest):
    files, layout = attachments(manifest), Layout(manifest)
    assert 0 <= layout.size == sum(each.size for each in layout.spans(0, layout.size)) < 2**63
    for each in files:
        assert layout.sizes[each.blob] == each.size
        assert set(each.blob) <= set("0123456789abcdef.x")
        if not why_bad_name(each.name):
            assert os.path.normpath(f"/view/{each.name}") == f"/view/{each.name}"
            assert b"\0" not in os.fsencode(each.name)
    for ignoring_case in (False, True):
        first_clash([each.name for each in files], ignoring_case)

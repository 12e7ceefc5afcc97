"""Ranges, layouts and names, each against the plainest way to work out the same."""

import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from envelope.files import Attachment, Layout, first_clash, manifest_of
from envelope.ranges import MAX_RANGES, Ranges

places = st.integers(0, 30)
pairs = st.lists(st.tuples(places, places).map(sorted).map(tuple), max_size=8)
parts = st.sampled_from(["a", "A", "a.b", "a b", "ab", "\u00e9", "e\u0301", "ß", "SS"])
names = st.lists(st.lists(parts, min_size=1, max_size=3).map("/".join), max_size=5)


def covered(ranges):
    return {at for start, end in ranges for at in range(start, end)}


def as_set(ranges):
    """Which also checks that they are in order, and that none is empty or touches the next."""
    assert Ranges.from_bytes(Ranges(ranges).to_bytes()) == tuple(ranges)
    return covered(ranges)


@given(pairs, pairs, places, places)
def test_ranges_behave_as_sets_of_bytes(some, others, start, end):
    one, other = Ranges.of(some), Ranges.of(others)
    assert (as_set(one), one.size) == (covered(some), len(covered(some)))
    assert as_set(one.union(others)) == covered(some) | covered(others)
    assert as_set(one.without(other)) == covered(some) - covered(others)
    assert as_set(list(one.gaps(start, end))) == set(range(start, end)) - covered(some)


def test_too_many_ranges_are_told_as_fewer():
    many = Ranges((at, at + 1) for at in range(0, 4 * MAX_RANGES, 2))
    assert Ranges.from_bytes(many.to_bytes()) == many[:MAX_RANGES]


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=8), st.data())
def test_a_layout_has_each_byte_of_each_different_blob_once(kinds, data):
    files = [Attachment(str(at), size, str(size) * 64, x) for at, (size, x) in enumerate(kinds)]
    run = list(dict.fromkeys((each.blob, at) for each in files for at in range(each.size)))
    layout = Layout(manifest_of(files))
    assert (layout.size, layout.sizes) == (len(run), {each.blob: each.size for each in files})

    start, end = sorted(data.draw(st.integers(0, len(run))) for _ in range(2))
    spans = list(layout.spans(start, end))
    assert all(each.size for each in spans)
    assert [(blob, at + n) for blob, at, size in spans for n in range(size)] == run[start:end]
    chosen = data.draw(st.sets(st.sampled_from(sorted(layout.sizes))))
    assert covered(layout.ranges_of(chosen)) == {at for at, b in enumerate(run) if b[0] in chosen}


@given(names, st.booleans())
def test_a_clash_is_found_just_when_one_name_is_another_or_its_folder(names, ignoring_case):
    keys = [unicodedata.normalize("NFC", n).casefold() if ignoring_case else n for n in names]
    clashing = {
        names[at]
        for at, key in enumerate(keys)
        if any(f"{other}/".startswith(f"{key}/") for other in keys[:at] + keys[at + 1 :])
    }
    assert first_clash(names, ignoring_case) in (clashing or {None})

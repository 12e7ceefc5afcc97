"""Cutting and joining parcels, and the directory of those who use NATS."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesh.carriers.nats.directory import GONE, HERE, NatsDirectory
from mesh.carriers.nats.pieces import MAX_PIECE, MAX_PIECES, MIN_PIECE, TIMEOUT, Joiner, cut
from mesh.carriers.nats.stream import MAX_DIRECTORY
from mesh.carriers.nats.subjects import Subjects
from meshpost.protocol.codec import MAX_FRAME

ALPHA, BETA = b"a" * 32, b"b" * 32


@given(st.binary(max_size=500), st.integers(13, 100), st.randoms())
def test_pieces_join_in_any_order_and_none_is_finished_before(sealed, size, chance):
    pieces, joiner = list(cut(sealed, size)), Joiner()
    chance.shuffle(pieces)
    assert max(map(len, pieces)) <= size
    for number, piece in [*enumerate(pieces[:-1])] * 2:
        assert joiner.add(ALPHA, piece, 0, str(number)) == (None, [])
    joined = joiner.add(ALPHA, pieces[-1], 0, str(len(pieces) - 1))
    assert (joined.sealed, joiner.size) == (sealed, 0)
    assert sorted(map(int, joined.finished)) == list(range(len(pieces)))


def test_the_largest_parcel_fits_the_smallest_server_and_a_larger_one_is_given_up():
    for size, arrives in ((MAX_FRAME, True), (MAX_FRAME + 1, False)):
        joiner = Joiner()
        *_, last = (joiner.add(ALPHA, piece, 0) for piece in cut(bytes(size), MIN_PIECE))
        assert (last.sealed is not None, joiner.size) == (arrives, 0)


def test_two_origins_never_complete_each_other():
    (first, second), joiner = cut(b"ab", 13), Joiner()
    assert joiner.add(ALPHA, first, 0).sealed is joiner.add(BETA, second, 0).sealed is None


def test_what_is_no_piece_is_finished_at_once():
    for junk in (b"", b"short", bytes(12), b"\xff" * 20, bytes(MAX_PIECE + 1)):
        assert Joiner().add(ALPHA, junk, 0, "tag") == (None, ["tag"])


@pytest.mark.slow
def test_incomplete_parcels_are_given_up_by_size_number_and_age():
    def first_piece(size):
        return next(cut(bytes(size + 1), size + 12))

    joiner = Joiner(room=250)
    given_up = [joiner.add(ALPHA, first_piece(100), 0, tag).finished for tag in "abc"]
    assert (given_up, joiner.size) == ([[], [], ["a"]], 200)
    assert joiner.add(ALPHA, first_piece(1), TIMEOUT).finished == ["b", "c"]
    joiner = Joiner()
    for _ in range(2 * MAX_PIECES):
        joiner.add(ALPHA, first_piece(1), 0)
    assert joiner.size == MAX_PIECES


def test_a_node_that_said_goodbye_is_back_with_its_next_keepalive():
    directory = NatsDirectory(lambda: None)
    directory.hear(GONE + ALPHA)
    assert not directory.has(ALPHA) and not directory.has_gone(ALPHA)
    directory.hear(HERE + ALPHA)
    directory.hear(GONE + ALPHA)
    assert directory.has(ALPHA) and directory.has_gone(ALPHA)
    directory.heard_from(ALPHA)
    assert not directory.has_gone(ALPHA)


def test_a_flooded_directory_shuts_nobody_out():
    directory = NatsDirectory(lambda: None)
    directory.add(number.to_bytes(32) for number in range(MAX_DIRECTORY + 1))
    assert directory.has(ALPHA)


def test_a_node_answers_only_on_a_reply_subject():
    subjects = Subjects("meshpost")
    assert subjects.is_reply("meshpost.reply.Ab1.Cd2")
    for other in ("", "orders.new", "meshpost.roll", "meshpost.reply.a b", "meshpost.reply.>"):
        assert not subjects.is_reply(other)

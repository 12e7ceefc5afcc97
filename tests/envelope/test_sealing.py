"""Keys, cards and seals."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envelope.card import MAX_ADDRESSES, MAX_STATEMENT, Card, sign, verify
from envelope.endpoint import Endpoint
from envelope.keys import Keys
from envelope.sealing import Seal
from meshpost.errors import Malformed
from tests.envelope.strategies import flipped, keys, maps, names

ALPHA, BETA, GAMMA = (Keys(bytes([n]) * 32) for n in range(3))
HERE = Endpoint("127.0.0.1", 7411)


def card(owner):
    return Card.issue(owner, "node", [HERE], 1.0)


def secrets(owner):
    return bytes(owner.identity), bytes(owner.link), bytes(owner.seal)


@given(st.binary(min_size=32, max_size=32), st.integers(0))
def test_a_seed_always_gives_the_same_three_keys_and_shares_none(seed, bit):
    assert secrets(Keys(seed)) == secrets(Keys(seed))
    assert len({seed, *secrets(Keys(seed)), *secrets(Keys(flipped(seed, bit)))}) == 7


@pytest.mark.parametrize("size", [0, 31, 33])
def test_a_seed_of_another_size_makes_no_keys(size):
    with pytest.raises(ValueError, match="32 bytes"):
        Keys(bytes(size))


@given(keys, names, st.integers(0, 2**40))
def test_a_card_binds_a_name_keys_and_addresses(owner, name, issued):
    read = Card.verify(Card.issue(owner, name, [HERE], issued).signed)
    link, seal = bytes(owner.link.public_key), bytes(owner.seal.public_key)
    assert read[:6] == (name, owner.public, link, seal, (HERE,), issued)


def test_the_largest_card_fits():
    longest = Endpoint.parse(".".join(["a" * 62] * 4) + ":65535")
    largest = Card.issue(ALPHA, "n" * 64, [longest] * (MAX_ADDRESSES + 1), 1.0)
    assert largest.addresses == (longest,) * MAX_ADDRESSES


def test_a_card_that_is_cut_or_changed_anywhere_is_refused():
    signed = card(ALPHA).signed
    for index in range(len(signed)):
        for damaged in (signed[:index], flipped(signed, index * 8 + index % 8)):
            with pytest.raises(Malformed):
                Card.verify(damaged)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "../x"},
        {"addresses": ["nowhere"]},
        {"addresses": [str(HERE)] * (MAX_ADDRESSES + 1)},
        {"linkKey": b"short"},
        {"issued": float("inf")},
        {"type": "revocation"},
        {"padding": bytes(MAX_STATEMENT)},
    ],
)
def test_a_good_signature_does_not_excuse_a_bad_card(change):
    _, fields = verify("card", card(ALPHA).signed)
    with pytest.raises(Malformed):
        Card.verify(sign(ALPHA, "card", fields.raw | change))


@given(maps)
@pytest.mark.slow
def test_the_destination_reads_what_the_origin_sealed(contents):
    sealed = Seal(ALPHA, card(BETA)).close({"inside": contents})
    assert Seal(BETA, card(ALPHA)).open(sealed).raw["inside"] == contents


def test_a_seal_hides_its_contents_and_never_repeats():
    seal = Seal(ALPHA, card(BETA))
    first, second = (seal.close({"body": "the secret plan"}) for _ in range(2))
    assert first != second
    assert b"secret" not in first


@pytest.mark.parametrize(("reader", "origin"), [(GAMMA, ALPHA), (BETA, GAMMA)])
def test_a_third_node_can_neither_read_an_envelope_nor_be_its_origin(reader, origin):
    with pytest.raises(Malformed, match="not sealed by"):
        Seal(reader, card(origin)).open(Seal(ALPHA, card(BETA)).close({}))


@pytest.mark.parametrize("contents", [{}, {"from": BETA.public, "to": ALPHA.public}])
def test_an_envelope_handed_back_to_its_origin_is_refused(contents):
    seal = Seal(ALPHA, card(BETA))
    with pytest.raises(Malformed, match="another origin"):
        seal.open(seal.close(contents))


def test_a_card_that_copies_a_sealing_key_gets_no_credit_for_its_envelopes():
    copy = card(GAMMA)._replace(seal_key=card(ALPHA).seal_key)
    with pytest.raises(Malformed, match="another origin"):
        Seal(BETA, copy).open(Seal(ALPHA, card(BETA)).close({}))


def test_an_envelope_that_is_cut_or_changed_anywhere_is_refused():
    sealed, seal = Seal(ALPHA, card(BETA)).close({"body": "hi"}), Seal(BETA, card(ALPHA))
    for index in range(len(sealed)):
        for damaged in (sealed[:index], flipped(sealed, index * 8)):
            with pytest.raises(Malformed):
                seal.open(damaged)


def test_a_sealing_key_that_gives_no_secret_is_refused():
    with pytest.raises(Malformed, match="unusable"):
        Seal(ALPHA, card(BETA)._replace(seal_key=bytes(32)))

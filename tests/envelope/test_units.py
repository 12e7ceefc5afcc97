"""Durations, sizes, times and backoff."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envelope.backoff import Backoff
from meshpost.errors import BadInput
from meshpost.units import (
    MAX_DURATION,
    parse_duration,
    parse_size,
    show_duration,
    show_size,
    show_time,
)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    {
        "500ms": 0.5,
        "30s": 30,
        "5M": 300,
        " 2 h\r\n": 7200,
        "7d": 604800,
        "1h 30m": 5400,
        "90": 90,
        ".5": 0.5,
        "0": 0,
    }.items(),
)
def test_a_duration_reads_as_seconds(typed, seconds):
    assert parse_duration(typed) == seconds


@pytest.mark.parametrize("typed", ["", "-1", "nan", "inf", "1e3", "5x", "1,5s", "1h30", "٣s"])
def test_a_bad_duration_gets_examples(typed):
    with pytest.raises(BadInput, match="Write 500ms"):
        parse_duration(typed)


def test_a_duration_has_a_limit():
    assert parse_duration("3650d") == MAX_DURATION
    with pytest.raises(BadInput, match="at most 3650d"):
        parse_duration("3651d")


@given(st.integers(0, MAX_DURATION))
def test_a_shown_duration_can_be_typed_and_is_near_the_truth(seconds):
    assert parse_duration(show_duration(seconds)) == pytest.approx(seconds, rel=1 / 24)


@pytest.mark.parametrize(
    ("seconds", "shown"),
    {-1: "0ms", 0.25: "250ms", 0.9999: "1s", 59.7: "1m", 90: "1m30s", 3601: "1h"}.items(),
)
def test_a_duration_shows_its_two_largest_units(seconds, shown):
    assert show_duration(seconds) == shown


@pytest.mark.parametrize(
    ("typed", "size"),
    {"12": 12, "12 B": 12, "64KB": 65536, "1.5m": 1572864, " 1 GiB\n": 2**30}.items(),
)
def test_a_size_reads_as_bytes(typed, size):
    assert parse_size(typed) == size


@pytest.mark.parametrize("typed", ["", "-1", "1x", "1,000", "m", "1ib"])
def test_a_bad_size_gets_examples(typed):
    with pytest.raises(BadInput, match="Write 64k"):
        parse_size(typed)


@given(st.integers(0, 2**42))
def test_a_shown_size_can_be_typed_and_is_near_the_truth(size):
    assert parse_size(show_size(size)) == pytest.approx(size, rel=0.002)


@given(st.floats(0, 2**36))
def test_a_time_shows_in_utc_to_the_millisecond(wall):
    shown = show_time(wall)
    assert (len(shown), shown[-1]) == (24, "Z")
    assert datetime.fromisoformat(shown).timestamp() == pytest.approx(wall, abs=0.0011, rel=0)


def test_backoff_grows_to_its_cap_and_stays_there():
    delays = [Backoff(1, 2, 10).delay(failures) for failures in (1, 2, 3, 4, 5, 10**6)]
    assert delays == [1, 2, 4, 8, 10, 10]


@given(st.integers(0, 5000), st.floats(0, 1))
def test_jitter_takes_off_at_most_half(failures, jitter):
    backoff = Backoff(0.5, 2, 60)
    full = backoff.delay(failures)
    assert full / 2 <= backoff.delay(failures, jitter) <= full

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshpost.errors import BadInput
from meshpost.units import show_time
from scheduler.timers.schedule import Schedule, moment

FRIDAY_NOON = "2027-01-15T12:00Z"


def wall(text):
    return datetime.fromisoformat(text).timestamp()


def beats(typed, zone, start, count):
    now = wall(start)
    schedule = Schedule.parse(typed, zone, now)
    return [show_time(now := schedule.after(now, now))[5:16] for _ in range(count)]


@pytest.mark.parametrize(
    ("typed", "zone", "expected"),
    [
        ("90m", None, ["01-15T13:30", "01-15T15:00"]),
        (" 1H 30M ", None, ["01-15T13:30", "01-15T15:00"]),
        ("0 9 * * mon-fri", "UTC", ["01-18T09:00", "01-19T09:00"]),
        (" 0  9 * *\tMon-Fri\r\n", "utc", ["01-18T09:00", "01-19T09:00"]),
        ("0 9 * * *", "asia/tokyo", ["01-16T00:00", "01-17T00:00"]),
        ("@Daily", "America/New_York", ["01-16T05:00", "01-17T05:00"]),
    ],
)
def test_a_schedule_names_its_beats(typed, zone, expected):
    assert beats(typed, zone, FRIDAY_NOON, 2) == expected


@pytest.mark.parametrize(
    ("typed", "start", "expected"),
    [
        ("0 9 * * *", "2027-03-27T00:00Z", ["03-27T08:00", "03-28T07:00", "03-29T07:00"]),
        ("30 2 * * *", "2027-03-27T00:00Z", ["03-27T01:30", "03-28T01:00", "03-29T00:30"]),
        ("30 2 * * *", "2027-10-30T00:00Z", ["10-30T00:30", "10-31T00:30", "11-01T01:30"]),
        ("*/30 * * * *", "2027-10-31T00:10Z", ["10-31T00:30", "10-31T01:00", "10-31T01:30"]),
    ],
)
def test_daylight_saving_neither_drops_a_beat_nor_doubles_one(typed, start, expected):
    assert beats(typed, "Europe/Berlin", start, 3) == expected


def test_missed_beats_count_as_one_and_keep_the_rhythm():
    assert Schedule(60).after(1000, 1000 + 3601) == 1000 + 3660


@pytest.mark.parametrize(
    ("typed", "zone", "says"),
    [
        ("", None, "not a schedule"),
        ("often", None, "not a schedule"),
        ("* * * *", None, "five cron fields"),
        ("0", None, "at least 100ms"),
        ("61 * * * *", None, "Bad minute"),
        ("*/0 * * * *", None, "not a cron expression"),
        ("0 0 30 2 *", None, "not a cron expression"),
        ("1," * 200 + "1 * * * *", None, "Too long"),
        ("0 9 * * *", "Mars/Olympus", "not a time zone"),
        ("0 9 * * *", "Europe", "not a time zone"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_reason(typed, zone, says):
    with pytest.raises(BadInput, match=says):
        Schedule.parse(typed, zone, wall(FRIDAY_NOON))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("90m", "2027-01-15T13:30Z"),
        ("14:30", "2027-01-15T13:30Z"),
        ("2:30 PM", "2027-01-15T13:30Z"),
        ("9am", "2027-01-16T08:00Z"),
        ("13:00", "2027-01-16T12:00Z"),
        ("2027-07-01 09:00", "2027-07-01T07:00Z"),
        (" 2027-07-01t09:00:00z\n", "2027-07-01T09:00Z"),
        ("2027-07-01T09:00-04:00", "2027-07-01T13:00Z"),
        ("2027-01-15T11:59:30Z", "2027-01-15T11:59:30Z"),
    ],
)
def test_a_moment_is_read_in_the_callers_zone(typed, expected):
    assert moment(typed, "Europe/Berlin", wall(FRIDAY_NOON)) == wall(expected)


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("soon", "not a time"),
        ("25:00", "not a time"),
        ("2027-02-30", "not a time"),
        ("2020-01-01", "has passed"),
        ("9999-12-31", "away"),
    ],
)
def test_a_bad_moment_is_refused_with_the_reason(typed, says):
    with pytest.raises(BadInput, match=says):
        moment(typed, "UTC", wall(FRIDAY_NOON))


@given(st.lists(st.text("0159*/-,#lw²", min_size=1, max_size=4), min_size=5, max_size=6))
def test_any_cron_expression_is_refused_or_fires_in_the_future(fields):
    now = wall(FRIDAY_NOON)
    try:
        schedule = Schedule.parse(" ".join(fields), "UTC", now)
    except BadInput:
        return
    assert schedule.after(now, now) > now

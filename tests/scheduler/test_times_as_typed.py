"""A time, a schedule or a zone as people write it works, or the error names the cause."""

import subprocess
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshpost.client.watching import zone_for
from meshpost.errors import BadInput
from scheduler.timers import moments
from scheduler.timers.schedule import Schedule
from tests.programs import need

BERLIN = "Europe/Berlin"


def wall(text):
    return datetime.fromisoformat(text).timestamp()


NOW = wall("2027-01-15T12:00Z")  # A Friday.


@pytest.mark.parametrize(("expected", "spellings"), [
    ("01-15T13:30", ["in 90 minutes", "1 hour and 30 mins", "+90m", "now + 1.5 hours", "PT1H30M"]),
    ("01-15T13:30", ["\u201c14:30\u201d", "2:30\u202fp.m.", "2.30pm", "today at 14:30"]),
    ("01-15T13:30", ["13:30 UTC", "13:30Z", "22:30 Asia/Tokyo", "15:30+02:00", "08:30 -0500"]),
    ("01-15T13:30", ["Fri Jan 15 14:30:00 CET 2027", "Fri, 15 Jan 2027 13:30:00 +0000"]),
    ("01-15T13:30", ["Fri 15 Jan 2027 02:30:00 PM CET", "2027-01-15 13:30:00 UTC", "@1800019800"]),
    ("01-16T08:00", ["tomorrow 9am", "9 AM tomorrow", "Saturday 9:00", "Jan 16th, 9am"]),
    ("01-16T08:00", ["2027/1/16 9:00", "2027\u201101\u201116 09:00", "16 January 2027 at 9am"]),
    ("01-15T23:00", ["midnight", "tonight at midnight", "12am"]),
    ("01-15T20:30", ["tonight 9:30", "9 : 30 P M", "Jan-15 21:30"]),
    ("01-22T11:00", ["friday noon", "FRI 12pm"]),
    ("01-22T12:00", ["1w", "a week", "7 days"]),
    ("07-01T07:00", ["Thu Jul  1 09:00:00 CEST 2027", "Jul 1 09:00"]),
])  # fmt: skip
def test_a_time_is_understood(expected, spellings):
    for typed in spellings:
        found = moments.read(typed, BERLIN, NOW)
        assert (found.wall, found.warnings) == (wall(f"2027-{expected}Z"), ()), typed


@pytest.mark.parametrize(("typed", "zone", "says"), [
    ("tomorrow", None, "no time of day"),
    ("01/02/2027 09:00", None, "either way"),
    ("14h30", None, "mean 14:30"),
    ("1800019800", None, "@1800019800"),
    ("2 months", None, "differ in length"),
    ("next friday 9am", None, "weekday alone"),
    ("Mon Jan 16 2027 9:00", None, "not a Monday"),
    ("2027-02-30 09:00", None, "calendar has no"),
    ("24:00", None, "hour must be in"),
    ("0 9 * * *", None, "use `every`"),
    ("today 9am", None, "has passed"),
    ("9am PST", None, "abbreviation"),
    ("9am", "new york", "America/New_York"),
    ("9am", "UTC+3", r"\+03:00, where \+ is east"),
])  # fmt: skip
def test_a_refused_time_has_its_cause_named(typed, zone, says):
    with pytest.raises(BadInput, match=says):
        moments.read(typed, zone or BERLIN, NOW)


@pytest.mark.parametrize(("typed", "zone", "says"), [
    ("0900", BERLIN, "15m from now, since a plain number is seconds. Did you mean 09:00?"),
    ("14.30", BERLIN, "14:30?"),
    ("17", BERLIN, "17:00?"),
    ("20270131", BERLIN, "2027-01-31?"),
    ("1M", BERLIN, "M is minutes"),
    ("2:30", BERLIN, "2:30pm"),
    ("2027-03-28 02:30", BERLIN, "comes at 03:30"),
    ("9am", "EST", "America/New_York"),
    ("9am", "IST+5:30", "+ is west"),
    ("9am", "Etc/GMT+3", "3h behind"),
])  # fmt: skip
def test_a_time_that_was_probably_meant_otherwise_is_warned_of(typed, zone, says):
    [warning] = moments.read(typed, zone, NOW).warnings
    assert says in warning


@pytest.mark.parametrize(("shown", "spellings"), [
    ("5m", ["5 min", "every 5 minutes", "@every 5m", "300", "300.000000"]),
    ("1h", ["hour", "1 Hour"]),
    ("0 9 * * * UTC", ["09:00", "day at 9am", "daily at 9:00", "'0 9 * * *'", "0 9 * * ?"]),
    ("0 9 * * mon-fri UTC", ["weekdays 9am", "0 9 * * Monday\u2013Friday", "9:00 mon to fri"]),
    ("0 9 * * mon,thu UTC", ["Mondays and Thursdays at 9am", "0 9 * * mon, thu"]),
    ("0 9 * * sat-7 UTC", ["0 9 * * sat-sun", "0 9 * * sat-7"]),
    ("0 0 * * * UTC", ["daily", "midnight"]),
    ("0 9 * * * Asia/Tokyo", ["CRON_TZ=Asia/Tokyo 0 9 * * *", "0 9 * * * Asia/Tokyo"]),
])  # fmt: skip
def test_a_schedule_is_understood(shown, spellings):
    for typed in spellings:
        schedule = Schedule.parse(typed, "UTC", NOW)
        assert (str(schedule), schedule.warnings(typed)) == (shown, []), typed


@pytest.mark.parametrize(("typed", "says"), [
    ("0 9 * * * /usr/bin/backup --all", "crontab's command"),
    ("0 9 * * * backup", "crontab's command"),
    ("0 0 9 * * ? 2027", "year"),
    ("cron(0 9 * * ? *)", "another scheduler"),
    ("H 9 * * *", "Jenkins"),
    ("@reboot", "start"),
    ("month", "@monthly"),
    ("0 9 * *", "4 of the five"),
])  # fmt: skip
def test_a_refused_schedule_has_its_cause_named(typed, says):
    with pytest.raises(BadInput, match=says):
        Schedule.parse(typed, "UTC", NOW)


@pytest.mark.parametrize(("typed", "says"), [
    ("0900", "write 09:00"),
    ("1M", "M is minutes"),
    ("* 9 * * *", "every minute"),
    ("*/90 * * * *", "interval 90m"),
    ("0 9 * * * *", "first is seconds"),
    ("0 9 1-7 * mon", "either"),
    ("0 9 ? * 2", "Quartz"),
])  # fmt: skip
def test_a_schedule_that_was_probably_meant_otherwise_is_warned_of(typed, says):
    [warning] = Schedule.parse(typed, "UTC", NOW).warnings(typed)
    assert says in warning


@pytest.fixture
def set_tz(monkeypatch):
    yield lambda value: monkeypatch.setenv("TZ", value)
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize("whose", ["caller", "node"])
@pytest.mark.parametrize("value", [
    "", ":", "UTC0", "UTC+3", "GMT-2", "JST-9", "<+0530>-5:30", "CET-1CEST", ":Asia/Tokyo",
    "AEST-10AEDT,M10.1.0,M4.1.0/3", "/usr/share/zoneinfo/America/New_York", "a copy",
])  # fmt: skip
def test_local_time_is_what_date_shows(set_tz, tmp_path, value, whose):
    if value == "a copy":
        with open("/usr/share/zoneinfo/Europe/Berlin", "rb") as file:  # noqa: PTH123
            (tmp_path / "zone").write_bytes(file.read())
        value = f":{tmp_path}/zone"
    set_tz(value)
    zone = zone_for("09:00", None) if whose == "caller" else None
    for now in (NOW, wall("2027-07-15T12:00Z")):
        for at in (
            moments.read("09:00", zone, now).wall,
            Schedule.parse("0 9 * * *", zone, now).after(now, now),
        ):
            assert subprocess.check_output([need("date"), f"-d@{at}", "+%R"]) == b"09:00\n"


def test_the_machines_zone_neither_drops_a_beat_nor_doubles_one(set_tz):
    set_tz("CET-1CEST,M3.5.0,M10.5.0/3")
    for cron in ("30 2 * * *", "*/30 * * * *"):
        for now in (wall("2027-03-28T00:10Z"), wall("2027-10-31T00:10Z")):
            for _ in range(4):
                expected = Schedule(None, cron, BERLIN).after(now, now)
                assert Schedule(None, cron, "local").after(now, now) == expected
                now = expected


WORDS = "9 09:00 9pm 25:61 mon feb 29 0000 2027 9999-12-31 UTC +99 AAA99 AAA1BBB,J0,J999 * at - @ é"


@pytest.mark.slow
@given(st.lists(st.sampled_from(WORDS.split()), max_size=6), st.sampled_from(["", " "]))
def test_any_text_is_understood_or_refused(words, gap):
    for read in (moments.read, Schedule.parse):
        try:
            assert read(gap.join(words), BERLIN, NOW)
        except BadInput as error:
            assert "\n" not in str(error)

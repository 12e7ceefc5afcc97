"""Each fuzz target on a few seeded inputs, without atheris."""

import traceback

import pytest

from node.api.call import OPERATIONS
from node.files.partial import Partial
from tests.fuzz import api, clients, settings
from tests.fuzz.choices import Choices
from tests.fuzz.targets import TARGETS

pytestmark = pytest.mark.slow

INPUTS = {"handshake": 150, "greeting": 4, "envelopes": 4, "api": 5}
INPUTS |= {"bulk": 300, "chunks": 40, "transfers": 4}
INPUTS |= {"admins": 2, "nats": 150, "clients": 200, "output": 100, "settings": 300}
INPUTS |= {"gateway": 4, "console": 3}


@pytest.mark.parametrize("name", TARGETS)
def test_odd_input_meets_only_meshposts_own_errors(name):
    for data in TARGETS[name].inputs(INPUTS.get(name, 1_500)):
        TARGETS[name].run(data)


def test_every_operation_is_fuzzed_or_is_left_out_on_purpose():
    ids = {kind: ["id"] for kind in (*api.RECORDS.values(), "activation")}
    assert api.calls(Choices(b""), ids).keys() == {*OPERATIONS, "abandon"} - api.LEFT_OUT


@pytest.mark.parametrize("name", clients.EVENTS)
def test_a_clients_ordinary_events_make_a_whole_turn(name, tmp_path):
    kept = [each for each in clients.EVENTS[name] if "No." not in str(each)]
    lines = [clients.line_of(each) for each in sorted(kept, key=lambda e: "Hi." in str(e))]
    assert "Hi." in clients.activate({"name": name}, lambda _: lines, tmp_path)


def test_the_sound_requests_are_answered():
    assert TARGETS["gateway"].run(bytes(20))  # The tasks that they made.
    assert set(TARGETS["console"].run(bytes(20))) == {200}


def test_the_sound_settings_are_accepted(monkeypatch):
    monkeypatch.setattr(settings, "or_none", lambda read, *given: read(*given))
    monkeypatch.setattr(settings, "check_error", pytest.fail)
    for seed in settings.seeds():
        settings.settings(seed)


def test_bytes_that_are_handed_over_unverified_are_a_finding(monkeypatch):
    write, first_wrong = Partial.write, Partial.first_wrong
    monkeypatch.setattr(Partial, "write", lambda self, at, data: write(self, at, data[::-1]))
    monkeypatch.setattr(Partial, "first_wrong", lambda self: first_wrong(self) and None)
    with pytest.RaisesGroup(pytest.RaisesExc(AssertionError, check=_is_from_the_check_of_files)):
        list(map(TARGETS["transfers"].run, TARGETS["transfers"].inputs(INPUTS["transfers"])))


def _is_from_the_check_of_files(error):
    return traceback.extract_tb(error.__traceback__)[-1].name == "_check_files"


def test_a_fault_that_a_node_only_logs_is_a_finding(monkeypatch):
    async def faulty(call, args, mailer):
        raise ZeroDivisionError

    monkeypatch.setitem(OPERATIONS, "signals", OPERATIONS["signals"]._replace(handler=faulty))
    with pytest.raises(ZeroDivisionError):
        TARGETS["api"].run(b"")

"""Toolpacks without their processes: schemas, calls, names, and the pace of hooks."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import Field

from envelope.ports import NEVER
from scheduler.toolpacks import Call, ToolError, hook, naming, pacing, tool
from scheduler.toolpacks.functions import Functions, Unfit
from scheduler.toolpacks.pacing import Pace
from scheduler.toolpacks.process import LINES_A_MINUTE, Printout
from scheduler.toolpacks.wire import Request


def pack(*functions):
    return Functions({each.__name__: each for each in functions}, Path(__file__), "p", Path())


def answer(function, **arguments):
    request = Request(function=function.__name__, agent="pm", arguments=json.dumps(arguments))
    return pack(function).answer(request)


@dataclass
class Point:
    x: int


@tool
def plot(
    call: Call,
    at: Point,
    copy: Annotated[int, Field(ge=1, description="How many.")] = 1,
    _mode: Literal["dot", "line"] = "dot",
):
    """Plot a point."""
    return [call.agent, Point(at.x + 1), copy, _mode]


def test_the_schema_comes_from_the_signature_whatever_the_parameters_are_called():
    described = pack(plot).contents.tools["plot"]
    schema = described.input_schema
    assert described.description == "Plot a point."
    assert (list(schema["properties"]), schema["required"]) == (["at", "copy", "_mode"], ["at"])
    assert schema["properties"]["copy"]["description"] == "How many."
    assert answer(plot, at={"x": 1}, _mode="line").result == ["pm", {"x": 2}, 1, "line"]


@pytest.mark.parametrize("key", ["copy", "call", "colour"])
def test_an_argument_that_does_not_fit_is_named(key):
    refusal = answer(plot, at={"x": 1}, **{key: 0})
    assert refusal.fault == "arguments"
    assert refusal.error.startswith(f"{key}: ")


def test_a_function_that_raises_records_no_signal():
    @tool
    async def half(call: Call, politely: bool):
        call.signal("begun")
        raise ToolError("No.") if politely else KeyError("k")

    refused, raised = answer(half, politely=True), answer(half, politely=False)
    assert (refused.fault, refused.error, refused.signals) == ("refused", "No.", [])
    assert (raised.fault, raised.signals) == ("raised", [])
    assert raised.error.startswith("KeyError: 'k' (test_toolpack_rules.py, line ")


@pytest.mark.parametrize("result", [object(), 2**70, "x" * 2**21, ["x" * 2**18]], ids=range(4))
def test_a_result_that_cannot_be_sent_fails_the_call(result):
    assert answer(tool(lambda: result)).fault == "raised"


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda: 0, "Mark one"),
        (tool(lambda call: 0), "call: Call"),
        (tool(lambda *paths: 0), "by name"),
        (hook(lambda: 0), "one argument"),
    ],
)
def test_a_pack_that_cannot_be_used_says_what_to_change(function, advice):
    with pytest.raises(Unfit, match=advice):
        pack(function)


def test_a_pack_needs_a_plain_name_of_its_own():
    files = ["a/Git.py", "a/Git.py", "b/git.py", "messages.py", "a.b.py", "folder", "my-pack.py"]
    usable = [str(path) for path, fault in naming.faults(map(Path, files)).items() if not fault]
    assert usable == ["a/Git.py", "my-pack.py"]


def test_a_hook_is_called_for_a_change_or_its_alarm_and_not_while_its_project_rests():
    pace = Pace()
    assert pace.wants("quiet", 0)
    pace.returned(0, signalled=False, again=60)
    assert not pace.wants("quiet", 1)
    assert pace.due == 60
    assert pace.wants("quiet", 60)
    pace.returned(60, signalled=False, again=60)
    assert not pace.wants(None, 61)
    assert pace.due == NEVER


def test_a_hook_that_always_causes_a_change_is_rationed():
    pace, now, calls = Pace(), 0, 0
    while (now := max(now, pace.due)) < 600:
        calls += pace.wants(calls, now)
        pace.returned(now, signalled=True, again=0)
        pace.ticked = True
    assert calls == pacing.SIGNAL_BURST + 600 / pacing.SIGNAL_EVERY - 1


def test_a_failing_hook_is_tried_ever_less_often_however_many_ticks_come():
    pace, times = Pace(), [0]
    for _ in range(4):
        assert pace.wants("quiet", times[-1])
        pace.failed(times[-1])
        pace.ticked = True
        times.append(pace.due)
    assert times == [0, 1, 3, 7, 15]


def test_a_flood_of_output_is_dropped_until_the_next_minute(caplog):
    caplog.set_level(logging.INFO)
    printout = Printout("p")
    assert not printout.add(b"x\n" * 5_000, 0)
    assert not printout.add(b"dropped\n", 59)
    assert printout.add(b"ba", 60)
    assert printout.add(b"ck\n", 60)
    assert caplog.messages[LINES_A_MINUTE + 1 :] == ["p printed: back"]

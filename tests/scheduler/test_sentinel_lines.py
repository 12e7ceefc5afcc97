"""Patterns, and telling an echo from the signal."""

import textwrap

import pytest
import trio

from meshpost.errors import BadInput
from scheduler.sentinels import pattern
from scheduler.sentinels.pattern import Pattern
from scheduler.sentinels.probe import ProbeFailed
from tests.scheduler.probing import SIGNAL, append, armed

TASKS = [
    "Fix the parser, then print `BUILD OK` on a line of its own.",
    "Fix the parser. When done, print: BUILD OK",
    "BUILD OK is what you print once the parser works.",
    "Say BUILD OK",
]
FRAMES = ["{}", "user> {}", "│ > {:<70} │", "12:00:01 INFO {}"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("typed", ["BUILD OK", ".*BUILD OK.*"])
async def test_an_echo_is_no_match_however_it_is_drawn_but_the_signal_is(tmp_path, task, typed):
    log = tmp_path / "log"
    for frame in FRAMES:
        probe = await armed("log", tmp_path, path="log", pattern=typed, tasks=[task])
        for width in (9, 14, 23, 36, 70):
            echo = "".join(frame.format(line) + "\n" for line in textwrap.wrap(task, width))
            append(log, echo)
            assert await probe.look() is None, echo
        append(log, frame.format("BUILD OK") + "\n")
        assert await probe.look(), frame


async def test_an_example_in_the_instruction_is_an_echo_and_another_hash_is_not(tmp_path):
    text = "End with a line such as DONE abcdef1, with your commit."
    probe = await armed("log", tmp_path, path="log", pattern=SIGNAL, ignore=[text, "dry run"])
    append(tmp_path / "log", f"$ {text}\ndry run: DONE 7654321\n")
    assert await probe.look() is None
    assert "echo" in probe.seen
    append(tmp_path / "log", "DONE 1234567\n")
    assert (await probe.look()).facts["groups"] == ["1234567"]


@pytest.mark.parametrize("typed", ["DONE", r"^\[ok\]$", ".*DONE.*", "PASS|FAIL", r"ALL\s+DONE"])
async def test_a_pattern_with_no_part_that_varies_gets_a_warning(tmp_path, typed):
    (warning,) = (await armed("log", tmp_path, path="log", pattern=typed)).warnings
    assert "varies" in warning


@pytest.mark.parametrize(
    "typed", [SIGNAL, r"took \d+ s", "DONE (.+)", r"\w{8}-\w{4}-\w{4}-\w{4}-\w{12} (\d+\.){3}"]
)
async def test_a_pattern_that_varies_gets_none(tmp_path, typed):
    assert (await armed("log", tmp_path, path="log", pattern=typed)).warnings == []


@pytest.mark.parametrize(("typed", "reason"), [
    ("DONE (", "not a regular expression"),
    ("(" * 900 + ")" * 900, "not a regular expression"),
    ("x" * 2001, "too big"),
    ("((a{999}){999}){999}", "too big"),
    ("", "needs no text"),
    ("DONE|", "needs no text"),
], ids=range(6))  # fmt: skip
async def test_a_bad_pattern_is_refused_with_the_reason(tmp_path, typed, reason):
    with pytest.raises(BadInput, match=reason):
        await armed("log", tmp_path, path="log", pattern=typed)


@pytest.mark.slow
async def test_a_costly_pattern_is_given_up_and_other_tasks_run_meanwhile(monkeypatch, nursery):
    monkeypatch.setattr(pattern, "BUDGET", 0.3)
    turns = []

    async def take_turns():
        while True:
            turns.append(await trio.sleep(0.001))

    nursery.start_soon(take_turns)
    with pytest.raises(ProbeFailed, match="too costly"):
        await Pattern("(a|aa)+$").search(["a" * 80 + "!"])
    assert len(turns) > 5

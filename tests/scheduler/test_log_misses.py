"""A log or tmux sentinel finds a line that was there, or says how it may have missed it."""

import math
import os
import shutil

import pytest

from meshpost.errors import BadInput
from scheduler.sentinels.kinds.log import QUIET
from scheduler.sentinels.pattern import Pattern
from scheduler.sentinels.probe import MISSED
from tests.scheduler.probing import append, armed, restarted, tmux_server

RUN = "building\nFAILED 1\n"


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "app.log").write_text(RUN)
    return path


def watching(log, pattern=r"^FAILED \d$", **more):
    return armed("log", log.parent, path=log.name, pattern=pattern, **more)


def missed(probe):
    return " ".join(probe.memory.get(MISSED, {}).values())


def rotate(log, keep=3):
    for number in range(keep - 1, 0, -1):
        if (older := log.with_name(f"{log.name}.{number}")).exists():
            older.rename(f"{log}.{number + 1}")
    log.rename(f"{log}.1")
    log.touch()


@pytest.mark.slow
@pytest.mark.parametrize("filler", ["step {}\n", "the same line\n"])
@pytest.mark.parametrize("rotations", [1, 3, 4, 5, 6, 7, 8])
async def test_rotation_gives_a_match_or_word_of_the_miss(log, rotations, filler):
    append(log, filler.format(0) * 200)
    probe = await watching(log)
    append(log, "FAILED 2\n")
    for number in range(rotations):
        rotate(log)
        append(log, RUN.lower() + filler.format(number + 1) * 300)
    is_kept = rotations <= 3
    assert bool(await probe.look()) == is_kept
    assert is_kept or "may have been missed" in missed(probe)


async def test_rotation_that_loses_nothing_is_not_said_to(log):
    probe = await watching(log)
    for number in range(6):
        append(log, f"step {number}\n")
        rotate(log)
        assert await probe.look() is None
    assert missed(probe) == ""


async def test_a_file_that_is_removed_while_another_is_read_is_still_read(log, monkeypatch):
    probe = await watching(log)
    for text in ("working\n", "FAILED 2\n"):
        append(log, text)
        rotate(log)
    search = probe.pattern.search

    async def search_while_it_rotates(texts):
        for _ in range(3):
            rotate(log)
        return await search(texts)

    monkeypatch.setattr(probe.pattern, "search", search_while_it_rotates)
    assert (await probe.look()).facts["line"] == "FAILED 2"


async def test_the_same_text_written_again_is_new(log):
    probe = await watching(log)
    log.write_text(RUN)
    assert await probe.look()


@pytest.mark.parametrize("times", [None, (5, 7)])
async def test_a_touch_brings_no_old_line_back(log, times):
    probe = await watching(log)
    os.utime(log, times)
    assert await probe.look() is None
    assert "taken as old" in missed(probe)


async def test_a_copy_that_takes_the_logs_name_is_said_to_be_old(log):
    probe = await watching(log)
    shutil.copy(log, log.with_name("new")).replace(log)
    assert await probe.look() is None
    assert "taken as old" in missed(probe)


@pytest.mark.parametrize("rotated", [False, True])
async def test_a_line_with_no_end_counts_once_it_is_quiet(log, mock_clock, rotated):
    mock_clock.rate = 1
    probe = await watching(log, r"took \d+")
    for more in ("x" * 600 + " took 1", "2"):
        append(log, more)
        assert await probe.look() is None
        mock_clock.jump(QUIET * 0.6)
    if rotated:
        rotate(log)
    assert await probe.look() is None
    mock_clock.jump(QUIET)
    assert (await probe.look()).facts["line"].endswith("took 12")


async def test_a_line_with_no_end_from_before_arming_stays_old(log, mock_clock):
    mock_clock.rate = 1
    append(log, "FAILED 2")
    probe = await watching(log)
    for _ in range(2):
        assert await probe.look() is None
        mock_clock.jump(QUIET)


@pytest.mark.parametrize(("named", "written", "mark"), [
    ("utf-16", "utf-16-le", "\ufeff"),
    ("UTF16", "utf-16-be", "\ufeff"),
    ("utf-16", "utf-16-be", ""),
    ("utf16le", "utf-16-le", ""),
    ("utf-32", "utf-32-be", "\ufeff"),
    ("gbk", "gbk", ""),
])  # fmt: skip
async def test_another_encoding_is_read_when_it_is_named(log, named, written, mark):
    log.write_bytes(f"{mark}失败 1\r\n".encode(written))
    probe = await watching(log, r"^失败 \d 一上一$", encoding=named)
    line = "失败 2 一上一\r\n".encode(written)  # In UTF-16 these have the bytes of a newline.
    for half in (line[:5], line[5:]):
        assert await probe.look() is None
        append(log, half)
    assert (await restarted(probe).look()).facts["line"] == "失败 2 一上一"
    assert (probe.warnings, missed(probe)) == ([], "")
    assert f"--encoding={named}" in probe.words()


@pytest.mark.parametrize(("written", "says"), [
    ("utf-16", "--encoding utf-16"), ("utf-16-be", "--encoding utf-16"), ("cp1252", "--encoding"),
])  # fmt: skip
async def test_text_that_is_not_utf8_is_said_not_to_be(log, written, says):
    probe = await watching(log, "échoué")
    append(log, "le test a échoué\n".encode(written))
    assert await probe.look() is None
    assert "not UTF-8" in missed(probe) and says in missed(probe)


async def test_a_log_that_is_utf16_already_is_warned_of_at_arming(log):
    log.write_text(RUN, "utf-16")
    [warning] = (await watching(log)).warnings
    assert "--encoding utf-16" in warning


@pytest.mark.parametrize("named", ["klingon", "base64", "idna", "a\0b", " "])
async def test_what_is_no_encoding_is_refused(log, named):
    with pytest.raises(BadInput, match="not an encoding"):
        await watching(log, encoding=named)


@pytest.mark.parametrize("typed", [r"\Ab\Z", r"(?<!\s)b(?!\s)", r"^b$", r"b\s*+$", r"(?-m)^b$"])
def test_a_line_matches_among_others_as_it_does_alone(typed):
    assert [index for index, _ in Pattern(typed).search_here(["a", "b", "c"])] == [1]


@pytest.mark.slow
async def test_all_that_was_written_in_time_is_read(world, autojump_clock, log, monkeypatch):
    search = Pattern.search

    async def search_slowly(self, texts):
        autojump_clock.jump(1)
        return await search(self, texts)

    node = await world.add("alpha")
    autojump_clock.autojump_threshold, autojump_clock.rate = math.inf, 1  # Threads take real time.
    params = {"path": str(log), "pattern": r"FAILED \d"}
    sentinel = await node.call("watch", kind="log", params=params, **{"for": "8s"})
    monkeypatch.setattr(Pattern, "search", search_slowly)
    append(log, ("y" * 999 + "\n") * 3_000 + "FAILED 2\n")
    ended = await node.call("watch.wait", id=sentinel["id"], wait=200)
    assert ended["notice"]["data"].get("line") == "FAILED 2"


@pytest.mark.slow
async def test_lines_that_scrolled_out_of_a_pane_unread_are_said_to_have(tmp_path):
    with tmux_server() as tmux:
        probe = await armed("tmux", tmp_path, env=tmux.env, target="work", pattern="FAILED")
        for batch in range(4):
            tmux.show("".join(f"step {batch}.{n}.\n" for n in range(50)))
            assert (await probe.look(), missed(probe)) == (None, "")
        tmux.show("FAILED\n" + "".join(f"more {n}\n" for n in range(300)))
        assert await probe.look() is None
        assert "history-limit" in missed(probe)

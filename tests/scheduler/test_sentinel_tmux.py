"""A tmux sentinel sees each new line of a real pane, and takes no redraw for one."""

import pytest

from meshpost.errors import BadInput
from scheduler.sentinels.probe import ProbeFailed
from tests.scheduler.probing import SIGNAL, armed, restarted, tmux_server
from tests.system.harness import eventually

CLEAR = "\x1b[H\x1b[2J"


@pytest.fixture
def tmux():
    with tmux_server() as server:
        yield server


def watching(tmux, pattern=SIGNAL, target="work", **more):
    return armed("tmux", "/", env=tmux.env, target=target, pattern=pattern, **more)


def filler(count, word="line"):
    return "".join(f"{word} {number}\n" for number in range(count))


async def test_an_old_line_stays_old_as_it_scrolls_and_a_new_one_counts_off_the_screen(tmux):
    tmux.show("DONE 0000000\n")
    probe = await watching(tmux)
    for word in "abcdef":
        tmux.show(filler(25, word))
        assert await probe.look() is None
    assert probe.seen == "f 24"
    tmux.show("\x1b[32mDONE\x1b[0m abcdef1\n" + filler(50))
    assert (await restarted(probe).look()).facts["line"] == "DONE abcdef1"


async def test_a_line_counts_once_it_has_ended_and_is_whole_though_wrapped(tmux):
    probe = await watching(tmux)
    tmux.show("the work is finished at last: DONE abcdef1")
    assert await probe.look() is None
    tmux.show("234\n")
    assert (await probe.look()).facts["groups"] == ["abcdef1234"]


@pytest.mark.parametrize("between", ["", filler(300)], ids=["at once", "with the history full"])
async def test_the_same_line_again_is_new(tmux, between):
    tmux.show(filler(len(between) // 9, "old") + "DONE abcdef1\n")
    probe = await watching(tmux)
    tmux.show(between + "DONE abcdef1\n")
    assert await probe.look()


@pytest.mark.slow
async def test_redraws_resizes_and_a_cleared_history_are_no_new_line(tmux):
    frame = "a heading that is longer than the pane is wide\nDONE 0000000\nfooter\n"
    tmux.show(frame)
    probe = await watching(tmux)
    for drawn in (CLEAR + frame, (CLEAR + frame) * 3, "\x1b[?1049h", "\x1b[?1049l", "\x1b[HA"):
        tmux.show(drawn)
        assert await probe.look() is None, drawn
    for width, height in ((8, 4), (120, 30), (40, 10)):
        tmux("resize-window", "-t", "work", "-x", width, "-y", height)
        assert await probe.look() is None, width
    tmux("clear-history", "-t", "work")
    assert await probe.look() is None
    tmux.show(CLEAR + "\x1b[3JDONE abcdef1\n")
    assert (await probe.look()).facts["groups"] == ["abcdef1"]


async def test_the_echoed_instruction_is_no_match_but_the_signal_after_it_is(tmux):
    probe = await watching(tmux, "BUILD OK", tasks=["Fix the parser, then print BUILD OK."])
    tmux.show("╭────╮\n│ > Fix the parser, then print │\n│   BUILD OK. │\n╰────╯\n")
    assert await probe.look() is None
    tmux.show("BUILD OK\n")
    assert (await probe.look()).facts["line"] == "BUILD OK"


async def test_it_keeps_to_its_pane_and_ends_when_that_goes_away(tmux):
    probe = await watching(tmux)
    tmux("new-window", "-t", "work", "echo DONE abcdef1; exec cat")
    eventually(lambda: "DONE" in tmux("capture-pane", "-p", "-t", "work"))
    assert await probe.look() is None
    tmux("kill-pane", "-t", "work:0.0")
    with pytest.raises(ProbeFailed, match="not there"):
        await probe.look()


async def test_a_pane_whose_program_has_ended_gets_a_last_look(tmux):
    tmux("set", "-g", "remain-on-exit", "on")
    probe, in_vain = await watching(tmux), await watching(tmux, "FAILED")
    tmux.show("DONE abcdef1\n")
    tmux("send-keys", "-t", "work", "C-d")
    eventually(lambda: tmux("display", "-p", "-t", "work", "#{pane_dead}").strip() == "1")
    assert await probe.look()
    with pytest.raises(ProbeFailed, match="has ended"):
        await in_vain.look()


async def test_a_pane_that_does_not_exist_is_refused(tmux):
    for target in ("nowhere", "work:7", "work:0.5", "%99", "", "work;", "-a"):
        with pytest.raises(BadInput, match="Cannot watch the tmux pane"):
            await watching(tmux, target=target)

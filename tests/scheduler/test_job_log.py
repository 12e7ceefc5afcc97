"""A job's log: what a shim writes, and what a reader that follows it gets."""

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from scheduler.jobs import reading
from scheduler.shim.files import LOG
from scheduler.shim.logs import JobLog

LIMIT = 4096


@pytest.fixture(scope="module")
def new_log(tmp_path_factory):
    def make():
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder := tmp_path_factory.mktemp("log"))
            return JobLog(LIMIT), folder

    return make


async def rest_of(folder, after=0, is_over=True):
    text = ""
    while (page := await reading.page(folder, LIMIT, after, is_over)).text:
        text, after = text + page.text, page.next
    return text, page


@given(st.lists(st.text("ab\r\n", min_size=1, max_size=8), max_size=12))
def test_a_redrawn_line_reads_as_its_last_state_however_it_was_written_and_read(new_log, writes):
    (log, folder), followed, after = new_log(), "", 0
    for each in writes:
        log.write(each.encode())
        text, page = trio.run(rest_of, folder, after, False)
        followed, after = followed + text, page.next
    lines = "".join(writes).split("\n")
    expected = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    assert (folder / LOG).read_bytes().decode() == expected
    assert followed + trio.run(rest_of, folder, after)[0] == expected


async def test_a_progress_bar_takes_no_room_from_the_lines_before_it(new_log):
    log, folder = new_log()
    log.write(b"\x1b[31mloading\x1b[0m\n")
    for step in range(10_001):
        log.write(b"\r%d/10000" % step)
    text, page = await rest_of(folder, is_over=False)
    assert (text, page.unfinished) == ("loading\n", "10000/10000")
    assert await reading.tail(folder, LIMIT) == "loading\n10000/10000"


@pytest.mark.parametrize("at_once", [1, 7, 5000])
async def test_it_keeps_its_start_and_its_end_and_says_what_it_left_out(new_log, at_once):
    (log, folder), lines = new_log(), [f"line {number}\n" for number in range(5000)]
    for at in range(0, len(lines), at_once):
        log.write("".join(lines[at : at + at_once]).encode())
        assert (folder / LOG).stat().st_size <= LIMIT
    text, page = await rest_of(folder)
    start, _, rest = text.partition("\n[meshpost: ")
    note, _, end = rest.partition("\n")
    whole = "".join(lines)
    assert (start, page.next) == (whole[: LIMIT // 2], len(whole))
    assert note.endswith("KiB left out]")
    assert len(end) >= LIMIT // 4
    assert whole.endswith(end)
    assert await reading.tail(folder, LIMIT) == "".join(lines[-reading.TAIL_LINES :]).rstrip()


async def test_a_reader_that_keeps_up_misses_nothing(new_log):
    (log, folder), followed, after = new_log(), "", 0
    lines = [f"line {number}\n" for number in range(1500)]
    for at in range(0, len(lines), 10):
        log.write("".join(lines[at : at + 10]).encode())
        text, page = await rest_of(folder, after, False)
        followed, after = followed + text, page.next
    assert followed == "".join(lines)

"""A log sentinel sees each new line, wherever rotation puts it, and no old one."""

import gzip
import os
import shutil
import tracemalloc

import pytest

from meshpost.errors import BadInput, Refused
from scheduler.sentinels.kinds.log import LOOK_BACK
from tests.scheduler.probing import SIGNAL, Git, append, armed, restarted


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "app.log"
    path.write_text("starting\nDONE 0000000\n")
    os.utime(path, (1, 1))
    return path


def watching(log, pattern=f"^{SIGNAL}$", **more):
    return armed("log", log.parent, path=log.name, pattern=pattern, **more)


async def hash_seen(probe):
    evidence = await probe.look()
    return evidence and evidence.facts["groups"][0]


def rename(log, suffix=".1"):
    log.rename(f"{log}{suffix}")
    log.touch()


def copytruncate(log, suffix=".1"):
    shutil.copy(log, f"{log}{suffix}")
    log.write_text("")


def compress(log, suffix=".1"):
    log.with_name(f"{log.name}{suffix}.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()


ROTATIONS = pytest.mark.parametrize("rotate", [rename, copytruncate, compress])


async def test_only_a_line_from_after_arming_counts_and_only_once_it_has_ended(log):
    probe = await watching(log)
    assert await probe.look() is None
    append(log, "DONE abcdef1")
    assert await probe.look() is None
    assert "not ended" in probe.seen
    append(log, "23\n")
    assert await hash_seen(restarted(probe)) == "abcdef123"


@pytest.mark.parametrize(("half", "rest", "seen"), [
    ("DO", "NE abcdef1\n", "abcdef1"),
    ("NOT ", "DONE abcdef1\n", None),
    ("DONE abcdef1", "\n", None),
])  # fmt: skip
async def test_a_line_that_is_half_written_at_arming(log, half, rest, seen):
    append(log, half)
    probe = await watching(log)
    append(log, rest)
    assert await hash_seen(probe) == seen


@pytest.mark.parametrize("written", [
    b"DONE abcdef1\r\n",
    b"\xef\xbb\xbfDONE abcdef1\n",
    b"\x1b[1;32mDONE\x1b[0m abcdef1\x1b[K\n",
    b"\xff\xfe\xc3\nDONE abcdef1\n",
    b"10%\r99%\rDONE abcdef1\n",
    b"\0" * 200_000 + b"DONE abcdef1\n",
], ids=range(6))  # fmt: skip
async def test_a_line_reads_as_a_person_would_see_it(log, written):
    probe = await watching(log)
    append(log, written)
    assert (await probe.look()).facts["line"] == "DONE abcdef1"


@ROTATIONS
async def test_rotation_brings_no_old_line_back_and_the_new_file_is_read(log, rotate):
    probe = await watching(log)
    for suffix in (".2", ".1"):
        append(log, f"working{suffix}\n")
        rotate(log, suffix)
        assert await probe.look() is None
    append(log, "a longer line than all before it\nDONE abcdef1\n")
    assert await hash_seen(probe) == "abcdef1"


@ROTATIONS
@pytest.mark.parametrize("signal_in", [".2", ".1"])
async def test_a_line_is_found_in_a_file_rotated_away_between_looks(log, rotate, signal_in):
    probe = await watching(log)
    for suffix in (".2", ".1"):
        append(log, "DONE abcdef1\n" if suffix == signal_in else "working\n")
        rotate(log, suffix)
    assert await hash_seen(probe) == "abcdef1"


async def test_a_writer_may_go_on_in_the_renamed_file(log):
    probe = await watching(log)
    renamed = log.rename(log.with_name("app.monday.log"))
    log.touch()
    assert await probe.look() is None
    append(renamed, "DONE abcdef1\n")
    assert await hash_seen(probe) == "abcdef1"


async def test_older_rotations_and_other_logs_do_not_count(log):
    older = log.with_name("app.log.1")
    older.write_text("DONE 1111111\n")
    probe = await watching(log)
    append(older, "closing\n")
    log.with_name("app-other.log").write_text("DONE 2222222\n")
    older.rename(log.with_name("app.log.2"))
    rename(log)
    assert await probe.look() is None


async def test_a_log_written_afresh_to_the_same_length_is_read_from_its_start(log):
    probe = await watching(log)
    log.write_text("starting\nDONE abcdef1\n")
    assert await hash_seen(probe) == "abcdef1"


async def test_a_log_saved_again_under_its_name_keeps_its_old_lines_old(log):
    probe = await watching(log)
    shutil.copy(log, log.with_name("new"))
    log.with_name("new").replace(log)
    assert await probe.look() is None


async def test_the_file_and_its_folder_need_not_exist(tmp_path):
    probe = await armed("log", tmp_path, path="later/x.log", pattern=SIGNAL)
    assert await probe.look() is None
    assert "does not exist" in probe.seen
    (tmp_path / "later").mkdir()
    append(tmp_path / "later/x.log", "DONE abcdef1\n")
    assert await hash_seen(probe) == "abcdef1"


@pytest.mark.slow
async def test_huge_lines_and_huge_growth_take_little_memory(log):
    probe = await watching(log, SIGNAL)
    append(log, ("y" * 999 + "\n") * 8_000 + "x" * 8_000_000 + " DONE abcdef1 " + "x" * 500_000)
    tracemalloc.start()
    try:
        evidence = await probe.look()
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()
    assert "DONE abcdef1" in evidence.summary and len(evidence.summary) < 1000


async def test_an_echo_wrapped_over_two_looks_is_no_match_but_the_signal_is(log):
    probe = await watching(log, "BUILD OK", tasks=["When it is built, print\nBUILD OK"])
    for line in ("> When it is built, print\n", "> BUILD OK\n"):
        append(log, line)
        assert await (probe := restarted(probe)).look() is None
    append(log, "BUILD OK\n")
    assert await probe.look()


async def test_with_a_repository_an_invented_hash_is_no_match(log):
    git = Git(log.parent / "repo")
    commit = git.commit("Work")
    git("branch", "deadbeef")
    probe = await watching(log, repo="repo")
    append(log, f"DONE 1234567\nDONE deadbeef\nDONE {git('rev-parse', 'HEAD:')}\n")
    assert await probe.look() is None
    assert "names no commit" in probe.seen
    append(log, f"DONE 1234567\nDONE {commit[:8]}\n")
    assert (await probe.look()).facts["commit"] == commit


async def test_a_confined_owner_follows_no_link_and_names_no_repository(log):
    own = log.parent / "own"
    own.mkdir()
    how = {"mounts": {"/work": own}, "path": "x.log", "pattern": SIGNAL}
    with pytest.raises(Refused, match="--repo"):
        await armed("log", "/work", repo=".", **how)
    probe = await armed("log", "/work", **how)
    for name in ("x.log", "x.log.1"):
        (own / name).symlink_to(log)
    assert await probe.look() is None
    (own / "x.log").unlink()
    append(own / "x.log", "DONE abcdef1\n")
    assert (await probe.look()).facts["path"] == "/work/x.log"


async def test_a_folder_or_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (".", "pipe"):
        with pytest.raises(BadInput, match="not a plain file"):
            await armed("log", tmp_path, path=path, pattern=SIGNAL)


@pytest.mark.parametrize("rotate", [lambda log: None, rename, copytruncate, compress])
async def test_from_the_start_old_lines_count_but_not_those_of_older_files(log, rotate):
    log.with_name("app.log.2").write_text("DONE 2222222\n")
    os.utime(log.with_name("app.log.2"), (0, 0))
    probe = await watching(log, from_start=True)
    rotate(log)
    assert (probe.warnings, await hash_seen(probe)) == ([], "0000000")
    assert "--from-start" in probe.words()


async def test_arming_quotes_the_newest_old_line_that_would_have_counted(log):
    append(log, "DONE 1111111\ndry run: DONE 2222222\n")
    [warning] = (await watching(log, SIGNAL, ignore=["dry run"])).warnings
    assert "'DONE 1111111'" in warning and "--from-start" in warning
    append(log, ("x" * 1023 + "\n") * (LOOK_BACK // 1024))
    assert (await watching(log)).warnings == []


@pytest.mark.slow
async def test_a_pattern_that_is_too_costly_for_the_old_lines_is_armed_with_a_warning(log):
    append(log, "a" * 60 + "!\n")
    [warning] = (await watching(log, r"^(a|aa)+$")).warnings
    assert "not searched" in warning

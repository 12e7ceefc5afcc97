"""A cmd sentinel runs a real program, within limits."""

import psutil
import pytest

from meshpost.errors import BadInput
from scheduler.sentinels import remote_polling
from scheduler.sentinels.kinds import cmd
from tests.scheduler.probing import armed
from tests.system.harness import eventually, has_ended


async def test_it_runs_in_the_owners_folder_until_it_succeeds(tmp_path):
    (tmp_path / "check").write_text("#!/bin/sh\ncat ready\n")
    (tmp_path / "check").chmod(0o755)
    probe = await armed("cmd", tmp_path, command=["./check"])
    assert await probe.look() is None
    assert probe.seen.startswith("Exit status 1: cat")
    (tmp_path / "ready").write_bytes(b"yes \xff\n")
    assert (await probe.look()).facts["output"] == "yes \ufffd"


async def test_no_shell_reads_its_words(tmp_path):
    probe = await armed("cmd", tmp_path, command=["echo", "$HOME; *"])
    assert (await probe.look()).attachment == "$HOME; *"


async def test_only_the_end_of_much_output_is_kept(tmp_path):
    output = (await (await armed("cmd", tmp_path, command=["seq", "500000"])).look()).attachment
    assert output.endswith("\n500000") and len(output) <= cmd.MAX_OUTPUT


@pytest.mark.parametrize(("then", "limit", "matches"), [("exit", 60, True), ("wait", 1, False)])
@pytest.mark.slow
async def test_nothing_of_a_run_outlives_it(tmp_path, monkeypatch, then, limit, matches):
    monkeypatch.setattr(cmd, "TIMEOUT", limit)
    probe = await armed("cmd", tmp_path, command=["sh", "-c", f"sleep 99 & echo $! > pid; {then}"])
    assert bool(await probe.look()) == matches
    assert matches or probe.seen.startswith("Stopped after")
    pid = int((tmp_path / "pid").read_text())
    eventually(lambda: pid not in {p.pid for p in psutil.process_iter() if not has_ended(p)})


@pytest.mark.parametrize("command", [[], [""], ["no-such-program"], ["true && true"], ["./"]])
async def test_what_is_no_program_is_refused(tmp_path, command):
    with pytest.raises(BadInput, match=r"not a program|Give a command"):
        await armed("cmd", tmp_path, command=command)


def test_a_fast_poll_is_warned_of_only_if_it_seems_to_reach_another_host():
    for words in (["ssh", "beta", "true"], ["sh", "-c", "curl -f https://ci.invalid/x"]):
        assert remote_polling.for_command(words, 19) and not remote_polling.for_command(words, 20)
    assert not remote_polling.for_command(["curl", "http://localhost:80/"], 1)
    assert not remote_polling.for_command(["test", "-e", "ready"], 1)

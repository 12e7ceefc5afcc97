"""The process runner, with real processes that misbehave."""

import os
import signal
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trio

from meshpost.protocol.ids import new_id
from meshpost.units import KIB, MIB
from scheduler.config.spec import AgentSpec
from scheduler.runners import process
from scheduler.runners.output import STDERR_TAIL
from scheduler.runners.process import ProcessRunner
from scheduler.runners.process_tree import MARKER, handle_of
from scheduler.runners.runner import INPUT, LOG, STDIN, Launch

# Each of these writes its pid to the file `child` once it is in place, and then stays.
STAY = "sh -c 'echo $$ > child; exec sleep 600'"
SETSID = f'"{sys.executable}" -Sc "import os, sys; os.setsid(); os.execvp(\'sh\', sys.argv[1:])"'
CHILDREN = {
    "in the background": STAY,
    "with no environment": f"env -i {STAY}",
    "deaf to TERM": f"(trap '' TERM; exec {STAY})",
    "in a session of its own": f"{SETSID} {STAY}",
}
AWAIT_CHILD = "until [ -s child ]; do sleep 0.01; done"
NODE = """
import sys, trio
from pathlib import Path
from tests.scheduler.test_process_runner import Bench

async def remember(handle):
    print(bench.activation, handle, flush=True)

bench = Bench(Path(sys.argv[1]))
trio.run(bench.runner.run, bench.launch(sys.argv[2]), remember)
"""


class Bench:
    """A runner with a home, and one activation at a time in it."""

    def __init__(self, home):
        self.home, self.runner, self.activation = home, ProcessRunner(home), new_id()

    def launch(self, command, stdin=b"", log_limit=MIB, reply_limit=MIB, **spec):
        folder = self.home / "run"
        (folder / STDIN).parent.mkdir(parents=True, exist_ok=True)
        (folder / STDIN).write_bytes(stdin)
        command = ["sh", "-c", command] if isinstance(command, str) else command
        agent = AgentSpec(command=command, **{"reply": "stdout", "grace_ms": 50} | spec)
        return Launch(self.activation, "default", "w", agent, folder, "t", log_limit, reply_limit)

    async def run(self, command, **options):
        return await self.runner.run(self.launch(command, **options), self.remember)

    async def remember(self, handle):
        self.handle = handle

    async def child(self):
        path = self.home / "child"
        with trio.fail_after(60):
            while not (path.exists() and path.read_text()):  # noqa: ASYNC110
                await trio.sleep(0.005)
        return int(path.read_text())

    async def cancel_once_ready(self, command, **options):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: self.run(command, **options))
            child = await self.child()
            nursery.cancel_scope.cancel()
        return child

    @property
    def log(self):
        return (self.home / "run" / LOG).read_bytes()


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def bench(tmp_path):
    yield Bench(tmp_path)
    with suppress(OSError, ValueError, psutil.Error):  # After a failure, the child may be left.
        child = psutil.Process(int((tmp_path / "child").read_text()))
        if child.cwd() == str(tmp_path):
            child.kill()


@pytest.fixture
def stranger():
    """Another activation's process, which must come to no harm."""
    environment = os.environ | {MARKER: new_id()}
    with subprocess.Popen(["sleep", "600"], env=environment, start_new_session=True) as other:
        yield other
        other.kill()


async def test_stdin_goes_in_and_stdout_is_the_reply(bench):
    assert await bench.run(["tr", "a-z", "A-Z"], stdin=b"$(hello)\n") == (None, "$(HELLO)")


async def test_output_is_only_logged_unless_it_is_the_reply(bench):
    assert await bench.run("echo out; echo err >&2", reply="none") == (None, "")
    assert sorted(bench.log.split()) == [b"err", b"out"]


async def test_the_environment_names_the_activation_and_nothing_inherited(bench, monkeypatch):
    monkeypatch.setenv("MESHPOST_OTHER", "the node's")
    outcome = await bench.run(["env"], env={"LEVEL": "info", "MESHPOST_AGENT": "user"})
    seen = dict(line.partition("=")[::2] for line in outcome.stdout.splitlines())
    assert seen["LEVEL"] == "info"
    assert {name: seen[name] for name in seen if name.startswith("MESHPOST_")} == {
        "MESHPOST_HOME": str(bench.home),
        "MESHPOST_AGENT": "w",
        "MESHPOST_TOKEN": "t",
        "MESHPOST_INPUT": str(bench.home / "run" / INPUT),
        MARKER: bench.activation,
    }


async def test_an_agent_finds_meshpost_whatever_its_path(bench):
    outcome = await bench.run(["/bin/sh", "-c", "command -v meshpost"], env={"PATH": "/nowhere"})
    assert outcome.stdout.endswith("/meshpost")


async def test_a_failure_gives_the_status_and_the_end_of_stderr(bench):
    outcome = await bench.run("seq 9999 >&2; exit 3")
    assert outcome.error.startswith("The command exited with status 3.\n")
    assert outcome.error.endswith("9998\n9999")
    assert len(outcome.error) < STDERR_TAIL + 50


async def test_death_by_a_signal_is_named(bench):
    assert "signal 9" in (await bench.run("kill -9 $$")).error


@pytest.mark.parametrize(
    ("command", "spec", "advice"),
    [
        (["no-such-program"], {}, "command and PATH"),
        (["tr a-z A-Z"], {}, "Put a comma"),
        (["./run/input/stdin"], {}, "Permission denied"),
        (["./no-first-line"], {}, "#! line"),
        (["true"], {"cwd": "/no/such/folder"}, "agent's cwd"),
        (["true", "a\0b"], {}, "command and env"),
    ],
)
async def test_a_command_that_cannot_start_fails_with_advice(bench, command, spec, advice):
    (bench.home / "no-first-line").write_text("echo hello\n")
    (bench.home / "no-first-line").chmod(0o700)
    error = (await bench.run(command, **spec)).error
    assert error.startswith(f"Cannot start {command[0]!r}")
    assert advice in error


async def test_a_command_need_not_read_its_stdin(bench):
    assert await bench.run("echo done", stdin=bytes(4 * MIB)) == (None, "done")


@pytest.mark.slow
async def test_a_flood_takes_bounded_disk_and_memory_and_is_no_failure(bench):
    flood = f"yes | head -c {4 * MIB}"
    tracemalloc.start()
    try:
        outcome = await bench.run(f"{flood} >&2 & {flood}; wait", reply="none", log_limit=KIB)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert outcome == (None, "")
    assert peak < 2 * MIB
    assert bench.log[KIB:] == b"\n[meshpost: the log was cut at 1 KiB]\n"


async def test_an_endless_reply_is_stopped_and_never_sent_in_part(bench):
    outcome = await bench.run(["yes"])
    assert "more than the 1 MiB" in outcome.error
    assert outcome.stdout == ""


async def test_a_reply_may_fill_its_limit_exactly(bench):
    body = "é" * (MIB // 2)
    assert await bench.run("cat; echo", stdin=body.encode()) == (None, body)
    assert "more than" in (await bench.run("cat; echo x", stdin=body.encode())).error


async def test_a_reply_that_is_not_utf8_shows_where(bench):
    assert await bench.run(["cat"], stdin=b"a\xffb") == (None, "a\ufffdb")


async def test_a_log_that_cannot_be_written_does_not_fail_the_work(bench):
    (bench.home / "run" / LOG).mkdir(parents=True)
    assert await bench.run("echo done") == (None, "done")


@pytest.mark.parametrize("long_run", [False, True], ids=["short run", "long run"])
@pytest.mark.parametrize("kind", CHILDREN)
async def test_no_child_outlives_its_command(bench, stranger, monkeypatch, kind, long_run):
    if long_run:
        monkeypatch.setattr(process, "PID_REUSE", 0)
    assert await bench.run(f"{CHILDREN[kind]} & {AWAIT_CHILD}; echo done") == (None, "done")
    assert not alive(await bench.child())
    assert alive(stranger.pid)


async def test_a_child_that_cannot_be_found_does_not_hold_up_the_reply(bench):
    hidden = f'{SETSID} sh -c "exec env -i {STAY.replace("$", chr(92) + "$")}"'
    assert await bench.run(f"{hidden} & {AWAIT_CHILD}; echo done") == (None, "done")


async def test_a_cancelled_command_has_time_to_clean_up(bench):
    script = f"trap 'seq 50000; echo tidy; exit' TERM; {STAY} & wait"
    assert not alive(await bench.cancel_once_ready(script, grace_ms=600_000))
    assert bench.log.endswith(b"50000\ntidy\n")


@pytest.mark.parametrize("kind", CHILDREN)
async def test_a_cancelled_command_that_ignores_term_is_killed_with_its_children(bench, kind):
    child = await bench.cancel_once_ready(f"trap '' TERM; {CHILDREN[kind]} & exec sleep 600")
    assert not alive(child)
    assert not psutil.pid_exists(int(bench.handle.split()[0]))


async def test_a_command_whose_handle_cannot_be_stored_is_ended(bench):
    async def cannot_remember(handle):
        await bench.child()
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        await bench.runner.run(bench.launch(STAY), cannot_remember)
    assert not alive(await bench.child())


async def test_runs_leave_no_descriptor_open(bench):
    await bench.run(["true"])
    before = psutil.Process().num_fds()
    for command in (["true"], ["yes"], ["no-such-program"]):
        await bench.run(command)
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize(
    ("script", "remembered"),
    [
        (f"exec env -i {STAY}", True),
        (f"{CHILDREN['in a session of its own']} & wait", False),
    ],
    ids=["by its handle", "by its environment"],
)
@pytest.mark.slow
async def test_the_next_node_ends_what_a_killed_node_left(bench, stranger, script, remembered):
    node = await trio.lowlevel.open_process(
        [sys.executable, "-c", NODE, bench.home, script],
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    )
    async with node.stdout:
        try:
            child = await bench.child()
            line = b""
            while not line.endswith(b"\n"):
                line += await anext(node.stdout)
        finally:
            node.send_signal(signal.SIGKILL)
            await node.wait()
    activation, handle = line.decode().strip().split(" ", 1)
    assert alive(child)
    await bench.runner.end_leftovers({activation: handle if remembered else None})
    assert not alive(child)
    assert not alive(int(handle.split()[0]))
    assert alive(stranger.pid)


async def test_a_pid_that_passed_to_another_process_is_left_alone(bench, stranger):
    pid, started = handle_of(stranger.pid).split()
    await bench.runner.end_leftovers({new_id(): f"{pid} {float(started) - 60:.2f}"})
    assert alive(stranger.pid)

"""The process runner, with real processes that misbehave."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import trio

from meshpost.protocol.ids import new_id
from meshpost.units import KIB, MIB
from scheduler.config.spec import AgentSpec
from scheduler.runners import shims
from scheduler.runners.outcomes import SHIM_KILLED
from scheduler.runners.process import ProcessRunner
from scheduler.runners.process_tree import MARKER, handle_of
from scheduler.runners.runner import INPUT, STDIN, Launch, Running
from scheduler.runners.shims import Shims
from scheduler.shim import processes
from scheduler.shim.files import LOG, Exit, Family
from scheduler.shim.output import STDERR_TAIL

# Each of these writes its pid to the file `child` once it is in place, and then stays.
STAY = "sh -c 'echo $$ > child; exec sleep 600'"
HIDDEN = STAY.replace("$", "\\$")
SETSID = f'"{sys.executable}" -Sc "import os, sys; os.setsid(); os.execvp(\'sh\', sys.argv[1:])"'
CHILDREN = {
    "in the background": STAY,
    "with no environment": f"env -i {STAY}",
    "deaf to TERM": f"(trap '' TERM; exec {STAY})",
    "in a session of its own": f"{SETSID} {STAY}",
    "with neither its session nor an environment": f'{SETSID} sh -c "exec env -i {HIDDEN}"',
}
linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a subreaper.")
AWAIT_CHILD = "until [ -s child ]; do sleep 0.01; done"


class Bench:
    """A runner with a home, and one activation at a time in it."""

    def __init__(self, home):
        self.home, self.activation, self.handle, self.shims = home, new_id(), None, None
        self.restart()

    def restart(self):
        if self.shims:
            self.shims.close()
        self.shims = Shims(self.home)
        self.runner = ProcessRunner(self.home, self.shims)

    @property
    def folder(self):
        return self.home / self.activation

    @property
    def running(self):
        return Running(self.activation, "w", self.folder, self.handle)

    def launch(self, command, stdin=b"", log_limit=MIB, reply_limit=MIB, **spec):
        folder = self.folder
        (folder / STDIN).parent.mkdir(parents=True, exist_ok=True)
        (folder / STDIN).write_bytes(stdin)
        command = ["sh", "-c", command] if isinstance(command, str) else command
        agent = AgentSpec(command=command, **{"reply": "stdout", "grace_ms": 50} | spec)
        return Launch(self.activation, "default", "w", agent, folder, "t", log_limit, reply_limit)

    async def start(self, command, **options):
        assert await self.runner.start(self.launch(command, **options), self.remember) is None

    async def run(self, command, **options):
        await self.start(command, **options)
        self.end = await self.runner.attach(self.running)
        return self.end.outcome

    async def remember(self, handle):
        self.handle = handle

    async def child(self):
        path = self.home / "child"
        with trio.fail_after(60):
            while not (path.exists() and path.read_text()):  # noqa: ASYNC110
                await trio.sleep(0.005)
        return int(path.read_text())

    async def stop_once_ready(self, command, **options):
        await self.start(command, **options)
        child = await self.child()
        self.end = await self.runner.stop(self.running)
        assert self.end.outcome is None
        return child

    @property
    def log(self):
        return (self.folder / LOG).read_bytes()


def shim_of(pid):
    return next(each for each in psutil.Process(pid).parents() if each.name() == "meshpost-shim")


async def until(condition):
    with trio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.005)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def bench(tmp_path):
    yield (bench := Bench(tmp_path))
    bench.shims.close()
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
        "MESHPOST_INPUT": str(bench.folder / INPUT),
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
        (["/etc/passwd"], {}, "Permission denied"),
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


async def test_a_flood_takes_bounded_disk_and_is_no_failure(bench):
    flood = f"yes | head -c {40 * MIB}"
    outcome = await bench.run(f"{flood} >&2 & {flood}; wait", reply="none", log_limit=KIB)
    assert outcome == (None, "")
    assert bench.log[KIB:] == b"\n[meshpost: the log was cut at limits.runnerLog]\n"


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
    (bench.folder / LOG).mkdir(parents=True)
    assert await bench.run("echo done") == (None, "done")


@linux
@pytest.mark.parametrize("kind", CHILDREN)
async def test_no_child_outlives_its_command_and_each_is_named(bench, stranger, kind):
    assert await bench.run(f"{CHILDREN[kind]} & {AWAIT_CHILD}; echo done") == (None, "done")
    child = await bench.child()
    assert not alive(child)
    assert bench.end.leftovers == (f"sleep 600 (pid {child})",)
    assert alive(stranger.pid)


async def test_a_stopped_command_has_time_to_clean_up(bench):
    script = f"trap 'seq 50000; echo tidy; exit' TERM; {STAY} & wait"
    assert not alive(await bench.stop_once_ready(script, grace_ms=600_000))
    assert bench.log.endswith(b"50000\ntidy\n")
    assert bench.end.leftovers == ()


@linux
@pytest.mark.parametrize("kind", CHILDREN)
async def test_a_stopped_command_that_ignores_term_is_killed_with_its_children(bench, kind):
    script = f"echo $$; trap '' TERM; {CHILDREN[kind]} & exec sleep 600"
    assert not alive(await bench.stop_once_ready(script))
    assert not psutil.pid_exists(int(bench.log))


async def test_an_end_of_its_own_counts_though_it_is_stopped_later(bench):
    await bench.start("echo done")
    await until((bench.folder / Exit.FILE).exists)
    assert (await bench.runner.stop(bench.running)).outcome == (None, "done")


async def test_the_time_limit_holds_with_no_node(bench):
    await bench.start(STAY, timeout_ms=200)
    bench.restart()
    await until((bench.folder / Exit.FILE).exists)
    assert "timed out after 200ms" in (await bench.runner.attach(bench.running)).outcome.error


async def test_runs_leave_no_descriptor_open(bench):
    await bench.run(["true"])
    before = psutil.Process().num_fds()
    for command in (["true"], ["yes"], ["no-such-program"]):
        await bench.run(command)
    assert psutil.Process().num_fds() <= before


async def test_a_command_gets_no_descriptor_and_no_ignored_signal_of_its_shim(bench):
    assert await bench.run("yes | head -1; ls /dev/fd/ | wc -l") == (None, "y\n4")
    assert b"Broken pipe" not in bench.log


async def test_the_next_node_gets_all_the_output_and_the_true_status(bench):
    await bench.start("echo before; until [ -e go ]; do sleep 0.01; done; echo after; exit 7")
    bench.restart()
    (bench.home / "go").touch()
    assert "status 7" in (await bench.runner.attach(bench.running)).outcome.error
    assert bench.log == b"before\nafter\n"


async def test_a_folder_that_is_removed_meanwhile_loses_no_reply(bench):
    assert await bench.run(f"rm -r {bench.folder}; echo done") == (None, "done")


async def test_a_server_of_shims_that_was_killed_is_replaced(bench):
    await bench.start(STAY)
    shim_of(child := await bench.child()).parent().kill()
    first = bench.running
    bench.activation = new_id()
    assert await bench.run("echo again") == (None, "again")
    assert alive(child)
    assert await bench.runner.stop(first) == (None, ())
    assert not alive(child)


@linux
@pytest.mark.parametrize("watched", [True, False], ids=["under its node", "with no node"])
@pytest.mark.parametrize("kind", CHILDREN)
@pytest.mark.slow
async def test_a_killed_shim_leaves_nothing_running(bench, stranger, monkeypatch, kind, watched):
    monkeypatch.setattr(shims, "LEFTOVER_GRACE", 0.05)
    await bench.start(f"({CHILDREN[kind]} &); exec sleep 600")
    child, family = await bench.child(), Family()
    await until(lambda: family.load(bench.folder) and child in dict(family.members))
    shim_of(child).kill()
    if not watched:
        bench.restart()
    outcome = (await bench.runner.attach(bench.running)).outcome
    assert outcome == ((SHIM_KILLED, "") if watched else None)
    assert not any(alive(pid) for pid, _ in family.members)
    assert alive(stranger.pid)


@linux
async def test_a_shim_that_the_machine_ends_is_no_failure_of_its_command(bench):
    await bench.start(STAY)
    shim_of(child := await bench.child()).terminate()
    assert (await bench.runner.attach(bench.running)).outcome is None
    assert not alive(child)


async def test_a_copy_of_the_home_leaves_the_originals_work_alone(bench, tmp_path_factory):
    await bench.start(STAY)
    child, copy = await bench.child(), Bench(tmp_path_factory.mktemp("copy"))
    copy.activation = bench.activation
    shutil.copytree(bench.folder, copy.folder, ignore=shutil.ignore_patterns("*.sock", "*.new"))
    assert (await copy.runner.attach(copy.running)).outcome is None
    assert alive(child)
    await bench.runner.stop(bench.running)


@pytest.mark.parametrize("remembered", [True, False], ids=["by its handle", "by its environment"])
async def test_what_a_killed_node_of_the_first_release_left_is_ended(bench, stranger, remembered):
    marks = {} if remembered else {MARKER: bench.activation, "MESHPOST_HOME": str(bench.home)}
    left = await trio.lowlevel.open_process(["/bin/sleep", "60"], env=marks, start_new_session=True)
    bench.handle = handle_of(left.pid) if remembered else None
    assert (await bench.runner.attach(bench.running)).outcome is None
    assert await left.wait() == -signal.SIGTERM
    assert alive(stranger.pid)


async def test_a_pid_that_passed_to_another_process_is_left_alone(bench, stranger):
    pid, started = handle_of(stranger.pid).split()
    bench.handle = f"{pid} {float(started) - 60:.2f}"
    bench.folder.mkdir()
    members = ((stranger.pid, processes.identity(stranger.pid) + "0"),)
    Family(folder=bench.folder.stat().st_ino, session=int(pid), members=members).write(bench.folder)
    await bench.runner.attach(bench.running)
    assert alive(stranger.pid)

"""The Docker runner against the real engine."""

import os
import secrets
from contextlib import closing

import pytest
import trio

from meshpost.protocol.ids import new_id
from meshpost.units import KIB, MIB
from scheduler.config.spec import AgentSpec
from scheduler.runners.docker.container_config import NODE_LABEL, container_name
from scheduler.runners.docker.engine import Engine
from scheduler.runners.docker.runner import DockerRunner
from scheduler.runners.runner import INPUT, STDIN, Launch, Running
from scheduler.runners.shims import Shims
from scheduler.shim.files import LOG, Exit
from tests import images
from tests.registry import Registry

pytestmark = images.MAY_BUILD


class Bench:
    """A runner with a home of its own."""

    def __init__(self, home, engine):
        self.home, self.engine, self.key = home, engine, secrets.token_bytes(32)
        (home / "guest").mkdir(parents=True)
        self.shims, self.handle = Shims(home), None
        self.restart()

    def restart(self):
        self.shims.close()
        self.shims, socket = Shims(self.home), self.home / "guest" / "node.sock"
        self.runner = DockerRunner(self.home, socket, self.key, self.shims)

    def launch(self, script, stdin="", agent="a", docker=None, **spec):
        docker = {"image": images.BASE, "network": "none", **(docker or {})}
        command = ["sh", "-c", script] if isinstance(script, str) else script
        spec = AgentSpec.model_validate(
            {"command": command, "reply": "stdout", "docker": docker, **spec}
        )
        folder = self.home / "runs" / (activation := new_id())
        (folder / INPUT).parent.mkdir(parents=True)
        (folder / INPUT).write_text("{}")
        (folder / STDIN).write_text(stdin)
        project = agent.rpartition("/")[0] or "default"
        return Launch(activation, project, agent, spec, folder, "secret", 64 * KIB, MIB)

    async def run(self, launch):
        """As the supervisor does. Cancelling it stops the runner."""
        end = None
        try:
            if not (failed := await self.runner.start(launch, self.remember)):
                end = await self.runner.attach(self.running(launch))
        finally:
            with trio.CancelScope(shield=True):
                end = end or await self.runner.stop(self.running(launch))
        return failed or end.outcome

    def running(self, launch):
        return Running(launch.activation, launch.agent, launch.folder, self.handle)

    async def says(self, script, **how):
        outcome = await self.run(self.launch(script, **how))
        assert outcome.error is None
        return outcome.stdout

    async def remember(self, handle):
        self.handle = handle

    def containers(self):
        wanted = {"label": f"{NODE_LABEL}={self.runner.label}"}
        return self.engine.api.containers(all=True, filters=wanted)

    def plant(self, agent="a"):
        """A running container that no activation owns."""
        name, labels = container_name(self.runner.label, agent), {NODE_LABEL: self.runner.label}
        how = {"name": name, "labels": labels, "init": True, "network_mode": "none"}
        return self.engine.containers.run(images.BASE, "sleep 600", detach=True, **how)


def log_of(launch):
    path = launch.folder / LOG
    return path.read_text() if path.exists() else ""


async def until(condition):
    with trio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.02)


@pytest.fixture(scope="module")
def engine():
    images.base_image()
    with closing(images.engine()) as client:
        yield client


@pytest.fixture
def bench(tmp_path, engine):
    bench = Bench(tmp_path / "a home, with: punctuation", engine)
    yield bench
    bench.shims.close()
    left = bench.containers()
    for each in left:
        engine.api.remove_container(each, force=True)
    assert left == []


async def test_all_of_stdin_goes_in_and_all_of_stdout_comes_back(bench):
    text = "héllo \x10\x11 世界\r\n" * 40_000 + "end"
    assert await bench.says("cat; echo noise >&2", stdin=text) == text


async def test_a_container_need_not_read_stdin(bench):
    assert await bench.says("echo done", stdin="x" * 8 * MIB) == "done"


async def test_a_workspace_is_the_agents_and_artifacts_are_the_projects(bench):
    await bench.says("mkdir d; touch d/mine /artifacts/ours /tasks/t", agent="p/a")
    look = "find /workspace /artifacts /tasks -type f"
    assert await bench.says(look, agent="p/a") == "/workspace/d/mine\n/artifacts/ours\n/tasks/t"
    assert await bench.says(look, agent="p/b") == "/artifacts/ours"
    assert await bench.says(look, agent="q/a") == ""
    assert (bench.home / "workspaces/p/a/d/mine").stat().st_uid == os.getuid()
    assert (bench.home / "tasks/p/a/t").exists()


async def test_a_container_gets_its_mounts_and_env_and_no_privilege(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("OF_THE_NODE", "private")
    (data := tmp_path / "data").mkdir()
    docker = {"mounts": [f"{data}:/ro:ro", f"{data}:/rw"], "env": {"B": "inner"}}
    script = """
        for d in /activation /run/meshpost /ro /rw; do touch $d/x 2>/dev/null && echo $d; done
        echo $A $B $OF_THE_NODE $MESHPOST_TOKEN $(cat $MESHPOST_INPUT) $(ls /sys/class/net)
        echo $(grep -E 'CapBnd|NoNewPrivs' /proc/self/status)"""
    env = {"A": "a", "B": "outer", "MESHPOST_TOKEN": "mine"}
    assert (await bench.says(script, docker=docker, env=env)).splitlines() == [
        "/rw",
        "a inner secret {} lo",
        "CapBnd: 0000000000000000 NoNewPrivs: 1",
    ]


async def test_another_user_can_work_there_too(bench):
    script = "touch x /artifacts/x && cat /activation/input.json && id -u"
    assert await bench.says(script, docker={"user": "4321"}) == "{}4321"


async def test_cancelling_is_term_then_grace_then_kill(bench, nursery):
    script = "trap 'echo got TERM' TERM; setsid sleep 600 & echo ready; while :; do sleep 1; done"
    limits = {"memory": "64m", "cpus": 0.5, "pids": 50}
    launch = bench.launch(script, stdin="x" * 8 * MIB, docker=limits, graceMs=2000)
    async with trio.open_nursery() as running:
        running.start_soon(bench.run, launch)
        await until(lambda: "ready" in log_of(launch))
        host = bench.engine.api.inspect_container(bench.containers()[0])["HostConfig"]
        running.cancel_scope.cancel()
    assert "got TERM" in log_of(launch)
    assert (host["Memory"], host["NanoCpus"], host["PidsLimit"]) == (64 * MIB, 5 * 10**8, 50)
    assert host["LogConfig"]["Type"] == "none"


async def test_a_flood_is_cut_in_the_log_and_the_end_of_stderr_is_kept(bench):
    launch = bench.launch("yes | head -c 3000000; echo why >&2; exit 3", reply="none")
    assert (await bench.run(launch)).error == "The container exited with status 3.\nwhy"
    assert len(log_of(launch)) < 65 * KIB


@pytest.mark.parametrize(
    ("script", "docker", "words"),
    [
        ("yes", {}, "that a reply may hold"),
        (["python3", "-c", "b'x' * 2**30"], {"memory": "32m"}, "ran out of memory"),
        (["no-such-program"], {}, "Check that the image has the agent's command"),
        ("true", {"network": "meshpost-test-none"}, "network meshpost-test-none not found"),
        ("true", {"user": "no-such-user"}, "no-such-user"),
        ("true", {"cpus": 4000}, "CPUs"),
        ("true", {"image": "Not An Image"}, "Check the"),
        ("true", {"mounts": ["/no/such/folder:/x"]}, "Cannot mount '/no/such/folder'"),
        (None, {}, "No command specified"),
    ],
)
async def test_a_failure_says_why(bench, script, docker, words):
    launch = bench.launch(script or "true", docker=docker)
    if script is None:
        launch = launch._replace(spec=launch.spec.model_copy(update={"command": None}))
    assert words.lower() in (await bench.run(launch)).error.lower()


@pytest.mark.parametrize("step", ["has_image", "create"])
async def test_cancelling_at_any_step_leaves_nothing(bench, monkeypatch, step):
    real = getattr(Engine, step)

    def cancel_meanwhile(*args):
        trio.from_thread.run_sync(scope.cancel)
        return real(*args)

    monkeypatch.setattr(Engine, step, cancel_meanwhile)
    with trio.CancelScope() as scope:
        await bench.run(bench.launch("sleep 600", graceMs=100))
    assert scope.cancelled_caught
    assert bench.containers() == []


async def test_a_missing_image_is_pulled_and_a_cancelled_pull_is_given_up(bench):
    with Registry(bench.engine) as registry:
        registry.flowing.clear()
        launch = bench.launch("true", docker={"image": registry.image})
        async with trio.open_nursery() as running:
            running.start_soon(bench.run, launch)
            await until(lambda: registry.stalled.is_set() and "Pulling fs" in log_of(launch))
            running.cancel_scope.cancel()
        await until(registry.abandoned.is_set)

        registry.flowing.set()
        launch = bench.launch(["/bin/echo", "pulled"], docker={"image": registry.image})
        assert await bench.run(launch) == (None, "pulled")
        assert "Pull complete]" in log_of(launch)

        unknown = bench.launch("true", docker={"image": registry.image + "-unknown"})
        assert "Docker cannot pull" in (await bench.run(unknown)).error


async def test_the_next_node_attaches_to_a_container_and_gets_all_its_output(bench):
    launch = bench.launch("echo before; until [ -e go ]; do sleep 0.05; done; cat", stdin="after")
    assert await bench.runner.start(launch, bench.remember) is None
    await until(lambda: "before" in log_of(launch))
    bench.restart()
    (bench.home / "workspaces/default/a/go").touch()
    assert await bench.runner.attach(bench.running(launch)) == ((None, "before\nafter"), ())


async def test_a_containers_time_limit_holds_with_no_node(bench):
    launch = bench.launch("trap '' TERM; sleep 600", timeoutMs=5000, graceMs=100)
    assert await bench.runner.start(launch, bench.remember) is None
    bench.restart()
    await until((launch.folder / Exit.FILE).exists)
    assert "running" not in [each["State"] for each in bench.containers()]
    assert "timed out" in (await bench.runner.attach(bench.running(launch))).outcome.error


async def test_a_container_with_no_shim_is_ended_and_another_nodes_is_not(bench, tmp_path):
    neighbour = Bench(tmp_path / "neighbour", bench.engine)
    theirs = neighbour.plant()
    try:
        bench.plant()
        bench.handle = os.environ.get("DOCKER_HOST", "")
        assert (await bench.runner.attach(bench.running(bench.launch("true")))).outcome is None
        assert bench.containers() == []
        assert [each["State"] for each in neighbour.containers()] == ["running"]
    finally:
        theirs.remove(force=True)


async def test_a_container_that_appears_late_is_gone_before_the_next_starts(bench, monkeypatch):
    async def appear(handle):
        bench.handle = handle
        bench.plant()

    monkeypatch.setattr(bench, "remember", appear)
    assert await bench.says("echo new") == "new"


async def test_what_an_engine_that_was_away_still_holds_is_ended_before_the_next(bench, tmp_path):
    bench.handle = f"unix://{tmp_path}/none.sock"
    bench.plant("other")
    left = bench.running(bench.launch("true", agent="other"))
    assert (await bench.runner.attach(left)).outcome is None
    await bench.says("true")
    assert bench.containers() == []

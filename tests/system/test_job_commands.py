"""Running, following and cancelling jobs from the command line and Python, on real nodes."""

import json
import os
import signal
import sys

import pytest

from meshpost import AsyncClient, BadInput, Refused, TimedOut
from meshpost.client.jobs import Jobs
from meshpost.client.steps import ConnectionLost
from tests.system.harness import TIMEOUT, eventually
from tests.system.terminal import terminal

# It goes on once the file `go` is in its folder.
AWAIT_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    return make_shared_node("alpha")


@pytest.fixture
def agent(alpha, new_agent):
    return new_agent(alpha)


def test_block_prints_the_notice_and_exits_as_the_job_did(alpha, agent, tmp_path):
    (tmp_path / "sub").mkdir()
    script = 'pwd; printf %s "$ODD" | od -An -tx1; echo "$1"; echo 7 > n.txt'
    options = ("--block", "--as", agent, "--cwd", "sub", "--collect", "*.txt", "--name", "probe")
    odd = {"ODD": os.fsdecode(b"a\xff"), os.fsdecode(b"ODD\xfe"): "name"}
    shown = alpha.run("run", *options, "sh", "-c", script, "sh", "--json", env=odd, cwd=tmp_path)
    for part in ("│ Succeeded: probe (", f"│ {tmp_path}/sub\n", "61 ff\n", "│ --json\n", "n.txt"):
        assert part in shown.stdout
    assert "data:" not in shown.stdout

    notice = alpha.json("run", "--block", "--as", agent, "--", "sh", "-c", "exit 3", code=1)
    assert (notice["kind"], notice["data"]["exitCode"]) == ("job.ended", 3)
    assert alpha.client(agent).inbox() == []


def test_a_slot_queues_jobs_which_are_listed_and_cancelled(alpha, agent):
    client, me = alpha.client(agent), ("--as", agent)
    first = client.run(["sleep", "600"], name="first", slot=agent)
    ran = alpha.run("run", "--slot", agent, *me, "--", "echo", "second's turn")
    second = ran.stdout.strip()
    assert f"Queued for the slot {agent}, behind 1 job (first)." in ran.stderr
    rows = [row.split()[:2] for row in alpha.run("jobs", *me).stdout.splitlines()[1:]]
    assert rows == [[first.id[-8:], "running"], [second[-8:], "queued"]]
    assert "1 running, 1 queued" in alpha.run("status", *me).stdout
    offered = alpha.run("completion", "bash", "--line", "meshpost jobs cancel ").stdout
    assert second[-8:] in offered.split()

    assert "was cancelled" in alpha.run("jobs", "cancel", first.id[-8:], *me).stdout
    followed = alpha.run("jobs", "logs", second, "--follow", *me)
    assert (followed.stdout, "succeeded" in followed.stderr) == ("second's turn\n", True)
    assert alpha.json("jobs", "logs", second)["text"] == "second's turn\n"
    assert alpha.json("jobs", *me) == []
    ended = alpha.json("jobs", "--all", *me)
    assert [each["outcome"] for each in ended] == ["cancelled", "succeeded"]
    told = f"{first.id[-8:]} cancelled (first) {agent} cancelled it."
    assert told in alpha.run("events").stdout
    assert "already ended" in alpha.run("jobs", "cancel", second, code=1).stderr


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["--", "no-such-program"], "no program 'no-such-program'"),
        (["--cwd", "/no/such", "true"], "no folder '/no/such'"),
        (["--cwd", "", "true"], "variable is not set"),
        (["--", "echo", b"\xff"], "UTF-8"),
    ],
)
def test_bad_input_fails_at_once(alpha, args, says):
    assert says in alpha.run("run", *args, code=2).stderr


def test_block_and_follow_outlast_a_kill_and_ctrl_c_leaves_the_job(make_node, tmp_path):
    node, script = make_node(), f"echo before; {AWAIT_GO}; echo after"
    blocked = node.start("--json", "run", "--block", "sh", "-c", script, cwd=tmp_path)
    [job] = eventually(node.client().jobs)
    following = node.start("jobs", "logs", job.id, "--follow")
    assert following.stdout.readline() == "before\n"

    interrupted = node.start("run", "--block", "--notify", "user", "sh", "-c", script, cwd=tmp_path)
    assert "Waiting for the job" in interrupted.stderr.readline()
    interrupted.send_signal(signal.SIGINT)
    assert "The job goes on" in interrupted.communicate(timeout=TIMEOUT)[1]

    node.restart()
    assert [each.state for each in node.client().jobs()] == ["running", "running"]
    (tmp_path / "go").touch()
    notice = json.loads(blocked.communicate(timeout=TIMEOUT)[0])
    assert (blocked.returncode, notice["data"]["tail"]) == (0, "before\nafter")
    assert (following.stdout.read(), following.wait(TIMEOUT)) == ("after\n", 0)
    [unread] = node.client().receive(wait=TIMEOUT)
    assert unread.data["job"] != job.id


def test_follow_redraws_a_bar_and_lets_no_escape_through(alpha, agent, tmp_path):
    script = (
        rf"printf 'top\033[2J\302\233H\nbar 10%%'; {AWAIT_GO}; rm go; "
        rf"printf '\rbar 99%%'; {AWAIT_GO}; printf '\rfull\n'; exit 1"
    )
    job = alpha.client(agent).run(["sh", "-c", script], cwd=tmp_path)
    with terminal(alpha, "jobs", "logs", job.id, "--follow") as pane:
        pane.shows("top\\x9bH\nbar 10%")
        (tmp_path / "go").touch()
        pane.shows("H\nbar 99%\n")
        (tmp_path / "go").touch()
        pane.ends(0, "H\nfull\nThe job", "exited with status 1")


async def test_python_runs_waits_and_reads_a_long_log(alpha, agent, tmp_path):
    async with AsyncClient(agent, alpha.home) as client:
        with pytest.raises(BadInput, match="list of words"):
            await client.run("make test")
        job = await client.run(["sh", "-c", f"seq 100000; {AWAIT_GO}; printf end"], cwd=tmp_path)
        with pytest.raises(TimedOut, match="It goes on"):
            await client.wait_for_job(job.id, 0.05)
        (tmp_path / "go").touch()
        ended = await client.wait_for_job(job.id, TIMEOUT)
        assert (ended.succeeded, ended.notice.data["job"]) == (True, job.id)
        numbers = "".join(f"{number}\n" for number in range(1, 100_001))
        assert await client.job_logs(job.id) == numbers + "end"
        assert await client.inbox() == []


def test_a_run_that_was_cut_is_repeated_with_its_key_and_an_old_node_is_told_so(tmp_path):
    steps = vars(Jobs)["run"].__wrapped__(Jobs(None, tmp_path), [sys.executable])
    next(steps)
    first = steps.send({"node": "alpha", "features": ["jobs"]})
    steps.throw(ConnectionLost("It went away."))
    assert vars(next(steps)) == vars(first)
    assert (first.op, len(first.args["key"])) == ("jobs.run", 32)

    steps = vars(Jobs)["run"].__wrapped__(Jobs(None, tmp_path), [sys.executable])
    next(steps)
    with pytest.raises(Refused, match="alpha is too old for this: it lacks jobs"):
        steps.send({"node": "alpha"})

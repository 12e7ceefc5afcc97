"""Giving, waiting for and mending tasks from the command line and Python, on real nodes."""

import json
import re
import signal
import sys

import pytest

from meshpost import AsyncClient, BadInput, TimedOut
from meshpost.client.giving import ids_in
from node.agents.tools import Toolbox
from tests.repo.repositories import git, repository
from tests.system.harness import TIMEOUT, eventually, pair

WORKER = """
import json, os, re, sys
asked = sys.stdin.read()
first = asked.partition("\\n")[0]
os.chdir(re.findall("its folder is (.*)", asked)[-1])
if first == "leave":
    sys.exit(print("I have lost the thread"))
open("report.md", "w").write(f"did {first}" + f", after {asked.count('did ')}" * (first == "sum"))
said = {"status": "blocked", "notes": "Which port?"} if first == "ask" else {"status": "done"}
json.dump(said, open("DONE.tmp", "w"))
os.rename("DONE.tmp", "DONE")
"""
DEV = {"command": [sys.executable, "-S", "-c", WORKER], "input": "body", "role": "dev"}
A, B = "01ARZ3NDEKTSV4RRFFQ69G5FAV", "01ARZ3NDEKTSV4RRFFQ69G5FAW"


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    return make_shared_node("alpha")


@pytest.fixture(scope="module")
def beta(make_shared_node, alpha):
    scheduler = {"noEffectNudge": {"enabled": False}}
    node = make_shared_node("beta", {"agents": {"dev": DEV}, "scheduler": scheduler})
    pair(alpha, node)
    eventually(lambda: any(each["role"] == "dev" for each in alpha.client().agents()))
    return node


@pytest.fixture
def me(alpha, beta, new_agent):
    return ("--as", new_agent(alpha))


def test_block_prints_the_report_alone_and_leaves_no_mail(alpha, beta, me):
    ran = alpha.run("task", "dev@beta", "the port", "--block", *me)
    assert ran.stdout == "did the port\n"
    assert "Done: the port (" in ran.stderr
    assert alpha.json("inbox", *me) == alpha.json("tasks", *me) == []
    for shown in (alpha.run("tasks", *me), beta.run("tasks", "--taken")):
        assert ["done", "dev@beta"] in [
            row.split()[1:3] for row in shown.stdout.splitlines() if "the port" in row
        ]


def test_a_blocked_task_says_how_to_answer_and_goes_on(alpha, me):
    ran = alpha.run("--json", "task", "dev@beta", "ask", "--block", *me, code=1)
    name = json.loads(ran.stdout)["id"][-8:]
    assert f"blocked: Which port? Answer with `meshpost tasks resume {name} ANSWER`" in ran.stderr
    alpha.run("tasks", "resume", name, "8080", *me)
    assert alpha.run("tasks", "wait", name.lower(), *me).stdout == "did 8080\n"
    story = alpha.run("tasks", "show", name, *me).stdout
    assert all(part in story for part in ("│ ask", "│ did 8080", "Blocked", "Sent to dev@beta"))


def test_a_stall_ends_the_wait_for_what_comes_after_it_too(alpha, beta, me, new_agent):
    first = alpha.run("task", "dev@beta", "leave", *me).stdout
    second = alpha.run("task", "dev@beta", "next", "--after", first, *me)
    assert "alpha must be up" in second.stderr
    ran = alpha.run("tasks", "wait", "-", *me, stdin=first + second.stdout, code=1)
    assert "I have lost the thread" in ran.stdout
    assert f"`meshpost tasks retry {first[18:26]}`" in ran.stderr
    assert alpha.json("inbox", *me) == []
    assert "without finishing" in beta.json("tasks", "show", first[:26])["reason"]
    other = new_agent(alpha)
    assert alpha.json("tasks", "retry", first[:26], "--to", other, *me)["state"] == "open"
    assert alpha.json("tasks", "cancel", first[:26], *me)["state"] == "cancelled"
    assert "was cancelled" in alpha.run("tasks", "wait", second.stdout, *me, code=1).stderr


def test_time_that_runs_out_exits_4(alpha, me, new_agent):
    idle = new_agent(alpha)
    ran = alpha.run("task", idle, "never", "--block", "--wait", "100ms", *me, code=4)
    assert "It goes on" in ran.stderr
    ran = alpha.run("task", idle, "never", "--block", "--for", "100ms", *me, code=4)
    assert "ran out of time" in ran.stderr


def test_a_refusal_exits_1_and_leaves_no_bounce(alpha, me):
    assert "nobody" in alpha.run("task", "nobody@beta", "x", "--block", *me, code=1).stderr
    assert alpha.json("inbox", *me) == []


def test_lines_fan_out_and_their_ids_gather(alpha, me, tmp_path):
    (brief := tmp_path / "brief.txt").write_text("For all.")
    how = ("any:dev@beta", "--queue", "--attach", brief, *me)
    ids = alpha.run("task", "--lines", *how, stdin="\ufeffone\r\n \r\ntwo\r\nthree").stdout
    gather = alpha.run("task", "dev@beta", "sum", "--after", ids, "--block", *me)
    assert gather.stdout == "did sum, after 3\n"
    ended = alpha.json("tasks", "wait", ids, *me)
    assert [each["report"] for each in ended] == ["did one", "did two", "did three"]
    ran = alpha.run("task", "--lines", "--block", *how, stdin="four\nfive\n")
    assert [row for row in ran.stdout.splitlines() if "did" in row] == ["│ did four", "│ did five"]


def test_lines_with_a_repository_each_get_a_branch(alpha, me, tmp_path):
    repo = repository(tmp_path / "repo")
    ran = alpha.run("task", "dev@beta", "--lines", "--queue", "--repo", repo, *me, stdin="a\nb")
    assert "must be up" not in ran.stderr
    alpha.run("tasks", "wait", ran.stdout, *me)
    branches = git(repo, "branch", "--list", "--format=%(refname:short)", "meshpost/*")
    assert sorted(branches.split()) == sorted(f"meshpost/{each}" for each in ran.stdout.split())


def test_lines_that_fail_half_way_say_which_were_given(alpha, me, new_agent):
    ran = alpha.run("task", new_agent(alpha), "--lines", *me, stdin=b"a\nb\n\xff\nc\n", code=2)
    assert "the first 2 tasks" in ran.stderr
    assert "line 3" in ran.stderr
    assert [each["id"] for each in alpha.json("tasks", *me)] == ran.stdout.split()


def test_a_wait_outlasts_a_kill_and_ctrl_c_leaves_the_task(make_node):
    node = make_node()
    node.call("agents.add", name="dev")
    first = node.start("task", "dev", "Work.", "--block")
    assert "Waiting for the task" in first.stderr.readline()
    [task] = node.json("tasks")
    second = node.start("tasks", "wait", task["id"])
    assert "Waiting for the task" in second.stderr.readline()
    second.send_signal(signal.SIGINT)
    assert "The task goes on" in second.communicate(timeout=TIMEOUT)[1]
    node.restart()
    node.run("done", task["id"], "--report", "It works.", "--as", "dev")
    assert (first.communicate(timeout=TIMEOUT)[0], first.returncode) == ("It works.\n", 0)


def test_the_commands_for_mail_say_that_a_task_waits(make_node):
    node = make_node()
    node.call("agents.add", name="dev")
    first = node.json("task", "dev", "First.")["id"]
    second, _ = node.json("task", "dev", "--lines", "--after", first, stdin="Second.\nThird.")
    [row, _], status = node.json("outbox"), node.json("status")
    assert (row["id"], row["state"], first in row["lastError"]) == (second, "waiting", True)
    assert (status["waitingTasks"], status["counts"]["queued"]) == (2, 0)
    assert (
        f"waiting: It is a task that waits for the task {first}" in node.run("trace", second).stdout
    )
    assert "meshpost_queued_messages 0" in node.run("metrics").stdout
    assert "2 tasks waiting" in node.run("top").stdout
    assert f"meshpost tasks cancel {first}" in node.run("cancel", first, code=1).stderr
    node.run("cancel", second)
    assert node.json("tasks", "show", second)["state"] == "cancelled"
    assert "1 waiting task cannot start" in node.run("down").stderr


def test_a_task_for_a_node_that_is_away_says_that_this_one_must_stay_up(make_node):
    node, away = make_node(), make_node("away", {"agents": {"dev": DEV}})
    pair(node, away)
    away.down()
    eventually(lambda: not node.sees(away))
    ran = node.run("task", "dev@away", "Work.", "--queue")
    assert "This node must be up" in ran.stderr
    story = node.run("tasks", "show", ran.stdout[:26]).stdout
    assert "Waiting for delivery to away (away is offline). It waits on this node" in story
    assert "1 message, tasks included, cannot leave" in node.run("down").stderr


async def test_python_gives_waits_and_resumes(alpha, me, new_agent):
    async with AsyncClient(me[1], alpha.home) as client:
        ids = await client.task_many("dev@beta", ["one", "ask"], queue=True)
        last = await client.task(new_agent(alpha), "Never.", after=ids)
        assert (last.state, last.waits_on) == ("waiting", "alpha")
        assert [each["state"] for each in await client.wait_for_tasks(ids)] == ["done", "blocked"]
        assert await client.inbox() == []
        await client.resume_task(ids[1], "two")
        await client.wait_for_tasks(ids[1])
        with pytest.raises(TimedOut) as late:
            await client.wait_for_tasks([*ids, last], wait=0.05)
        assert [each["report"] for each in late.value.tasks] == ["did one", "did two", None]


def test_watch_tasks_brings_quiet_results_in_one_notice(alpha, me):
    ids = alpha.run("task", "dev@beta", "--lines", "--queue", "--quiet", *me, stdin="a\nb").stdout
    notice = alpha.json("watch", "tasks", ids, "--block", *me)
    assert [each["id"] for each in notice["data"]["tasks"]] == ids.split()
    assert all(report in notice["body"] for report in ("did a", "did b"))
    assert alpha.json("inbox", *me) == []


async def use(toolbox, name, error=False, **arguments):
    answer = await toolbox.call(name, arguments)
    await answer.handed_over()
    assert answer.is_error == error, answer.text
    return answer.text


async def test_a_model_gives_waits_for_and_mends_tasks(alpha, me):
    async with Toolbox(me[1], alpha.home) as tools:
        given = await use(tools, "task", to="dev@beta", bodies=["one", "ask"], queue=True)
        one, blocked = ids = re.findall(r"\w{26}", given)
        ended = await use(tools, "task", do="wait", ids=ids)
        assert all(part in ended for part in ("1 done, 1 blocked", "did one", "Which port?"))
        assert await use(tools, "receive") == "No mail."
        assert "`body`" in await use(tools, "task", True, do="resume", ids=blocked)
        await use(tools, "task", do="resume", ids=blocked, body="leave")
        assert "stalled" in await use(tools, "task", do="wait", ids=blocked)
        assert "cancelled" in await use(tools, "task", do="cancel", ids=blocked)
        await use(tools, "task", do="retry", ids=blocked, to="user")
        eventually(lambda: alpha.call("tasks.show", id=blocked)["state"] == "open")
        assert "did one" in await use(tools, "task", do="show", ids=one)
        await use(tools, "watch", kind="tasks", args=[one])
        assert "Results of 1 task" in await use(tools, "receive", wait=TIMEOUT)
    async with Toolbox(None, alpha.home) as tools:  # As `user`, a model has no operator's rights.
        for how in ({"do": "wait", "ids": one}, {"to": "user", "body": "x", "after": one}):
            assert "You gave no task" in await use(tools, "task", True, **how)


async def test_long_reports_come_to_a_model_in_pages_and_each_once(alpha, me):
    bodies = [f"{number}-{'x' * 3_000}-end{number}" for number in range(6)]
    async with Toolbox(me[1], alpha.home, page=6_000) as tools:
        given = await use(tools, "task", to="dev@beta", bodies=bodies, queue=True)
        texts = [await use(tools, "task", do="wait", ids=re.findall(r"\w{26}", given))]
        while texts[-1] != "No mail.":
            texts.append(await use(tools, "receive"))
    assert "Call `receive`" in texts[0]
    assert ["".join(texts).count(f"did {number}-") for number in range(6)] == [1] * 6
    assert alpha.json("inbox", *me) == []


@pytest.mark.parametrize(
    "pasted",
    [
        f"{A}\r\n{B}\r\n",
        f"{A}, {B}",
        json.dumps([A, B]),
        f"{A}  delivered  dev@beta\n{B}  waiting  any:dev\n",
        [A, f" {B} {A}"],
    ],
)
def test_ids_are_taken_as_they_are_pasted(pasted):
    assert ids_in(pasted) == [A, B]


def test_an_unset_variable_is_no_id():
    with pytest.raises(BadInput, match="empty"):
        ids_in([A, ""])

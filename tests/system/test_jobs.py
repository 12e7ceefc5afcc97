"""Jobs, with real nodes, shims and commands."""

import os
import sys

import psutil
import pytest

from meshpost.errors import BadInput, NotFound, Refused
from tests import images
from tests.programs import need
from tests.system.harness import TIMEOUT, eventually, has_ended, pair

WAITS = "echo $$ > $$.new; mv $$.new pid; until [ -e go ]; do sleep 0.02; done; "


@pytest.fixture(scope="module")
def shared(make_shared_node):
    return make_shared_node("alpha", {"limits": {"files": 20}})


class Caller:
    """One caller with a folder."""

    def __init__(self, node, folder, agent=None):
        self.node, self.folder, self.client = node, folder, node.client(agent)

    def start(self, script, **options):
        command = ["sh", "-c", script] if isinstance(script, str) else script
        return self.client.call("jobs.run", command=command, **{"cwd": str(self.folder)} | options)

    def notice(self, job):
        notice = self.client.call("jobs.wait", id=job["id"], wait=TIMEOUT)["notice"]
        self.client.ack(notice["id"])
        assert (notice["kind"], notice["data"]["job"]) == ("job.ended", job["id"])
        return notice

    def run(self, script, **options):
        return self.notice(self.start(script, **options))

    def process(self):
        eventually((self.folder / "pid").exists)
        return psutil.Process(int((self.folder / "pid").read_text()))

    def states(self):
        return [each["state"] for each in self.client.pages("jobs", all=True)]


@pytest.fixture
def caller(shared, new_agent, tmp_path):
    return Caller(shared, tmp_path, new_agent(shared))


@pytest.mark.parametrize(
    ("script", "options", "ending", "words"),
    [
        ("echo a; echo b >&2", {}, ("succeeded", 0, None, "a\nb"), "Succeeded: train"),
        ("echo oops; exit 3", {}, ("failed", 3, None, "oops"), "exited with status 3."),
        ("kill -SEGV $$", {}, ("failed", None, "SIGSEGV", ""), "killed by SIGSEGV."),
        ("exit 137", {}, ("failed", 137, None, ""), "how a shell reports SIGKILL."),
        ("sleep 60", {"for": 0.2}, ("timeout", None, "SIGTERM", ""), "limit of 200ms"),
        (
            "echo a; sleep 60",
            {"stall": 0.5},
            ("stalled", None, "SIGTERM", "a"),
            "nothing for 500ms",
        ),
        ("echo NaN", {"failOn": "NaN"}, ("matched", ..., ..., "NaN"), "--fail-on: NaN"),
        (
            r"printf '1\rloss \033[1mnan\033[0m\r2\n'; sleep 60",
            {"failOn": "(?i)^loss NaN$"},
            ("matched", None, "SIGTERM", "2"),
            "--fail-on: loss nan",
        ),
        ("printf 'Go on? '; sleep 60", {"failOn": r"\?$"}, ("matched", None, ..., ...), "Go on?"),
        ("sleep 60 & sleep 0.1", {}, ("succeeded", 0, None, ""), "Ended with it: sleep 60 (pid"),
        (
            "echo " + "a" * 60 + "!",
            {"failOn": "^(a|aa)+$"},
            ("succeeded", 0, None, ...),
            "too costly",
        ),
    ],
)
def test_each_way_to_end_has_its_own_notice(caller, script, options, ending, words):
    notice = caller.run(script, name="train", **options)
    data = notice["data"]
    found = [data[key] for key in ("outcome", "exitCode", "signal", "tail")]
    assert [want if want is ... else got for got, want in zip(found, ending, strict=True)] == [
        *ending
    ]
    assert words in notice["body"]
    assert caller.states() == [data["outcome"]]
    assert caller.client.inbox() == []


def test_pythons_output_is_not_taken_for_silence_and_memory_is_that_of_all(caller):
    eater = "import time; x = b'x' * 2**26\nfor _ in range(30): print('.'); time.sleep(0.1)"
    command = ["sh", "-c", '"$0" -Sc "$1" & "$0" -Sc "$1"; wait', sys.executable, eater]
    data = caller.run(command, stall=2, env={"PATH": os.defpath})["data"]
    assert data["outcome"] == "succeeded"
    assert 2 * 2**26 < data["peakMemory"] < 3 * 2**26
    assert data["seconds"] >= 3


@images.MAY_BUILD
def test_the_out_of_memory_killer_is_named(caller):
    images.base_image()
    docker = [need("docker"), "run", "--rm", "--network=none", "--memory=32m", "--memory-swap=32m"]
    notice = caller.run([*docker, images.BASE, "python3", "-c", "b'x' * 2**30"])
    assert "out-of-memory killer" in notice["body"]
    assert "out-of-memory" not in caller.run("kill -9 $$")["body"]


def test_it_gets_the_callers_environment_and_calls_meshpost_as_its_owner(caller):
    env = {"PATH": os.defpath, "RAW": b"\xff", "MESHPOST_TOKEN": "old"}
    script = 'printf "$RAW" | od -An -tx1; pwd; meshpost --json send user hi'
    lines = caller.run(script, env=env)["data"]["tail"].splitlines()
    assert lines[:2] == [" ff", str(caller.folder)]
    owner = caller.client.call("self")["agent"]
    assert f"{owner}@alpha" in [each["from"] for each in caller.node.call("inbox")["items"]]
    assert not list(caller.node.home.glob("jobs/*/shim.request"))


def test_collect_takes_what_it_can_and_says_the_rest(caller):
    script = "mkdir -p out/a many; touch out/a/x.pt 'run[1].csv'; cd many; touch $(seq 30)"
    notice = caller.run(script, collect=["out/**", "run[1].csv", "**/*.pt", "*.png", "many/*"])
    names = [each["name"] for each in notice["attachments"]]
    assert {"out/a/x.pt", "run[1].csv"} < set(names)
    assert len(names) == len(set(names)) == 20
    assert "'*.png' matched nothing" in notice["body"]
    assert "'many/*' matched more than 20" in notice["body"]
    assert "past limits.files" in notice["body"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": ["no-such-program"]}, "no program 'no-such-program' on PATH"),
        ({"command": ["make && make test"]}, "sh -c"),
        ({"command": ["notes"]}, "write './notes'"),
        ({"command": ["./notes"]}, "chmod"),
        ({"command": ["./crlf"]}, "Windows line ends"),
        ({"command": ["./gone"]}, "no program '/no/python'"),
        ({"command": []}, "needs a command"),
        ({"command": ["true", "a\0"]}, "NUL"),
        ({"command": ["true", "x" * 70_000]}, "at most 64 KiB"),
        ({"cwd": "/no/such"}, "no folder '/no/such'"),
        ({"cwd": "here"}, "full path"),
        ({"failOn": "("}, "regular expressions"),
        ({"failOn": "[[:digit:]]"}, "regular expressions"),
        ({"failOn": "NaN|"}, "every line"),
        ({"slot": "a b"}, "name of a slot"),
        ({"env": {"A": 1}}, "must be text"),
        ({"stall": 0}, "at least"),
        ({"notify": "nobody"}, "nobody"),
    ],
)
def test_a_job_that_cannot_work_fails_at_once_and_leaves_nothing(caller, options, words):
    (caller.folder / "notes").touch()
    for name, first_line in {"crlf": b"#!/bin/sh\r\n", "gone": b"#!/no/python -u\n"}.items():
        (caller.folder / name).touch(0o755)
        (caller.folder / name).write_bytes(first_line)
    before = set(caller.node.home.glob("jobs/*"))
    with pytest.raises((BadInput, NotFound), match=words):
        caller.client.call("jobs.run", **{"command": ["true"], "cwd": str(caller.folder)} | options)
    assert (caller.states(), set(caller.node.home.glob("jobs/*"))) == ([], before)


def test_a_slot_runs_one_at_a_time_in_order_and_a_key_starts_one(caller):
    first = caller.start(WAITS + "echo 1 >> order", slot="gpu", key="k")
    assert caller.start("false", key="k")["id"] == first["id"]
    (caller.folder / "gone").mkdir()
    dropped, moved, last = (
        caller.start("echo 2 >> order", slot="GPU"),
        caller.start("true", slot="gpu", cwd=str(caller.folder / "gone")),
        caller.start("echo 3 >> order", slot="gpu"),
    )
    (caller.folder / "gone").rmdir()
    assert caller.run("true", slot="other")["data"]["outcome"] == "succeeded"
    assert caller.client.call("jobs.cancel", id=dropped["id"])["state"] == "cancelled"
    assert caller.states() == ["running", "cancelled", "queued", "queued", "succeeded"]
    (caller.folder / "go").touch()
    assert "Cannot enter the folder" in caller.notice(moved)["body"]
    caller.notice(last)
    assert (caller.folder / "order").read_text() == "1\n3\n"


def test_only_its_owner_and_the_operator_can_cancel_it(caller, new_agent):
    job = caller.start("trap 'echo saved; exit 9' TERM; " + WAITS)
    process = caller.process()
    with pytest.raises(NotFound):
        caller.node.client(new_agent(caller.node)).call("jobs.cancel", id=job["id"])
    caller.node.call("jobs.cancel", id=job["id"])
    data = caller.notice(job)["data"]
    assert (data["outcome"], data["exitCode"], data["reason"]) == (
        "cancelled",
        9,
        "user cancelled it.",
    )
    assert data["tail"].endswith("saved")
    assert has_ended(process)
    with pytest.raises(Refused, match="already ended"):
        caller.client.call("jobs.cancel", id=job["id"])


def test_a_killed_shim_is_reported_and_leaves_nothing(caller):
    need("setsid")
    job = caller.start("setsid sleep 60 & echo so far; " + WAITS)
    family = [process := caller.process(), *process.children()]
    process.parent().kill()
    notice = caller.notice(job)
    assert (notice["data"]["outcome"], notice["data"]["tail"]) == ("lost", "so far")
    assert "shim was killed" in notice["body"]
    assert all(map(has_ended, family))


def test_g11_jobs_go_on_with_no_node_and_after_a_reboot_none_starts_twice(make_node, tmp_path):
    caller = Caller(node := make_node(), tmp_path)
    lost = caller.start("echo lost >> starts; " + WAITS, slot="gpu")
    shim = caller.process().parent()
    queued = caller.start("echo queued >> starts", slot="gpu")
    kept = caller.start("until [ -e end ]; do sleep 0.02; done; echo NaN; sleep 60", failOn="NaN")
    eventually((node.home / "jobs" / kept["id"] / "shim.processes").exists)
    said = node.run("down").stdout
    assert "Going on, with no notice until it is up: 2 jobs" in said
    assert "1 queued job" in said
    shim.kill()
    (tmp_path / "end").touch()
    eventually((node.home / "jobs" / kept["id"] / "shim.exit").exists)
    node.up()
    outcomes = [caller.notice(each)["data"]["outcome"] for each in (lost, queued, kept)]
    assert outcomes == ["lost", "succeeded", "matched"]
    node.restart()
    assert ((tmp_path / "starts").read_text(), caller.client.inbox()) == ("lost\nqueued\n", [])


def test_a_restored_backup_neither_starts_a_job_again_nor_ends_the_originals(make_node, tmp_path):
    caller = Caller(node := make_node(), tmp_path)
    jobs = [caller.start(WAITS, slot="gpu"), caller.start("echo ran >> starts", slot="gpu")]
    process = caller.process()
    node.run("backup", tmp_path / "backup")
    node.down()
    copy = make_node(configure=False)
    copy.run("restore", tmp_path / "backup")
    other = Caller(copy.up(), tmp_path)
    assert [other.notice(each)["data"]["outcome"] for each in jobs] == ["lost", "lost"]
    assert not (has_ended(process) or (tmp_path / "starts").exists())
    (tmp_path / "go").touch()


def test_a_notice_whose_files_are_refused_comes_without_them(make_node, tmp_path):
    policy = [{"attachments": True, "action": "refuse"}]
    alpha, beta = make_node("alpha", {"policy": policy}), make_node("beta")
    pair(alpha, beta)
    for node in (beta, alpha):
        Caller(node, tmp_path).start("echo x > a", collect=["a"], notify="user@alpha")
        [notice] = alpha.client().receive(wait=TIMEOUT)
        alpha.client().ack(notice.id)
        assert (notice.kind, notice.data["outcome"]) == ("job.ended", "succeeded")
        assert "Left out 1 file: 'a'" in notice.body
        assert [each["notice"] for each in node.call("jobs", all=True)["items"]] == [notice.id]
        assert node.call("inbox")["items"] == []


def test_the_operator_hears_of_a_job_whose_agent_has_gone(make_node, tmp_path):
    node = make_node(config={"limits": {"jobs": 1, "retention": 1}})
    job = (caller := Caller(node, tmp_path, "dev")).start(WAITS)
    with pytest.raises(Refused, match=r"limits\.jobs"):
        caller.start("true")
    node.call("agents.remove", name="dev")
    (tmp_path / "go").touch()
    assert Caller(node, tmp_path).notice(job)["to"] == "user@alpha"
    eventually(lambda: not (node.call("jobs", all=True)["items"] or list(node.home.glob("jobs/*"))))

"""The commands that start without click: what they import, and that they end as with it."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.system.harness import TIMEOUT

QUICK = "from node.cli import main; main()"
CLICK = "import sys; from node.cli.root import run; sys.exit(run(sys.argv[1:]))"
SLOW = {
    *("click", "contextlib", "enum", "json", "pathlib", "platformdirs", "re", "selectors"),
    *("socket", "threading", "typing", "ulid"),
}
# Without `site`, whose .pth files may import any of those.
BARE = [sys.executable, "-S", "-X", "importtime", "-c"]


@pytest.fixture(scope="module")
def node(make_shared_node, tmp_path_factory):
    home = tmp_path_factory.mktemp("q") / ".local/share/meshpost"
    return make_shared_node(home=home)


def environment(**more):
    return {k: v for k, v in os.environ.items() if not k.startswith(("MESHPOST_", "XDG_"))} | more


def start(program, node, *args, **how):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    words = [sys.executable, "-P", "-c", program, *args]
    env = environment(MESHPOST_HOME=str(node.home), **how.pop("env", {}))
    return subprocess.Popen(words, env=env, text=True, **pipes | how)


def ending(command):
    """With each id and age made the same."""
    printed = command.communicate(timeout=TIMEOUT)
    varying = r"\b[0-9A-Z]{26}\b|\b[0-9A-Z]{8}\b|just now|\w+ ago"
    return command.returncode, *(re.sub(varying, "*", each or "") for each in printed)


def slow_imports(node, program, *args, code=0):
    env = environment(PYTHONPATH=os.pathsep.join(sys.path), MESHPOST_HOME=str(node.home))
    if sys.platform == "linux":  # The same home, found as the default.
        env |= {"HOME": str(node.home.parents[2]), "MESHPOST_HOME": ""}
    how = {"input": "a \N{EM DASH} b", "encoding": "utf-8", "capture_output": True}
    ran = subprocess.run([*BARE, program, *args], env=env, timeout=TIMEOUT, **how)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.returncode == code and "meshpost.client.blocking" in imported, ran.stderr
    return imported & SLOW


def test_the_usual_forms_import_nothing_slow(node, new_agent):
    if len(str(node.home)) > 90:
        pytest.skip("The temporary folder's path is too long for a socket. Set a shorter TMPDIR.")
    me = new_agent(node)
    options = ["--as", me, "--json", "--home", str(node.home), "--wait", "30s"]
    asked = node.client(me).send(me, "why?").id
    for args, code in [
        (["send", f"{me}@alpha", "-"], 0),
        (["send", me, "hello", "-p", "P1", *options], 0),
        (["reply", asked, "because", *options], 0),
        (["recv", "--max", "1", *options], 0),
        (["recv", "--as", me], 0),
        (["recv", "--as", me], 4),
        (["ask", me, "why?", "--wait", "0"], 4),
    ]:
        assert slow_imports(node, QUICK, *args, code=code) == set(), args
    assert slow_imports(node, "import meshpost; meshpost.Client().status()") == set()


def test_both_ways_print_the_same_and_exit_the_same(node, new_agent, tmp_path):
    me = new_agent(node)

    def endings(program):
        lines = [
            ["send", me, " "],
            ["send", "nobody", "hello"],
            ["recv", "--as", me],
            ["recv", "--as", me, "--json"],
            ["recv", "--home", str(tmp_path / "no é")],
            ["done", str(tmp_path), "--notes", "Ready."],
        ]
        return [ending(start(program, node, *args)) for args in lines]

    quickly = endings(QUICK)
    assert quickly == endings(CLICK)
    assert [code for code, _, _ in quickly] == [0, 1, 0, 4, 3, 0]


@pytest.mark.parametrize("program", [QUICK, CLICK], ids=["quick", "click"])
def test_mail_that_a_closed_pipe_did_not_take_stays_unread(program, node, new_agent):
    me = new_agent(node)
    node.client().send(me, "kept")
    reader, writer = os.pipe()
    os.close(reader)
    command = start(program, node, "recv", "--as", me, stdout=writer)
    os.close(writer)
    assert ending(command) == (1, "", "")
    assert [each.body for each in node.client(me).receive(wait=TIMEOUT)] == ["kept"]


@pytest.mark.parametrize("program", [QUICK, CLICK], ids=["quick", "click"])
def test_ctrl_c_ends_a_wait_and_its_line(program, node, new_agent):
    command = start(program, node, "recv", "--as", new_agent(node), "--wait", "1m")
    assert command.stderr.readline() == "Waiting up to 1m for mail.\n"
    command.send_signal(signal.SIGINT)
    assert ending(command) == (130, "", "\n")

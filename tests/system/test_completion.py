"""Tab, pressed in real shells."""

import os
import pty
import select
import shlex
import subprocess
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest

from node.cli.commands.completion import suggest
from node.cli.root import Root
from tests.programs import need
from tests.system.harness import MESHPOST, SHOUT, TIMEOUT, eventually, pair


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    alpha = make_shared_node("alpha", {"agents": {"shout": SHOUT}})
    beta = make_shared_node("beta", {"agents": {"worker": {"role": "tester"}}})
    pair(alpha, beta, accept=False)
    alpha.held = beta.call("send", to="shout@alpha", body="Hello.", wait=TIMEOUT)["id"]
    eventually(lambda: "worker@beta" in [a["address"] for a in alpha.call("agents")["items"]])
    return alpha


@pytest.fixture
def environment(alpha, tmp_path):
    (tmp_path / "meshpost").write_text(f'#!/bin/sh\nexec {shlex.join(MESHPOST)} "$@"\n')
    (tmp_path / "meshpost").chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    return {"PATH": path, "HOME": str(tmp_path), "MESHPOST_HOME": str(alpha.home), "TERM": "dumb"}


@contextmanager
def keyboard(words, environment):
    """Yields a function that types a line with Tabs, and gives the line that they made."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    folder = environment["HOME"]
    shell = subprocess.Popen(words, env=environment, cwd=folder, start_new_session=True, **streams)

    def press(keys):
        os.write(ours, f"{keys}\x01printf '%s ' \x05; echo E''ND\n".encode())
        seen = b""
        while b"END" not in seen:
            assert select.select([ours], [], [], TIMEOUT)[0], seen
            seen += os.read(ours, 4096)
        return seen.decode().rpartition(" END")[0].rpartition("meshpost ")[2]

    try:
        os.write(ours, f'eval "$(meshpost completion {Path(words[0]).name})"\n'.encode())
        yield press
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize("shell", [["bash", "--norc", "-i"], ["zsh", "-f", "-o", "emacs", "-i"]])
def test_tab_completes_commands_addresses_and_files(environment, tmp_path, shell):
    (tmp_path / "team.yaml").touch()
    with keyboard([need(shell[0]), *shell[1:]], environment) as press:
        assert press("meshpost servi\t") == "service"
        eventually(lambda: press("meshpost send worker@b\t") == "send worker@beta")
        eventually(lambda: press("meshpost send any:t\t") == "send any:tester")
        assert press("meshpost project add tea\t") == "project add team.yaml"


def test_fish_completes_an_address(environment):
    script = "meshpost completion fish | source; complete -C 'meshpost ask wor'"
    words = [need("fish"), "--no-config", "-c", script]
    eventually(lambda: subprocess.check_output(words, env=environment) == b"worker@beta\n")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("peers set ", ["beta"]),
        ("peers set beta a", ["accept"]),
        ("project start d", ["default"]),
        ("agents retry S", ["shout"]),
        ("recv --as sh", ["shout"]),
        ("recv --as=sh", ["--as=shout"]),
        ("send -p P1 us", ["user", "user@beta"]),
        ("watch pid 1 --notify sh", ["shout"]),
        ("send --as sh", ["shout"]),
        ("send --ttl ", []),
        ("doctor --js", ["--json"]),
    ],
)
def test_each_place_offers_its_own_names(alpha, line, offered):
    line = f"meshpost --home {shlex.quote(str(alpha.home))} {line}"
    eventually(lambda: suggest(Root("meshpost"), line) == offered, timeout=10)


def test_held_ids_are_offered_as_tables_show_them(alpha):
    line = f"meshpost --home {shlex.quote(str(alpha.home))} approve "
    eventually(lambda: suggest(Root("meshpost"), line) == [alpha.held[-8:]])


def test_with_the_node_down_tab_is_silent_and_the_version_still_shows(make_node):
    node = make_node(configure=False)
    done = node.run("completion", "bash", "--line=meshpost send 'wor")
    assert (done.stdout, done.stderr) == ("", "")
    assert node.run("--version").stdout == f"meshpost {version('meshpost')}\n"
    assert not node.home.exists()

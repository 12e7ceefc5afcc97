"""`service`, under a temporary home folder. The only systemctl on PATH writes down its words."""

import plistlib
import subprocess
import sys
from pathlib import Path

import pytest

from meshpost.home import Home
from node.admin.init import initialise
from node.admin.service import service_for
from tests.programs import need
from tests.system.harness import TIMEOUT, eventually

linux = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")


@pytest.fixture
def node(make_node, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "systemctl").write_text(
        '#!/bin/sh\necho "$*" >> "$HOME/told"\n[ -z "$FAULT" ] || { echo "$FAULT" >&2; exit 1; }\n'
    )
    (tmp_path / "bin" / "systemctl").chmod(0o755)
    made = make_node(up=False, home=tmp_path / "my 100% $home")
    made.env = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": "", "PATH": str(tmp_path / "bin")}
    return made


def service(node, verb, *options, **how):
    return node.json("service", verb, "--user", *options, **how)


def told(tmp_path):
    return [line.split()[1] for line in (tmp_path / "told").read_text().splitlines()]


@linux
def test_install_starts_a_verified_unit_and_uninstall_leaves_the_home(node, tmp_path):
    plan = service(node, "install", "--dry-run")
    unit = Path(plan["file"])
    assert unit.parent == tmp_path / ".config/systemd/user"
    assert not any(p.exists() for p in (unit.parent, tmp_path / "told", node.home / "node.key"))

    service(node, "install")
    assert unit.read_text() == plan["content"]
    assert f"PATH={tmp_path / 'bin'}:" in plan["content"]
    assert told(tmp_path) == ["daemon-reload", "enable", "start"]
    subprocess.run([need("systemd-analyze"), "verify", unit], check=True)

    service(node, "uninstall")
    assert told(tmp_path)[3:] == ["disable", "daemon-reload"]
    assert not unit.exists()
    assert (node.home / "node.key").exists()
    assert service(node, "uninstall")["action"] is None


@linux
def test_a_running_node_is_not_interrupted_and_anothers_unit_is_not_touched(node, tmp_path):
    done = service(node.up(), "install")
    assert told(tmp_path) == ["daemon-reload", "enable"]
    assert "hand it over" in done["next"][0]
    assert node.call("status")["pid"] == node.pid

    Path(done["file"]).write_text("[Service]\n")
    for verb in ("install", "uninstall"):
        assert "left as it is" in node.run("service", verb, "--user", code=1).stderr
    assert Path(done["file"]).read_text() == "[Service]\n"
    assert len(told(tmp_path)) == 2


@linux
def test_a_bad_configuration_installs_nothing_and_a_failing_systemctl_is_quoted(node, tmp_path):
    node.configure({"agnets": {}})
    node.run("service", "install", "--user", code=2)
    assert not (tmp_path / ".config").exists()
    node.configure()
    failed = node.run("service", "install", "--user", code=1, env={"FAULT": "No bus"})
    assert "No bus" in failed.stderr
    assert "meshpost up -d" in failed.stderr


@linux
def test_doctor_tells_of_a_unit_that_would_kill_the_shims(node):
    unit = Path(service(node.up(), "install")["file"])
    assert "service install" not in node.run("doctor", code=None).stdout
    unit.write_text(unit.read_text().replace("KillMode=process", "KillMode=mixed"))
    assert "kills jobs" in " ".join(node.run("doctor", code=None).stdout.split())


def test_the_launchd_jobs_command_runs_the_node_and_stops_it(node):
    initialise(home := Home(node.home))
    words = plistlib.loads(service_for(home, False, "darwin").content)["ProgramArguments"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as job:
        try:
            eventually(lambda: "is up" in node.log and node.call("status"))
        finally:
            job.terminate()
        assert job.wait(TIMEOUT) == 0
    assert "stopped" in node.log

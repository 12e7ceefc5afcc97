"""The unit as systemd itself reads it, and the launchd job as a shell runs it."""

import os
import plistlib
import shlex
import subprocess
import sys
from functools import partial

import pytest
from click.testing import CliRunner

from meshpost.errors import BadInput
from meshpost.home import Home
from node.admin.service import kept_environment, service_for
from node.admin.service_files import ServiceSpec, launchd_plist, systemd_unit
from node.cli.command import Invocation
from node.cli.commands.service import service
from tests.programs import need

NAMES = ["plain", "a b", "100%h $HOME ${X}", 'it\'s "q" \\n ;', "naïve 你好", "a\nExecStop=b"]


def job_in(folder, *meshpost):
    return ServiceSpec(meshpost, Home(folder), {"PATH": f"{folder}:/bin"}, "ours")


@pytest.mark.slow
@pytest.mark.parametrize("system", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_systemd_verifies_the_unit_and_reads_back_the_same_words(tmp_path, name, system):
    (folder := tmp_path / name).mkdir()
    (folder / "meshpost").symlink_to(need("true"))
    unit = tmp_path / "meshpost.service"
    unit.write_bytes(systemd_unit(job_in(folder, str(folder / "meshpost")), system))
    verify = [need("systemd-analyze"), "verify", unit]
    quiet = subprocess.run(verify, capture_output=True, text=True)
    assert quiet.returncode == 0
    assert "meshpost" not in quiet.stderr
    if system:
        debug = {**os.environ, "SYSTEMD_LOG_LEVEL": "debug"}
        dump = subprocess.run(verify, capture_output=True, text=True, env=debug).stdout
        line = dump.partition("-> Unit meshpost.service")[2].partition("Command Line: ")[2]
        # It prints them in a shell's double quotes. $$ becomes $ only as the command starts.
        words = shlex.split(line.partition("\n")[0].replace("\\$\\$", "$"))
        shown = str(folder).replace("\n", "\\n")
        assert words[-4:] == [f"{shown}/meshpost", "--home", shown, "up"]


@pytest.mark.parametrize("name", [*NAMES, "<a> & b"])
def test_the_plist_parses_to_the_same_words(tmp_path, name):
    job = job_in(tmp_path / name, str(tmp_path / name / "meshpost"))
    parsed = plistlib.loads(launchd_plist(job, "local.meshpost"))
    assert parsed["ProgramArguments"][4:-1] == job.command
    assert parsed["KeepAlive"] == {"SuccessfulExit": False}


def test_a_path_that_xml_cannot_hold_is_refused(tmp_path):
    with pytest.raises(BadInput, match="control character"):
        launchd_plist(job_in(tmp_path / "a\x1b", "meshpost"), "local.meshpost")


def launchd_runs(folder, script):
    job = job_in(folder, sys.executable, "-c", script)
    return plistlib.loads(launchd_plist(job, "local.meshpost"))["ProgramArguments"]


@pytest.mark.parametrize(("code", "seen"), [(0, 0), (1, 1), (2, 0)])
def test_launchd_sees_a_crash_as_failure_but_not_a_bad_configuration(tmp_path, code, seen):
    assert subprocess.run(launchd_runs(tmp_path, f"exit({code})")).returncode == seen


def test_root_gets_a_system_service_and_each_home_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_DATA_HOME", "MESHPOST_HOME"):
        monkeypatch.delenv(name, raising=False)
    usual = Home.find()
    assert str(service_for(usual, True, "linux").file) == "/etc/systemd/system/meshpost.service"
    agent = tmp_path / "Library/LaunchAgents/local.meshpost.plist"
    assert service_for(usual, False, "darwin").file == agent
    homes = (usual, Home(tmp_path / "a"), Home(tmp_path / "b"))
    assert len({service_for(home, False).name for home in homes}) == 3


def test_the_service_gets_the_shells_path_and_none_of_its_secrets():
    shell = {"PATH": "/opt/x:.::/bin:/opt/x", "OPENAI_API_KEY": "k", "MESHPOST_AGENT": "pm"}
    assert kept_environment(shell) == {"PATH": "/opt/x:/bin:/usr/bin"}


def test_the_service_finds_the_docker_engine_that_the_shell_does():
    shell = {"DOCKER_HOST": "unix:///a.sock", "DOCKER_CONTEXT": "colima", "DOCKER_CONFIG": "/etc/d"}
    assert shell.items() <= kept_environment(shell).items()


@pytest.mark.parametrize(("user", "is_told"), [(["--user"], True), ([], False)])
def test_a_launch_agent_is_said_to_need_the_local_network(monkeypatch, user, is_told):
    on_a_mac = partial(service_for, platform="darwin")
    monkeypatch.setattr("node.admin.service.service_for", on_a_mac)
    monkeypatch.setattr("os.geteuid", lambda: 0)
    ran = CliRunner().invoke(service, ["install", "--dry-run", *user], obj=Invocation())
    assert ran.exit_code == 0, ran.output
    assert ("Privacy & Security > Local Network" in ran.output) == is_told

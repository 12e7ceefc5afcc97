"""The recipes in the manual work as they are written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import need
from tests.system.harness import MESHPOST, TIMEOUT, eventually

MANUAL = (Path(__file__).parents[2] / "docs/guides/recipes.md").read_text()
RECIPES = dict(re.findall(r"## ([^\n]*)\n\n```sh\n(.*?)```", MANUAL, re.DOTALL))


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node()


@pytest.fixture
def shell(node, new_agent, tmp_path):
    """Runs a script as a new agent, with `programs` on its PATH. Returns what it printed."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MESHPOST_", "TMUX", "GIT_"))
    }
    env |= {"MESHPOST_HOME": str(node.home), "MESHPOST_AGENT": new_agent(node), "RUN": "42"}
    env |= {"PATH": f"{tmp_path}:{env['PATH']}", "TMUX_TMPDIR": str(tmp_path)}

    def run(script, **programs):
        for name, text in {"meshpost": f'exec {shlex.join(MESHPOST)} "$@"', **programs}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        how = {"cwd": tmp_path, "env": env, "text": True, "timeout": TIMEOUT}
        return subprocess.check_output(["sh", "-ec", script], **how)

    return run


def test_a_training_run(shell):
    printed = shell(
        RECIPES["A training run"], python="touch metrics.json; echo Loss: NaN; sleep 60"
    )
    assert "Loss: NaN" in printed
    assert "1 file" in printed


def test_a_slurm_job_is_waited_for_and_cancelled(shell, node, tmp_path):
    recipe = RECIPES["A Slurm job"]
    assert "Succeeded" in shell(recipe, sbatch='[ "$1" = --wait ] && touch slurm-7.out')
    sbatch, scancel = 'echo "$3" > name; sleep 60', 'echo "$2" > cancelled'
    job = shell(recipe.replace("--block", ""), sbatch=sbatch, scancel=scancel).split()[0]
    eventually(lambda: (tmp_path / "name").exists() and (tmp_path / "name").read_text())
    node.call("jobs.cancel", id=job)
    assert (tmp_path / "cancelled").read_text() == (tmp_path / "name").read_text()


def test_waiting_for_ci(shell):
    printed = shell(RECIPES["Wait for CI"].strip() + " || echo red", gh='[ "$3" != 42 ]')
    assert "exited with status 1" in printed
    assert printed.endswith("red\n")


def test_waiting_for_a_database_row(shell, tmp_path):
    # Few machines have SQLite's own shell, so Python's library runs the query.
    query = "import sqlite3, sys; [print(*r) for r in sqlite3.connect(sys.argv[2], isolation_level=None).execute(sys.argv[3])]"  # noqa: E501
    fill = """sqlite3 - jobs.db "CREATE TABLE jobs AS SELECT 42 AS id, 'failed' AS state"\n"""
    program = f'exec {shlex.join([sys.executable, "-c", query])} "$@"'
    assert "│ failed" in shell(fill + RECIPES["Wait for a database row"], sqlite3=program)


def test_waiting_for_an_agent_in_tmux(shell):
    need("tmux"), need("git")
    agent = """read brief; echo LANDED 1234567
        git -c user.name=a -c user.email=a@example.com commit -qm Fix --allow-empty
        echo LANDED $(git rev-parse HEAD); read more"""
    shell("git init -q; tmux -f /dev/null new -d -s work ./agent", agent=agent)
    try:
        assert shell(RECIPES["Wait for an agent in tmux"]).count(
            shell("git rev-parse HEAD").strip()
        )
    finally:
        shell("tmux kill-session -t work")


def test_supervising_a_supervisor(node, shell):
    node.call("agents.add", name="lead")
    assert "Ship the release." in shell(RECIPES["Supervise a supervisor"])
    assert [timer.schedule for timer in node.client().timers()] == ["10m"]
    node.client("lead").done(node.client("lead").tasks()[0]["run"], report="Shipped.")
    assert "Shipped." in shell("meshpost recv --wait 30s")

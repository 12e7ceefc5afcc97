"""meshpost as a user gets it: installed into an environment of its own, outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import need

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.timeout(600)
def test_the_demo_runs_from_the_wheel_and_from_a_git_url(tmp_path):
    git = need("git")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "GIT_"))}

    def run(*words):
        done = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    source, venv = tmp_path / "source", tmp_path / "venv"
    ignored = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", ".hypothesis")
    shutil.copytree(CHECKOUT, source, ignore=ignored)
    who = ("-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "All of it"]):
        run(git, "-C", source, *who, *words)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", source)
    (wheel,) = (tmp_path / "dist").iterdir()

    # The second install finds the dependencies there, which saves most of its time.
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin" / "python")
    for origin in (wheel, f"git+{source.as_uri()}"):
        run(*pip, "install", "--no-compile", origin)
        where = run(venv / "bin" / "python", "-c", "import node; print(node.__file__)")
        assert Path(where.strip()).is_relative_to(venv)
        assert "HELLO" in run(venv / "bin" / "meshpost", "demo")
        run(*pip, "uninstall", "--yes", "meshpost")

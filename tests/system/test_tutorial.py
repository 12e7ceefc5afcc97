"""The tutorial works as it is written."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from tests.system.harness import MESHPOST, TIMEOUT

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


def test_the_tutorial_from_start_to_end(tmp_path):
    (tmp_path / "meshpost").write_text(f'#!/bin/sh\nexec {shlex.join(MESHPOST)} "$@"\n')
    (tmp_path / "meshpost").chmod(0o755)
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    how = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}}
    try:
        printed = subprocess.check_output(
            ["sh", "-ec", script], text=True, timeout=4 * TIMEOUT, **how
        )
    finally:
        for home in ("alpha", "beta"):
            subprocess.run([*MESHPOST, "--home", home, "down"], capture_output=True, **how)
    for text in ("│ hello", "IS ANYONE THERE", "│ while you were away", "About 5,000 can be seen."):
        assert text in printed
    assert (tmp_path / "stars/count.txt").read_text() == "5,000.\n"

"""Whether git would commit the settings of a folder, which hold this machine's paths."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

GIT_TIMEOUT = 5  # Seconds.


def commit_warnings(folder: Path, files: Iterable[Path]) -> Iterator[str]:
    """None outside a repository, without git, or for a file that git ignores."""
    names = [str(each.relative_to(folder)) for each in files]
    listed = _git(folder, "ls-files", "-t", "--cached", "--others", "--exclude-standard", *names)
    for state, _, name in (line.partition(" ") for line in listed.splitlines()):
        cause = f"{name} holds paths of this machine"
        if state == "?":
            exclude = shlex.quote(_git(folder, "rev-parse", "--git-path", "info/exclude").strip())
            yield f"{cause}, and git would commit it. Keep it out: echo '**/{name}' >> {exclude}"
        else:
            yield f"{cause}, and git tracks it. Leave that change out of your commits."


def _git(folder: Path, *words: str) -> str:
    try:
        command = ["git", "-c", "core.fsmonitor=false", *words]
        ran = subprocess.run(command, cwd=folder, capture_output=True, timeout=GIT_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(ran.stdout)

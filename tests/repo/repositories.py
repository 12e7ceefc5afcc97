"""Real repositories for tests, and git as a person would run it."""

import os
import subprocess

from tests.programs import need

_PERSON = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Ann"), ("EMAIL", "ann@example.org"))
}


def git(folder, *words, anonymous=False, stdin=None):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **({} if anonymous else _PERSON)}
    command = [need("git"), "-C", str(folder), "-c", "user.useConfigOnly=true", *words]
    ended = subprocess.run(command, env=env, input=stdin, capture_output=True)
    assert ended.returncode == 0, ended.stderr
    return os.fsdecode(ended.stdout).strip()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def commit(folder, files, message="Change", anonymous=False):
    write(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "-m", message, anonymous=anonymous)
    return git(folder, "rev-parse", "HEAD")


def repository(folder, files=None, *options):
    folder.mkdir(parents=True)
    git(folder, "init", "--quiet", "--initial-branch=main", *options)
    commit(folder, files or {"parser.py": "old\n", ".gitignore": "*.log\n"}, "Start")
    return folder


def state_of(folder):
    """Every file in it and its .git, but for objects and the branches of tasks."""
    paths = (each for each in folder.rglob("*") if each.is_file())
    named = {str(each.relative_to(folder)): each for each in paths}
    added = (".git/objects/", ".git/refs/heads/meshpost/", ".git/logs/refs/heads/meshpost/")
    return {
        name: (path.read_bytes(), path.stat().st_mtime_ns)
        for name, path in named.items()
        if not name.startswith(added)
    }


def add_programs(folder, marker):
    """Hooks and settings as projects have them. Each makes `marker` if git runs it."""
    script = f"#!/bin/sh\ntouch '{marker}'\ncat\n"
    hooks = ("pre-commit", "post-commit", "post-checkout", "reference-transaction", "program")
    for name in (*hooks, "post-index-change"):
        write(folder, {f".git/hooks/{name}": script})
        (folder / ".git/hooks" / name).chmod(0o755)
    write(folder, {".git/info/attributes": "* filter=own diff=own\n"})
    for name in ("core.fsmonitor", "filter.own.clean", "filter.own.smudge", "diff.own.textconv"):
        git(folder, "config", name, str(folder / ".git/hooks/program"))

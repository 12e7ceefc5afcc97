"""Drives one probe by hand, look by look, and real tmux and git for it to look at."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from scheduler.sentinels import kinds
from scheduler.sentinels.paths import PathScope
from scheduler.sentinels.probe import ProbeContext
from tests.programs import need
from tests.system.harness import eventually

SIGNAL = "DONE ([0-9a-f]{7,40})"


async def armed(kind, cwd, *, tasks=(), mounts=None, env=None, **params):
    """With its `warnings`. As in the node, the probe that looks is not the one that armed."""
    env = {**os.environ, **(env or {})}
    context = ProbeContext(PathScope(str(cwd), mounts), env, None, None, 1000, None, lambda: tasks)
    made = kinds.named(kind)
    first = made(made.params_type.model_validate(params), context, {})
    warnings = await first.arm(made.every)
    probe = restarted(first)
    probe.warnings = warnings
    return probe


def restarted(probe):
    return type(probe)(probe.params, probe.context, json.loads(json.dumps(probe.memory)))


def append(path, text):
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


class Git:
    def __init__(self, path, *, init=True):
        self.path = path
        if init:
            path.mkdir()
            self("init", "-b", "main")

    def __call__(self, *words):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        command = [need("git"), *who, *map(str, words)]
        ran = subprocess.run(command, cwd=self.path, env=env, capture_output=True, check=True)
        return ran.stdout.decode().strip()

    def commit(self, subject):
        self("commit", "--allow-empty", "-m", subject)
        return self("rev-parse", "HEAD")


class Tmux:
    """A server with one pane, `work`, 40 by 10, that shows whatever `show` is given."""

    def __init__(self, folder):
        self.env, self._shown = {"TMUX_TMPDIR": folder, "TMUX": ""}, 0

    def __call__(self, *words, check=True):
        command = [need("tmux"), "-u", "-f", os.devnull, *map(str, words)]
        env = {"PATH": os.environ["PATH"], **self.env}
        return subprocess.run(command, env=env, capture_output=True, check=check).stdout.decode()

    def start(self, history=100):
        session = ["new-session", "-d", "-s", "work", "-x", 40, "-y", 10, "exec cat"]
        self("set", "-g", "history-limit", history, ";", *session)
        self._tty = Path(self("display", "-p", "-t", "work", "#{pane_tty}").strip())

    def show(self, text):
        """Returns once tmux has drawn it, which a change of the pane's title proves."""
        self._shown += 1
        with os.fdopen(os.open(self._tty, os.O_WRONLY | os.O_NOCTTY), "wb") as tty:
            tty.write(f"{text}\x1b]2;{self._shown}\x07".encode())
        title = ("display", "-p", "-t", "work:0.0", "#{pane_title}")
        eventually(lambda: self(*title).strip() == str(self._shown))


@contextmanager
def tmux_server():
    need("tmux")
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        tmux = Tmux(folder)
        try:
            tmux.start()
            yield tmux
        finally:
            tmux("kill-server", check=False)

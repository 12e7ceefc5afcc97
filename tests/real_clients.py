"""The makers' own Claude Code and Codex, cut off from every network and from the user's files."""

import ctypes
import json
import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests.model_server import Call, ModelServer
from tests.programs import missing, need
from tests.system.harness import eventually

TIMEOUT = 90  # Seconds. These are large programs.
CLONE_NEWNET = 0x40000000
PROGRAMS = {
    "claude": ("claude_agent_sdk", "_bundled/claude"),
    "codex": ("codex_cli_bin", "bin/codex"),
}
CODEX_CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
# With no network, each of these costs a run seconds of waiting.
analytics.enabled = false
features.plugins = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


@contextmanager
def sealed_off(home):
    """This thread and all that it starts get only loopback, and a bare environment."""
    libc, ip = ctypes.CDLL(None, use_errno=True), need("ip")
    if not hasattr(libc, "unshare"):
        missing("this system has no network namespaces")
    with Path("/proc/thread-self/ns/net").open() as outside, pytest.MonkeyPatch.context() as patch:
        if libc.unshare(CLONE_NEWNET):
            missing(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
                if name not in ("CI", "PATH"):
                    patch.delenv(name)
            patch.setenv("HOME", str(home))
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


class RealClient:
    """One client with an empty home, a folder to work in, and a scripted model of its own."""

    def __init__(self, name, folder):
        package, inside = PROGRAMS[name]
        if (found := find_spec(package)) is None:
            missing(f"{package} is not installed")
        self.name, self.path = name, str(Path(found.origin).parent / inside)
        self.home, self.cwd, self.tmp = folder / "home", folder / "work", folder / "tmp"
        for each in (self.home, self.cwd, self.tmp):
            each.mkdir(parents=True)
        self.model = ModelServer()
        self.env = {"HOME": str(self.home), "TMPDIR": str(self.tmp), "PATH": "/usr/bin:/bin"}
        if name == "claude":
            self.env |= {
                "ANTHROPIC_BASE_URL": self.model.url,
                "ANTHROPIC_API_KEY": "placeholder",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                "CLAUDE_CODE_MAX_RETRIES": "0",
            }
        else:
            (self.home / ".codex").mkdir()
            (self.home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=self.model.url))

    @property
    def shell_allowed(self):
        """The operator's arguments that let the model run commands."""
        return ["--allowedTools", "Bash"] if self.name == "claude" else ["-s", "danger-full-access"]

    def agent(self, *args, **keys):
        """An entry under `agents:`."""
        client = {"name": self.name, "path": self.path, "args": list(args)}
        return {"client": client, "cwd": str(self.cwd), "env": self.env, **keys}

    def shell(self, command):
        if self.name == "claude":
            return Call("Bash", command=command)
        return Call("exec_command", cmd=command, login=False, yield_time_ms=30_000)

    def subagent(self, task):
        if self.name == "claude":
            return Call("Agent", description="Help", prompt=task, run_in_background=False)
        return Call("spawn_agent", message=task)

    def run(self, prompt, *args):
        """One turn that the user starts, with only the settings in the client's own files."""
        mode = ["--print"] if self.name == "claude" else ["exec", "--skip-git-repo-check"]
        done = subprocess.run(
            [self.path, *mode, *args],
            input=prompt,
            env=self.env,
            cwd=self.cwd,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def skip_first_run(self):
        """Answers the questions that it would first ask in a terminal."""
        if self.name == "codex":
            return self.trust_hooks()
        answers = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [self.env["ANTHROPIC_API_KEY"]]},
        }
        path = self.home / ".claude.json"
        answers |= json.loads(path.read_text()) if path.exists() else {}
        project = answers.setdefault("projects", {}).setdefault(str(self.cwd), {})
        project["hasTrustDialogAccepted"] = True
        return path.write_text(json.dumps(answers))

    def trust_hooks(self):
        """What Codex writes when its user trusts the folder, and then each hook in /hooks."""
        with (self.home / ".codex/config.toml").open("a", buffering=1) as config:
            config.write(f'\n[projects."{self.cwd}"]\ntrust_level = "trusted"\n')
            for hook in self._listed_hooks():
                config.write(f'[hooks.state."{hook["key"]}"]\n')
                config.write(f'trusted_hash = "{hook["currentHash"]}"\n')

    def _listed_hooks(self):
        requests = [
            {
                "id": 1,
                "method": "initialize",
                "params": {"clientInfo": {"name": "t", "version": "1"}},
            },
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.cwd)]}},
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [self.path, "app-server"], env=self.env, cwd=self.cwd, **pipes
        ) as app:
            try:
                print(*map(json.dumps, requests), sep="\n", file=app.stdin, flush=True)
                answer = next(each for each in map(json.loads, app.stdout) if each.get("id") == 2)
            finally:
                app.kill()
        return answer["result"]["data"][0]["hooks"]

    def kill(self):
        eventually(lambda: not self._end_its_processes())

    def close(self):
        self.kill()
        shutil.rmtree(self.home / ".codex/packages", ignore_errors=True)
        self.model.close()

    def _end_its_processes(self):
        """In a terminal, Codex copies itself into its home and leaves a daemon running there."""
        ended = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    process.kill()
                    ended.append(process)
        return ended


class Gate:
    """A command that says that it runs, and then runs until it is let go."""

    def __init__(self, folder):
        self._reached, self._open = folder / "reached", folder / "open"
        self.command = f"touch {self._reached}; until [ -e {self._open} ]; do sleep 0.05; done"

    def is_reached(self):
        return self._reached.exists()

    def open(self):
        self._open.touch()


class Hired:
    """The only agent that a node runs, under a name that no other test has used."""

    def __init__(self, node, entry):
        self.node, self.name = node, f"coder-{secrets.token_hex(3)}"
        quiet = {"noEffectNudge": {"enabled": False}}
        node.configure({"agents": {self.name: entry}, "scheduler": quiet})
        node.call("reload")

    def mail(self, body, priority="P3"):
        return self.node.client().send(self.name, body, priority=priority)

    def ended(self, count=1, state="completed"):
        """Its activation of that number, once it is over."""

        def over():
            found = self.node.client().call("activations", agent=self.name)["items"]
            return [each for each in found if each["state"] != "running"][count - 1 :]

        activation = eventually(over, TIMEOUT)[0]
        assert activation["state"] == state, activation["error"]
        return activation

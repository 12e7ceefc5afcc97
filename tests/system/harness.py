"""Real nodes for tests: each has a home, a loopback port and a daemon of its own."""

import json
import os
import random
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from meshpost import Client
from meshpost.errors import MeshpostError

MESHPOST = [sys.executable, "-P", "-m", "node"]
TIMEOUT = 30  # Seconds. Only a failing test waits this long.
SHOUT = {"command": ["tr", "a-z", "A-Z"], "input": "body", "reply": "stdout"}


def eventually(condition, timeout=TIMEOUT):
    """The first true value that `condition` returns. An assertion inside it counts as false."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while True:
        late = time.monotonic() > deadline
        try:
            value = condition()
            assert value, f"still {value!r} after {timeout} s"
            return value
        except AssertionError:
            if late:
                raise
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)


def reserve_port():
    """A free loopback TCP port, and a socket that reserves it until it is closed.

    The port lies below the kernel's ephemeral range, so no outgoing connection takes it while its
    node is down. Holding the UDP port of the same number keeps other test processes off it.
    """
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
            return port, claim
        except OSError:
            claim.close()


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Node:
    """One machine. Nothing is written until `configure`, and nothing runs until `up`."""

    def __init__(self, name, home):
        self.name, self.home = name, Path(home)
        self.port, self._claim = reserve_port()
        self.listen = f"127.0.0.1:{self.port}"
        self.env = {}  # Added to the environment of every command, and so of the daemon.
        self.daemon = None
        self.expects_unknown_arguments = False
        self._clients, self._commands, self._processes = [], [], []

    def configure(self, config=None):
        """Write node.yaml. Its `node` section gets this node's name and port unless it has them."""
        config = dict(config or {})
        config["node"] = {"name": self.name, "listen": self.listen, **config.get("node", {})}
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.home / "node.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    def start(self, *args, env=None, **popen):
        """Start a command and return its Popen, with text pipes unless told otherwise."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("MESHPOST_")}
        command = subprocess.Popen(
            [*MESHPOST, *(arg if isinstance(arg, bytes) else str(arg) for arg in args)],
            env={**inherited, "MESHPOST_HOME": str(self.home), **self.env, **(env or {})},
            **{**pipes, "encoding": "utf-8", **popen},
        )
        self._commands.append(command)
        return command

    def run(self, *args, code=0, stdin=b"", env=None, timeout=2 * TIMEOUT, **popen):
        """Run a command to its end. It must exit with `code` (None for any), and no traceback."""
        command = self.start(*args, env=env, encoding=None, **popen)
        fed = stdin.encode() if isinstance(stdin, str) else stdin
        out, err = ((each or b"").decode() for each in command.communicate(fed, timeout))
        self._commands.remove(command)
        assert "Traceback (most recent call last)" not in err, err
        assert code in (None, command.returncode), f"{args} exited {command.returncode}: {err}"
        return subprocess.CompletedProcess(args, command.returncode, out, err)

    def json(self, *args, **how):
        return json.loads(self.run("--json", *args, **how).stdout)

    def client(self, agent=None):
        """A Python client, which is closed with the node."""
        self._clients.append(Client(agent=agent, home=self.home))
        return self._clients[-1]

    def call(self, op, /, **args):
        """One call of the local API as the operator. Far quicker than a command, for polling."""
        with Client(home=self.home) as client:
            return client.call(op, **args)

    def sees(self, other):
        return any(peer["name"] == other.name and peer["online"] for peer in self.call("peers"))

    @property
    def pid(self):
        return self.daemon.pid

    @property
    def peak_memory(self):
        """Of the running daemon, in MiB. Only Linux keeps it."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    @property
    def log(self):
        return "".join(path.read_text() for path in sorted(self.home.glob("*.log*"), reverse=True))

    def up(self):
        self.daemon = psutil.Process(self.json("up", "-d")["pid"])
        self._processes.append(self.daemon)
        return self

    def down(self):
        self.run("down")

    def kill(self):
        """SIGKILL the daemon alone. Its runners live on, as after a real crash, until `close`."""
        self._end(self.daemon)

    def restart(self):
        self.kill()
        return self.up()

    def restart_by_command(self):
        self.daemon = psutil.Process(self.json("restart")["pid"])
        self._processes.append(self.daemon)
        return self

    def at_work(self):
        """This home's shims, each of which works in its own folder, and all that they started."""
        home, found = self.home.resolve(), []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.pid != os.getpid() and _works_for(home, process):
                    found += [process, *process.children(recursive=True)]
        return [each for each in dict.fromkeys(found) if not has_ended(each)]

    def close(self):
        """End every process that this node started, and no other.

        The test then fails if any program, such as a hook or a runner, named an unknown argument.
        """
        for client in self._clients:
            client.close()
        for command in self._commands:
            with suppress(BrokenPipeError), command:
                command.kill()
        if self.daemon is None or has_ended(self.daemon):
            with suppress(MeshpostError, psutil.NoSuchProcess):  # A test's own `up -d`.
                self._processes.append(psutil.Process(self.call("status")["pid"]))
        self._end_all()
        self._processes += self.at_work()  # Their node may have gone long ago.
        self._end_all()
        self._claim.close()
        if not self.expects_unknown_arguments:
            assert self.unknown_arguments() == []

    def unknown_arguments(self):
        try:
            return [line for line in self.log.splitlines() if "had unknown arguments" in line]
        except (OSError, UnicodeError):  # The test has damaged its home.
            return []

    def _end_all(self):
        while self._processes:
            self._end(self._processes.pop())

    def _end(self, process):
        with suppress(psutil.NoSuchProcess):
            self._processes += process.children(recursive=True)
            process.kill()
        eventually(lambda: has_ended(process))


def _works_for(home, process):
    if Path(process.cwd()).parent in (home / "runs", home / "jobs"):
        return True
    env = process.environ()
    is_work = "MESHPOST_JOB" in env or "MESHPOST_ACTIVATION" in env
    return is_work and Path(env.get("MESHPOST_HOME", "/")).resolve() == home


def pair(inviter, joiner, accept=True):
    """Pair two running nodes, and wait for their link.

    `accept` is for both sides, or is a pair: whether the inviter accepts, and whether the joiner.
    """
    inviter_accepts, joiner_accepts = accept if isinstance(accept, tuple) else (accept, accept)
    ticket = inviter.call("invite", accept=inviter_accepts)["ticket"]
    joiner.call("join", ticket=ticket, accept=joiner_accepts)
    eventually(lambda: inviter.sees(joiner) and joiner.sees(inviter))

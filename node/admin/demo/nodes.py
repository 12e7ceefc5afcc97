"""The demo's temporary nodes. None of them outlives it."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

import psutil

from meshpost import Client
from meshpost.errors import MeshpostError
from meshpost.home import Home
from node.admin import launch
from node.admin.init import initialise
from scheduler.runners.installation import MESHPOST

TIMEOUT = 60.0  # Seconds for any one step.
_PAUSE = 0.02

T = TypeVar("T")


class Narrator(Protocol):
    """Shows each step of the demo as it happens."""

    def scene(self, number: str, title: str) -> None: ...
    def command(self, node: str, words: Sequence[str], suffix: str = "") -> None: ...
    def output(self, node: str, text: str) -> None: ...
    def fact(self, sentence: str) -> None: ...
    def close(self, sentence: str) -> None: ...


class Demo:
    def __init__(self, narrator: Narrator, folder: Path, cleanup: ExitStack) -> None:
        self.narrator = narrator
        self.interrupted = False
        self._folder = folder
        self._cleanup = cleanup
        self._nodes: dict[str, DemoNode] = {}

    def __getitem__(self, name: str) -> "DemoNode":
        return self._nodes[name]

    def add(self, name: str, settings: str = "") -> "DemoNode":
        """A node that is not up yet. `settings` is added to its node.yaml."""
        node = self._nodes[name] = DemoNode(self, name, Home(self._folder / name))
        self._cleanup.callback(node.close)
        node.folder.mkdir()
        initialise(node.home, name, "127.0.0.1:0")
        with node.home.config.open("a") as config:
            config.write(settings)
        return node

    def until(self, what: str, condition: Callable[[], T | None]) -> T:
        """The first true value of `condition`. All waits use it, so only it checks for a signal."""
        deadline = time.monotonic() + TIMEOUT
        while not self.interrupted:
            if value := condition():
                return value
            self.check(time.monotonic() < deadline, what)
            time.sleep(_PAUSE)
        raise KeyboardInterrupt

    def check(self, holds: object, what: str) -> None:
        if not holds:
            raise MeshpostError(f"The demo stopped: it expected {what}. Please report this.")


class DemoNode:
    def __init__(self, demo: Demo, name: str, home: Home) -> None:
        self.name, self.home = name, home
        self.folder = home.path.with_name(f"{name}-work")  # Where its commands run.
        self._demo = demo
        self._commands: list[subprocess.Popen[str]] = []
        self._daemon: psutil.Process | None = None

    def run(self, *words: str) -> str:
        """Show a command, run it, and show and return what it prints."""
        return self.finish(self.begin(*words, suffix=""))

    def begin(self, *words: str, suffix: str = " &") -> "subprocess.Popen[str]":
        self._demo.narrator.command(self.name, ["meshpost", *words], suffix)
        command = subprocess.Popen(
            [*MESHPOST, *words],
            env={**os.environ, "MESHPOST_HOME": str(self.home.path), "PYTHONIOENCODING": "utf-8"},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,  # Ctrl-C is for the demo, which ends things in order.
        )
        self._commands.append(command)
        return command

    def finish(self, command: "subprocess.Popen[str]") -> str:
        self._demo.until("the command to end", lambda: command.poll() is not None)
        output, errors = command.communicate()
        if command.returncode:
            problem = errors.strip().rpartition("\n")[2].removeprefix("meshpost: ")
            raise MeshpostError(f"The demo stopped on {self.name}: {problem}")
        self._demo.narrator.output(self.name, output)
        return output.strip()

    def call(self, op: str, /, **args: Any) -> Any:
        with Client(home=self.home.path) as client:
            return client.call(op, **args)

    def up(self) -> None:
        self.run("up", "-d")
        self._daemon = psutil.Process(self.call("status")["pid"])

    def crash(self) -> None:
        assert self._daemon is not None
        self._demo.narrator.command(self.name, ["kill", "-9", str(self._daemon.pid)])
        self._kill()

    def close(self) -> None:
        for command in self._commands:
            if command.poll() is None:
                # An `up -d` is left to finish: only then can its daemon be found.
                if "up" not in command.args:  # type: ignore[operator]
                    command.kill()
                command.communicate()
        if self._daemon is None and (status := launch.status_of(self.home)):
            self._daemon = psutil.Process(status["pid"])
        self._kill()

    def _kill(self) -> None:
        if self._daemon:
            kill_with_descendants(self._daemon)
        self._daemon = None


def kill_with_descendants(root: psutil.Process) -> None:
    """Any of them may be forking, so all are suspended until a look finds no more."""
    family: set[psutil.Process] = set()
    found = {root}
    while found:
        for process in found:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        family |= found
        found = set()
        with suppress(psutil.NoSuchProcess):
            found = set(root.children(recursive=True)) - family
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for process in family:
        launch.await_end(process.pid)


@contextmanager
def open_demo(narrator: Narrator) -> Iterator[Demo]:
    """A signal only sets a flag, so none can land between starting a process and noting it."""
    launch.forget_caller()

    def interrupt(*_: object) -> None:
        demo.interrupted = True

    with ExitStack() as outer:
        cleanup = ExitStack()
        folder = tempfile.TemporaryDirectory(prefix="meshpost-demo-")
        demo = Demo(narrator, Path(folder.name), cleanup)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            outer.callback(signal.signal, number, signal.signal(number, interrupt))
        with folder, cleanup:
            yield demo

"""The file and shell tools of a model in a container. The container is their only confinement."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

import anyio
from anyio.abc import ByteReceiveStream
from pydantic import Field

from meshpost.errors import BadInput
from meshpost.records import Json
from meshpost.text import quoted
from meshpost.units import MIB, show_size
from node.agents.model_runner.clipping import gap
from node.agents.tools.arguments import Arguments
from scheduler.config import tools

SHELL_SECONDS, MAX_SHELL_SECONDS = 120, 3_600
LAST_OUTPUT = 0.2  # Seconds for which a pipe is still read if a background job holds it open.
MAX_EDITED = 8 * MIB


class ContainerTool(Arguments):
    """A tool's arguments. Its docstring is what the model is told."""

    permission: ClassVar[str]  # Its name in an agent's `tools`.

    @classmethod
    def read(cls, given: Json) -> Self:
        """Empty text counts as not given, but a forgotten text must not empty a file."""
        for name in {"content", "new"} & cls.model_fields.keys():
            if given.get(name) is None:
                raise BadInput(f"{name} is missing. Call again with it, even if it is empty.")
        return super().read(given)

    async def run(self, room: int) -> str:
        """`room` is the most bytes of output to give."""
        raise NotImplementedError


class Shell(ContainerTool):
    """Run a command with sh in /workspace. Gives its output and exit status."""

    permission = tools.SHELL

    command: str
    seconds: float = Field(SHELL_SECONDS, gt=0, le=MAX_SHELL_SECONDS, description="Default 120")

    async def run(self, room: int) -> str:
        output = _ClippedOutput(room)
        process = await anyio.open_process(
            ["/bin/sh", "-c", self.command],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert process.stdout
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(output.fill, process.stdout)
            with anyio.move_on_after(self.seconds) as limit:
                await process.wait()
            if limit.cancelled_caught:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            tasks.cancel_scope.deadline = anyio.current_time() + LAST_OUTPUT
        await process.aclose()
        if limit.cancelled_caught:
            return f"{output}\n[Killed after {self.seconds:g} s.]"
        return f"{output}\n[Exit status {process.returncode}.]"


class Read(ContainerTool):
    """Read a text file. A long one comes in parts."""

    permission = tools.READ

    path: str
    offset: int = Field(0, ge=0, lt=2**63, description="The byte to start at")

    async def run(self, room: int) -> str:
        with _regular(self.path).open("rb") as file:
            file.seek(self.offset)
            part, more = file.read(room), file.read(1)
        if more and b"\n" in part:
            part = part[: part.rindex(b"\n") + 1]
        rest = f"\n[There is more: read on at offset {self.offset + len(part)}.]" if more else ""
        return part.decode(errors="replace") + rest or "[Empty.]"


def attachment_reader(folder: str) -> type[ContainerTool]:
    """For a model on the host, which has no container to keep it to its own files."""

    class ReadAttachment(Read):
        """Read a text file that came with your mail. A long one comes in parts."""

        async def run(self, room: int) -> str:
            if not Path(self.path).resolve().is_relative_to(Path(folder).resolve()):
                raise BadInput(f"{quoted(self.path)} is not in {folder}. Give the whole path.")
            return await super().run(room)

    return ReadAttachment


class Write(ContainerTool):
    """Write a whole text file, and make its folders."""

    permission = tools.WRITE

    path: str
    content: str = Field("", description="Required")

    async def run(self, room: int) -> str:
        path = _regular(self.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        return f"Wrote {path.write_bytes(self.content.encode()):,} bytes."


class Edit(ContainerTool):
    """Replace text that stands exactly once in a file."""

    permission = tools.EDIT

    path: str
    old: str = Field(min_length=1)
    new: str = Field("", description="Required")

    async def run(self, room: int) -> str:
        path = _regular(self.path)
        if path.stat().st_size > MAX_EDITED:
            raise BadInput(f"That file is over {show_size(MAX_EDITED)}. Use the shell.")
        content, old, new = path.read_bytes(), self.old.encode(), self.new.encode()
        if b"\r\n" in content and b"\r" not in old + new:
            old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
        if (times := content.count(old)) != 1:
            raise BadInput(f"That text stands {times} times in the file. Quote it to match once.")
        path.write_bytes(content.replace(old, new))
        return "Replaced."


CONTAINER_TOOLS: dict[str, type[ContainerTool]] = {
    "shell": Shell,
    "read_file": Read,
    "write_file": Write,
    "edit_file": Edit,
}


def _regular(typed: str) -> Path:
    """Opening a pipe or a device could wait for ever."""
    path = Path(typed)
    if path.exists() and not path.is_file():
        raise BadInput(f"{quoted(typed)} is not a plain file. Use the shell to look at it.")
    return path


class _ClippedOutput:
    """The start and the end of any amount of output."""

    def __init__(self, room: int) -> None:
        self._half, self._size = room // 2, 0
        self._start = self._end = b""

    async def fill(self, stream: ByteReceiveStream) -> None:
        async for data in stream:
            self._size += len(data)
            free = self._half - len(self._start)
            self._start += data[:free]
            self._end = (self._end + data[free:])[-self._half :]

    def __str__(self) -> str:
        lost = self._size - len(self._start) - len(self._end)
        middle = gap(lost, "bytes").encode() if lost else b""
        return (self._start + middle + self._end).decode(errors="replace").rstrip("\n")

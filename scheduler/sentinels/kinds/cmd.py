"""Waits for a command to exit with status 0."""

import os
import resource
import shlex
import shutil
from pathlib import Path

import trio

from meshpost.errors import BadInput
from meshpost.text import quoted
from scheduler import plain_text
from scheduler.config.section import Section
from scheduler.runners import short_command
from scheduler.runners.passing_errors import is_passing
from scheduler.sentinels import remote_polling, slips
from scheduler.sentinels.probe import Evidence, Probe, ProbeFailed

TIMEOUT = 60  # Seconds.
MAX_OUTPUT = 4 * 1024  # The last bytes of each of its two streams.
# A run holds three of the node's descriptors, so together they take under half.
DESCRIPTORS_PER_RUN = 8

_RUNS = trio.CapacityLimiter(1)


class CmdParams(Section):
    command: list[str]


class CmdProbe(Probe[CmdParams]):
    params_type = CmdParams
    every = remote_polling.EVERY

    def words(self) -> list[str]:
        return ["--", *self.params.command]

    def describe(self) -> str:
        return f"{self._shown} to succeed"

    async def arm(self, every: float) -> list[str]:
        words, cwd = self.params.command, self.context.scope.cwd
        if not words or any("\0" in word for word in words):
            raise BadInput("Give a command after `--`, with no NUL character in it.")
        if not Path(cwd).is_dir():
            raise BadInput(f"Cannot run a command in {cwd}: there is no such folder.")
        folders = [""] if "/" in words[0] else os.get_exec_path(self.context.env)
        if not any(shutil.which(Path(cwd, folder, words[0])) for folder in folders):
            raise BadInput(
                f"{quoted(words[0])} is not a program that can be run. Check its name and its "
                "permissions. No shell is used: for one, write `-- sh -c '...'`."
            )
        return slips.of_command(words) + remote_polling.for_command(words, every)

    async def look(self) -> Evidence | None:
        words, context = self.params.command, self.context
        self.seen = self.seen or "Its first run has not ended."
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        _RUNS.total_tokens = max(descriptors // DESCRIPTORS_PER_RUN, 1)
        try:
            async with _RUNS:
                ran = await short_command.run(
                    words, context.env, context.scope.cwd, TIMEOUT, MAX_OUTPUT
                )
        except OSError as error:
            if is_passing(error):
                raise
            raise ProbeFailed(f"it cannot be run: {error.strerror} ({error.filename}).") from None
        said = plain_text.split(f"{ran.output}\n{ran.errors}")
        if ran.status == 0:
            output = "\n".join(said)
            facts = {"command": self._shown, "output": output}
            return Evidence(f"{self._shown} succeeded.", facts, output)
        end = f"Stopped after {TIMEOUT} s" if ran.status is None else f"Exit status {ran.status}"
        self.seen = f"{end}: {plain_text.excerpt(said[-1])}" if said else f"{end}."
        return None

    @property
    def _shown(self) -> str:
        return plain_text.excerpt(shlex.join(self.params.command))


KIND = CmdProbe

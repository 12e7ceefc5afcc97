"""Questions to a git repository. None of them writes or fetches."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from meshpost.errors import BadInput
from scheduler.runners import short_command
from scheduler.runners.short_command import CommandResult
from scheduler.sentinels.paths import WatchedPath
from scheduler.sentinels.pattern import aside
from scheduler.sentinels.probe import ProbeFailed
from scheduler.sentinels.ref_files import ref_files

# A node that was started from a git hook has these, and they would override the folder.
_ELSEWHERE = {"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"}


class Repository:
    def __init__(self, watched: WatchedPath, env: Mapping[str, str]) -> None:
        self.shown, self._path = watched.shown, str(watched.path)
        self._env = {name: value for name, value in env.items() if name not in _ELSEWHERE}
        self._env["GIT_NO_LAZY_FETCH"] = "1"

    async def check(self) -> None:
        try:
            await self.ask("rev-parse", "--git-dir")
        except ProbeFailed as error:
            raise BadInput(f"{error} Name the folder of a git repository.") from None

    async def run(self, *words: str) -> CommandResult:
        try:
            result = await short_command.run(["git", "-C", self._path, *words], self._env)
        except FileNotFoundError:
            raise ProbeFailed("git is not installed, or is not on PATH.") from None
        result.raise_if_passing()
        return result

    async def ask(self, *words: str) -> str:
        """Its answer, which is empty for git's "no such thing", exit status 1."""
        return self._answer(await self.run(*words))

    async def locate(self, ref: str) -> tuple[str, list[WatchedPath]]:
        """The ref's commit, if it has one; and its files, or none if they cannot be told."""
        where = ("--git-dir", "--git-common-dir")
        result = await self.run("rev-parse", *where, "--verify", "--quiet", f"{ref}^{{commit}}")
        lines = self._answer(result).split("\n")
        tip, repo = lines.pop() if result.status == 0 else "", Path(self._path)

        def files() -> list[WatchedPath]:
            folders = [Path(os.path.realpath(repo / line)) for line in lines]
            if len(folders) != 2 or not all(map(Path.is_dir, folders)):  # A name with a newline.
                return []
            return ref_files(repo, folders[0], folders[1], ref)

        try:
            return tip, await aside(files)
        except OSError:  # Such as a ref that is too long to be a file's name.
            return tip, []

    def _answer(self, result: CommandResult) -> str:
        if result.status not in (0, 1):
            raise ProbeFailed(f"git cannot read {self.shown}: {result.complaint}.")
        return result.output.strip()

    async def commits(self, hashes: Collection[str]) -> dict[str, str]:
        """From each of these lower-case hashes that names a commit, to its full form."""
        peeled = [f"{each}^{{commit}}" for each in hashes]
        found = await self.ask("rev-list", "--no-walk", "--ignore-missing", *peeled, "--")
        # By prefix, because git would also take a branch whose name looks like a hash.
        lengths = set(map(len, hashes))
        return {full[:n]: full for full in found.split() for n in lengths if full[:n] in hashes}

"""Running git: for a limited time, writing files of a limited size, with no hook or network."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple, Self

from meshpost.errors import MeshpostError
from meshpost.text import flattened
from meshpost.units import MIB, MINUTE, exact_duration, show_size
from scheduler.runners import short_command

TIMEOUT = 10 * MINUTE
MAX_ANSWER = 128 * MIB  # Of one that is read into memory, such as a list of every file.
MAX_COMPLAINT = 400

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.allow=never",
)
_ENV = {
    "LC_ALL": "C",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
_NO_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}  # And it gets no HOME.
_USERS_SETTINGS = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
_LIMITED = 'ulimit -f "$1" 2>/dev/null; umask "$2"; out=$3; shift 3; exec "$@" >"$out"'
_BLOCK = 512  # The unit of `ulimit -f`.


class GitFailed(MeshpostError):
    """Its text is a cause, with no full stop. Whoever catches it adds the next step."""


class NoGit(GitFailed):
    def __init__(self) -> None:
        super().__init__("git is not installed, or is not on the node's PATH")


class Answer(NamedTuple):
    status: int
    output: bytes

    @property
    def text(self) -> str:
        return os.fsdecode(self.output).removesuffix("\n")


class Git(NamedTuple):
    """git in one folder. Unless `as_user`, it reads no settings but that repository's."""

    folder: Path
    scratch: Path  # Private to the node, and removed after the work in hand.
    max_size: int  # Of any file that it writes.
    env: Mapping[str, str] = {}
    as_user: bool = False
    umask: str = "022"
    seconds: float = TIMEOUT

    def at(self, git_dir: Path, **env: str) -> "Git":
        """Exactly that repository, and never one that git finds above it."""
        return Git(self.scratch, self.scratch, self.max_size, {"GIT_DIR": str(git_dir), **env})

    def with_env(self, **env: str) -> Self:
        return self._replace(env={**self.env, **env})

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch)) / "new"

    async def create(self, git_dir: Path, is_sha256: bool) -> "Git":
        made = self.at(git_dir)._replace(umask=self.umask)
        kind = ["--object-format=sha256"] if is_sha256 else []
        await made.ask("init", "--quiet", "--bare", "--template=", *kind)
        return made

    async def ask(self, *words: str, lines: Iterable[str] = ()) -> str:
        return (await self.run(*words, lines=lines)).text

    async def holds(self, *words: str) -> bool:
        """For a question that git answers by the exit status 0 or 1."""
        return (await self.run(*words, fine=(0, 1))).status == 0

    async def commit_of(self, name: str) -> str | None:
        words = "rev-parse", "--quiet", "--verify"
        if name.startswith(("-", "^")):
            return None
        # In two steps, since a name such as `:/text` would take the suffix as part of itself.
        if not (named := (await self.run(*words, name, fine=(0, 1, 128))).text):
            return None
        return (await self.run(*words, f"{named}^{{commit}}", fine=(0, 1, 128))).text or None

    async def present(self, commits: Iterable[str]) -> list[str]:
        found = await self.ask("cat-file", "--batch-check", lines=commits)
        return [row[0] for row in map(str.split, found.splitlines()) if row[1:2] == ["commit"]]

    async def is_ancestor(self, older: str, newer: str) -> bool:
        return await self.holds("merge-base", "--is-ancestor", older, newer)

    async def commit(self, tree: str, parents: Iterable[str], author: str, message: str) -> str:
        roles = [(role, part) for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")]
        named = self.with_env(**{f"GIT_{role}_{part}": author for role, part in roles})
        flags = [word for parent in parents for word in ("-p", parent)]
        return await named.ask("commit-tree", *flags, tree, lines=[message])

    async def pack(self, commit: str, without: Iterable[str]) -> Path:
        """All that the commit needs, but for what those others have."""
        wanted, path = [commit, *(f"^{each}" for each in without)], self.new_path()
        words = "pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout"
        await self.run(*words, lines=wanted, into=path)
        return path

    async def run(
        self,
        *words: str,
        lines: Iterable[str] = (),
        stdin: IO[bytes] | None = None,
        into: Path | None = None,
        fine: tuple[int, ...] = (0,),
    ) -> Answer:
        if (program := shutil.which("git")) is None:
            raise NoGit
        most = self.max_size if into or stdin else max(self.max_size, MAX_ANSWER)
        synced = ["core.fsync=reference"] if self.as_user else []  # The notice says it is there.
        settings = [word for each in (*_SETTINGS, *synced) for word in ("-c", each)]
        with ExitStack() as stack:
            if stdin is None:
                stdin = stack.enter_context(tempfile.TemporaryFile(dir=self.scratch))
                stdin.write(b"".join(os.fsencode(line) + b"\n" for line in lines))
                stdin.seek(0)
            output = stack.enter_context(tempfile.NamedTemporaryFile(dir=self.scratch))
            limits = str(most // _BLOCK + 1), self.umask, str(into or output.name)
            git = program, "-C", str(self.folder), *settings, *words
            command = "/bin/sh", "-c", _LIMITED, "sh", *limits, *git
            ended = await short_command.run(
                command, self._environment(), seconds=self.seconds, keep=MIB, stdin=stdin
            )
            answer = output.read(MAX_ANSWER + 1)
        if ended.status is None:
            raise GitFailed(f"git {words[0]} took more than {exact_duration(self.seconds)}")
        if ended.status == -signal.SIGXFSZ or f"died of signal {signal.SIGXFSZ:d}" in ended.errors:
            raise GitFailed(
                f"it is larger than {show_size(most)} (limits.filesSize, or the free disk)"
            )
        if len(answer) > MAX_ANSWER:
            raise GitFailed(f"git {words[0]} answered with more than {show_size(MAX_ANSWER)}")
        if ended.status not in fine:
            raise GitFailed(_complaint(ended.errors) or f"git ended with status {ended.status}")
        return Answer(ended.status, answer)

    def _environment(self) -> dict[str, str]:
        kept = ("PATH", *(_USERS_SETTINGS if self.as_user else ()))
        inherited = {name: os.environ[name] for name in kept if name in os.environ}
        return {**inherited, **_ENV, **({} if self.as_user else _NO_SETTINGS), **self.env}


def _complaint(errors: str) -> str:
    kinds = ("fatal: ", "error: ")
    said = [line.partition(": ")[2] for line in errors.splitlines() if line.startswith(kinds)]
    return flattened(said[0] if said else errors)[:MAX_COMPLAINT].rstrip(".")

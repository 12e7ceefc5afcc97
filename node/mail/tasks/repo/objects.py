"""A bare repository of the node's own. All that enters it is checked, and whole with its history.

Nothing leaves it until the whole store is removed, so a commit needs no ref to stay.
"""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, NamedTuple, Self

import trio

from meshpost.home import sync
from meshpost.text import quoted_path
from meshpost.units import MIB
from node.files.blobs import make_folder
from node.files.finding import NAMED
from node.mail.tasks.repo.git import Git, GitFailed

MAX_PACKS = 50  # More are joined into one.
MAX_HEADER = MIB
STAT_LINES = 40
COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")

# Faults of form that old tools left in many real histories, and that harm nobody.
_HARMLESS = (
    *("badDate", "badDateOverflow", "badTimezone", "zeroPaddedDate", "missingSpaceBeforeDate"),
    *("badEmail", "badName", "missingEmail", "missingNameBeforeEmail", "missingSpaceBeforeEmail"),
    *("badFilemode", "zeroPaddedFilemode"),
)
_STRICT = "--strict=" + ",".join(f"{each}=ignore" for each in _HARMLESS)
_BUNDLED = "refs/heads/meshpost"
_DIFF = "diff-tree", "-r", "--find-renames", "--no-ext-diff", "--no-textconv"


class Lacking(GitFailed):
    def __init__(self, commit: str) -> None:
        super().__init__(f"the commit {commit[:12]}, which it builds on, is not here")


class Conflict(GitFailed):
    pass


class Changes(NamedTuple):
    files: int
    stat: str


class ObjectStore(NamedTuple):
    """One piece of work may use it at a time."""

    path: Path
    git: Git
    is_sha256: bool

    @classmethod
    async def open(cls, git: Git, path: Path, commit: str) -> Self:
        """For objects of the kind that this commit is."""
        is_sha256 = len(commit) == 64
        if not path.is_dir():
            await git.create(draft := git.new_path(), is_sha256)
            make_folder(path.parent)
            draft.rename(path)
        return cls(path, git.at(path), is_sha256)

    async def has(self, commit: str) -> bool:
        return bool(await self.git.present([commit]))

    async def marked(self, label: str) -> list[str]:
        """The commits that have this label, the latest first."""
        words = "for-each-ref", "--sort=-committerdate", "--format=%(objectname)"
        return (await self.git.ask(*words, f"refs/{label}/")).split()

    async def mark(self, label: str, add: Iterable[str] = (), drop: Iterable[str] = ()) -> None:
        added = set(add)
        lines = [f"update refs/{label}/{each} {each}" for each in added]
        lines += [f"delete refs/{label}/{each}" for each in set(drop) - added]
        for stale in (self.path / "refs" / label).glob("*.lock"):  # Left by a crash.
            stale.unlink()
        await self.git.ask("update-ref", "--stdin", lines=lines)

    async def take_pack(self, pack: IO[bytes]) -> None:
        # Not `git fetch`: before 2.46 it takes a bundle unchecked, whatever fetch.fsckObjects says.
        # Apart from the store, since git makes its last checks after it has kept the pack.
        apart = await self._borrower()
        await apart.run("index-pack", "--stdin", "--fix-thin", _STRICT, stdin=pack)
        packs = self.path / "objects/pack"
        await trio.to_thread.run_sync(_move_packs, Path(apart.env["GIT_DIR"]), packs)
        if len(list(packs.glob("*.pack"))) > MAX_PACKS:
            await self.git.ask("repack", "-a", "-d", "-q", "-n", "--keep-unreachable")

    async def take_bundle(self, bundle: Path | None, commit: str) -> None:
        """With no bundle, the commit must be here already."""
        if await self.has(commit):
            return
        if bundle is None:
            raise Lacking(commit)
        with bundle.open("rb", buffering=0) as file:
            needed = _read_header(file)
            if missing := set(needed).difference(await self.git.present(needed)):
                raise Lacking(min(missing))
            try:
                await self.take_pack(file)
            except GitFailed as error:
                raise GitFailed(f"its bundle is damaged, or was not taken ({error})") from None
        if not await self.has(commit):
            raise GitFailed(f"its bundle is damaged (the commit {commit[:12]} is not in it)")

    async def copy_from(self, other: Git, commit: str, shared: Iterable[str]) -> None:
        """`shared` are commits of this store that the other may have too."""
        if not await self.has(commit):
            pack = await other.pack(commit, await other.present(await self.git.present(shared)))
            with pack.open("rb") as file:
                await self.take_pack(file)
            pack.unlink()

    async def bundle(self, commit: str, without: Iterable[str]) -> Path | None:
        """None if whoever has those others needs nothing more."""
        others = [f"^{each}" for each in await self.git.present(without)]
        if not await self.git.ask("rev-list", "-1", "--stdin", lines=[commit, *others]):
            return None
        named, path = await self._borrower(), self.git.new_path()
        await named.ask("update-ref", _BUNDLED, commit)
        # The same commits then make the same bundle, which travels only once.
        await named.ask("config", "pack.threads", "1")
        await named.run("bundle", "create", "-", _BUNDLED, *others, into=path)
        return path

    async def merge(self, commits: Sequence[str], author: str, message: str) -> str:
        if len(set(commits)) == 1:
            return commits[0]
        distinct = set((await self.git.ask("merge-base", "--independent", *commits)).split())
        merged, *others = [each for each in dict.fromkeys(commits) if each in distinct]
        for other in others:
            words = "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"
            answer = await self.git.run(*words, merged, other, fine=(0, 1, 129))
            if not answer.output:
                raise GitFailed("merging them takes git 2.38 or later")
            tree, *names = answer.text.rstrip("\0").split("\0")
            if answer.status:
                more = ", …" if len(names) > NAMED else ""
                raise Conflict(
                    f"they conflict in {', '.join(map(quoted_path, names[:NAMED]))}{more}"
                )
            merged = await self.git.commit(tree, [merged, other], author, message)
        return merged

    async def changes(self, base: str, commit: str) -> Changes:
        stat = await self.git.ask(*_DIFF, f"--stat=100,70,{STAT_LINES}", base, commit)
        total = re.match(r" (\d+) files? changed", stat.rpartition("\n")[2])
        return Changes(int(total[1]) if total else 0, os.fsencode(stat).decode(errors="replace"))

    async def patch(self, base: str, commit: str) -> Path:
        await self.git.run(*_DIFF, "--patch", base, commit, into=(path := self.git.new_path()))
        return path

    def lend_to(self, other: Git) -> None:
        alternates = Path(other.env["GIT_DIR"], "objects/info/alternates")
        alternates.write_bytes(os.fsencode(self.path / "objects"))

    async def _borrower(self) -> Git:
        self.lend_to(made := await self.git.create(self.git.new_path(), self.is_sha256))
        return made


def packs_in(git_dir: Path) -> list[Path]:
    """Each index after its pack, which it makes visible."""
    return [each for kind in ("pack", "idx") for each in git_dir.glob(f"objects/pack/*.{kind}")]


def _move_packs(git_dir: Path, to: Path) -> None:
    for each in packs_in(git_dir):
        sync(each)
        each.replace(to / each.name)
    sync(to)


def _read_header(bundle: IO[bytes]) -> list[str]:
    """The commits that it builds on. The file is left at the start of its pack."""
    header, end, _ = bundle.read(MAX_HEADER).partition(b"\n\n")
    first, *lines = header.decode(errors="replace").split("\n")
    needed = [line[1:].partition(" ")[0] for line in lines if line.startswith("-")]
    is_bundle = end and re.fullmatch(r"# v[23] git bundle", first)
    if not (is_bundle and all(map(COMMIT.fullmatch, needed))):
        raise GitFailed("its bundle is damaged (it does not start as one does)")
    bundle.seek(len(header + end))
    return needed

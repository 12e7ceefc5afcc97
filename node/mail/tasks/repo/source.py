"""The giver's repository: reading a commit from it, and adding one branch to it."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import trio

from meshpost.errors import BadInput
from meshpost.text import counted, quoted, quoted_path
from meshpost.units import MIB, MINUTE
from node.mail.tasks.repo import mirror
from node.mail.tasks.repo.git import Git, GitFailed
from node.mail.tasks.repo.objects import ObjectStore, packs_in
from scheduler.sentinels.paths import WatchedPath

OTHER_NAMES = 20  # That are tried for a branch whose own is taken.
_COPIED = "copied"  # The store's label for the latest commits from this repository.
_KEPT_LABELS = 50


class Source(NamedTuple):
    top: WatchedPath  # Its working tree, or the repository itself if that is bare.
    identity: str  # The same for all of its working trees.
    git: Git
    original: WatchedPath | None = None  # A confined agent's .git, of which `git` has a mirror.

    @classmethod
    async def find(cls, git: Git, folder: WatchedPath) -> Self:
        """The repository that this folder is in. With a `root`, it is a confined agent's."""
        if not mirror.is_folder(folder):
            raise GitFailed("there is no such folder")
        if folder.root is not None:
            return await cls._find_confined(git, folder)
        own = git._replace(folder=folder.path, env={}, as_user=True)
        common = os.path.realpath(folder.path / await own.ask("rev-parse", "--git-common-dir"))
        top = (await own.run("rev-parse", "--show-toplevel", fine=(0, 128))).text or common
        return cls(WatchedPath(top, Path(top)), common, own._replace(folder=Path(top)))

    @classmethod
    async def _find_confined(cls, git: Git, top: WatchedPath) -> Self:
        while top.child(".git").stat(of_link=True) is None:
            if top.path == top.root:
                raise GitFailed("it is not in a git repository")
            top = WatchedPath(os.path.dirname(top.shown), top.path.parent, top.root)  # noqa: PTH120
        if not mirror.is_folder(original := top.child(".git")):
            raise GitFailed("its .git leads elsewhere, which a confined agent's may not")
        if original.child("reftable").stat():
            raise GitFailed("it keeps its refs in a reftable, which a confined agent's may not")
        with mirror.opened(original.child("config")) as config:
            is_sha256 = b"objectformat = sha256" in os.read(config, MIB).lower()
        copy = await mirror.repository(git, original, is_sha256)
        return cls(top, str(original.path), copy, original)

    async def resolve(self, ref: str | None) -> str:
        shown = quoted_path(self.top.shown)
        if await self.git.ask("rev-parse", "--is-shallow-repository") == "true":
            raise BadInput(
                f"{shown} is a shallow clone, and a task takes its commit's whole history. "
                "Run `git fetch --unshallow` there first."
            )
        if "\0" not in (ref or "") and (commit := await self.git.commit_of(ref or "HEAD")):
            return commit
        if ref in (None, "HEAD"):
            raise BadInput(f"{shown} has no commit yet. Commit what the worker is to start from.")
        raise BadInput(f"{quoted(ref or '')} names no commit in {shown}. See `git branch --all`.")

    async def copy_to(self, store: ObjectStore, commit: str) -> None:
        earlier = await store.marked(_COPIED)
        await store.copy_from(self.git, commit, earlier)
        await store.mark(_COPIED, [commit], drop=earlier[_KEPT_LABELS:])

    async def left_behind(self, store: ObjectStore, commit: str) -> list[str]:
        """Warnings of what its worker will not get."""
        warnings = []
        if commit == await self.git.commit_of("HEAD") and (dirty := await self._uncommitted()):
            warnings.append(
                f"{quoted_path(self.top.shown)} is dirty: uncommitted changes to "
                f"{counted(dirty, 'file')} will not travel. The worker gets {commit[:12]}."
            )
        entries = (await store.git.ask("ls-tree", "-r", "-d", "-z", commit)).split("\0")
        if modules := sum(each.startswith("160000") for each in entries):
            warnings.append(
                f"{counted(modules, 'submodule')} will not travel. The worker gets an empty folder "
                "for each."
            )
        uses_lfs = "grep", "-q", "-E", "^[^#]*filter=lfs", commit, "--", "*.gitattributes"
        if await store.git.holds(*uses_lfs):
            warnings.append("LFS files will not travel. The worker gets only their pointers.")
        return warnings

    async def _uncommitted(self) -> int:
        git = self.git._replace(seconds=MINUTE)
        if self.original:
            git = git.with_env(GIT_WORK_TREE=str(self.top.path))
        words = "status", "--porcelain", "--untracked-files=all", "--ignore-submodules=all"
        with suppress(GitFailed):  # As in a bare repository.
            return len((await git.ask(*words)).splitlines())
        return 0

    async def add_branch(
        self, store: ObjectStore, name: str, commit: str, base: str, ours: Collection[str]
    ) -> str:
        """Returns the name that it got. A branch is moved only from one of `ours`, and only if
        nobody has it checked out.
        """
        name, old = await self._free_name(name, commit, ours)
        if old == commit:
            return name
        if not await self._has_whole(commit):
            await self._take(await store.git.pack(commit, [base] * await self._has_whole(base)))
        ref = f"refs/heads/{name}"
        await self.git.ask("update-ref", "--no-deref", "-m", "meshpost", ref, commit, old)
        if self.original:
            written = Path(self.git.env["GIT_DIR"], ref)
            await trio.to_thread.run_sync(mirror.put, written, self.original, ref)
        return name

    async def _free_name(self, name: str, commit: str, ours: Collection[str]) -> tuple[str, str]:
        """With the commit that it has now, or ""."""
        folder = name.partition("/")[0]
        fields = "--format=%(refname:strip=2) %(objectname) %(if)%(worktreepath)%(then)used%(end)"
        patterns = f"refs/heads/{folder}", f"refs/heads/{folder}-*"
        rows = (await self.git.ask("for-each-ref", fields, *patterns)).splitlines()
        branches = {each: (at, bool(used)) for each, at, *used in map(str.split, rows)}
        if folder in branches:  # A branch cannot also be a folder of branches.
            name = name.replace("/", "-")
        for each in (name, *(f"{name}-{n}" for n in range(2, OTHER_NAMES + 2))):
            at, is_used = branches.get(each, ("", False))
            if at in ("", commit) or (at in ours and not is_used):
                return each, at
        raise GitFailed(f"{name} and {OTHER_NAMES} other names for it are taken")

    async def _has_whole(self, commit: str) -> bool:
        words = "rev-list", "--quiet", "--objects", commit, "--not", "--all"
        return (await self.git.run(*words, fine=(0, 1, 128))).status == 0

    async def _take(self, pack: Path) -> None:
        with pack.open("rb") as file:
            name = (await self.git.run("index-pack", "--stdin", stdin=file)).text.split()[-1]
        if self.original:
            for each in packs_in(Path(self.git.env["GIT_DIR"])):
                if name in each.name:
                    there = f"objects/pack/{each.name}"
                    await trio.to_thread.run_sync(mirror.put, each, self.original, there)

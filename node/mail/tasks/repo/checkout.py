"""A worker's checkout: a whole repository of its own, so that it works in a container too."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from meshpost.text import quoted_path
from meshpost.units import show_size
from node.files.copying import PER_FILE
from node.files.finding import listed
from node.mail.tasks.repo import mirror
from node.mail.tasks.repo.git import Git, GitFailed
from node.mail.tasks.repo.objects import ObjectStore
from scheduler.sentinels.paths import WatchedPath

FOLDER = "worktree"  # In the run's folder.


class Work(NamedTuple):
    commit: str
    warnings: Sequence[str]


async def make(store: ObjectStore, commit: str, branch: str, worker: str, room: int) -> Path:
    """In the scratch folder, out of any agent's reach. `room` is what it may take of the disk."""
    entries = (await store.git.ask("ls-tree", "-r", "-l", "-z", commit)).split("\0")[:-1]
    size = sum(int(each.split()[3].replace("-", "0")) + PER_FILE for each in entries)
    if size > room:
        raise GitFailed(
            f"its files take {show_size(size)}, and there is room for {show_size(room)}"
        )
    (draft := store.git.new_path()).mkdir()
    draft.chmod(0o777)  # All of it, for any `docker.user`. The home's mode keeps others out.
    git = await store.git._replace(umask="000").create(draft / ".git", store.is_sha256)
    # A copy, and no links to the store's packs: a worker could write through those.
    with (await store.git.pack(commit, [])).open("rb") as pack:
        await git.run("index-pack", "--stdin", stdin=pack)
    for setting in (("core.bare", "false"), ("user.name", worker), ("user.email", worker)):
        await git.ask("config", *setting)
    await git.with_env(GIT_WORK_TREE=str(draft)).ask("checkout", "--quiet", "-b", branch, commit)
    return draft


def hand_over(draft: Path, run: WatchedPath) -> None:
    with mirror.opened(run) as folder:
        os.rename(draft, FOLDER, dst_dir_fd=folder)


async def collect(
    store: ObjectStore, run: WatchedPath, base: str, earlier: str | None, worker: str, message: str
) -> Work:
    """Put its commits in the store, and one more for what is not committed. The checkout stays as
    it is. The result builds on any `earlier` one, which the giver may have merged.
    """
    if not mirror.is_folder(tree := run.child(FOLDER)):
        raise GitFailed(f"{quoted_path(tree.shown)} is gone")
    if mirror.is_folder(tree.child(".git")):
        git = await mirror.repository(store.git, tree.child(".git"), store.is_sha256)
    else:
        git = await store.git.create(store.git.new_path(), store.is_sha256)
    store.lend_to(git)
    head = await git.commit_of("HEAD") or base
    files, warnings = await _files(git, tree, head)
    parents = [head]
    if await git.is_ancestor(head, base):  # If it went back, a merge must undo what it dropped.
        parents = [head := base]
    if earlier and await store.has(earlier) and not await git.is_ancestor(earlier, head):
        parents = [earlier] if await git.is_ancestor(head, earlier) else [head, earlier]
    commit = parents[0]
    if parents[1:] or files != await git.ask("rev-parse", f"{commit}^{{tree}}"):
        commit = await git.commit(files, parents, worker, message)
    await store.copy_from(git, commit, [base])
    unmerged = "for-each-ref", "--format=%(refname:strip=2)", f"--no-merged={commit}", "refs/heads"
    if others := (await git.ask(*unmerged)).split():
        warnings.append(f"Only what was checked out came back, not {listed(others, 'other ref')}.")
    return Work(commit, warnings)


async def _files(git: Git, tree: WatchedPath, head: str) -> tuple[str, list[str]]:
    """The id of a tree with the files as they are now; and warnings."""
    git = git.with_env(GIT_INDEX_FILE=str(git.new_path()))
    await git.ask("read-tree", head)
    words = "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    names = (await git.with_env(GIT_WORK_TREE=str(tree.path)).ask(*words)).split("\0")[:-1]
    nested = [each for each in names if each.endswith("/")]
    copy = await mirror.files(git, tree, set(names).difference(nested))
    await git.with_env(GIT_WORK_TREE=str(copy)).ask("add", "--all", "--force")
    warnings = [f"Left out {listed(nested, 'folder')} (another repository)."] if nested else []
    return await git.ask("write-tree"), warnings

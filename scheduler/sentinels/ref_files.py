"""The files of a repository in which a ref can move, whether they exist yet or not."""

import os
from contextlib import suppress
from pathlib import Path

from scheduler.sentinels.paths import MAX_PATH, WatchedPath

MAX_NAMES = 32  # However many symbolic refs lead to one another.

# Where git looks for a short name: see gitrevisions(7).
_RULES = (
    "{}",
    "refs/{}",
    "refs/tags/{}",
    "refs/heads/{}",
    "refs/remotes/{}",
    "refs/remotes/{}/HEAD",
)
_TABLES = "reftable/tables.list"


def ref_files(repo: Path, own: Path, common: Path, ref: str) -> list[WatchedPath]:
    """`own` is a worktree's git folder, and `common` the one that all worktrees share. Blocks."""
    # A path through `.git` stands for the repository itself, which may be moved or replaced.
    paths = [own / "HEAD", repo / ".git/HEAD", common / "packed-refs"]
    if (common / _TABLES).exists():
        paths += [common / _TABLES, own / _TABLES]
        if ref.startswith("worktrees/"):
            paths.append(common.joinpath(*ref.split("/")[:2], _TABLES))
    names = [ref] if ref == "HEAD" else [rule.format(ref) for rule in _RULES]
    for name in names:
        for path in dict.fromkeys([own / name, common / name.removeprefix("main-worktree/")]):
            if name == "HEAD" and path != own / name:  # Another worktree's.
                continue
            paths.append(path)
            if (target := _target(path)) and target not in names and len(names) < MAX_NAMES:
                names.append(target)
    return [WatchedPath(str(path), path) for path in dict.fromkeys(paths)]


def _target(path: Path) -> str | None:
    """What a symbolic ref names."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if path.is_symlink() and (target := str(path.readlink())).startswith("refs/"):
            return target
        if path.is_file():
            with path.open("rb") as file:
                text = os.fsdecode(file.readline(MAX_PATH)).partition("\0")[0]
            return text.removeprefix("ref:").strip() if text.startswith("ref:") else None
    return None

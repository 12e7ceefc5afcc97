"""The git checkout that a folder is in, read from its files, since starting git takes too long."""

# ruff: noqa: PTH110, PTH111, PTH112, PTH113, PTH118, PTH120, PTH123
# pathlib takes too long to import for a hook.

import os

_ON_BRANCH = "ref: refs/heads/"


def folders_up(start: str) -> list[str]:
    """That folder, and each above it up to the top of its checkout, if it is in one."""
    folders = [start]
    while not os.path.exists(f"{folders[-1]}/.git"):
        if (above := os.path.dirname(folders[-1])) == folders[-1]:
            return [start]
        folders.append(above)
    return folders


def branch(folder: str) -> str | None:
    own = _git_folder(folder)
    head = read(f"{own}/HEAD").strip() if own else ""
    name = head.removeprefix(_ON_BRANCH)
    # With the reftable format, HEAD names the branch `.invalid`.
    return name if head.startswith(_ON_BRANCH) and not name.startswith(".") else None


def repository(folder: str) -> str | None:
    """What all its worktrees share: the main checkout, or else the bare repository."""
    if (own := _git_folder(folder)) is None:
        return None
    shared = os.path.realpath(os.path.join(own, read(f"{own}/commondir").strip()))
    return shared.removesuffix("/.git")


def is_within(folder: str, repositories: list[str] | tuple[str, ...]) -> bool:
    """With none named, every folder is."""
    return not repositories or repository(folder) in repositories


def read(path: str, most: int = 4_096) -> str:
    """Empty unless it is a plain file that can be read."""
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, "rb") as file:
            return os.fsdecode(file.read(most))
    except OSError:
        return ""


def _git_folder(folder: str) -> str | None:
    top = folders_up(folder)[-1]
    if top == os.path.realpath(os.path.expanduser("~")):  # Dotfiles, and no project.
        return None
    if os.path.isdir(f"{top}/.git"):
        return f"{top}/.git"
    link = read(f"{top}/.git").strip()
    return os.path.join(top, link[8:]) if link.startswith("gitdir: ") else None

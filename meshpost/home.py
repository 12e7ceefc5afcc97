"""A node's home: the folder that holds its configuration, key, database, log and socket."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from meshpost.places import MAX_SOCKET_PATH, SOCKET, named_or_default_home

SYNCS_AT_ONCE = 32


class Home:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Path.expanduser raises on an unknown ~user; a shell keeps the word, and so does this.
        self.path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111
        self.config = self.path / "node.yaml"
        self.database = self.path / "node.db"
        self.key = self.path / "node.key"
        self.log = self.path / "node.log"
        self.lock = self.path / "node.lock"
        self.socket = self.path / SOCKET
        self.guest_socket = self.path / "guest" / SOCKET
        self.runs = self.path / "runs"
        self.jobs = self.path / "jobs"
        self.quiet = self.path / "quiet"  # A mark for each session whose hook has nothing to do.
        self.files = self.path / "files"
        self.attachments = self.path / "attachments"  # Links into `files`, for each reader.

    @classmethod
    def find(cls, explicit: str | os.PathLike[str] | None = None) -> "Home":
        return cls(named_or_default_home(explicit))

    def __repr__(self) -> str:
        return f"Home({str(self.path)!r})"


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """A name for the socket at `path` that is short enough to bind or connect to."""
    if len(os.fsencode(path)) <= MAX_SOCKET_PATH:
        yield str(path)
        return
    import tempfile

    # TMPDIR may itself be long, as it is on macOS.
    with tempfile.TemporaryDirectory(prefix="meshpost-", dir="/tmp") as private:
        link = Path(private, "home")
        link.symlink_to(path.parent.absolute())
        yield str(link / path.name)


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on disk."""
    opened = os.open(path, os.O_RDONLY)
    try:
        os.fsync(opened)
    finally:
        os.close(opened)


def sync_all(paths: Sequence[Path]) -> None:
    """Several at once, since the disk then commits its journal once for all of them."""
    if len(paths) == 1:
        return sync(paths[0])
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(SYNCS_AT_ONCE) as threads:
        list(threads.map(sync, paths))
    return None

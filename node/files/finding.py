"""Finding the files that a sender has named, before any is copied."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from envelope.files import check_names, why_bad_name
from envelope.limits import Limits
from meshpost.errors import BadInput, Refused
from meshpost.text import counted, quoted_path
from meshpost.units import show_size
from scheduler.sentinels.paths import WatchedPath

MAX_FOLDERS = 100_000  # And links, in all that one message attaches.
NAMED = 5  # Of the things that a warning is about.


class Source(NamedTuple):
    name: str
    path: WatchedPath
    size: int


class Found(NamedTuple):
    files: Sequence[Source]
    warnings: list[str]  # What was left out.


def find(named: Sequence[tuple[str, WatchedPath]], limits: Limits, home: Path) -> Found:
    """Each comes with the name that it is to have. A folder's may be "", for its contents alone."""
    files: list[Source] = []
    links: list[str] = []
    empty: list[str] = []
    size = others = 0
    private = {_identity(each.stat()) for each in (home, *home.glob("node.*")) if each.exists()}
    for name, path, found in _walk(named, empty):
        if _identity(found) in private:
            raise Refused(
                f"{quoted_path(path.shown)} is private to the node, whose key is there. "
                "Attach only what is to be sent."
            )
        if stat.S_ISREG(found.st_mode):
            files.append(Source(name, path, found.st_size))
            size += found.st_size
        elif stat.S_ISLNK(found.st_mode) or stat.S_ISDIR(found.st_mode):
            links += [name] if stat.S_ISLNK(found.st_mode) else []
            others += 1
        else:
            raise BadInput(
                f"{quoted_path(path.shown)} is a pipe, a socket or a device, so nothing was sent. "
                "Save its contents to a file, or leave it out."
            )
        if len(files) > limits.files or others > MAX_FOLDERS:
            most = (
                f"{limits.files:,} files" if others <= MAX_FOLDERS else f"{MAX_FOLDERS:,} folders"
            )
            raise BadInput(
                f"A message has at most {most}, so nothing was sent. Attach an archive, or raise "
                "limits.files on both nodes."
            )
        if size > limits.files_size:
            raise BadInput(
                f"A message has at most {show_size(limits.files_size)} of files, so nothing was "
                "sent. Send fewer at a time, or raise limits.filesSize on both nodes."
            )
    check_names([each.name for each in files])
    warnings = [
        _left_out(links, "link"),
        _left_out([each for each in empty if each], "empty folder"),
    ]
    return Found(files, [each for each in warnings if each])


def cannot_read(path: WatchedPath, error: OSError) -> BadInput:
    return BadInput(
        f"Cannot attach {quoted_path(path.shown)}: {error.strerror}. Nothing was sent. "
        "Check the path, and that the node's user may read it."
    )


def _walk(
    named: Sequence[tuple[str, WatchedPath]], empty: list[str]
) -> Iterator[tuple[str, WatchedPath, os.stat_result]]:
    """A link that was named is followed, if its sender may. One inside a folder never is."""
    to_visit = [(name, path, False) for name, path in reversed(named)]
    while to_visit:
        name, path, is_inside = to_visit.pop()
        try:
            if (found := path.stat(of_link=is_inside)) is None:
                raise FileNotFoundError(0, "there is no such file, or it is a link that leads away")
            yield name, path, found
            if not stat.S_ISDIR(found.st_mode):
                continue
            if name and why_bad_name(name):
                check_names([name])
            if path.root is None:  # From here down, no link is followed.
                path = path._replace(root=path.path)
            opened = path.open()
            try:
                entries = sorted(os.listdir(opened), reverse=True)  # noqa: PTH208
            finally:
                os.close(opened)
        except OSError as error:
            raise cannot_read(path, error) from None
        empty += [] if entries else [name]
        to_visit += [(f"{name}/{e}" if name else e, path.child(e), True) for e in entries]


def _identity(found: os.stat_result) -> tuple[int, int]:
    return found.st_dev, found.st_ino


def _left_out(names: Sequence[str], noun: str) -> str | None:
    shown = ", ".join(map(quoted_path, names[:NAMED])) + (", …" if len(names) > NAMED else "")
    return f"Left out {counted(len(names), noun)}: {shown}." if names else None

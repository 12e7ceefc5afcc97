"""Finding the files that a sender has named, before any is copied."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from envelope.files import check_names, why_bad_name
from envelope.limits import Limits
from meshpost.errors import BadInput, MeshpostError, Refused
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


class Faults:
    """What cannot be attached is an error. With no sender to mend it, it is left out instead."""

    def __init__(self, leave_out: bool = False) -> None:
        self._leave_out = leave_out
        self._names: dict[str, list[str]] = defaultdict(list)

    def add(self, name: str, why: str, error: MeshpostError) -> None:
        if not self._leave_out:
            raise error from None
        self.note([name or "."], why)

    def note(self, names: Sequence[str], why: str) -> None:
        self._names[why] += names

    @property
    def warnings(self) -> list[str]:
        some = ((why, names) for why, names in self._names.items() if names)
        return [f"Left out {listed(names, 'file')} ({why})." for why, names in some]


def find(
    named: Sequence[tuple[str, WatchedPath]], limits: Limits, home: Path, faults: Faults
) -> Found:
    """Each comes with the name that it is to have. A folder's may be "", for its contents alone."""
    files: list[Source] = []
    links: list[str] = []
    empty: list[str] = []
    size = 0
    private = {_identity(each.stat()) for each in (home, *home.glob("node.*")) if each.exists()}
    for seen, (name, path, found) in enumerate(_walk(named, empty, private, faults)):
        if seen - len(files) > MAX_FOLDERS:
            why = f"the node looked no further than {MAX_FOLDERS:,} entries"
            faults.add(name, why, _too_many(f"{MAX_FOLDERS:,} folders"))
            break
        if stat.S_ISLNK(found.st_mode):
            links.append(name)
        elif stat.S_ISDIR(found.st_mode):
            continue
        elif not stat.S_ISREG(found.st_mode):
            error = BadInput(
                f"{quoted_path(path.shown)} is a pipe, a socket or a device, so nothing was sent. "
                "Save its contents to a file, or leave it out."
            )
            faults.add(name, "a pipe, a socket or a device", error)
        elif len(files) >= limits.files:
            faults.add(name, "past limits.files", _too_many(f"{limits.files:,} files"))
        elif size + found.st_size > limits.files_size:
            error = BadInput(
                f"A message has at most {show_size(limits.files_size)} of files, so nothing was "
                "sent. Send fewer at a time, or raise limits.filesSize on both nodes."
            )
            faults.add(name, "past limits.filesSize", error)
        else:
            files.append(Source(name, path, found.st_size))
            size += found.st_size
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


def listed(names: Sequence[str], noun: str) -> str:
    shown = ", ".join(map(quoted_path, names[:NAMED])) + (", …" if len(names) > NAMED else "")
    return f"{counted(len(names), noun)}: {shown}"


def _too_many(most: str) -> BadInput:
    return BadInput(
        f"A message has at most {most}, so nothing was sent. Attach an archive, or raise "
        "limits.files on both nodes."
    )


def _walk(
    named: Sequence[tuple[str, WatchedPath]],
    empty: list[str],
    private: set[tuple[int, int]],
    faults: Faults,
) -> Iterator[tuple[str, WatchedPath, os.stat_result]]:
    """A link that was named is followed, if its sender may. One inside a folder never is."""
    to_visit = [(name, path, False) for name, path in reversed(named)]
    while to_visit:
        name, path, is_inside = to_visit.pop()
        try:
            if (found := path.stat(of_link=is_inside)) is None:
                raise FileNotFoundError(0, "there is no such file, or it is a link that leads away")
            if _identity(found) in private:
                raise Refused(
                    f"{quoted_path(path.shown)} is private to the node, whose key is there. "
                    "Attach only what is to be sent."
                )
            if (name or stat.S_ISREG(found.st_mode)) and why_bad_name(name):
                check_names([name])
            yield name, path, found
            if not stat.S_ISDIR(found.st_mode):
                continue
            if path.root is None:  # From here down, no link is followed.
                path = path._replace(root=path.path)
            opened = path.open()
            try:
                entries = sorted(os.listdir(opened), reverse=True)  # noqa: PTH208
            finally:
                os.close(opened)
        except OSError as error:
            faults.add(name, f"unreadable: {error.strerror}", cannot_read(path, error))
        except Refused as error:
            faults.add(name, "private to the node", error)
        except BadInput as error:
            faults.add(name, f"the name {why_bad_name(name)}", error)
        else:
            empty += [] if entries else [name]
            to_visit += [(f"{name}/{e}" if name else e, path.child(e), True) for e in entries]


def _identity(found: os.stat_result) -> tuple[int, int]:
    return found.st_dev, found.st_ino


def _left_out(names: Sequence[str], noun: str) -> str | None:
    return f"Left out {listed(names, noun)}." if names else None

"""`--collect`: the files that a job's patterns name, once it has ended."""

import glob
import os
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from meshpost.text import quoted_path
from scheduler.jobs.jobs import JobSpec
from scheduler.sentinels.paths import WatchedPath

MAX_FOLDERS = 100_000  # That one pattern's `**` looks into, since the job's notice waits for it.


class Matches(NamedTuple):
    named: list[tuple[str, WatchedPath]]  # Each with the name that it travels under.
    warnings: list[str]


def matches(spec: JobSpec, most: int) -> Matches:
    """It reads the disk."""
    found: dict[str, Path] = {}
    warnings = []
    for typed in dict.fromkeys(spec.collect):
        pattern = os.path.expanduser(typed)  # noqa: PTH111
        if os.path.lexists(Path(spec.cwd, pattern)):  # Such as `run[1].csv`.
            pattern = glob.escape(pattern)
        visits = count(1)
        some = sorted(islice(_paths(pattern, spec.cwd, visits), most + 1))
        if next(visits) > MAX_FOLDERS + 1:
            warnings.append(
                f"--collect {quoted_path(typed)} was given up after {MAX_FOLDERS:,} folders. "
                "Start it at a smaller one."
            )
        elif not some:
            warnings.append(f"--collect {quoted_path(typed)} matched nothing.")
        elif len(some) > most:
            warnings.append(f"--collect {quoted_path(typed)} matched more than {most:,} paths.")
        for each in some[:most]:
            path = Path(os.path.normpath(Path(spec.cwd, each)))
            if found.setdefault(name := _name(path, Path(spec.cwd)), path) != path:
                warnings.append(f"Left out {quoted_path(str(path))}: another is called {name}.")
    # What is inside a folder that matched goes with that folder.
    tops = {n: path for n, path in found.items() if not _has_parent_among(n, path, found)}
    return Matches([(n, WatchedPath(str(path), path)) for n, path in tops.items()], warnings[:20])


def _paths(pattern: str, cwd: str, visits: Iterator[int]) -> Iterator[str]:
    """Python's own `**` never ends among links that lead in a circle."""
    if "**" not in (parts := pattern.split("/")):
        yield from glob.iglob(pattern, root_dir=cwd)  # noqa: PTH207
        return
    at = parts.index("**")
    before, after = "/".join([*parts[:at], "."]), "/".join(parts[at + 1 :])
    for top in glob.iglob(before, root_dir=cwd):  # noqa: PTH207
        for folder in _folders(Path(cwd, top)):
            if next(visits) > MAX_FOLDERS:
                return
            yield from _paths(f"{glob.escape(folder)}/{after or '*'}", cwd, visits)


def _folders(top: Path) -> Iterator[str]:
    """Each once, but for hidden ones. A link counts only if it leads out of `top`."""
    real_top, seen = os.path.realpath(top), set[str]()
    for folder, inside, _ in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        is_detour = Path(folder) != top and Path(folder).is_symlink()
        if real in seen or (is_detour and Path(real).is_relative_to(real_top)):
            inside.clear()
            continue
        seen.add(real)
        inside[:] = sorted(name for name in inside if not name.startswith("."))
        yield folder


def _name(path: Path, cwd: Path) -> str:
    is_inside = path != cwd and path.is_relative_to(cwd)
    return str(path.relative_to(cwd)) if is_inside else path.name


def _has_parent_among(name: str, path: Path, found: dict[str, Path]) -> bool:
    above = zip(Path(name).parents, path.parents, strict=False)
    return any(found.get(str(short)) == whole for short, whole in above)

"""Checks of the home: who may read it, its disk, and its database."""

import os
import shlex
import shutil
import sqlite3
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from envelope.limits import Limits
from meshpost.errors import MeshpostError
from meshpost.units import MIB, show_duration, show_size
from node.admin.doctor.finding import BROKEN, OK, SKIPPED, WARNING, Finding, advised, or_ok
from node.admin.doctor.inspection import Inspection, format_of
from node.schema import MIGRATIONS
from node.store.database import APPLICATION_ID, check_library, reusable_bytes, unusable

DISK_MARGIN = 256 * MIB  # Above `limits.freeDisk`. Less than this is worth a warning.
CHECK_TIME = 5.0  # Seconds for reading the database's pages.
NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "davfs", "9p", "afs"),
    *("ceph", "glusterfs", "lustre", "gpfs", "sshfs", "rclone", "s3fs", "gcsfuse"),
}


def permissions(inspection: Inspection) -> Iterator[Finding]:
    home = inspection.home
    folder = home.path.stat()
    found = list(judge_access(home.path, folder, folder.st_uid, 0o077))
    # node.yaml holds no secret, but whoever may write it chooses what the node runs.
    for path, closed in ((home.key, 0o077), (home.database, 0o077), (home.config, 0o022)):
        if path.exists():
            owner = folder.st_uid if path != home.config else path.stat().st_uid
            found += judge_access(path, path.stat(), owner, closed)
    yield from or_ok(found, "The home, the key and the mail are private.")


def judge_access(path: Path, seen: os.stat_result, owner: int, closed: int) -> Iterator[Finding]:
    """`closed` has the mode bits that must be off."""
    mode, word = stat.S_IMODE(seen.st_mode), shlex.quote(str(path))
    wanted = 0o700 if stat.S_ISDIR(seen.st_mode) else 0o600
    needed = wanted if path.suffix in ("", ".db") else 0o400
    chmod = f"Run `chmod {wanted:o} {word}`."
    if seen.st_uid != owner:
        message = f"{path.name} belongs to another user than the home does."
        yield Finding(BROKEN, message, f"Run `sudo chown {owner} {word}`.")
    if mode & closed:
        may = "change" if mode & 0o022 else "read"
        yield Finding(BROKEN, f"{path} has mode {mode:o}, which lets others {may} it.", chmod)
    elif mode & needed != needed:
        yield Finding(BROKEN, f"{path} has mode {mode:o}, which shuts its owner out.", chmod)


def disk(inspection: Inspection) -> Iterator[Finding]:
    path = inspection.home.path.resolve()
    limits = inspection.config.limits if inspection.config else Limits()
    if os.statvfs(path).f_flag & os.ST_RDONLY:
        yield Finding(BROKEN, "The home's disk is read-only.", "Mount it for writing.")
    free, reusable = shutil.disk_usage(path).free, 0
    if free < limits.free_disk and inspection.has_tables():
        with inspection.reading() as db:
            reusable = reusable_bytes(db)
    yield judge_room(free, limits.free_disk, reusable)
    mounts = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    yield from judge_file_system(path, mounts)


def judge_room(free: int, floor: int, reusable: int = 0) -> Finding:
    """`reusable` is the room inside node.db."""
    room, limit = f"{show_size(free)} is free", f"limits.freeDisk, {show_size(floor)}"
    fix = "Free some space, or lower `limits.retention` so that old mail is pruned sooner."
    if reusable:
        room += f", and {show_size(reusable)} inside node.db"
    if free + reusable < floor:
        return Finding(BROKEN, f"{room}. That is under {limit}, so no mail is taken.", fix)
    if free < floor + DISK_MARGIN:
        return Finding(WARNING, f"{room}. Mail stops at {limit}.", fix)
    return Finding(OK, f"{room}.")


def judge_file_system(path: Path, mounts: Mapping[str, str]) -> Iterator[Finding]:
    kind = mounts.get(max(filter(path.is_relative_to, mounts), key=len, default=""), "")
    fix = "Stop the node, move the home to a local disk, and set MESHPOST_HOME to it."
    if kind.removeprefix("fuse.") in NETWORK_FILE_SYSTEMS:
        message = f"The home is on a network file system ({kind}), where SQLite can lose mail."
        yield Finding(BROKEN, message, fix)
    elif kind in ("tmpfs", "ramfs"):
        yield Finding(WARNING, f"The home is in memory ({kind}), so a reboot erases it.", fix)


def database(inspection: Inspection, seconds: float = CHECK_TIME) -> Iterator[Finding]:
    path = inspection.home.database
    try:
        check_library()
    except MeshpostError as error:
        yield advised(BROKEN, error)
        return
    if inspection.writer is not None:
        yield _locked_by(inspection.writer)
    for copy in sorted(path.parent.glob(f"{path.name}.rescued-*")):
        yield Finding(
            WARNING,
            f"{copy} has the mail that the node had when {path.name} was replaced under it.",
            f"To keep that mail, stop the node and move it over {path.name}. Otherwise delete it.",
        )
    if not path.exists():
        if inspection.status:
            fix = "Do not kill the node: it puts the file back and stops, if its disk has room."
            yield Finding(BROKEN, f"{path} was removed while the node was running.", fix)
        else:
            yield Finding(SKIPPED, "There is none until the node first starts.")
        return
    try:
        with inspection.reading() as db:
            (tables,) = db.execute("SELECT count(*) FROM sqlite_schema").fetchone()
            if tables and (wrong := judge_format(*format_of(db))):
                yield wrong
                return
            pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            size = show_size(db.execute(pages).fetchone()[0])
            verdict = _quick_check(db, seconds)
    except sqlite3.Error as error:
        yield advised(BROKEN, unusable(path, error))
        return
    if verdict is None:
        yield Finding(
            SKIPPED,
            f"node.db ({size}) opens, and is too large to read through in "
            f"{show_duration(seconds)}.",
            f"For all of it, run `sqlite3 -readonly {shlex.quote(str(path))} "
            "'PRAGMA quick_check'`.",
        )
    elif verdict == "ok":
        yield Finding(OK, f"node.db ({size}) is sound.")
    else:
        yield Finding(
            BROKEN,
            f"{path} is damaged ({verdict.splitlines()[-1]}).",
            "Stop the node and copy the home. Then run `meshpost restore FILE --force`, or try "
            "sqlite3's .recover on the copy.",
        )


def _locked_by(pid: int) -> Finding:
    who, fix = "A process in a container or on another machine", "Close it."
    if pid > 0:
        who, fix = f"Process {pid}", f"End its transaction, or run `kill {pid}`."
        with suppress(psutil.Error):
            who += f" ({psutil.Process(pid).name()})"
    message = f"{who} holds node.db's write lock, so the node can store nothing."
    return Finding(BROKEN, message, fix)


def judge_format(owner: int, version: int) -> Finding | None:
    if owner != APPLICATION_ID:
        message = "node.db is another program's database."
        return Finding(BROKEN, message, "Move it, or use another home.")
    if version > len(MIGRATIONS):
        message = f"node.db was written by a newer meshpost (format {version})."
        return Finding(BROKEN, message, "Upgrade meshpost.")
    return None


def _quick_check(db: sqlite3.Connection, seconds: float) -> str | None:
    """The first fault, or `ok`. None if time ran out."""
    alarm = threading.Timer(seconds, db.interrupt)
    alarm.daemon = True
    # An interrupt that comes before the statement has begun is lost.
    db.set_progress_handler(alarm.finished.is_set, 1_000)
    alarm.start()
    try:
        return str(db.execute("PRAGMA quick_check(1)").fetchone()[0])
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
            raise
        return None
    finally:
        alarm.cancel()
        alarm.join()

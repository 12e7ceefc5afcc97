"""Making a home from a backup. The whole file is checked before anything in the home changes."""

import os
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import mesh.delivery.restoring
import scheduler.restoring
from meshpost.errors import BadInput, MeshpostError, Refused
from meshpost.home import Home, sync
from node.admin import archive
from node.admin.archive import Manifest
from node.admin.init import make_private
from node.admin.lost_files import Loss, losses
from node.daemon.identity import read_seed
from node.daemon.lock import locked
from node.files import attachments, incoming
from node.files.blobs import Blobs
from node.mail.restoring import ask_for_news
from node.schema import MIGRATIONS, open_database
from node.store import database, events


class Restored(NamedTuple):
    manifest: Manifest
    replaced: Path | None  # The folder that has what the home held before.
    too_old: list[str]  # The peers that cannot send lost mail again.
    lost: list[Loss]  # The mail whose files the backup lacks.


def restore(home: Home, file: Path, force: bool) -> Restored:
    if not file.is_file():
        raise BadInput(f"There is no file {file}. Name one that `meshpost backup` made.")
    nearest = next(each for each in (home.path, *home.path.parents) if each.exists())
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is not a folder. Choose another home with --home.")
    if home.lock.exists():
        with locked(home):  # To say so before the wait, and before any advice to use --force.
            pass
    _check_vacant(home, force)
    with tempfile.TemporaryDirectory(prefix=".meshpost-", dir=nearest) as private:
        staged = Home(private)
        manifest = archive.unpack(file, staged)
        task_folders, too_old, lost = _prepare(staged, home, file, manifest)
        make_private(home.path)
        with locked(home):
            _check_vacant(home, force)
            replaced = _swap(staged, home)
    for folder in task_folders:
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o777)  # For any `docker.user`. The home's own mode keeps others out.
    return Restored(manifest, replaced, too_old, lost)


def _check_vacant(home: Home, force: bool) -> None:
    if not force and any(map(os.path.lexists, (home.key, home.database, home.config))):
        raise Refused(
            f"{home.path} is already a home. Choose another with --home, or replace its key, "
            "node.yaml and mail with --force."
        )


def _prepare(
    staged: Home, home: Home, file: Path, manifest: Manifest
) -> tuple[list[Path], list[str], list[Loss]]:
    """Check what was unpacked, and adjust it for the time that has passed since the backup.

    Returns the folders of its open tasks, and the last two fields of `Restored`.
    """
    try:
        read_seed(staged)
        with closing(sqlite3.connect(staged.database)) as db:
            (owner,) = db.execute("PRAGMA application_id").fetchone()
            (version,) = db.execute("PRAGMA user_version").fetchone()
            is_newer = version > len(MIGRATIONS)
            is_sound = is_newer or db.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)
    except (sqlite3.Error, MeshpostError):
        raise archive.damaged(file, "damaged: its key or its database cannot be read") from None
    if owner != database.APPLICATION_ID or not is_sound:
        raise archive.damaged(file, "damaged: its database is not a node's, or is not whole")
    if is_newer:
        raise archive.newer(file)
    try:
        with closing(open_database(staged.database)) as db:
            now, detail = time.time(), events.detail_text({"madeAt": manifest.made_at})
            db.execute("BEGIN")
            mesh.delivery.restoring.resume(db, now)
            ask_for_news(db)
            incoming.start_over(db)
            scheduler.restoring.resume(db)
            events.append(db, [(now, "node.restored", None, None, detail)])
            db.execute("COMMIT")
            folders = list(scheduler.restoring.task_folders(db, home.path))
            blobs = Blobs(staged.files)
            lost = {each for each in attachments.every_blob(db) if not blobs.path(each).exists()}
            return folders, mesh.delivery.restoring.too_old_to_resend(db), losses(db, lost)
    except sqlite3.Error as error:
        raise MeshpostError(
            f"Cannot use the database in {file}: {error}. Nothing was changed. Check the home's "
            "disk, or use another backup."
        ) from None


def _swap(staged: Home, home: Home) -> Path | None:
    """The key goes first and comes last. If this is cut short, the node refuses to start."""
    for path in (staged.key, staged.config, staged.database):
        sync(path)
    # A log that was left beside the new database would be played into it.
    logs = [Path(f"{home.database}-{kind}") for kind in ("wal", "shm", "journal")]
    aside = None
    # The old database's files go with it, or the node would remove them as unused.
    parts = (home.key, *logs, home.config, home.database, home.files, home.attachments)
    if old := list(filter(os.path.lexists, parts)):
        aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-"), dir=home.path))
        for path in old:
            if path == home.database:  # With neither it nor a key, `up` would make a new node.
                os.link(path, aside / path.name, follow_symlinks=False)
            else:
                path.rename(aside / path.name)
        sync(aside)
    for path in filter(Path.exists, (staged.files, staged.database, staged.config, staged.key)):
        sync(home.path)
        path.replace(home.path / path.name)
    sync(home.path)
    return aside

"""Making a backup. It reads node.db from a process of its own, so a running node never waits."""

import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from meshpost.errors import BadInput, MeshpostError, Refused
from meshpost.home import Home, sync
from meshpost.units import show_time
from node.admin import archive
from node.admin.archive import Manifest, Packer
from node.admin.lost_files import Loss, losses
from node.daemon.identity import read_seed
from node.files import attachments
from node.files.blobs import Blobs
from node.schema import open_database
from node.store import database

TIMEOUT = 30  # Seconds, for a node that is just recovering or closing its database.
MAX_SNAPSHOTS = 5


class Saved(NamedTuple):
    node: str
    made_at: str
    lost: list[Loss]


def make(home: Home, file: Path, force: bool) -> Saved:
    read_seed(home)
    _check_target(home, file, force)
    try:
        with tempfile.TemporaryDirectory(prefix=".meshpost-", dir=file.parent) as private:
            staged = Home(private)
            staged.config.touch()  # An empty node.yaml means what a missing one does.
            files = {
                archive.KEY: home.key,
                archive.CONFIG: home.config if os.path.lexists(home.config) else staged.config,
                archive.DATABASE: staged.database,
            }
            (draft := staged.path / "backup").touch(0o600)
            with draft.open("wb") as target, closing(Packer(target)) as packer:
                manifest, lost = _snapshot_with_blobs(home, staged.database, packer)
                packer.finish(manifest, files)
            sync(draft)
            _check_target(home, file, force)  # Again, since a large copy takes a while.
            draft.replace(file)
        sync(file.parent)
    except OSError as error:
        where = error.filename if error.filename in (home.config, str(home.config)) else file
        raise MeshpostError(
            f"No backup was made. {where}: {error.strerror}. Check its folder and its disk."
        ) from None
    return Saved(*manifest, lost)


def _check_target(home: Home, file: Path, force: bool) -> None:
    if file.name.lower().startswith("node.") and file.parent.resolve() == home.path.resolve():
        raise BadInput(f"{file} is a name that the node itself uses. Choose another.")
    if any(map(file.resolve().is_relative_to, (home.files.resolve(), home.attachments.resolve()))):
        raise BadInput(
            f"The node removes what it does not know from {file.parent}. Choose another."
        )
    if file.exists() and not file.is_file():
        raise BadInput(f"{file} is a folder or a device. Name a file, such as node.backup.")
    if os.path.lexists(file) and not force:
        raise Refused(f"{file} already exists. Choose another name, or replace it with --force.")


def _snapshot_with_blobs(home: Home, copy: Path, packer: Packer) -> tuple[Manifest, list[Loss]]:
    """The node may remove a blob while others are copied. A later snapshot does not name that one,
    and needs only the few that have come since.
    """
    blobs, lost = Blobs(home.files), set[str]()
    for _ in range(MAX_SNAPSHOTS):
        copy.unlink(missing_ok=True)
        manifest = _snapshot(home, copy)
        with closing(open_database(copy)) as db:
            named = sorted(attachments.every_blob(db))
            before, lost = lost, {blob for blob in named if not packer.add_blob(blobs.path(blob))}
            hurt = losses(db, lost)
        if lost <= before:
            break
    return manifest, hurt


def _snapshot(home: Home, copy: Path) -> Manifest:
    """One read transaction sees one commit. The copy has no free pages, and so no pruned text."""
    made_at = show_time(time.time())
    if home.database.exists():  # A node that has never run has none.
        uri = f"{home.database.as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(uri, timeout=TIMEOUT, uri=True)) as source:
                source.execute("VACUUM INTO ?", (str(copy),))
        except sqlite3.Error as error:
            raise MeshpostError(
                f"No backup was made: copying {home.database} failed ({error}). Check that the "
                "backup's disk has room, and run `meshpost doctor`."
            ) from None
    with closing(open_database(copy)) as db:
        return Manifest(database.setting(db, "name") or "the node", made_at)

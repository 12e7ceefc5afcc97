"""What goes wrong under a node's files: a write finds no room, or is lost for want of a sync."""

import errno
import fcntl
import os
import stat
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from mesh.transfer import uploads
from node.files.partial import Partial
from tests.simulation.originals import LARGE


@contextmanager
def injected(mesh):
    write, sync = Partial._write, Partial.sync

    def node_if_full(files):
        node = mesh.nodes[files._blobs.root.parent.name]
        return node if node.db.fullness and node.chance.random() < node.db.fullness / 2 else None

    def write_if_room(files, blob, place, data):
        if node := node_if_full(files):
            node.note("full disk under a chunk")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(files, blob, place, data)

    def sync_or_lose(files, blobs):
        if node := node_if_full(files):
            node.note("failed sync of a chunk")
            lose_unsynced(node, files._folder)
            raise OSError(errno.EIO, "Input/output error")
        sync(files, blobs)

    def fsync(opened):
        is_readable = fcntl.fcntl(opened, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
        if is_readable and stat.S_ISREG((found := os.fstat(opened)).st_mode):
            stack.callback(os.close, os.dup(opened))  # So that no other file gets its number.
            mesh.synced[found.st_ino] = os.pread(opened, found.st_size, 0)

    with (
        ExitStack() as stack,
        patch("os.fsync", fsync),
        patch.multiple(Partial, _write=write_if_room, sync=sync_or_lose),
        patch.object(uploads, "WORTH_A_WAIT", LARGE),
    ):
        yield


def lose_unsynced(node, folder):
    """Each file goes back to what it held at its last sync."""
    for path in sorted(each for each in folder.rglob("*") if each.is_file()):
        synced = node.world.synced.get(path.stat().st_ino, b"")
        if path.read_bytes() != synced:
            node.note("unsynced bytes lost")
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
            path.write_bytes(synced)

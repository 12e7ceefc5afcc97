"""The check of the blobs that unfinished mail needs."""

import hashlib
from collections.abc import Iterator, Mapping
from sqlite3 import Connection

from envelope.files import attachments
from mesh.delivery import outbox
from meshpost.text import counted
from meshpost.units import MIB, show_size
from node.admin.doctor.finding import BROKEN, OK, Finding
from node.admin.doctor.inspection import Inspection
from node.admin.lost_files import describe, losses
from node.files.blobs import Blobs
from node.mail import listings, mailbox

MAX_HASHED = 256 * MIB  # In all, the smallest first. The rest are judged by their size and time.
MAX_HASHED_FILES = 10_000

_FIX = (
    "Have each sent again: `meshpost trace ID` names its sender. Deny the old one if it is held, "
    "or cancel it if it is queued."
)


def stored_files(inspection: Inspection) -> Iterator[Finding]:
    if not inspection.has_tables():
        return
    with inspection.reading() as db:
        files = (attachments(listings.manifest(db, number)) for number in _unfinished(db))
        sizes = {each.blob: each.size for some in files for each in some}
    if not sizes:
        return
    bad = set(_unsound(Blobs(inspection.home.files), sizes))
    with inspection.reading() as db:  # Again, since mail that ends meanwhile may take its blobs.
        lost = losses(db, bad, among=_unfinished(db))
    if lost:
        yield Finding(BROKEN, f"Files are missing or changed in the home: {describe(lost)}.", _FIX)
    else:
        what = f"{counted(len(sizes), 'file')} ({show_size(sum(sizes.values()))})"
        yield Finding(OK, f"Queued, held and unread mail has its {what}.")


def _unfinished(db: Connection) -> set[int]:
    return {*mailbox.unfinished_with_files(db), *outbox.unacked_with_files(db)}


def _unsound(blobs: Blobs, sizes: Mapping[str, int]) -> Iterator[str]:
    """A plain copy of a home changes each blob's time, so the hash decides where it can."""
    total = 0
    for count, blob in enumerate(sorted(sizes, key=sizes.__getitem__)):
        total += sizes[blob]
        can_hash = total <= MAX_HASHED and count < MAX_HASHED_FILES
        if not (_has_its_hash(blobs, blob) if can_hash else blobs.has(blob, sizes[blob])):
            yield blob


def _has_its_hash(blobs: Blobs, blob: str) -> bool:
    try:
        with blobs.path(blob).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == blob.removesuffix(".x")
    except OSError:
        return False

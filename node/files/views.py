"""A message's files under their own names, in a folder of its reader's: hard links to the blobs.

A view is made when the message is first shown to that reader, so mail that is held has none that
an agent could find, and a backup needs only the blobs.
"""

import errno
import hashlib
import logging
import os
import shutil
from pathlib import Path

from envelope.files import attachments
from envelope.message import Message
from node.files.blobs import Blobs
from scheduler.runners.workplaces import Workplace

# The file system has no hard links, or no more for this file, or the folder is on another.
_NO_LINK = (errno.EPERM, errno.ENOTSUP, errno.EMLINK, errno.EXDEV)

log = logging.getLogger(__name__)


def name_of(message: Message) -> str:
    """Peers choose their own ids, so the id alone could name another message's files."""
    return f"{message.id}-{hashlib.sha256((message.files or '').encode()).hexdigest()[:8]}"


def make(blobs: Blobs, place: Workplace, message: Message) -> str | None:
    """The view's folder, as its reader sees it. None if the files cannot be had."""
    view = place.path / (name := name_of(message))
    try:
        if not view.is_dir():
            place.path.mkdir(parents=True, exist_ok=True)
            _fill(blobs, draft := view.with_suffix(".part"), message)
            draft.rename(view)
    except OSError as error:
        log.error("cannot hand over the files of %s: %s", message.id, error)
        return None
    return f"{place.shown}/{name}"


def _fill(blobs: Blobs, draft: Path, message: Message) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    files = attachments(message.files)
    inner = {Path(each.name.rpartition("/")[0]) for each in files}
    for folder in sorted(inner.union(*(each.parents for each in inner))):
        (draft / folder).mkdir(exist_ok=True)
        (draft / folder).chmod(0o755)  # For any `docker.user`, whatever the node's umask is.
    for each in files:
        blob, link = f"{blobs.folder}/{each.blob}", f"{draft}/{each.name}"
        try:
            os.link(blob, link)
        except OSError as error:
            if error.errno not in _NO_LINK:
                raise
            shutil.copy(blob, link)

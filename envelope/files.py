"""A message's files: the manifest that lists them, and the order in which their bytes travel."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from meshpost.errors import BadInput, Malformed
from meshpost.text import quoted_path
from meshpost.units import MIB, show_size

# A frame has room for this beside the largest body, even with a path added to each name.
MAX_MANIFEST = 2 * MIB
FILES_CEILING = 20_000  # The most that `limits.files` can be raised to.
MAX_FILE = 2**48  # Bytes. All of a message's together still fit in a 64-bit integer.
MAX_NAME, MAX_NAME_PART = 700, 255  # Bytes. With its folder, a name must fit macOS's 1,024.

_SHA256 = re.compile(r"[0-9a-f]{64}")
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Attachment(NamedTuple):
    name: str  # Relative, with `/`.
    size: int
    sha256: str
    executable: bool

    @property
    def blob(self) -> str:
        """The name of its contents in a node's store. All links to a file share its mode."""
        return f"{self.sha256}.x" if self.executable else self.sha256


def why_bad_name(name: str) -> str | None:
    if _NOT_IN_A_NAME.search(name):
        return "has a control character, or is not valid UTF-8"
    parts = name.encode().split(b"/")
    if any(part in (b"", b".", b"..") for part in parts):
        return "does not lead to a file inside its folder"
    if len(name.encode()) > MAX_NAME or max(map(len, parts)) > MAX_NAME_PART:
        return f"is too long: the limit is {MAX_NAME} bytes, and {MAX_NAME_PART} for each part"
    return None


def first_clash(names: Iterable[str], ignoring_case: bool = False) -> str | None:
    """A name that another file has too, or needs for a folder."""
    # With NUL for `/`, all that is inside a folder sorts right after the folder's own name.
    keys = {}
    for name in names:
        key = unicodedata.normalize("NFC", name).casefold() if ignoring_case else name
        if (key := key.replace("/", "\0") + "\0") in keys:
            return name
        keys[key] = name
    pairs = pairwise(sorted(keys))
    return next((keys[key] for key, following in pairs if following.startswith(key)), None)


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if why := why_bad_name(name):
            raise BadInput(f"The name {quoted_path(name)} {why}. Rename it, or attach an archive.")
    if clash := first_clash(names):
        raise BadInput(f"Two attachments are both called {quoted_path(clash)}. Rename one.")
    if (
        len(_as_text([Attachment(name, MAX_FILE, "0" * 64, False) for name in names]))
        > MAX_MANIFEST
    ):
        raise BadInput(
            f"The list of these files is over {show_size(MAX_MANIFEST)}. Attach an archive."
        )


def manifest_of(files: Sequence[Attachment]) -> str | None:
    return _as_text(files).decode() if files else None


@lru_cache(4)  # One message's is asked for several times in a row.
def attachments(manifest: str | None) -> Sequence[Attachment]:
    """Of a manifest that this node wrote or has checked."""
    return tuple(map(Attachment._make, json.loads(manifest))) if manifest else ()


def checked_manifest(text: str) -> str | None:
    """A peer's. Its names are left to the verdict, so that its sender hears what is wrong."""
    try:
        rows = json.loads(text) if len(text.encode()) <= MAX_MANIFEST else None
    except (ValueError, RecursionError):
        rows = None
    if not (isinstance(rows, list) and len(rows) <= FILES_CEILING and all(map(_is_row, rows))):
        raise Malformed("A message has a bad list of files.")
    files = [Attachment._make(row) for row in rows]
    if len({(each.sha256, each.size) for each in files}) != len({each.sha256 for each in files}):
        raise Malformed("A message gives one file two sizes.")
    return text if files else None


def _is_row(row: object) -> bool:
    return (
        isinstance(row, list)
        and list(map(type, row)) == [str, int, str, bool]
        and 0 <= row[1] <= MAX_FILE
        and _SHA256.fullmatch(row[2]) is not None
    )


def _as_text(files: Sequence[Attachment]) -> bytes:
    return json.dumps(files, ensure_ascii=False, separators=(",", ":")).encode()


class Span(NamedTuple):
    """Part of one blob."""

    blob: str
    offset: int
    size: int


class Layout:
    """A transfer is one run of bytes: each different blob once, in the manifest's order."""

    def __init__(self, manifest: str | None) -> None:
        self.sizes = {each.blob: each.size for each in attachments(manifest)}
        self._blobs = [blob for blob, size in self.sizes.items() if size]
        self._starts = [0, *accumulate(map(self.sizes.__getitem__, self._blobs))]
        self.size = self._starts[-1]

    def ranges_of(self, blobs: set[str]) -> Iterator[tuple[int, int]]:
        starts = self._starts
        return ((starts[at], starts[at + 1]) for at, b in enumerate(self._blobs) if b in blobs)

    def spans(self, start: int, end: int) -> Iterator[Span]:
        at = bisect_right(self._starts, start) - 1
        while start < end:
            stop = min(end, self._starts[at + 1])
            yield Span(self._blobs[at], start - self._starts[at], stop - start)
            start, at = stop, at + 1


def has_room(used: int, size: int, limit: int) -> bool:
    """Files have quotas apart from text, so that they never keep text out.

    A message whose files alone are over the limit goes one at a time, beside the others. So
    `used` counts only the messages on its own side of the limit.
    """
    return not used or used + size <= limit

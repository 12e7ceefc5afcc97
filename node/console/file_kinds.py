"""How a file can be shown, by its first bytes. Its name is only its sender's word. No I/O."""

import codecs
import re

from meshpost.units import KIB, MIB
from meshpost.unseen import reveal

IMAGE, TEXT, DIFF, OTHER, MISSING = "image", "text", "diff", "other", "missing"
HEAD = 4 * KIB  # The bytes that decide.
MAX_IMAGE = 16 * MIB

# None of these can hold a script. SVG can, and so is text.
_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_DIFF = re.compile(rb"^(diff --git |--- .*\n\+\+\+ .*\n@@ )", re.MULTILINE)


def image_type(head: bytes) -> str | None:
    return next((kind for kind, start in _IMAGES.items() if re.match(start, head)), None)


def kind_of(name: str, size: int, head: bytes) -> str:
    if image_type(head):
        return IMAGE if size <= MAX_IMAGE else OTHER
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(head)
    if "\0" in text or text.count("\ufffd") > len(text) / 10:  # A log may have a few bad bytes.
        return OTHER
    return DIFF if name.lower().endswith((".diff", ".patch")) or _DIFF.search(head) else TEXT


def download_name(name: str) -> str:
    """With no folder, and nothing that would disguise its ending."""
    return reveal(name.rpartition("/")[2].replace("\\", "_"), lambda _: "_")
